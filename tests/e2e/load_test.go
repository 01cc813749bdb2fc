package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// byTheClock matches the requests of the lock and the monitor, of which a slow machine sees more.
var byTheClock = regexp.MustCompile(`APPLOCK_MODE|SYSDATETIMEOFFSET|modify_date|;\nSELECT v\.i, |ORDER BY start_lsn DESC\) AS m`)

func TestRoundTripsGrowWithNeitherTablesNorTransactions(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "hooks")
	tables := make([]string, 500)
	for i := range tables {
		tables[i] = fmt.Sprint("t", i)
	}
	s := serverWith(t, harness.ChangeTable, tables...)
	s.InsertRange("t250", 1, 10_000, 1)
	var requests atomic.Int64
	s.OnRequest(func(request standin.Request) standin.Fault {
		// Each table is described once, at start.
		describes := strings.Contains(request.Text, "SELECT TOP (0)") && !strings.Contains(request.Text, "fn_cdc_get_min_lsn")
		if !describes && !strings.Contains(request.Text, "sp_cdc_get_captured_columns") && !byTheClock.MatchString(request.Text) {
			requests.Add(1)
		}
		return standin.Fault{}
	})

	for _, given := range []settings{{"read_from": "change_table"}, {"read_from": "function"}, {"mode": "net"}} {
		requests.Store(0)
		assert.Len(t, s.Pipeline(given).Drain(), 10_000)
		assert.Less(t, requests.Load(), int64(150), given)
	}
}

func TestEachChangeIsExaminedAboutOnce(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		harness.NeedStandIn(t, "counters")
		const rows = 40_000
		for _, perTransaction := range []int{1000, rows} {
			s := serverWith(t, path, "t")
			s.InsertRange("t", 1, rows, perTransaction)
			assert.Len(t, s.Pipeline(nil).Drain(), rows)
			// The function sorts all of a range before it shows that a page is too small for it.
			limit := map[harness.Path]int64{harness.ChangeTable: rows * 11 / 10, harness.Function: rows * 3}[path]
			assert.Less(t, s.LoginStats(harness.Reader).RowsExamined, limit, perTransaction)
		}
	})
}
