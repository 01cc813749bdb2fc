package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func serverWithMany(t *testing.T, path harness.Path, count int) *harness.Server {
	tables := make([]string, count)
	for i := range tables {
		tables[i] = fmt.Sprint("t", i)
	}
	return serverWith(t, path, tables...)
}

func TestPollOfManyTablesIsSentOnceToEachConnectionAndNoneIsReset(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		harness.NeedStandIn(t, "hooks")
		s := serverWithMany(t, path, 100)
		var logins, resets, texts atomic.Int64
		s.OnLogin(func(string) standin.Fault {
			logins.Add(1)
			return standin.Fault{}
		})
		s.OnRequest(func(request standin.Request) standin.Fault {
			if request.Login == harness.Reader && request.Reset {
				resets.Add(1)
			}
			if request.Login == harness.Reader && strings.Contains(request.Text, "IF EXISTS (SELECT 1 FROM cdc") {
				texts.Add(1)
			}
			return standin.Fault{}
		})
		run := s.Pipeline(nil).Start(nil)
		for i := range 10 {
			s.Commit(fmt.Sprintf("INSERT t%d VALUES (%d, 'a')", 11*i, i))
			assert.Equal(t, fmt.Sprint("dbo.t", 11*i), run.Await(i + 1)[i].Table)
		}
		assert.Contains(t, []int64{1, 2}, texts.Load(), "two connections poll")
		assert.LessOrEqual(t, resets.Load(), logins.Load(), "the driver marks a connection's first request")

		s.DropConnections()
		s.Reconnect()
		s.Commit("INSERT t7 VALUES (10, 'a')")
		assert.Equal(t, inserts(0, 10), harness.Briefs(run.Await(11)))
	})
}
