package batch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// rig is a Batcher of two tables, with what it has handed out and stored.
type rig struct {
	*Batcher
	tables  []*Table
	batches []Batch
	stored  []string
	// failures are what the next writes return.
	failures []error
	log      fake.Log
}

func newRig(limits Limits) *rig {
	r := &rig{}
	var state checkpoint.State
	for i, name := range []string{"a", "b"} {
		source := fake.Source(name, 1)
		encoder, _ := format.NewTable(source, 0, format.Options{Stream: change.Stream{Format: change.Envelope}}) // ints cannot fail
		r.tables = append(r.tables, &Table{Entry: i, Source: source, Encoder: encoder, Start: lsn.After(fake.LSN(1))})
		state.Tables = append(state.Tables, checkpoint.Table{Mark: markAfter(1)})
	}
	emit := func(_ context.Context, b Batch) error {
		r.batches = append(r.batches, b)
		return nil
	}
	r.Batcher = New(Config{Limits: limits, Notices: []change.Op{change.Gap, change.Heartbeat}, Tables: r.tables, Emit: emit, Store: r, Log: &r.log}, state)
	return r
}

func (r *rig) store(what string) error {
	if len(r.failures) > 0 {
		err := r.failures[0]
		r.failures = r.failures[1:]
		return err
	}
	r.stored = append(r.stored, fmt.Sprint(what, " before batch ", len(r.batches)))
	return nil
}

func (r *rig) StoreRange(context.Context, checkpoint.State, lsn.LSN, time.Time) error {
	return r.store("range")
}
func (r *rig) StoreEpoch(context.Context, checkpoint.State) error { return r.store("epoch") }
func (r *rig) Saved() (checkpoint.State, time.Time)               { return checkpoint.State{}, time.Time{} }

func (r *rig) change(table, commit, command, bytes int) format.Message {
	return format.Message{
		Table: r.tables[table].Encoder, Op: change.Insert, Body: make([]byte, bytes), Commit: &format.Commit{Time: markAfter(commit).Committed},
		Position: lsn.Position{LSN: fake.LSN(commit), Command: uint32(command), Step: 2},
	}
}

func (r *rig) last() checkpoint.State { return r.batches[len(r.batches)-1].State }

func markAfter(commit int) checkpoint.Mark {
	return checkpoint.Mark{Position: lsn.After(fake.LSN(commit)), Committed: time.Unix(int64(commit), 0)}
}

func TestCheckpointCoversExactlyTheMessagesHandedOut(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		limits := Limits{Rows: 1 + random.IntN(8), Bytes: 20 + random.IntN(100), Wait: time.Duration(random.IntN(2)) * time.Hour}
		r := newRig(limits)
		var added []format.Message
		fits := map[lsn.LSN]bool{}
		for commit := 2; commit < 20; commit++ {
			rows, bytes := random.IntN(7), 0
			for command := range rows {
				message := r.change(random.IntN(2), commit, command+1, random.IntN(30))
				added, bytes = append(added, message), bytes+len(message.Body)
				require.NoError(t, r.AddChange(t.Context(), message))
			}
			fits[fake.LSN(commit)] = rows <= limits.Rows && bytes <= limits.Bytes
			if commit == 19 || random.IntN(3) == 0 {
				require.NoError(t, r.Complete(t.Context(), fake.LSN(commit), markAfter(commit), random.IntN(2) == 0))
				require.Equal(t, fake.LSN(commit+1), r.Next())
			}
		}
		require.NoError(t, r.Flush(t.Context()))

		sent := 0
		for number, b := range r.batches {
			bytes := 0
			for _, message := range b.Messages {
				require.Equal(t, added[sent].Position, message.Position, "seed %d", seed)
				sent, bytes = sent+1, bytes+len(message.Body)
			}
			require.Equal(t, number+1, b.State.Batches)
			require.LessOrEqual(t, len(b.Messages), limits.Rows, "seed %d", seed)
			require.True(t, bytes <= limits.Bytes || len(b.Messages) == 1, "seed %d", seed)
			for i, message := range added {
				entry := b.State.Tables[r.entries[message.Table]]
				if covered := !entry.Position.Less(message.Position); covered != (i < sent) {
					t.Fatalf("seed %d: batch %d ends at message %d, and whether its checkpoint covers message %d is %v", seed, number, sent, i, covered)
				}
			}
			for _, entry := range b.State.Tables {
				require.Equal(t, entry.Position.LSN, fake.LSN(int(entry.Committed.Unix())), "seed %d: a mark has its own commit's time", seed)
				require.False(t, !entry.Position.Finished() && fits[entry.Position.LSN], "seed %d: a transaction that fits a batch is not split", seed)
			}
		}
		require.Len(t, added, sent)
		require.Equal(t, markAfter(19), r.last().Tables[0].Mark)
	}
}

func TestBatchWaitsForMoreAndLongerInABacklog(t *testing.T) {
	for caughtUp, wait := range map[bool]time.Duration{true: time.Minute, false: time.Minute + backlogWait} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(Limits{Rows: 10, Bytes: 100, Wait: time.Minute})
			assert.Nil(t, r.Due())
			require.NoError(t, r.AddChange(t.Context(), r.change(0, 2, 1, 1)))
			assert.Nil(t, r.Due(), "half a transaction is never due")

			time.Sleep(wait - time.Millisecond)
			require.NoError(t, r.Complete(t.Context(), fake.LSN(2), markAfter(2), caughtUp))
			assert.Empty(t, r.batches)
			<-r.Due()
			require.NoError(t, r.CutIfDue(t.Context(), caughtUp))
			assert.Len(t, r.batches, 1)
		})
	}
}

func TestGapIsPassedWithItsLastNoticeAndAfterItsEpochIsStored(t *testing.T) {
	r := newRig(Limits{Rows: 1, Bytes: 1000})
	passed := checkpoint.State{Epoch: 1, Tables: []checkpoint.Table{{Mark: markAfter(9)}, {Mark: markAfter(9)}}}
	var notices []format.Message
	for _, table := range r.tables {
		notices = append(notices, table.Encoder.Gap(lsn.Position{}, "rewritten", lsn.LSN{}, lsn.LSN{}), table.Encoder.Schema(lsn.Position{}))
	}
	require.NoError(t, r.Open(t.Context(), passed, notices))
	assert.Equal(t, []string{"epoch before batch 0"}, r.stored)
	require.Len(t, r.batches, 2, "schema notices were not asked for")
	assert.Equal(t, markAfter(1), r.batches[0].State.Tables[1].Mark)
	assert.Equal(t, passed.Tables, r.last().Tables)
}

func TestNetRangeIsStoredFirstAndStaysOpenUntilEveryTableIsPastIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(Limits{Rows: 10, Bytes: 100})
		r.failures = []error{errors.New("disk full"), errors.New("disk full")}
		require.NoError(t, r.OpenRange(t.Context(), fake.LSN(5), time.Now()))
		assert.Equal(t, []string{"range before batch 0"}, r.stored)
		assert.Contains(t, r.log.Take(), "warn: disk full")

		r.CompleteTable(r.tables[0], markAfter(5))
		require.NoError(t, r.CutNow(t.Context()))
		assert.Len(t, r.last().OpenRanges, 1)
		require.NoError(t, r.Complete(t.Context(), fake.LSN(5), markAfter(5), true))
		assert.Empty(t, r.last().OpenRanges)

		r.failures = []error{checkpoint.ErrNotHeld}
		require.ErrorIs(t, r.OpenRange(t.Context(), fake.LSN(6), time.Now()), checkpoint.ErrNotHeld)
	})
}

func TestSnapshotProgressGoesOutOnlyWithItsLastRow(t *testing.T) {
	r := newRig(Limits{Rows: 2, Bytes: 100})
	r.BeginSnapshot(r.tables[0], checkpoint.Snapshot{})
	require.NoError(t, r.Add(t.Context(), slices.Repeat([]format.Message{{Table: r.tables[0].Encoder, Op: change.Read}}, 3)...))
	r.FinishSnapshot(r.tables[0], fake.LSN(1), time.Unix(7, 0))
	require.NoError(t, r.Flush(t.Context()))
	require.Len(t, r.batches, 2)
	assert.NotNil(t, r.batches[0].State.Tables[0].Snapshot)
	assert.Equal(t, checkpoint.Table{Mark: markAfter(1), Loaded: fake.LSN(1), AheadUntil: time.Unix(7, 0)}, r.last().Tables[0])
}

func TestChangeThatNeedsARecountIsNeverAcknowledgedWithoutThat(t *testing.T) {
	r := newRig(Limits{Rows: 1, Bytes: 100})
	answers := []Watching{StillWatching, Recounting, DoneWatching}
	r.Watch(r.tables[0], func(*format.Message) Watching {
		answer := answers[0]
		answers = answers[1:]
		return answer
	})
	assert.True(t, r.tables[0].NewWriter(nil).Identify)
	for commit := 2; commit < 6; commit++ {
		require.NoError(t, r.AddChange(t.Context(), r.change(0, commit, 1, 1)))
		require.NoError(t, r.Complete(t.Context(), fake.LSN(commit), markAfter(commit), true))
		assert.Equal(t, commit > 2, r.last().Tables[0].Recounting)
	}
	assert.False(t, r.tables[0].NewWriter(nil).Identify)
}

func TestHeartbeatIsOnlyForTablesThatAreBetweenTransactions(t *testing.T) {
	r := newRig(Limits{Rows: 10, Bytes: 1000})
	r.CompleteTable(r.tables[0], checkpoint.Mark{Position: lsn.Before(fake.LSN(2))})
	require.NoError(t, r.Heartbeat(t.Context()))
	require.Len(t, r.batches[0].Messages, 1)
	assert.Same(t, r.tables[1].Encoder, r.batches[0].Messages[0].Table)
}

func TestReadInsideATransactionDropsWhatWasSent(t *testing.T) {
	r := newRig(Limits{})
	messages := []format.Message{r.change(0, 2, 1, 1), r.change(0, 2, 2, 1), r.change(0, 2, 3, 1)}
	table := &Table{Start: messages[1].Position}
	assert.Equal(t, messages[2:], table.Unsent(messages))
	assert.Equal(t, fake.LSN(2), table.Needs(fake.LSN(1)))
}

func TestRowSizeOutlivesASession(t *testing.T) {
	sizes := RowSizes{}
	sizes.Of(fake.Source("a", 1)).Observe(9000, 3)
	sizes.Of(fake.Source("a", 1)).Observe(0, 0)
	assert.Equal(t, 3000, sizes.Of(fake.Source("a", 1)).Estimate())
	assert.Equal(t, firstRowBytes, sizes.Of(fake.Source("b", 1)).Estimate())
}
