package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

// drainCost drains a pipeline and returns what that took of the server. The start is paid for beforehand.
func drainCost(t *testing.T, s *harness.Server, pipeline harness.Pipeline, write func(), want int) (requests, examined int64) {
	t.Helper()
	cost := func() (requests, examined int64, messages int) {
		before := s.LoginStats(harness.Reader)
		messages = len(pipeline.Drain())
		after := s.LoginStats(harness.Reader)
		return after.Requests - before.Requests, after.RowsExamined - before.RowsExamined, messages
	}
	pipeline.Drain()
	idleRequests, idleExamined, _ := cost()
	write()
	requests, examined, messages := cost()
	assert.Equal(t, want, messages)
	return requests - idleRequests, examined - idleExamined
}

func TestRoundTripsGrowWithNeitherTablesNorTransactions(t *testing.T) {
	t.Parallel()
	for _, r := range []reading{{"all", harness.ChangeTable}, {"all", harness.Function}, {"net", harness.Function}} {
		tables := make([]string, 500)
		for i := range tables {
			tables[i] = fmt.Sprint("t", i)
		}
		s := serverWith(t, r.path, tables...)
		requests, _ := drainCost(t, s, s.Pipeline(r.settings()), func() { s.InsertRange("t250", 1, 10_000, 1) }, 10_000)
		assert.Less(t, requests, int64(100), r)
	}
}

func TestEachChangeIsExaminedAboutOnce(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		const rows = 60_000
		for _, perTransaction := range []int{1000, rows} {
			s := serverWith(t, path, "t")
			_, examined := drainCost(t, s, s.Pipeline(nil), func() { s.InsertRange("t", 1, rows, perTransaction) }, rows)
			// The function sorts all of a range before it shows that a page is too small for it.
			assert.Less(t, examined, map[harness.Path]int64{harness.ChangeTable: rows * 11 / 10, harness.Function: rows * 3}[path], perTransaction)
		}
	})
}
