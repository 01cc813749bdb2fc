package batch

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// history has a transaction for each commit from 2 on, and in that the table of each change.
type history [][]int

var (
	withNotices = change.Stream{Format: change.Debezium, Transactions: true}
	atStart     = checkpoint.State{Tables: []checkpoint.Table{{Mark: markAfter(1)}, {Mark: markAfter(1)}}}
)

// send runs a session of the tables a and b from a state to the end of the history.
func (h history) send(t *testing.T, stream change.Stream, limits Limits, from checkpoint.State) (batches []Batch) {
	var tables []*Table
	for i, name := range []string{"a", "b"} {
		encoder, err := format.NewTable(fake.Source(name, 1), 0, format.Options{Stream: stream})
		require.NoError(t, err)
		tables = append(tables, &Table{Entry: i, Encoder: encoder, Start: from.Tables[i].Position})
	}
	b := New(Config{Limits: limits, Tables: tables, Emit: func(_ context.Context, next Batch) error {
		batches = append(batches, next)
		return nil
	}}, from)
	for i, changes := range h {
		commit := markAfter(i + 2)
		for n, table := range changes {
			message := format.Message{
				Table: tables[table].Encoder, Op: change.Delete, Commit: &format.Commit{Time: commit.Committed}, Body: []byte(`{"transaction":null}`),
				Position: lsn.Position{LSN: commit.Position.LSN, Command: uint32(n + 1), Step: 1},
			}
			if tables[table].Start.Less(message.Position) {
				require.NoError(t, b.AddChange(t.Context(), message))
			}
		}
		if i%3 == 2 || i == len(h)-1 {
			require.NoError(t, b.Complete(t.Context(), commit.Position.LSN, commit, false))
		}
	}
	require.NoError(t, b.Flush(t.Context()))
	return batches
}

// briefs gives a change as its table and its two places, and an end with its counts.
func briefs(batches ...Batch) (lines []string) {
	for _, b := range batches {
		for _, m := range b.Messages {
			body := gjson.ParseBytes(m.Body)
			switch m.Op {
			case change.Begin:
				lines = append(lines, "begin")
			case change.Commit:
				counts := map[string]int64{}
				for _, each := range body.Get("data_collections").Array() {
					name := each.Get("data_collection").Str
					counts[name[len(name)-1:]] = each.Get("event_count").Int()
				}
				lines = append(lines, fmt.Sprint("end ", body.Get("event_count"), " ", counts))
			default:
				lines = append(lines, fmt.Sprint(m.Table.Info.Name, " ", body.Get("transaction.total_order"), " ", body.Get("transaction.data_collection_order")))
			}
		}
	}
	return lines
}

var roomy = Limits{Rows: 1000, Bytes: 1 << 20}

func TestNoticesSurroundEachTransactionThatHasChanges(t *testing.T) {
	assert.Equal(t, []string{"begin", "a 1 1", "b 2 1", "a 3 2", "end 3 map[a:2 b:1]", "begin", "b 1 1", "end 1 map[b:1]"},
		briefs(history{{0, 1, 0}, {}, {1}}.send(t, withNotices, roomy, atStart)...))
}

func TestRestartFromAnyBatchSendsExactlyTheRest(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		h := make(history, 8)
		for i := range h {
			for range random.IntN(8) {
				h[i] = append(h[i], random.IntN(2))
			}
		}
		limits := Limits{Rows: 1 + random.IntN(8), Bytes: 1 << 20}
		want, batches := briefs(h.send(t, withNotices, roomy, atStart)...), h.send(t, withNotices, limits, atStart)
		for i, last := range batches {
			rest := h.send(t, withNotices, limits, last.State)
			require.Equal(t, want, briefs(slices.Concat(batches[:i+1], rest)...), "seed %d, batch %d", seed, i)

			if len(last.Messages) == 0 {
				continue
			}
			end := last.Messages[len(last.Messages)-1]
			require.NotEqual(t, change.Begin, end.Op, "seed %d", seed)
			require.NotEqual(t, change.Commit, last.Messages[0].Op, "seed %d", seed)
			if end.Op != change.Commit {
				require.Greater(t, len(h[end.Commit.Time.Unix()-2]), limits.Rows, "seed %d: a transaction that fits a batch is not split", seed)
			}
			if len(last.Messages) > limits.Rows {
				require.Equal(t, last.Messages[0].Position.LSN, end.Position.LSN, "seed %d: only a lone transaction's notices exceed the limit", seed)
			}
		}
	}
}

func TestTransactionThatWasBegunWithoutNoticesComesAgainWhole(t *testing.T) {
	h := history{{0, 1, 0}}
	inside := h.send(t, change.Stream{Format: change.Debezium}, Limits{Rows: 2, Bytes: 1000}, atStart)[0].State
	require.True(t, inside.Tables[0].Position.Inside())
	assert.Equal(t, []string{"begin", "a 1 1", "b 2 1", "a 3 2", "end 3 map[a:2 b:1]"}, briefs(h.send(t, withNotices, roomy, inside)...))
}

func TestResumedTransactionEndsEvenIfItsRestIsNoLongerRead(t *testing.T) {
	inside := history{{0, 0, 1}}.send(t, withNotices, Limits{Rows: 2, Bytes: 1000}, atStart)[0].State
	assert.Equal(t, []string{"end 2 map[a:2]"}, briefs(history{{0, 0}}.send(t, withNotices, roomy, inside)...))
	assert.Equal(t, []string{"end 2 map[a:2]", "begin", "a 1 1", "end 1 map[a:1]"}, briefs(history{{0, 0}, {0}}.send(t, withNotices, roomy, inside)...))
}

func TestResumedTransactionWaitsForATableThatIsBehind(t *testing.T) {
	h := history{{1}, {0, 0, 1}}
	state := h.send(t, withNotices, Limits{Rows: 2, Bytes: 1000}, atStart)[1].State
	state.Tables[1].Mark = markAfter(1)
	assert.Equal(t, []string{"begin", "b 1 1", "end 1 map[b:1]", "b 3 1", "end 3 map[a:2 b:1]"}, briefs(h.send(t, withNotices, roomy, state)...))
}

func TestExactBatchHasAChunkWholeWithItsProgress(t *testing.T) {
	for _, limits := range []Limits{{Rows: 2, Bytes: 100, Exact: true}, {Rows: 100, Bytes: 2, Exact: true}} {
		r := newRig(limits)
		require.NoError(t, r.Add(t.Context(), slices.Repeat([]format.Message{{Table: r.tables[0].Encoder, Op: change.Read, Body: []byte("1")}}, 3)...))
		r.SetSnapshot(r.tables[0], checkpoint.Snapshot{Rows: 3})
		require.NoError(t, r.CutIfDue(t.Context(), false))
		require.Len(t, r.batches, 1)
		assert.Len(t, r.batches[0].Messages, 3)
		assert.EqualValues(t, 3, r.last().Tables[0].Snapshot.Rows)
	}
}

func TestFailureHandsOutNoExactBatchWithoutItsProgress(t *testing.T) {
	r := newRig(Limits{Rows: 100, Bytes: 100, Exact: true})
	require.NoError(t, r.Add(t.Context(), format.Message{Table: r.tables[0].Encoder, Op: change.Read}))
	require.NoError(t, r.FlushAfterFailure(t.Context()))
	assert.Empty(t, r.batches)

	r.SetSnapshot(r.tables[0], checkpoint.Snapshot{Rows: 1})
	require.NoError(t, r.FlushAfterFailure(t.Context()))
	assert.Len(t, r.batches, 1)
}
