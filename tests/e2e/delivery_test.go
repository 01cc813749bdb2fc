package e2e

import (
	"context"
	"errors"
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
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestRestartResumesInsideATransaction(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path, "t")
		s.InsertRange("t", 1, 10, 10)
		pipeline := s.Pipeline(batchesOf(4))

		assert.Equal(t, inserts(1, 4), harness.Briefs(takeBatches(t, pipeline, 1)))
		assert.Equal(t, inserts(5, 10), harness.Briefs(pipeline.Drain()))
		assert.Empty(t, pipeline.Drain())
	})
}

func TestRestartResumesAmongRowsWithoutCommandIDs(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 10, 10)
	require.NoError(t, s.ClearCommandIDs(s.Database, "dbo_t"))
	s.InsertRange("t", 11, 2, 2)
	pipeline := s.Pipeline(batchesOf(4))

	takeBatches(t, pipeline, 1)
	assert.Equal(t, inserts(5, 12), harness.Briefs(pipeline.Drain()))
}

func TestChangeOfReadPathRepeatsTheUnfinishedTransaction(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 4, 4)
	s.InsertRange("t", 5, 10, 10)
	pipeline := s.Pipeline(batchesOf(4))

	assert.Equal(t, inserts(1, 8), harness.Briefs(takeBatches(t, pipeline, 2)))
	assert.Equal(t, inserts(5, 14), harness.Briefs(pipeline.With(settings{"read_from": "function"}).Drain()))
}

func TestShiftingEveryKeyLeavesTheRightRows(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		harness.OnEachSeqvalShape(t, func(t *testing.T, options standin.Options) {
			s := harness.Start(t, options)
			s.Table(path, "t", idAndValue)
			s.Capture()
			s.InsertRange("t", 1, 3, 3)
			s.Commit("UPDATE t SET id = id + 1")
			pipeline := s.Pipeline(batchesOf(1))

			var all []message
			for range 8 {
				all = append(all, takeBatches(t, pipeline, 1)...)
			}
			all = append(all, pipeline.Drain()...)

			assert.Len(t, all, 9)
			replica := harness.Replica{}.Apply(all...)
			assert.Equal(t, s.Rows("t"), replica)
			assert.Len(t, replica, 3)
			assert.Equal(t, all, s.Pipeline(nil).Drain(), "a replay gives the same positions")
		})
	})
}

func TestDoubtfulOrderWithoutNetSupportNamesTheGrant(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "seqvals that contradict the true order")
	s := serverWith(t, harness.Function)
	s.Table(harness.Function, "t", idAndValue, "@supports_net_changes = 0")
	s.InsertRange("t", 1, 3, 3)
	s.Commit("UPDATE t SET id = id + 1")
	pipeline := s.Pipeline(batchesOf(1))

	run := pipeline.Start(nil)
	const grant = "GRANT SELECT ON cdc.[dbo_t_CT] TO [reader];"
	reason := run.Stopped()
	assert.Contains(t, reason, grant)
	assert.Contains(t, reason, s.MaxLSN())

	s.Exec(grant)
	assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(run.Messages()...).Apply(pipeline.Drain()...))
}

func TestInsertThenDeleteInOneTransactionKeepsItsOrder(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path, "t")
		s.Commit("INSERT t VALUES (1, 'a'); DELETE t WHERE id = 1")
		assert.Equal(t, []string{"insert 1", "delete 1"}, harness.Briefs(s.Pipeline(nil).Drain()))
	})
}

func TestDeferredUpdateDeletesFirst(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		s.Table(path, "t", "id int PRIMARY KEY, v varchar(20) UNIQUE", "@supports_net_changes = 0")
		s.Commit("INSERT t VALUES (1, 'a')")
		s.Commit("UPDATE t SET v = 'b'")

		messages := s.Pipeline(nil).Drain()
		assert.Equal(t, []string{"insert 1", "delete 1", "insert 1"}, harness.Briefs(messages))
		assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(messages...))
	})
}

func TestBrokenResultLosesNothing(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		for name, fault := range map[string]standin.Fault{
			"dropped connection": {Disconnect: true},
			"deadlock":           {ErrorNumber: 1205, Message: "Rerun the transaction."},
			"unknown error":      {ErrorNumber: 50000, Message: "Something else."},
		} {
			s := serverWith(t, path, "t")
			s.InsertRange("t", 1, 1000, 1000)
			happened := s.OnceAtRow("dbo_t", 400, func() standin.Fault { return fault })

			assert.Equal(t, inserts(1, 1000), harness.Briefs(s.Pipeline(nil).Drain()), name)
			assert.True(t, happened(), name)
		}
	})
}

func TestErrorThatStaysStopsTheInput(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 1, 1)
	s.OnRead(func(standin.Read) standin.Fault { return standin.Fault{ErrorNumber: 50000, Message: "Not today."} })
	assert.Contains(t, s.Pipeline(nil).Start(nil).Stopped(), "Not today. (Msg 50000)")
}

func TestPositionsRestoreTheOrder(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path, "t")
		s.Commit("INSERT t VALUES (1, 'a'); UPDATE t SET v = 'b'; UPDATE t SET v = 'c'")
		sent := s.Pipeline(nil).Drain()

		shuffled := []message{sent[2], sent[0], sent[1]}
		slices.SortFunc(shuffled, func(a, b message) int { return strings.Compare(a.Position, b.Position) })
		assert.Equal(t, sent, shuffled)
		assert.Equal(t, `"c"`, harness.Replica{}.Apply(shuffled...)[`dbo.t{"id":1}`]["v"])
	})
}

func TestTablesAreMergedInCommitOrder(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		tables := []string{"a", "b", "c", "d", "e", "f", "quiet"}
		s := serverWith(t, path, tables...)
		random := rand.New(rand.NewPCG(1, 2))
		for id := 1; id <= 600; id += 2 {
			s.Exec("BEGIN TRANSACTION; INSERT %s VALUES (%d, 'x'); INSERT %s VALUES (%d, 'x'); COMMIT", tables[random.IntN(6)], id, tables[random.IntN(6)], id+1)
		}
		s.Capture()

		for _, connections := range []int{1, 4} {
			run := s.Pipeline(batchesOf(7)).With(settings{"connections": connections, "stop_at": "latest"}).Start(nil)
			assert.Equal(t, inserts(1, 600), harness.Briefs(run.Finish()))
			for _, batch := range run.Batches() {
				assert.Zero(t, len(batch)%2, "a batch ends between transactions")
			}
		}
	})
}

func TestTransactionsLargerThanAPage(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		for _, table := range []string{"a", "b"} {
			s.Table(path, table, "id int PRIMARY KEY, v varchar(8000)")
		}
		wide := strings.Repeat("x", 7000)
		require.NoError(t, s.BulkInsert(s.Database, "dbo.a", 1500, 1500, func(i int) []any { return []any{i, wide} }))
		s.Commit("INSERT b SELECT * FROM a; UPDATE a SET v = v + 'y'; UPDATE b SET id = id + 1")
		s.Commit("DELETE a WHERE id = 7")
		pipeline := s.Pipeline(batchesOf(1000)).With(settings{"connections": 1})

		messages := append(takeBatches(t, pipeline, 3), pipeline.Drain()...)
		assert.Len(t, messages, 5*1500+1)
		assert.True(t, slices.IsSortedFunc(messages, func(a, b message) int { return strings.Compare(a.LSN, b.LSN) }))
		assert.True(t, assert.ObjectsAreEqual(s.Rows("a", "b"), harness.Replica{}.Apply(messages...)), "the replica equals the source")
	})
}

func TestBatchBytesBoundABatch(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 100, 1)
	run := s.Pipeline(settings{"stop_at": "latest", "batch": settings{"bytes": "1KiB"}}).Start(nil)
	assert.Equal(t, inserts(1, 100), harness.Briefs(run.Finish()))
	for _, batch := range run.Batches() {
		size := 0
		for _, each := range batch {
			size += len(each.Body)
		}
		assert.LessOrEqual(t, size, 1024)
	}
}

func TestBatchWaitGathersPolls(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	run := s.Pipeline(settings{"batch": settings{"rows": 3, "wait": "1h"}}).Start(nil)
	for id := 1; id <= 3; id++ {
		awaitPolls(t, s)
		s.InsertRange("t", id, 1, 1)
	}
	run.Await(3)
	assert.Len(t, run.Batches(), 1)

	s.InsertRange("t", 4, 1, 1)
	assert.Len(t, s.Pipeline(settings{"batch": settings{"wait": "50ms"}}).Start(nil).Await(4), 4, "a batch that never fills still leaves")
}

// awaitPolls waits until a running reader has been to the server a good many times.
func awaitPolls(t *testing.T, s *harness.Server) {
	t.Helper()
	if harness.External() {
		time.Sleep(500 * time.Millisecond) // a hundred poll intervals, for want of a counter
		return
	}
	target := s.LoginStats(harness.Reader).Requests + 20
	harness.Eventually(t, "polls", func() bool { return s.LoginStats(harness.Reader).Requests >= target })
}

func TestMessagesAheadOfAFailureAreSentAgainOnTheirOwn(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 15, 1)

	var offered [][]string
	s.Pipeline(batchesOf(5)).With(settings{"stop_at": "latest"}).Start(func(_ context.Context, batch []message, raw service.MessageBatch) error {
		switch offered = append(offered, harness.Briefs(batch)); len(offered) {
		case 1:
			return errors.New("all of it")
		case 3:
			refused := errors.New("some of it")
			return service.NewBatchError(raw, refused).Failed(3, refused).Failed(2, refused)
		}
		return nil
	}).Finish()

	assert.Equal(t, [][]string{inserts(1, 5), inserts(1, 5), inserts(6, 10), inserts(6, 7), inserts(8, 10), inserts(11, 15)}, offered)
}

func TestOrderSurvivesThreadsAndRejections(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 120, 1)
	pipeline := s.Pipeline(batchesOf(3)).With(settings{"stop_at": "latest"})
	pipeline.Threads = 4
	pipeline.Processors = []string{`sleep: {duration: '${! if this.key.id % 6 == 1 { "3ms" } else { "0s" } }'}`}

	var calls atomic.Int64
	run := pipeline.Start(func(context.Context, []message, service.MessageBatch) error {
		if n := calls.Add(1); n%4 == 0 {
			return fmt.Errorf("call %d refused", n)
		}
		return nil
	})
	assert.Equal(t, inserts(1, 120), harness.Briefs(run.Finish()))
}

func TestCheckpointWaitsForTheOldestBatchInFlight(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 6, 1)
	pipeline := s.Pipeline(batchesOf(1))

	// The processor holds up one batch, and the other threads carry later ones past it.
	stuck := pipeline.With(settings{"max_in_flight": 3})
	stuck.Threads = 3
	stuck.Processors = []string{`sleep: {duration: '${! if this.key.id == 2 { "1h" } else { "0s" } }'}`}
	run := stuck.Start(refuse("insert 2"))
	assert.ElementsMatch(t, append(inserts(3, 6), "insert 1"), harness.Briefs(run.Await(5)))
	run.Abort()

	assert.Equal(t, inserts(2, 6), harness.Briefs(pipeline.Drain()))
}
