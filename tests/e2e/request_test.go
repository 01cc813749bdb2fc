package e2e

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func reloadOn(t *testing.T, pipeline harness.Pipeline, args ...string) string {
	t.Helper()
	code, printed := commandOn(t, pipeline, append([]string{"reload"}, args...)...)
	require.Zero(t, code, printed)
	return printed
}

func awaitEnds(t *testing.T, run *harness.Run, n int) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(n, " ends of snapshots"), func() bool { return count(run.Messages(), "snapshot_end") == n })
}

func TestReloadOfAStoppedPipelineSkipsNoChange(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "a", "b")
	s.InsertRange("a", 1, 2, 1)
	s.InsertRange("b", 7, 1, 1)
	pipeline := s.Pipeline(nil)
	pipeline.Drain()
	s.Commit("DELETE a WHERE id = 1")

	assert.Contains(t, reloadOn(t, pipeline, "--table", "dbo.a"), "No reader is running")
	_, status := commandOn(t, pipeline, "status")
	assert.Contains(t, status, "snapshot 0%", "a table whose reload waits is not caught up")
	assert.Empty(t, takeBatches(t, pipeline, 0), "the request outlasts a crash")
	messages := pipeline.Drain()
	assert.Equal(t, []string{"delete 1", "read 2", "snapshot_end"}, harness.Briefs(messages))
	assert.Contains(t, messages[0].Meta["table_info"], `"from_snapshot":true`)
	assert.Empty(t, pipeline.Drain(), "it is taken once")
}

func TestReloadOfSomeRowsSweepsNothing(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 9, 9)
	pipeline := s.Pipeline(settings{"start_from": "latest"})
	pipeline.Drain()
	reloadOn(t, pipeline, "--table", "dbo.t", "--where", "id BETWEEN 2 AND 3")
	reloadOn(t, pipeline, "--table", "dbo_t", "--where", "v = 'v9'")
	_, status := commandOn(t, pipeline, "status")
	assert.Contains(t, status, "reload waiting")
	assert.Equal(t, []string{"read 2", "read 3", "read 9"}, harness.Briefs(pipeline.Drain()))

	// The server finds this only at a row.
	reloadOn(t, pipeline, "--table", "dbo.t", "--where", "1 / (id - 5) = 7")
	s.InsertRange("t", 10, 1, 1)
	run := pipeline.With(settings{"stop_at": "latest"}).Start(nil)
	assert.Equal(t, inserts(10, 10), harness.Briefs(run.Finish()))
	assert.Contains(t, run.Log(), "is given up")
}

func TestReloadLeavesAnotherTablesPassUndisturbed(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.Table(harness.Function, "log", "id int, v varchar(20)")
	s.InsertRange("log", 1, 100, 100)
	s.InsertRange("t", 1, 3, 1)
	proceed := make(chan struct{})
	var passes atomic.Int32
	s.OnRead(func(read standin.Read) standin.Fault {
		if read.Table == "log" && read.Row == 50 {
			passes.Add(1)
			<-proceed
		}
		return standin.Fault{}
	})
	pipeline := s.Pipeline(fromSnapshot)
	run := pipeline.Start(nil)
	awaitEnds(t, run, 1)

	assert.Contains(t, reloadOn(t, pipeline, "--table", "dbo.t"), "The reader is running")
	s.Commit("DELETE t WHERE id = 2")
	awaitEnds(t, run, 2)
	close(proceed)
	awaitEnds(t, run, 3)
	harness.Eventually(t, "the delete", func() bool { return count(run.Messages(), "delete") == 1 })
	messages := run.Messages()
	assert.EqualValues(t, 1, passes.Load())
	ofT := slices.DeleteFunc(messages, func(m message) bool { return m.Table != "dbo.t" })
	assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(ofT...))
}

func TestRunningReaderReloadsATableWithoutAKey(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, standin.Options{})
	s.Table(harness.ChangeTable, "log", "n int")
	s.Commit("INSERT log VALUES (1), (1), (2), (3)")
	pipeline := s.Pipeline(settings{"start_from": "latest"})
	run := pipeline.Start(nil)
	run.AwaitStart()

	reloadOn(t, pipeline, "--table", "dbo.log", "--where", "n = 1")
	assert.Equal(t, map[string]int{`{"n":1}`: 2}, countRows(run.Await(3)))
	reloadOn(t, pipeline, "--table", "dbo.log")
	s.Exec("INSERT log VALUES (2)")
	awaitEnds(t, run, 1)
	s.Capture()
	awaitStored(t, s, pipeline)
	assert.Equal(t, sourceCounts(t, s), countRows(append(run.Stop(), pipeline.Drain()...)))
}

func TestReloadRefusesWhatTheReaderCouldNotDo(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	pipeline := s.Pipeline(nil)
	refused := func(fragment string, args ...string) {
		t.Helper()
		code, printed := commandOn(t, pipeline, append([]string{"reload"}, args...)...)
		assert.Equal(t, 1, code, printed)
		assert.Contains(t, printed, fragment)
	}
	refused("has not run yet", "--table", "dbo.t")
	pipeline.Drain()
	refused("name the table")
	refused("matches none", "--table", "dbo.u")
	refused("--where is empty", "--table", "dbo.t", "--where", " ")
	refused("--where", "--table", "dbo.t", "--where", "1 = 1); DROP TABLE t; --")
	refused("nope", "--table", "dbo.t", "--where", "nope = 1")
	assert.Empty(t, pipeline.Drain())
}
