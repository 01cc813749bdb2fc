package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestInstanceWithoutAStartIsWaitedFor(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := harness.Start(t, standin.Options{NullStartLSN: true})
		s.Table(path, "t", idAndValue)
		s.Exec("INSERT t VALUES (1, 'a')")
		pipeline := s.Pipeline(nil)
		for _, name := range []string{"status", "check"} {
			code, printed := commandOn(t, pipeline, name)
			assert.Zero(t, code, printed)
			assert.Contains(t, printed, "waiting for the capture job")
		}
		run := pipeline.Start(nil)
		run.AwaitLog("has not given the capture instances a start yet")
		s.Capture()
		run.Await(1)

		s.Table(path, "later", idAndValue)
		s.Exec("INSERT later VALUES (2, 'b')")
		s.Enable(path, "t", "dbo_t_2")
		run.Stop()
		run = pipeline.Start(nil)
		run.AwaitLog("dbo_later: waiting for the capture job")
		s.Commit("INSERT t VALUES (3, 'c')")
		assert.ElementsMatch(t, inserts(2, 3), harness.Briefs(run.Await(2)))
	})
}

func TestRunWithAnEndWaitsForAnInstanceWithoutAStart(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, standin.Options{NullStartLSN: true})
	s.Table(harness.ChangeTable, "t", idAndValue)
	s.Commit("INSERT t VALUES (1, 'a')")
	pipeline := s.Pipeline(nil)
	pipeline.Drain()
	s.Commit("INSERT t VALUES (2, 'b')")
	end := s.MaxLSN()
	s.Disable("t", "dbo_t")
	s.Enable(harness.ChangeTable, "t", "dbo_t")

	run := pipeline.With(settings{"stop_at": end}).Start(nil)
	run.AwaitLog("dbo_t: waiting for the capture job")
	run.AwaitStart()
	s.Capture()
	assert.Contains(t, run.Stopped(), "changes may be lost", "row 2 lies below stop_at, and is gone")
}

func serverWithLogInUTC(t *testing.T, sessions string) *harness.Server {
	zone, err := time.LoadLocation(sessions)
	require.NoError(t, err)
	s := platformWith(t, standin.Options{TimeZone: zone, LogTimeZone: time.UTC}, harness.Function, "t")
	s.SetClock(time.Date(2037, 1, 2, 9, 0, 0, 0, time.UTC))
	s.InsertRange("t", 1, 1, 1)
	return s
}

func TestZoneThatFitsTheLogIsAccepted(t *testing.T) {
	t.Parallel()
	s := serverWithLogInUTC(t, "Europe/Rome")
	assert.Contains(t, s.Pipeline(settings{"server_time_zone": "Asia/Tokyo"}).Start(nil).Stopped(), "Set server_time_zone")

	pipeline := s.Pipeline(settings{"server_time_zone": "UTC"})
	run := pipeline.Start(nil)
	assert.Contains(t, run.Await(1)[0].CommitTime, "2037-01-02T09:0")
	run.Stop()

	s.AdvanceClock(3 * time.Hour)
	pipeline.Start(nil).AwaitStart() // no recent commit proves it now, but the checkpoint remembers
}

func TestCommitsFromTheFutureAreNotPassedOffAsTrue(t *testing.T) {
	t.Parallel()
	s := serverWithLogInUTC(t, "America/New_York")
	assert.Contains(t, s.Pipeline(nil).Start(nil).Stopped(), "its log keeps commit times in UTC. Set server_time_zone to UTC")
}

func TestQuietDatabaseIsNoStallWhereIdleCommitsAreNotRecorded(t *testing.T) {
	t.Parallel()
	s := platformWith(t, standin.Options{EngineEdition: 5, NoIdleMappingRows: true}, harness.Function, "t")
	s.InsertRange("t", 1, 1, 1)
	idleFor(s, 3*time.Hour)
	pipeline := s.Pipeline(nil)
	code, printed := commandOn(t, pipeline, "check")
	assert.Zero(t, code, printed)
	assert.Contains(t, printed, "a quiet database can look like that")
	assert.Len(t, pipeline.Drain(), 1)
}

func TestLastingErrorStopsTheInputHoweverBusyOtherTablesAre(t *testing.T) {
	for name, given := range map[string]settings{"changes": nil, "snapshot": fromSnapshot} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serverWith(t, harness.ChangeTable, "bad", "busy")
			s.InsertRange("bad", 1, 1, 1)
			s.OnRead(func(read standin.Read) standin.Fault {
				if read.Login == harness.Reader && (read.Table == "bad" || read.Instance == "dbo_bad") {
					return standin.Fault{ErrorNumber: 8134, Message: "Divide by zero error encountered."}
				}
				return standin.Fault{}
			})
			run := s.Pipeline(given).Start(nil)
			for id := 1; !strings.Contains(run.Log(), "times in a row"); id++ {
				require.Less(t, id, 4000, "the input is still running")
				s.InsertRange("busy", id, 1, 1)
				time.Sleep(20 * time.Millisecond)
			}
			assert.Regexp(t, `level=WARN msg="[^"]*Msg 8134`, run.Log())
			assert.Regexp(t, `^dbo\.bad .*Msg 8134.*5 times in a row`, run.Stopped())
		})
	}
}

func flush(t *testing.T, pipeline harness.Pipeline, pattern string) {
	paths, err := filepath.Glob(filepath.Join(pipeline.StateDir, pattern))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		require.NoError(t, os.Remove(path))
	}
}

func TestOneReaderWhateverTheCacheForgets(t *testing.T) {
	for name, pattern := range map[string]string{"every key": "*", "the id": "*.id"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serverWith(t, harness.Function, "t")
			s.InsertRange("t", 1, 1, 1)
			pipeline := s.Pipeline(nil)
			first := pipeline.Start(nil)
			first.Await(1)
			awaitStored(t, s, pipeline)

			flush(t, pipeline, pattern)
			second := pipeline.Start(nil)
			// On a machine so busy that the first misses its turn, the two change places.
			var reader, standby *harness.Run
			harness.Eventually(t, "a standby", func() bool {
				reader, standby = first, second
				if strings.Contains(first.Log(), "Standing by") {
					reader, standby = second, first
				}
				return strings.Contains(standby.Log(), "Standing by")
			})
			s.InsertRange("t", 2, 1, 1)
			harness.Eventually(t, "the change", func() bool { return slices.Contains(harness.Briefs(reader.Messages()), "insert 2") })
			assert.NotContains(t, harness.Briefs(standby.Stop()), "insert 2")

			flush(t, pipeline, pattern)
			code, printed := commandOn(t, pipeline, "reset", "--to", "latest", "--yes")
			assert.Equal(t, 1, code)
			assert.Contains(t, printed, "a reader holds the checkpoint")
		})
	}
}

func TestFrozenReaderGivesWayToOneThatStartedFromAFlushedCache(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 1, 1)
	pipeline := s.Pipeline(nil)
	frozen := pipeline.Spawn(toStdout)
	awaitStored(t, s, pipeline)
	frozen.Signal(syscall.SIGSTOP)
	flush(t, pipeline, "*")
	second := pipeline.Start(nil)
	second.Await(1)

	s.InsertRange("t", 2, 1, 1)
	frozen.Signal(syscall.SIGCONT)
	awaitPrinted(t, frozen, "Standing by")
	assert.Equal(t, inserts(1, 2), harness.Briefs(second.Await(2)))
	assert.Equal(t, inserts(1, 1), harness.Briefs(frozen.Messages()))
}

func TestNewCheckpointIsSaidToStart(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	pipeline := s.Pipeline(settings{"start_from": "latest", "stop_at": "latest"})
	first := pipeline.Start(nil)
	first.Finish()
	assert.Regexp(t, `There is no checkpoint yet in the cache .*state.* a new one starts after the newest commit, `+s.MaxLSN(), first.Log())
	second := pipeline.Start(nil)
	second.Finish()
	assert.NotContains(t, second.Log(), "no checkpoint")
}
