package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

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

// countRequests counts those of Reader that match.
func countRequests(s *harness.Server, matches func(text string) bool) *atomic.Int64 {
	var count atomic.Int64
	s.OnRequest(func(request standin.Request) standin.Fault {
		if request.Login == harness.Reader && matches(request.Text) {
			count.Add(1)
		}
		return standin.Fault{}
	})
	return &count
}

func notByTheClock(text string) bool { return !byTheClock.MatchString(text) }

// commitInTurn commits each table's number to it, in a transaction of its own.
func commitInTurn(s *harness.Server, tables int) {
	var script strings.Builder
	for i := range tables {
		fmt.Fprintf(&script, "INSERT t%d VALUES (%[1]d, 'a');", i)
	}
	s.Exec(script.String())
	s.Capture()
}

func TestManyTablesAreDescribedAndReadInFewRequests(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "latency")
	const tables = 200
	s := harness.Start(t, standin.Options{Latency: 10 * time.Millisecond})
	var script strings.Builder
	for i := range tables {
		fmt.Fprintf(&script, "CREATE TABLE t%[1]d (%[2]s); EXEC sys.sp_cdc_enable_table N'dbo', N't%[1]d', @role_name = NULL;", i, idAndValue)
	}
	s.Exec(script.String() + "GRANT SELECT ON SCHEMA::dbo TO reader; GRANT SELECT ON SCHEMA::cdc TO reader")
	commitInTurn(s, tables)
	requests := countRequests(s, notByTheClock)
	for _, path := range []string{"change_table", "function"} {
		requests.Store(0)
		assert.Equal(t, inserts(0, tables-1), harness.Briefs(s.Pipeline(settings{"read_from": path, "connections": 1}).Drain()))
		assert.Less(t, requests.Load(), int64(tables), "one by one, each table takes three")
	}
}

func TestFaultInASharedRequestIsTracedToItsTable(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(*harness.Server) standin.Fault
		// stops is part of the reason, or "" if every change must arrive.
		stops string
	}{
		"a cut connection": {fault: func(*harness.Server) standin.Fault { return standin.Fault{Disconnect: true} }},
		"a deadlock":       {fault: func(*harness.Server) standin.Fault { return standin.Fault{ErrorNumber: 1205} }},
		"a new type": {fault: func(s *harness.Server) standin.Fault {
			s.Commit("ALTER TABLE t31 ALTER COLUMN v varchar(30)")
			return standin.Fault{}
		}},
		"cleanup": {stops: "dbo_t30", fault: func(s *harness.Server) standin.Fault {
			s.CleanUp("dbo_t30", s.MaxLSN())
			return standin.Fault{}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
				harness.NeedStandIn(t, "hooks")
				const tables = 40
				s := serverWithMany(t, path, tables)
				var all strings.Builder
				for i := range tables {
					fmt.Fprintf(&all, "INSERT t%d VALUES (%[1]d, 'a');", i)
				}
				s.Commit(all.String())
				s.Commit("INSERT t0 VALUES (%d, 'a')", tables)
				shared := countRequests(s, func(text string) bool {
					return strings.Contains(text, "varbinary(10),@to varbinary(10),@table bigint,@rows")
				})
				happened := s.OnceAtRow("dbo_t30", 0, func() standin.Fault { return c.fault(s) })

				run := s.Pipeline(settings{"connections": 1, "stop_at": "latest"}).Start(nil)
				if c.stops == "" {
					assert.ElementsMatch(t, inserts(0, tables), harness.Briefs(run.Finish()))
				} else {
					assert.Contains(t, run.Stopped(), c.stops)
					assert.Empty(t, run.Messages())
				}
				assert.True(t, happened())
				assert.Positive(t, shared.Load())
			})
		})
	}
}

func TestOneMoreTableHasNoOtherDescribedAgain(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "hooks")
	// So few are described in requests of their own, which can be counted.
	s := serverWithMany(t, harness.ChangeTable, 10)
	run := s.Pipeline(settings{"notices": []string{"schema"}}).Start(nil)
	run.Await(10)
	described := countRequests(s, func(text string) bool { return strings.Contains(text, "sp_cdc_get_captured_columns") })

	s.Exec("GRANT SELECT ON SCHEMA::dbo TO reader; GRANT SELECT ON SCHEMA::cdc TO reader")
	s.Table(harness.ChangeTable, "late", idAndValue)
	s.Commit("INSERT late VALUES (1, 'a')")
	s.Commit("INSERT t3 VALUES (2, 'a')")
	assert.Equal(t, []string{"schema", "insert 1", "insert 2"}, harness.Briefs(run.Await(13)[10:]))
	assert.Equal(t, int64(1), described.Load())

	// A quiet table is altered just before a session ends. The next has its old description, and must still notice.
	s.Exec("ALTER TABLE t5 ALTER COLUMN v varchar(30)")
	s.Table(harness.ChangeTable, "later", idAndValue)
	s.Capture()
	var tables []string
	for _, notice := range run.Await(15)[13:] {
		tables = append(tables, notice.Table)
	}
	assert.ElementsMatch(t, []string{"dbo.t5", "dbo.later"}, tables)
}
