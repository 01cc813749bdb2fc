package e2e

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func afters(messages []message) (rows []string) {
	for _, m := range messages {
		rows = append(rows, string(m.After))
	}
	return rows
}

func TestSwitchOverToASecondInstance(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		for _, running := range []bool{false, true} {
			s := serverWith(t, r.path, "t")
			s.Commit("INSERT t VALUES (1, 'a')")
			pipeline := s.Pipeline(r.settings()).With(settings{"capture_instances": []string{"dbo.t"}})
			run := pipeline.Start(nil)
			run.Await(1)
			var messages []message
			if !running {
				messages = run.Stop()
			}

			s.Exec("ALTER TABLE t ADD c int")
			s.Commit("INSERT t VALUES (2, 'b', 20)")
			if running {
				run.AwaitLog("dbo.t: the capture instance dbo_t lacks the columns c.")
				assert.Contains(t, run.Log(), "EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N't', @capture_instance = N'dbo_t_2'")
			}
			s.Enable(r.path, "t", "dbo_t_2")
			s.Commit("INSERT t VALUES (3, 'c', 30)")
			if !running {
				run = pipeline.Start(nil)
			}
			run.AwaitLog("no longer needs dbo_t. If nothing else does, drop it: EXEC sys.sp_cdc_disable_table")

			s.Disable("t", "dbo_t")
			s.Commit("INSERT t VALUES (4, 'd', NULL)")
			run.Await(4 - len(messages))
			assert.Equal(t, []string{`{"id":1,"v":"a"}`, `{"id":2,"v":"b"}`, `{"id":3,"v":"c","c":30}`, `{"id":4,"v":"d","c":null}`},
				afters(append(messages, run.Stop()...)))
		}
	})
}

func TestInstanceThatTheConfigDoesNotMatchIsNeverRead(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.Enable(harness.Function, "t", "audit")
	s.InsertRange("t", 1, 1, 1)
	assert.Equal(t, "dbo_t", s.Pipeline(settings{"capture_instances": []string{"dbo_t"}}).Drain()[0].Meta["capture_instance"])
}

func TestOlderInstanceDroppedBetweenListingAndReading(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		for _, finished := range []bool{true, false} {
			s := serverWith(t, r.path, "t")
			pipeline := s.Pipeline(r.settings())
			pipeline.Drain()
			s.InsertRange("t", 1, 1, 1)
			s.Enable(r.path, "t", "dbo_t_2")
			s.InsertRange("t", 2, 1, 1)
			if finished {
				pipeline.Drain()
			}
			s.InsertRange("t", 3, 1, 1)

			drop := sync.OnceFunc(func() { s.Disable("t", "dbo_t") })
			s.OnRequest(func(request standin.Request) standin.Fault {
				if request.Login == harness.Reader && strings.Contains(request.Text, "SET TEXTSIZE") {
					drop()
				}
				return standin.Fault{}
			})
			if finished {
				assert.Equal(t, []string{"3"}, ids(pipeline.Drain()))
			} else {
				assert.Regexp(t, "^dbo_t_2: changes may be lost.* is gone", pipeline.Start(nil).Stopped())
			}
		}
	})
}

func TestColumnsChangeWhileRunning(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path)
		s.Table(r.path, "t", "id int PRIMARY KEY, n int, at datetime2(0), gone int")
		s.Commit("INSERT t VALUES (1, 5, '2027-01-02T09:15:00', 1)")
		run := s.Pipeline(r.settings()).With(settings{"notices": []string{"schema"}}).Start(nil)
		run.Await(2)

		s.Exec("ALTER TABLE t ALTER COLUMN at datetime2(3)")
		s.Commit("INSERT t VALUES (2, 5, '2027-01-02T09:15:00.123', 1)")
		run.Await(4)
		s.Exec("ALTER TABLE t ALTER COLUMN n decimal(12,2); ALTER TABLE t DROP COLUMN gone")
		s.Commit("INSERT t VALUES (3, 5.25, NULL)")

		messages := run.Await(6)
		assert.Equal(t, []string{
			"", `{"id":1,"n":5,"at":"2027-01-02T09:15:00","gone":1}`,
			"", `{"id":2,"n":5,"at":"2027-01-02T09:15:00.123","gone":1}`,
			"", `{"id":3,"n":"5.25","at":null}`,
		}, afters(messages))
		assert.Regexp(t, `^\{"op":"schema","database":"\w+","table":"dbo.t",.*\{"name":"n","type":"decimal","precision":12,"scale":2,.*"key_columns":\["id"\]\}$`, messages[4].Body)
		assert.Contains(t, messages[5].Meta["table_info"], `"type":"decimal"`)
	})
}

func TestTablesAppearWhileRunning(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path, "a")
		s.Exec("GRANT SELECT ON SCHEMA::dbo TO reader")
		run := s.Pipeline(r.settings()).With(settings{"capture_instances": []string{"dbo.*"}, "exclude": []string{"dbo.tmp*"}}).Start(nil)
		run.AwaitStart()
		for id, table := range []string{"b", "tmp1"} {
			s.Table(r.path, table, idAndValue)
			s.Exec("INSERT %s VALUES (%d, 'x')", table, id+1)
		}
		s.Commit("INSERT a VALUES (3, 'x')")
		run.Await(2)
		awaitPolls(t, s)
		assert.ElementsMatch(t, []string{"1", "3"}, ids(run.Stop()))
	})
}

func TestTableThatIsGrantedLateIsFound(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.Exec("CREATE TABLE dbo.late (%s)", idAndValue)
	s.Enable(harness.Function, "late", "dbo_late")
	s.Exec("REVOKE SELECT ON dbo.late FROM reader")
	s.InsertRange("late", 1, 1, 1)
	s.InsertRange("t", 2, 1, 1)
	run := s.Pipeline(nil).Start(nil)
	run.Await(1)

	s.Exec("GRANT SELECT ON dbo.late TO reader")
	assert.Equal(t, []string{"2", "1"}, ids(run.Await(2)))
}

func TestTableRenamedOutOfTheConfigIsNotDroppedSilently(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t", "u")
	pipeline := s.Pipeline(settings{"capture_instances": []string{"dbo.t*"}})
	pipeline.With(settings{"capture_instances": []string{"dbo.*"}}).Drain()
	// The stand-in cannot rename tables, so the checkpoint is given an older name for u.
	overwrite(t, pipeline, strings.Replace(stored(t, pipeline), `"u"`, `"t2"`, 1), copies...)
	assert.Contains(t, pipeline.Start(nil).Stopped(), "dbo.t2 was renamed to dbo.u, which capture_instances does not match")
}

func TestExcludedColumnsAreNeverSelected(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path)
		s.Table(r.path, "t", "id int PRIMARY KEY, Secret_1 varchar(9), v varchar(20)")
		s.Commit("INSERT t VALUES (1, 'hidden', 'a')")
		if s.HasStandIn("hooks") {
			s.OnRequest(func(request standin.Request) standin.Fault {
				assert.False(t, request.Login == harness.Reader && strings.Contains(request.Text, "Secret"), request.Text)
				return standin.Fault{}
			})
		}
		excluding := func(patterns ...string) harness.Pipeline {
			return s.Pipeline(r.settings()).With(settings{"exclude_columns": patterns, "start_from": "snapshot"})
		}

		pipeline := excluding("dbo.*.secret_*")
		messages := pipeline.Drain()
		s.Commit("UPDATE t SET v = 'b', Secret_1 = 'other'")
		messages = append(messages, pipeline.Drain()...)
		require.Equal(t, []string{`{"id":1,"v":"a"}`, "", `{"id":1,"v":"b"}`}, afters(messages))
		assert.NotContains(t, messages[2].Body+messages[2].Meta["table_info"], "Secret")
		if messages[2].Changed != nil {
			assert.Equal(t, []string{"v"}, messages[2].Changed)
		}

		assert.Contains(t, excluding("*.*.secret_1", "dbo.t.ID").Start(nil).Stopped(), "id is part of the key of dbo.t")
		assert.Contains(t, excluding("*.*.secret_1", "dbo.t.secrt").Start(nil).Stopped(), `"dbo.t.secrt" matches no column`)
	})
}

func TestHeartbeatSaysHowFarEachTableHasBeenSent(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "a", "b")
	s.InsertRange("a", 1, 1, 1)
	messages := s.Pipeline(settings{"notices": []string{"heartbeat"}}).Start(nil).Await(3)
	require.Equal(t, []string{"1", "heartbeat", "heartbeat"}, ids(messages))
	for i, table := range []string{"dbo.a", "dbo.b"} {
		beat := messages[i+1]
		assert.Equal(t, []string{table, messages[0].LSN, messages[0].CommitTime}, []string{beat.Table, beat.LSN, beat.CommitTime})
		assert.Greater(t, beat.Position, messages[0].Position)
	}
}
