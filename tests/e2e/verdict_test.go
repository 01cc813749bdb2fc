package e2e

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

type gapNotice struct {
	Op, Table, Reason string
	Lost              struct{ From, To string }
}

func parseGap(t *testing.T, m message) (gap gapNotice) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(m.Body), &gap))
	require.Equal(t, "gap", gap.Op)
	return gap
}

func TestExpiredTableFailsOrIsSkippedAlone(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path, "a", "b")
		pipeline := s.Pipeline(r.settings())
		pipeline.Drain()
		checkpoint := s.MaxLSN()
		s.InsertRange("a", 1, 1, 1)
		s.InsertRange("b", 2, 2, 1)
		oldestKept := s.MaxLSN()
		s.CleanUp("dbo_b", oldestKept)

		assert.Regexp(t, "^dbo_b: changes may be lost.* cleanup has removed", pipeline.Start(nil).Stopped())

		skipping := pipeline.With(settings{"on_gap": "skip"})
		takeBatches(t, skipping, 0)
		messages := skipping.Drain()
		require.Equal(t, []string{"gap", "1", "3"}, ids(messages), "the notice is repeated until it is acknowledged")
		gap := parseGap(t, messages[0])
		assert.Equal(t, [2]string{"dbo.b", "expired"}, [2]string{gap.Table, gap.Reason})
		assert.True(t, checkpoint < gap.Lost.From && gap.Lost.From < gap.Lost.To && gap.Lost.To < oldestKept, gap)
		assert.Empty(t, pipeline.Drain())
	})
}

func TestCleanupInMidReadStopsEveryMode(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path, "t")
		// One transaction is in one read, however the reader cuts its spans.
		s.InsertRange("t", 1, 20, 20)
		s.InsertRange("t", 21, 1, 1)
		s.OnceAtRow("dbo_t", 5, func() standin.Fault {
			s.CleanUp("dbo_t", s.MaxLSN())
			return standin.Fault{}
		})
		run := s.Pipeline(r.settings()).Start(nil)
		assert.Contains(t, run.Stopped(), "cleanup has removed")
		assert.Empty(t, run.Messages())
	})
}

// holdReader keeps the reader's requests waiting while act runs.
func holdReader(s *harness.Server, act func()) {
	released := make(chan struct{})
	s.OnRequest(func(request standin.Request) standin.Fault {
		if request.Login == harness.Reader {
			<-released
		}
		return standin.Fault{}
	})
	time.Sleep(20 * time.Millisecond) // for requests that are past the hook
	act()
	close(released)
}

// interruption does something to the server behind a run's back, and returns the run that has to find out.
type interruption func(s *harness.Server, pipeline harness.Pipeline, run *harness.Run, act func()) *harness.Run

func whileStoppedAndRunning(t *testing.T, test func(t *testing.T, interrupt interruption)) {
	t.Run("stopped", func(t *testing.T) {
		test(t, func(_ *harness.Server, pipeline harness.Pipeline, run *harness.Run, act func()) *harness.Run {
			run.Stop()
			act()
			return pipeline.Start(nil)
		})
	})
	t.Run("running", func(t *testing.T) {
		harness.NeedStandIn(t, "hooks")
		test(t, func(s *harness.Server, _ harness.Pipeline, run *harness.Run, act func()) *harness.Run {
			holdReader(s, act)
			return run
		})
	})
}

func TestRecreatedInstanceIsAGap(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		whileStoppedAndRunning(t, func(t *testing.T, interrupt interruption) {
			s := serverWith(t, r.path, "t")
			s.InsertRange("t", 1, 1, 1)
			pipeline := s.Pipeline(r.settings())
			run := pipeline.Start(nil)
			run.Await(1)
			run = interrupt(s, pipeline, run, func() {
				s.InsertRange("t", 2, 1, 1)
				s.Disable("t", "dbo_t")
				s.Exec("INSERT t VALUES (3, 'x')")
				s.AdvanceClock(50 * time.Millisecond)
				s.Enable(r.path, "t", "dbo_t")
				s.InsertRange("t", 4, 1, 1)
			})
			assert.Regexp(t, "^dbo_t: changes may be lost.* the capture instance that it was read from is gone", run.Stopped())

			messages := pipeline.With(settings{"on_gap": "skip"}).Drain()
			require.Equal(t, []string{"gap", "4"}, ids(messages))
			assert.Equal(t, "recreated", parseGap(t, messages[0]).Reason)
		})
	})
}

func TestRestoreIsAGap(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		whileStoppedAndRunning(t, func(t *testing.T, interrupt interruption) {
			// The new history ends below the checkpoint, exactly at it, or beyond it.
			for _, rewritten := range []int{2, 5, 9} {
				s := serverWith(t, r.path, "t")
				s.BackUp("early")
				s.InsertRange("t", 1, 5, 1)
				pipeline := s.Pipeline(r.settings())
				run := pipeline.Start(nil)
				before := run.Await(5)
				run = interrupt(s, pipeline, run, func() {
					s.Restore("early")
					s.AdvanceClock(50 * time.Millisecond)
					s.InsertRange("t", 101, rewritten, 1)
				})
				assert.Regexp(t, "^dbo_t: changes may be lost.* the database was restored", run.Stopped())

				messages := pipeline.With(settings{"on_gap": "skip"}).Drain()
				require.Len(t, messages, 1+rewritten)
				assert.Equal(t, "rewritten", parseGap(t, messages[0]).Reason)
				assert.Less(t, before[4].Position, messages[1].Position, "positions rise although LSNs are reused")
			}
		})
	})
}

func TestEpochThatRisesInMidSnapshotSweepsNothingAway(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "big")
	s.InsertRange("big", 1, 100, 100)
	s.Exec("CREATE TABLE dbo.late (%s); GRANT SELECT ON dbo.late TO reader", idAndValue)
	s.BackUp("early")
	enableLate := func() {
		s.Enable(harness.ChangeTable, "late", "dbo_late")
		s.Capture()
	}
	enableLate()
	s.InsertRange("late", 1, 5, 1)
	pipeline := s.Pipeline(settings{"on_gap": "snapshot", "snapshot_rows_per_second": 30})
	before := pipeline.Drain()

	s.Restore("early")
	s.AdvanceClock(time.Second)
	run := pipeline.Start(nil)
	run.Await(40)
	enableLate()
	harness.Eventually(t, "both snapshots to end", func() bool { return count(run.Messages(), "snapshot_end") == 2 })
	assert.Equal(t, s.Rows("big", "late"), harness.Replica{}.Apply(append(before, run.Stop()...)...))
}

func TestPositionsStillRiseAfterADamagedCheckpointIsReset(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 1, 1)
	s.BackUp("early")
	s.InsertRange("t", 2, 5, 1)
	pipeline := s.Pipeline(settings{"on_gap": "snapshot"})
	pipeline.Drain()
	s.Restore("early")
	before := pipeline.Drain()

	overwrite(t, pipeline, "x", copies...)
	code, printed := commandOn(t, pipeline, "reset", "--to", "snapshot", "--yes")
	require.Equal(t, 0, code, printed)
	s.Commit("UPDATE dbo.t SET v = 'new'")
	assert.Greater(t, pipeline.Drain()[0].Position, before[len(before)-1].Position)
}

func TestReplicaThatIsBehindIsWaitedFor(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		// Restores stand in for replicas here. A replica has its primary's recovery fork, so theirs must not show.
		s := serverHidingForks(t, r.path, "t")
		s.BackUp("behind")
		s.InsertRange("t", 1, 2, 1)
		pipeline := s.Pipeline(r.settings())
		pipeline.Drain()
		s.InsertRange("t", 3, 1, 1)
		s.BackUp("ahead")
		replicaAt := func(backup string) {
			holdReader(s, func() {
				s.Restore(backup)
				s.SetReadOnly(s.Database, true)
			})
		}

		replicaAt("behind")
		run := pipeline.With(settings{"on_gap": "skip"}).Start(nil)
		run.AwaitLog("dbo_t: this read-only replica has changes up to")
		replicaAt("ahead")
		assert.Equal(t, []string{"3"}, ids(run.Await(1)))
	})
}

func TestVanishedInstanceFailsOrWaits(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path, "a", "b")
		failing := s.Pipeline(r.settings()).Start(nil)
		waiting := s.Pipeline(r.settings()).With(settings{"on_gap": "skip"}).Start(nil)
		failing.AwaitStart()
		waiting.AwaitStart()

		s.Exec("REVOKE SELECT ON dbo.b FROM reader")
		s.InsertRange("b", 1, 1, 1)
		s.InsertRange("a", 2, 1, 1)
		assert.Contains(t, failing.Stopped(), "GRANT SELECT ON [dbo].[b] TO [reader];")
		waiting.AwaitLog("The table waits until then.")
		assert.Equal(t, []string{"2"}, ids(waiting.Await(1)), "the other table goes on")

		s.Exec("GRANT SELECT ON dbo.b TO reader")
		assert.Equal(t, []string{"2", "1"}, ids(waiting.Await(2)))
	})
}

func TestRunThatEndsWithoutATableDoesNotExitZero(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "a", "b")
	pipeline := s.Pipeline(settings{"on_gap": "skip", "stop_at": "latest"})
	pipeline.Drain()
	s.InsertRange("a", 1, 1, 1)
	s.Exec("REVOKE SELECT ON dbo.b FROM reader")

	process := pipeline.Spawn(toStdout)
	assert.Equal(t, 1, process.Wait())
	assert.Contains(t, process.LastLine(), "GRANT SELECT ON [dbo].[b] TO [reader];")
	assert.Equal(t, inserts(1, 1), harness.Briefs(process.Messages()))
}

func TestUnknownInstanceAndDisabledCDCInEveryMode(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path, "t")
		pipeline := s.Pipeline(r.settings())
		assert.Contains(t, pipeline.With(settings{"capture_instances": []string{"dbo_u"}}).Start(nil).Stopped(), "nearest: dbo_t")

		if s.HasStandIn("hooks") {
			run := pipeline.Start(nil)
			run.AwaitStart()
			holdReader(s, func() { s.Exec("EXEC sys.sp_cdc_disable_db") })
			assert.Contains(t, run.Stopped(), "CDC is not enabled")
		}
	})
}

func TestCaptureThatNeverRanOrStalledIsReported(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := harness.Start(t, standin.Options{})
		s.Table(r.path, "t", idAndValue)
		s.Exec("INSERT t VALUES (1, 'a')")
		s.AdvanceClock(time.Hour)
		run := s.Pipeline(r.settings()).Start(nil)
		run.AwaitLog("the capture job has never run")
		assert.Contains(t, run.Log(), "waiting for the capture job to reach the new capture instance")
		s.Exec("INSERT t VALUES (2, 'a')")
		s.Capture()
		run.Await(2)
		run.AwaitLog("The capture job is running again.")

		s.Exec("INSERT t VALUES (3, 'a')")
		s.AdvanceClock(time.Hour)
		run.AwaitLog("the capture job has stalled")
		for _, stopAt := range []string{"latest", time.Now().Add(90 * time.Minute).Format(time.RFC3339)} {
			bounded := s.Pipeline(r.settings()).With(settings{"stop_at": stopAt}).Start(nil)
			assert.Contains(t, bounded.Stopped(), "stop_at cannot be reached: the capture job has stalled")
			assert.Len(t, bounded.Messages(), 2, "what was captured is delivered first")
		}

		s.Exec("EXEC sys.sp_cdc_start_job")
		assert.Equal(t, []string{"1", "2", "3"}, ids(run.Await(3)))
	})
}

func TestNearingExpiryIsWarnedOf(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.Exec("EXEC sys.sp_cdc_change_job @job_type = N'cleanup', @retention = 3600")
	s.InsertRange("t", 1, 1, 1)
	idleFor(s, 50*time.Hour)

	for warning, given := range map[string]settings{
		"in 22h0m0s. The checkpoint is at": nil, // this login may not ask, so 72 hours are assumed
		"in 10h0m0s. The checkpoint is at": {"connection_string": s.URL()},
		"at its next run":                  {"retention": "24h"},
	} {
		output, _ := acceptThenHang(0)
		s.Pipeline(given).Start(output).AwaitLog("dbo_t: cleanup can remove undelivered changes " + warning)
	}

	output, hanging := acceptThenHang(0)
	calm := s.Pipeline(settings{"retention": "200h"}).Start(output)
	harness.Eventually(t, "the batch", closed(hanging))
	awaitPolls(t, s)
	assert.NotContains(t, calm.Log(), "cleanup can remove")
}
