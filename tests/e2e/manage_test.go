package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

var managed = settings{"manage_instances": true, "capture_instances": []string{"dbo.*"}}

const makeOwner = "ALTER ROLE db_owner ADD MEMBER " + harness.Reader

func managedServer(t *testing.T, tables ...string) *harness.Server {
	s := serverWith(t, harness.Function, tables...)
	s.Exec(makeOwner)
	return s
}

func instancesOf(t *testing.T, s *harness.Server, table string) (names []string) {
	t.Helper()
	rows, err := s.Admin.Query("SELECT capture_instance FROM cdc.change_tables WHERE source_object_id = OBJECT_ID(@p1) ORDER BY capture_instance", "dbo."+table)
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var name string
		require.NoError(t, rows.Scan(&name))
		names = append(names, name)
	}
	require.NoError(t, rows.Err())
	return names
}

// awaitInstances keeps capture going until dbo.t has just those instances.
func awaitInstances(t *testing.T, s *harness.Server, names ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("the instances ", names), func() bool {
		s.Capture()
		return slices.Equal(instancesOf(t, s, "t"), names)
	})
}

// drainSeveralTimes runs as a scheduled job would. A switch takes up to three runs: to create, to move on, and to drop.
func drainSeveralTimes(s *harness.Server, pipeline harness.Pipeline, runs int) (messages []message) {
	for range runs {
		s.Capture()
		messages = append(messages, pipeline.Drain()...)
	}
	return messages
}

func TestAddedColumnReachesPostgresByItself(t *testing.T) {
	t.Parallel()
	db := servers.NewPostgres(t).Database(t)
	s := managedServer(t, "t", "other")
	s.InsertRange("t", 1, 20, 5)
	pipeline := s.Pipeline(managed).With(fromSnapshot)
	process := pipeline.Spawn(toPostgres(db, ""))
	awaitLogged(t, process, "dbo.t: snapshot read")

	// Nothing writes to the table afterwards, and capture reaches the DDL only after the catalog has shown it.
	s.Exec("ALTER TABLE t ADD note int NOT NULL DEFAULT 5")
	time.Sleep(3 * time.Second)
	awaitInstances(t, s, "dbo_t_2")
	harness.Eventually(t, "the copy to be equal", func() bool { return assert.ObjectsAreEqual(s.Rows("t"), postgresRows(db, "t")) })
	assert.Equal(t, []string{"dbo_other"}, instancesOf(t, s, "other"))
	assert.NotRegexp(t, "level=(warn|error)", process.Stderr.String())
}

func TestCopyRestoredToBeforeAManagedSwitchIsAGap(t *testing.T) {
	t.Parallel()
	db := servers.NewPostgres(t).Database(t)
	s := managedServer(t, "t")
	pipeline := s.Pipeline(managed).With(fromSnapshot).With(settings{"stop_at": "latest"})
	run := func(given settings) int {
		s.Capture()
		return pipeline.With(given).Spawn(toPostgres(db, "")).Wait()
	}
	s.InsertRange("t", 1, 2, 1)
	require.Zero(t, run(nil))
	dump := db.Dump()
	s.Exec("DELETE t WHERE id = 1; ALTER TABLE t ADD a int")
	for range 3 {
		require.Zero(t, run(nil))
	}
	require.Equal(t, []string{"dbo_t_2"}, instancesOf(t, s, "t"))

	db.Restore(dump)
	assert.Equal(t, 3, run(nil))
	require.Zero(t, run(settings{"on_gap": "snapshot"}))
	assert.Equal(t, s.Rows("t"), postgresRows(db, "t"))
}

func TestManagedInstanceIsMadeAsTheOlderWas(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "filegroups without files")
	s := managedServer(t)
	s.Exec("ALTER DATABASE shop ADD FILEGROUP changes; CREATE PARTITION FUNCTION f (int) AS RANGE RIGHT FOR VALUES (1); CREATE PARTITION SCHEME p AS PARTITION f ALL TO ([PRIMARY])")
	s.Exec("CREATE TABLE t (id int PRIMARY KEY, tenant int, secret int) ON p (id); CREATE UNIQUE INDEX [by id] ON t (id)")
	s.Enable(harness.Function, "t", "dbo_t", "@role_name = N'gate', @index_name = N'by id', @filegroup_name = N'changes', @supports_net_changes = 0",
		"@captured_column_list = N'id, tenant', @allow_partition_switch = 0")
	want := instanceSettings(t, s, "dbo_t")
	pipeline := s.Pipeline(managed).With(filteredBy("tenant = 7")).With(settings{"exclude_columns": []string{"dbo.t.tenant"}})
	drainSeveralTimes(s, pipeline, 1)

	// One column comes while the instance for the other is being made.
	s.Exec("ALTER TABLE t ADD [a]], 'b] int")
	var raced atomic.Bool
	s.OnRequest(func(request standin.Request) standin.Fault {
		if strings.Contains(request.Text, "sp_cdc_enable_table") && raced.CompareAndSwap(false, true) {
			s.Exec("ALTER TABLE t ADD late int")
		}
		return standin.Fault{}
	})
	drainSeveralTimes(s, pipeline, 4)
	require.Equal(t, []string{"dbo_t_2"}, instancesOf(t, s, "t"))
	assert.Equal(t, want, instanceSettings(t, s, "dbo_t_2"))
	var switches bool
	require.NoError(t, s.Admin.QueryRow("SELECT partition_switch FROM cdc.change_tables").Scan(&switches))
	assert.False(t, switches)
	s.Commit("INSERT t VALUES (1, 7, 2, 3, 4), (2, 8, 2, 3, 4)")
	assert.Equal(t, []string{`{"id":1,"a], 'b":3,"late":4}`}, afters(pipeline.Drain()))
}

func TestOlderInstanceStaysUntilItsChangesAreAcknowledged(t *testing.T) {
	t.Parallel()
	s := managedServer(t, "t")
	pipeline := s.Pipeline(managed)
	pipeline.Drain()
	s.Commit("INSERT t VALUES (1, 'a')")
	s.Exec("ALTER TABLE t ADD a int")
	s.Capture()
	run := pipeline.Start(func(ctx context.Context, _ []message, _ service.MessageBatch) error {
		<-ctx.Done()
		return ctx.Err()
	})
	awaitInstances(t, s, "dbo_t", "dbo_t_2")
	s.Exec("ALTER TABLE t ADD b int") // in mid-switch, with both slots taken
	s.Capture()
	standby := pipeline.Start(nil)
	standby.AwaitLog("Standing by")
	time.Sleep(3 * time.Second) // a round of the monitor
	require.Equal(t, []string{"dbo_t", "dbo_t_2"}, instancesOf(t, s, "t"))

	run.Abort()
	awaitInstances(t, s, "dbo_t_3")
	s.Commit("INSERT t VALUES (2, 'b', 3, 4)")
	assert.Equal(t, []string{`{"id":1,"v":"a"}`, `{"id":2,"v":"b","a":3,"b":4}`}, afters(standby.Await(2)))
}

func TestManagedCopyEndsEqualUnderMigrationsAndCrashes(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			s := harness.Start(t, standin.Options{NullStartLSN: seed == 1})
			s.Table(harness.Function, "t", idAndValue)
			s.Exec(makeOwner)
			s.Capture()
			pipeline := s.Pipeline(managed).With(fromSnapshot).With(batchesOf(2))
			var messages []message
			for i := range 8 {
				run := pipeline.Start(nil)
				run.AwaitStart()
				s.Exec("INSERT t (id) VALUES (%d)", i)
				if random.IntN(3) > 0 {
					s.Exec("ALTER TABLE t ADD c%d int", i)
					s.Exec("UPDATE t SET c%d = id", i)
				}
				s.Capture()
				time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
				run.Abort()
				messages = append(messages, run.Messages()...)
			}
			messages = append(messages, drainSeveralTimes(s, pipeline, 6)...)
			assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(messages...))
			assert.Zero(t, count(messages, "gap"))
			last := instancesOf(t, s, "t")
			require.Len(t, last, 1)
			assert.Empty(t, drainSeveralTimes(s, pipeline, 2))
			assert.Equal(t, last, instancesOf(t, s, "t"), "it comes to rest")
		})
	}
}

func TestInstanceThatWasNeverReadIsNeverDropped(t *testing.T) {
	for name, given := range map[string]settings{"excluded": {"exclude": []string{"dbo_t"}}, "older than the start": {"start_from": "latest"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := managedServer(t, "t")
			s.Enable(harness.Function, "t", "ours")
			s.Capture()
			run := s.Pipeline(managed).With(given).Start(nil)
			run.AwaitStart()
			s.Exec("ALTER TABLE t ADD a int")
			s.Commit("INSERT t VALUES (1, 'a', 2)")
			run.AwaitLog("this pipeline has not read dbo_t, so it does not drop it")
			assert.Len(t, run.Await(1), 1, "the other columns still arrive")
			require.Equal(t, []string{"dbo_t", "ours"}, instancesOf(t, s, "t"))

			run.Stop()
			s.Disable("t", "dbo_t")
			drainSeveralTimes(s, s.Pipeline(managed), 3)
			assert.Equal(t, []string{"ours_2"}, instancesOf(t, s, "t"))
		})
	}
}

func TestRefusedInstanceIsTriedAgainAndHoldsUpNothing(t *testing.T) {
	t.Parallel()
	s := managedServer(t, "t")
	var refuses atomic.Bool
	refuses.Store(true)
	s.OnRequest(func(request standin.Request) standin.Fault {
		if strings.Contains(request.Text, "sp_cdc_enable_table") && refuses.Load() {
			return standin.Fault{ErrorNumber: 22832, Message: "Could not update the metadata."}
		}
		return standin.Fault{}
	})
	s.Exec("ALTER TABLE t ADD a int")
	s.Commit("INSERT t VALUES (1, 'a', 2)")
	run := s.Pipeline(managed).Start(nil)
	run.AwaitLog("cannot create the capture instance dbo_t_2: the server answered: Could not update the metadata.")
	run.Await(1)
	refuses.Store(false)
	awaitInstances(t, s, "dbo_t_2")
	assert.Contains(t, run.Log(), "values that the new columns hold already are in no change")
}

func TestManagingNeedsOwnershipAndTheTablesName(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	pipeline := s.Pipeline(managed)
	code, printed := commandOn(t, pipeline, "check")
	assert.Equal(t, 1, code)
	assert.Regexp(t, `(?m)^failed +manage_instances .*ALTER ROLE db_owner ADD MEMBER \[reader\];`, printed)
	requireFault(t, pipeline, "only db_owner")

	s.Exec(makeOwner)
	code, printed = commandOn(t, pipeline, "check")
	assert.Zero(t, code, printed)
	requireFault(t, pipeline.With(settings{"capture_instances": []string{"dbo_t"}}), `"dbo_t" in capture_instances`, "Name the table instead: [dbo].[t]")
	requireFault(t, pipeline.With(settings{"row_filters": settings{"dbo_t": "id > 1"}}), `"dbo_t" in row_filters`)
	requireFault(t, pipeline.With(settings{"exclude": []string{"*_2"}}), "exclude matches dbo_t_2")
}
