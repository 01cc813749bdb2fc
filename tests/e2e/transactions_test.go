package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

var withTransactions = settings{"notices": []string{"transaction"}}

// outline gives the operation of each message, with a change's table, or with a commit's counts.
func outline(messages []message) (lines []string) {
	for _, m := range messages {
		switch operation := m.Meta["operation"]; operation {
		case "begin":
			lines = append(lines, operation)
		case "commit":
			lines = append(lines, fmt.Sprint("commit ", gjson.Get(m.Body, "count"), " ", gjson.Get(m.Body, "tables.#.table").Raw, gjson.Get(m.Body, "tables.#.count").Raw))
		default:
			lines = append(lines, operation+" "+m.Meta["table"])
		}
	}
	return lines
}

func TestTransactionNotices(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path, "a", "b", "unread")
		s.Commit("BEGIN TRAN; INSERT b VALUES (1, 'x'); INSERT a VALUES (1, 'x'), (2, 'y'); INSERT unread VALUES (1, 'x'); COMMIT")
		s.Commit("INSERT unread VALUES (2, 'x')")
		s.Commit("UPDATE a SET v = 'z' WHERE id = 2")
		drain := func(more settings) []message {
			return s.Pipeline(withTransactions).With(settings{"exclude": []string{"dbo.unread"}}).With(more).Drain()
		}
		first := []string{"begin", "insert b", "insert a", "insert a", `commit 3 ["dbo.a","dbo.b"][2,1]`}

		all := drain(nil)
		require.Equal(t, append(first, "begin", "update a", `commit 1 ["dbo.a"][1]`), outline(all))
		head := fmt.Sprintf(`"database":%q,"lsn":%q,"position":"%%s","commit_time":%q`, s.Database, all[1].LSN, all[1].CommitTime)
		assert.Equal(t, `{"op":"begin",`+fmt.Sprintf(head, all[0].Position)+`}`, all[0].Body)
		assert.Equal(t, `{"op":"commit",`+fmt.Sprintf(head, all[4].Position)+`,"count":3,"tables":[{"table":"dbo.a","count":2},{"table":"dbo.b","count":1}]}`, all[4].Body)
		assert.Equal(t, all, byPosition(all))

		assert.Equal(t, append(first, "begin", "update_before a", "update_after a", `commit 2 ["dbo.a"][2]`), outline(drain(settings{"format": "row", "mode": "all_with_old"})))
		assert.Equal(t, []string{"begin", "insert b", "insert a", `commit 2 ["dbo.a","dbo.b"][1,1]`},
			outline(drain(settings{"row_filters": settings{"dbo.a": "v = 'x'"}})), "what a filter hides is not counted")
		assert.NotContains(t, outline(drain(fromSnapshot)), "begin")
		for _, mode := range []string{"net", "net_with_mask", "net_with_merge"} {
			requireFault(t, s.Pipeline(withTransactions).With(settings{"mode": mode}), "notices", "none has a begin or a commit")
		}
	})
}

// placesInTransactions gives Debezium's notices whole, and of a change all that depends on the ones before it.
func placesInTransactions(messages []message) (lines []string) {
	for _, m := range messages {
		line := m.Body
		if m.Op != "" {
			line = gjson.Get(m.Body, "[op,source.table,source.event_serial_no,transaction]").Raw
		}
		lines = append(lines, line)
	}
	return lines
}

func TestRestartsInsideATransactionChangeNoCountOrNumber(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path, "a", "b")
		s.Commit("BEGIN TRAN; INSERT a VALUES (1, 'x'); INSERT b VALUES (1, 'x'); UPDATE a SET id = 2; UPDATE b SET v = 'y'; COMMIT")
		s.Commit("DELETE b")
		pipeline := func() harness.Pipeline { return s.Pipeline(withTransactions).With(settings{"format": "debezium"}) }
		want := placesInTransactions(pipeline().Drain())
		require.Len(t, want, 10)
		assert.Regexp(t, `^\["c","a",2,\{"id":"[0-9a-f:]{22}","total_order":4,"data_collection_order":3\}\]$`, want[4])

		stopping := pipeline().With(batchesOf(1))
		var got []message
		for range 5 {
			got = append(got, takeBatches(t, stopping, 1)...)
		}
		assert.Equal(t, want, placesInTransactions(append(got, stopping.Drain()...)))
	})
}

func TestCountsOfTransactionsThatTakeManyPagesAndSpans(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		const rows, small = 150, 30
		s := serverWith(t, path, "b")
		s.Table(path, "a", "id int PRIMARY KEY, v varchar(max)")
		s.InsertRange("b", 1, small, 1)
		var statements strings.Builder
		for id := range rows {
			fmt.Fprintf(&statements, "INSERT a VALUES (%d, REPLICATE(CAST('x' AS varchar(max)), 50000)); UPDATE b SET v = '%[1]d' WHERE id = 1;", id)
		}
		s.Commit("BEGIN TRAN; %s COMMIT", statements.String())

		pipeline := s.Pipeline(withTransactions).With(batchesOf(100))
		lines := outline(append(takeBatches(t, pipeline, 2), pipeline.Drain()...))
		require.Len(t, lines, 3*small+2*rows+2)
		assert.Equal(t, slices.Repeat([]string{"begin", "insert b", `commit 1 ["dbo.b"][1]`}, small), lines[:3*small])
		assert.Equal(t, []string{"begin", `commit 300 ["dbo.a","dbo.b"][150,150]`}, []string{lines[3*small], lines[len(lines)-1]})
	})
}

func TestBatchHoldsNoPartOfATransactionThatFitsOne(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path, "a", "b")
		for id := 0; id < 40; id += 2 {
			s.Commit("BEGIN TRAN; INSERT a VALUES (%d, 'x'); INSERT b VALUES (%[1]d, 'x'); INSERT a VALUES (%d, 'x'); COMMIT", id, id+1)
		}
		run := s.Pipeline(batchesOf(7)).With(settings{"stop_at": "latest"}).Start(nil)
		require.Len(t, run.Finish(), 60)
		for _, batch := range run.Batches() {
			assert.Contains(t, []int{3, 6}, len(batch))
		}
	})
}

func TestEachDatabaseCountsItsOwnTransactions(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	sizes := map[string]int{"tenant_a": 5, "tenant_b": 3}
	for name, rows := range sizes {
		addTenant(s, name, 0).InsertRange("t", 1, rows, rows)
	}
	byDatabase := map[string][]message{}
	for _, m := range s.Pipeline(allTenants).With(withTransactions).With(batchesOf(2)).Drain() {
		byDatabase[m.Meta["database"]] = append(byDatabase[m.Meta["database"]], m)
	}
	for name, rows := range sizes {
		commit := fmt.Sprintf(`commit %d ["dbo.t"][%[1]d]`, rows)
		assert.Equal(t, slices.Concat([]string{"begin"}, slices.Repeat([]string{"insert t"}, rows), []string{commit}), outline(byDatabase[name]))
	}
}
