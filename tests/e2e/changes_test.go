package e2e

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

// changesOf runs the changes command with --json on a server's connection string.
func changesOf(t *testing.T, s *harness.Server, args ...string) []message {
	t.Helper()
	process := harness.Connect(t, nil, append([]string{"mssql-cdc", "changes", "--json", "--server-time-zone", s.Zone, s.ReaderURL()}, args...)...)
	require.Zero(t, process.Wait(), process.Stderr.String())
	return process.Messages()
}

func TestChangesBetweenTwoBounds(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path, "t", "other")
		for _, statement := range []string{"INSERT t VALUES (1, 'a')", "INSERT t VALUES (2, 'b'); INSERT other VALUES (9, 'z')", "UPDATE t SET v = 'c' WHERE id = 2", "DELETE t WHERE id = 1"} {
			s.AdvanceClock(time.Second)
			s.Commit("%s", statement)
		}
		all := changesOf(t, s, "--table", "dbo.t")
		run := s.Pipeline(settings{"capture_instances": []string{"dbo.t"}}).Drain()
		require.Len(t, all, 4)
		for i := range all {
			assert.Equal(t, run[i].Body+"\n", all[i].Body)
		}

		middle := []string{"insert 2", "update 2"}
		assert.Equal(t, middle, harness.Briefs(changesOf(t, s, "--table", "dbo_t", "--from", all[1].LSN, "--to", all[2].LSN)))
		assert.Equal(t, middle, harness.Briefs(changesOf(t, s, "--table", "dbo.t", "--from", all[1].CommitTime, "--to", all[2].CommitTime)))
		assert.Equal(t, []string{"insert 2"}, harness.Briefs(changesOf(t, s, "--table", "dbo.t", "--mode", "net", "--to", "2200-01-01T00:00:00Z")))
		assert.Len(t, changesOf(t, s, "--table", "*"), 5)
	})
}

func TestChangesGoOnIntoASecondInstance(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 1, 1)
	s.Exec("ALTER TABLE t ADD w int")
	s.Enable(harness.Function, "t", "dbo_t_2")
	s.Commit("INSERT t VALUES (2, 'b', 7)")
	assert.Equal(t, []string{`{"id":1,"v":"v1"}`, `{"id":2,"v":"b","w":7}`}, afters(changesOf(t, s, "--table", "dbo.t")))
}

func TestChangesForPeopleKeepThePipelinesExclusionsAndCheckpoint(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "other")
	s.Table(harness.Function, "t", "id int PRIMARY KEY, v varchar(200), same int, secret varchar(20)")
	s.Commit("INSERT t VALUES (1, NULL, 5, 'hunter2')")
	s.Commit("UPDATE t SET v = REPLICATE('x', 100), secret = 'hunter3'")
	pipeline := s.Pipeline(settings{"exclude_columns": []string{"dbo.t.secret", "dbo.other.v"}})

	code, printed := commandOn(t, pipeline, "changes", "--table", "dbo.t")
	require.Zero(t, code, printed)
	assert.Regexp(t, `(?m)dbo\.t +insert +id=1 +v=NULL, same=5\n.*dbo\.t +update +id=1 +v=NULL → "x{59}…$`, printed)
	assert.NotContains(t, printed, "hunter")
	entries, err := os.ReadDir(pipeline.StateDir)
	require.NoError(t, err)
	assert.Empty(t, entries)

	_, printed = commandOn(t, pipeline, "changes", "--table", "dbo.other")
	assert.Contains(t, printed, "No changes.")
}

func TestChangesShowNothingPastAMisspeltExclusion(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.Commit("INSERT t VALUES (1, 'hunter2')")
	for field, entry := range (settings{"exclude_columns": []string{"dbo.t.vv"}, "row_filters": settings{"dbo.tt": "id = 2"}}) {
		code, printed := commandOn(t, s.Pipeline(settings{field: entry}), "changes", "--table", "dbo.t")
		assert.Equal(t, 1, code, printed)
		assert.Contains(t, printed, field)
		assert.NotContains(t, printed, "hunter2")
	}
}

func TestChangesOutsideTheWindowAreExplained(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 1, 1)
	removed := s.MaxLSN()
	s.InsertRange("t", 2, 1, 1)
	s.CleanUp("dbo_t", s.MaxLSN())
	pipeline := s.Pipeline(nil)

	for _, bound := range [][]string{{"--from", removed}, {"--to", removed}, {"--from", "2001-01-01T00:00:00Z"}, {"--to", "2001-01-01T00:00:00Z"}, {"--to", "0x7F000000000000000000"}} {
		code, printed := commandOn(t, pipeline, append([]string{"changes", "--table", "dbo.t"}, bound...)...)
		assert.Equal(t, 3, code, printed)
		assert.Contains(t, printed, "outside the window, which runs from "+s.MaxLSN())
	}
	code, printed := commandOn(t, pipeline, "changes", "--table", "dbo.tt")
	assert.Equal(t, 1, code)
	assert.Contains(t, printed, "nearest: dbo_t")
}
