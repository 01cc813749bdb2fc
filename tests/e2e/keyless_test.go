package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// countRows follows docs/messages.md for a table without a key: it returns how often a consumer holds each row.
func countRows(messages []message) map[string]int {
	// held has the position of each copy.
	held, last := map[string][]string{}, ""
	for _, m := range messages {
		if m.Op == "snapshot_end" {
			for row, positions := range held {
				held[row] = slices.DeleteFunc(positions, func(position string) bool { return position < m.Began })
			}
			continue
		}
		if m.Position <= last {
			continue
		}
		last = m.Position
		before := string(m.Before)
		switch {
		case strings.Contains(m.Body, `"all_copies":true`):
			held[before] = nil
		case len(held[before]) > 0:
			held[before] = held[before][1:]
		}
		if m.After != nil {
			held[string(m.After)] = append(held[string(m.After)], m.Position)
		}
	}
	counts := map[string]int{}
	for row, positions := range held {
		if len(positions) > 0 {
			counts[row] = len(positions)
		}
	}
	return counts
}

func sourceCounts(t *testing.T, s *harness.Server) map[string]int {
	rows, err := s.Admin.Query("SELECT n, COUNT(*) FROM log GROUP BY n")
	require.NoError(t, err)
	defer rows.Close()
	counts := map[string]int{}
	for rows.Next() {
		var n, copies int
		require.NoError(t, rows.Scan(&n, &copies))
		counts[fmt.Sprintf(`{"n":%d}`, n)] = copies
	}
	require.NoError(t, rows.Err())
	return counts
}

// The pass sees what capture has not reached yet, so those changes come twice: in its rows, and afterwards.
func TestRowsWithoutAKeyThatChangeAroundThePassAreCountedAgain(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := harness.Start(t, standin.Options{})
		s.Table(path, "log", "n int")
		s.Commit("INSERT log VALUES (1), (1), (2), (3), (9)")
		s.Exec("INSERT log VALUES (1), (4); DELETE log WHERE n = 2; UPDATE log SET n = 5 WHERE n = 3")
		pipeline := s.Pipeline(fromSnapshot)
		messages := pipeline.Drain()

		s.Capture()
		later := pipeline.Drain()
		assert.Equal(t, sourceCounts(t, s), countRows(append(messages, later...)))
		assert.False(t, slices.ContainsFunc(later, func(m message) bool { return strings.Contains(m.Body, `{"n":9}`) }), "a row that did not change is not sent again")

		s.AdvanceClock(time.Second)
		s.Commit("INSERT log VALUES (1)")
		assert.Equal(t, []string{"insert"}, harness.Briefs(pipeline.Drain()), "later changes are exact")
	})
}

func TestTableWithoutAKeyEndsEqualUnderWritersAndCrashes(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			s := harness.Start(t, standin.Options{})
			s.Table([]harness.Path{harness.ChangeTable, harness.Function}[seed%2], "log", "n int")
			require.NoError(t, s.BulkInsert(s.Database, "dbo.log", 300, 100, func(i int) []any { return []any{i % 40} }))
			pipeline := s.Pipeline(settings{"start_from": "snapshot", "snapshot_rows_per_second": 1000, "batch": settings{"rows": 20}})

			var messages []message
			for range 3 {
				run := pipeline.Start(nil)
				run.AwaitStart()
				for range random.IntN(60) {
					n := random.IntN(45)
					s.Exec([]string{"INSERT log VALUES (%[1]d), (%[1]d)", "DELETE log WHERE n = %d", "UPDATE log SET n = n + 1 WHERE n = %d"}[random.IntN(3)], n)
					if random.IntN(4) == 0 {
						s.Capture()
					}
					time.Sleep(10 * time.Millisecond)
				}
				run.Abort()
				messages = append(messages, run.Messages()...)
			}
			s.Capture()
			assert.Equal(t, sourceCounts(t, s), countRows(append(messages, pipeline.Drain()...)))
		})
	}
}

func TestDeleteThatLostItsBitHasEveryRowThatItMayMeanCountedAgain(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, standin.Options{NullBitsInDeletes: true})
	s.Table(harness.ChangeTable, "log", "n int, paid bit NOT NULL")
	s.Commit("INSERT log VALUES (1, 0), (1, 1), (2, 1)")
	s.Exec("DELETE log WHERE paid = 0")
	pipeline := s.Pipeline(fromSnapshot)
	pipeline.Drain()
	s.Capture()

	// The pass has missed the deleted row, so this delete takes the other one out of a copy.
	var got []string
	for _, m := range pipeline.Drain() {
		got = append(got, m.Op+" "+string(m.Before)+string(m.After))
	}
	assert.Equal(t, []string{`delete {"n":1}`, `delete {"n":1,"paid":false}`, `delete {"n":1,"paid":true}`, `read {"n":1,"paid":true}`}, got)
}

func TestPassWaitsForAWritersLockAndSaysSo(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, standin.Options{})
	s.Table(harness.ChangeTable, "log", "n int")
	s.Commit("INSERT log VALUES (1), (2), (3)")
	writer, err := s.Admin.Begin()
	require.NoError(t, err)
	_, err = writer.Exec("DELETE log WHERE n = 2")
	require.NoError(t, err)

	run := s.Pipeline(fromSnapshot).With(settings{"connection_string": s.ReaderURL() + "&connection+timeout=2", "stop_at": "latest"}).Start(nil)
	run.AwaitLog("dbo.log: a scan of the table has sent nothing for 2s")
	require.NoError(t, writer.Rollback())
	assert.Equal(t, sourceCounts(t, s), countRows(run.Finish()))
}
