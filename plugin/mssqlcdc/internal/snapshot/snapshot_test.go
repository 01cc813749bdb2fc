package snapshot

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// onEachKey runs a test in simulated time, on a table with no key, a key of one column and a key of two.
func onEachKey(t *testing.T, seeds uint64, test func(*testing.T, *rig, *rand.Rand)) {
	for keyColumns := range 3 {
		for seed := range seeds {
			t.Run(fmt.Sprintf("%d key columns, seed %d", keyColumns, seed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					random := rand.New(rand.NewPCG(seed, 0))
					test(t, newRig(t, keyColumns, random), random)
				})
			})
		}
	}
}

func TestCopyEndsEqualThroughWritersLagCrashesAndRequests(t *testing.T) {
	onEachKey(t, 15, func(t *testing.T, r *rig, random *rand.Rand) {
		r.server.lag = time.Duration(random.IntN(3)) * 900 * time.Millisecond
		until := time.Now().Add(8 * time.Second)
		crashes := rand.New(rand.NewPCG(random.Uint64(), 0))
		r.crashes = func() bool { return time.Now().Before(until) && crashes.IntN(40) == 0 }
		// An earlier pipeline has left a row that the source no longer has.
		r.replica.rows = []held{{row: row{99, 0}}}

		var writer sync.WaitGroup
		defer writer.Wait()
		writer.Go(func() {
			for time.Until(until) > time.Second {
				r.server.write(random)
				switch random.IntN(120) {
				case 0:
					r.server.ask(checkpoint.Request{})
				case 1:
					r.server.ask(checkpoint.Request{Where: "id < 10"})
				case 2:
					r.server.ask(checkpoint.Request{Rows: []string{r.server.keyOf(row{1, 1})}})
				}
				time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
			}
		})
		r.run(until)
		assert.ElementsMatch(t, r.server.all(), r.copied())
		assert.Nil(t, r.state.Tables[0].Snapshot)
		assert.False(t, r.state.Tables[0].Recounting)
	})
}

func TestQuietTableIsReadOnceAndAtTheRateSet(t *testing.T) {
	onEachKey(t, 1, func(t *testing.T, r *rig, _ *rand.Rand) {
		began, rows := time.Now(), len(r.server.all())
		r.run(began)
		assert.Equal(t, map[change.Op]int{change.Read: rows, change.SnapshotEnd: 1}, r.replica.ops)
		assert.GreaterOrEqual(t, time.Since(began), time.Duration(rows-10)*time.Second/50)
	})
}

func TestRequestForSomeRowsMendsThoseAndSweepsNothing(t *testing.T) {
	onEachKey(t, 1, func(t *testing.T, r *rig, _ *rand.Rand) {
		r.run(time.Now())
		lost, asked, other := r.server.all()[0], row{98, 0}, row{99, 0}
		r.replica.rows = append(slices.DeleteFunc(r.replica.rows, func(h held) bool { return h.row == lost }), held{row: asked}, held{row: other})
		r.server.ask(checkpoint.Request{Where: "id < 10"})
		r.server.ask(checkpoint.Request{Rows: []string{r.server.keyOf(asked)}})
		r.server.ask(checkpoint.Request{Name: "unknown"})
		r.run(time.Now())
		assert.ElementsMatch(t, append(r.server.all(), other), r.copied())
		assert.Equal(t, 3, r.state.Requests)
		assert.Contains(t, r.log.Take(), "dbo.unknown again is dropped")
	})
}

func TestFilteredSnapshotSweepsNothing(t *testing.T) {
	onEachKey(t, 1, func(t *testing.T, r *rig, _ *rand.Rand) {
		r.server.hidden = 3
		r.run(time.Now())
		assert.Zero(t, r.replica.ops[change.SnapshotEnd])
		assert.Contains(t, r.log.Take(), "warn: dbo.t: row-level security hides about 3 rows")
	})
}

func TestRowsThatComeOrGoDoNotHideAFilter(t *testing.T) {
	for name, c := range map[string]struct {
		before, read int64
		visibleNow   int
	}{
		"5 inserted ahead of the read": {before: 13, read: 15, visibleNow: 15},
		"3 deleted behind it":          {before: 13, read: 10, visibleNow: 7},
		"both":                         {before: 13, read: 15, visibleNow: 10},
	} {
		s := &server{source: fake.Source("t", 1), hidden: 3, rows: make([]row, c.visibleNow)}
		loader := &Loader{config: Config{Server: s}}
		hidden, err := loader.hiddenRows(t.Context(), &load{source: s.source, total: c.before}, c.read)
		require.NoError(t, err)
		assert.Equal(t, int64(3), hidden, name)
	}
}

func TestRequestThatCannotBeReadIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for failure, reported := range map[error]bool{fs.ErrPermission: true, checkpoint.ErrUnreachable: false} {
			var log fake.Log
			requests := func(context.Context, int) ([]checkpoint.Request, error) { return nil, failure }
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			err := (&Loader{config: Config{Requests: requests, Once: &log}}).serveRequests(ctx, nil)
			cancel()
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, reported, len(log.Take()) > 0, failure)
		}
	})
}

func TestConditionThatFailsDoesNotStopTheStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, rand.New(rand.NewPCG(1, 0)))
		r.server.refusal = stop.Faultf("divide by zero")
		r.server.ask(checkpoint.Request{Where: "1 / 0 = 1"})
		r.run(time.Now())
		assert.ElementsMatch(t, r.server.all(), r.copied())
		assert.Contains(t, r.log.Take(), "warn: divide by zero. The reload of the rows that --where picks is given up")
	})
}

func TestRunThatEndsBelowTheNewestCommitDoesNotWaitForItToRecount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 0))
		r := newRig(t, 0, random)
		r.run(time.Now())
		// Both commits came before the pass ended, and were captured later.
		r.server.write(random)
		r.server.write(random)
		r.state.Tables[0].AheadUntil, r.stopAt = time.Now(), fake.LSN(2)
		r.run(time.Now())

		r.stopAt = lsn.Last
		r.run(time.Now())
		assert.ElementsMatch(t, r.server.all(), r.copied())
	})
}

func TestRowsThatNeverRestAreCountedAtGrowingIntervals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lag = time.Minute
		r := newRecount(false, time.Now())
		touch := func() batch.Watching {
			return r.see([]string{"busy"}, time.Now().Add(-lag))
		}
		for _, pause := range []time.Duration{firstPause, 2 * firstPause, 4 * firstPause} {
			began := time.Now()
			for !r.due(false) {
				require.Equal(t, batch.Recounting, touch())
				time.Sleep(calmTime / 2)
			}
			assert.Equal(t, pause, time.Since(began))
			r.beginCount()
			r.endCount(time.Now())
		}
		time.Sleep(lag + time.Second)
		assert.Equal(t, batch.DoneWatching, touch(), "a commit behind the last count is applied like any other")
	})
}

func TestRangeThatMetALockWaitsWhileOthersGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue, began := newRangeQueue(), time.Now()
		locked, free := &keyrange.Range{Equal: []string{"locked"}}, &keyrange.Range{}
		queue.append(pendingRange{rows: free})
		queue.putBack(pendingRange{rows: locked, notBefore: began.Add(lockPause)})
		for _, want := range []*keyrange.Range{free, locked} {
			next, err := queue.take(t.Context())
			require.NoError(t, err)
			assert.Same(t, want, next.rows)
		}
		assert.Greater(t, time.Since(began), lockPause)
	})
}
