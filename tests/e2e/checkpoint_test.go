package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

var copies = []string{"mssql_cdc", "mssql_cdc.copy"}

func stored(t *testing.T, pipeline harness.Pipeline) string {
	t.Helper()
	raw, err := os.ReadFile(filepath.Join(pipeline.StateDir, copies[0]))
	if !os.IsNotExist(err) {
		require.NoError(t, err)
	}
	return string(raw)
}

// awaitStored waits until the checkpoint has reached the server's max LSN.
func awaitStored(t *testing.T, s *harness.Server, pipeline harness.Pipeline) {
	t.Helper()
	maxLSN := s.MaxLSN()
	harness.Eventually(t, "the checkpoint to reach "+maxLSN, func() bool { return strings.Contains(stored(t, pipeline), maxLSN) })
}

func overwrite(t *testing.T, pipeline harness.Pipeline, content string, names ...string) {
	t.Helper()
	for _, name := range names {
		require.NoError(t, os.WriteFile(filepath.Join(pipeline.StateDir, name), []byte(content), 0o600))
	}
}

func TestDamagedCheckpointNeverMeansAFreshStart(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	pipeline := s.Pipeline(settings{"start_from": "latest"})
	pipeline.Drain()

	id := 0
	good := stored(t, pipeline)
	for _, damage := range []string{"", good[:len(good)/2], "\x00\x00garbage", "{}", "null"} {
		for _, name := range copies {
			id++
			s.InsertRange("t", id, 1, 1)
			overwrite(t, pipeline, damage, name)
			assert.Equal(t, inserts(id, id), harness.Briefs(pipeline.Drain()), "the other copy is used")
		}

		good := stored(t, pipeline)
		overwrite(t, pipeline, damage, copies...)
		process := pipeline.Spawn(toStdout)
		assert.Equal(t, 3, process.Wait())
		assert.Contains(t, process.LastLine(), "is damaged")
		assert.Equal(t, damage, stored(t, pipeline), "the evidence is kept")
		overwrite(t, pipeline, good, copies...)
	}
}

func TestForeignCheckpointIsRefused(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	pipeline := s.Pipeline(nil)
	pipeline.Drain()
	good := stored(t, pipeline)

	overwrite(t, pipeline, `{"version":3,"tables":"anything"}`, copies[1])
	assert.Contains(t, pipeline.Start(nil).Stopped(), "written by a newer release")

	overwrite(t, pipeline, strings.Replace(good, s.Database, "billing", 1), copies...)
	assert.Contains(t, pipeline.Start(nil).Stopped(), `belongs to the database "billing", not "`+s.Database+`"`)
}

func TestStartFromLatestIsStoredAtOnce(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path, "t")
		s.InsertRange("t", 1, 2, 1)
		pipeline := s.Pipeline(settings{"start_from": "latest"})

		process := pipeline.Spawn(toStdout)
		harness.Eventually(t, "the start", func() bool { return strings.Contains(process.Stderr.String(), "mssql_cdc is now active") })
		process.Kill()
		s.InsertRange("t", 3, 2, 1)
		assert.Equal(t, inserts(3, 4), harness.Briefs(pipeline.Drain()))
	})
}

func TestTablesJoinAndLeaveTheConfig(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path, "a", "b")
		only := func(tables ...string) settings { return settings{"capture_instances": tables} }
		pipeline := s.Pipeline(settings{"start_from": "latest"})
		s.InsertRange("b", 1, 1, 1)
		assert.Empty(t, pipeline.With(only("dbo.a")).Drain())

		s.InsertRange("a", 2, 1, 1)
		assert.Equal(t, inserts(1, 1), harness.Briefs(pipeline.With(only("dbo.b")).Drain()), "a table that joins is read from its beginning")

		s.InsertRange("b", 3, 1, 1)
		assert.Equal(t, inserts(2, 3), harness.Briefs(pipeline.With(only("dbo.a", "dbo.b")).Drain()), "one that left has kept its place")
	})
}

func TestCheckpointKeyIsNotAPath(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	pipeline := s.Pipeline(settings{"checkpoint_key": "../shop/eu"})
	pipeline.Drain()
	assert.FileExists(t, filepath.Join(pipeline.StateDir, "..%2Fshop%2Feu"))
}

func TestKilledBinaryLosesNothing(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		const rows = 6000
		s := serverWith(t, path, "t")
		s.InsertRange("t", 1, rows, 75)
		pipeline := s.Pipeline(batchesOf(50))
		const slowOutput = "output: {stdout: {}, processors: [{split: {size: 50}}, {rate_limit: {resource: pace}}]}\n" +
			"rate_limit_resources: [{label: pace, local: {count: 50, interval: 10ms}}]"

		var runs [][]message
		for _, lines := range []int{1, 333, 777, 1200} {
			process := pipeline.Spawn(slowOutput)
			harness.Eventually(t, "output", func() bool { return strings.Count(process.Stdout.String(), "\n") >= lines })
			process.Kill()
			runs = append(runs, process.Messages())
		}
		last := pipeline.With(settings{"stop_at": "latest"}).Spawn(toStdout)
		require.Equal(t, 0, last.Wait())
		runs = append(runs, last.Messages())

		all, reached := inserts(1, rows), 0
		for _, run := range runs {
			require.NotEmpty(t, run)
			from := 0
			for all[from] != run[0].Brief() {
				from++
			}
			require.LessOrEqual(t, from, reached, "a run may repeat changes, but not skip any")
			require.Equal(t, all[from:from+len(run)], harness.Briefs(run))
			reached = max(reached, from+len(run))
		}
		assert.Equal(t, rows, reached)
		assert.Less(t, len(last.Messages()), rows, "progress was kept")
	})
}

func TestSIGTERMStoresTheCheckpointAndExitsZero(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 3, 1)
	pipeline := s.Pipeline(nil)

	process := pipeline.Spawn(toStdout)
	harness.Eventually(t, "output", func() bool { return len(process.Messages()) == 3 })
	process.Signal(syscall.SIGTERM)
	assert.Equal(t, 0, process.Wait())
	assert.Empty(t, pipeline.Drain())
}
