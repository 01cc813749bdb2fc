package stream

import (
	"context"
	"database/sql/driver"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// functionRows is what the all-changes function gives for a table t(id, v), and answers the questions about its order.
type functionRows struct {
	Server
	rows []sqlserver.Row
	// surviving has the keys that exist after each commit.
	surviving map[lsn.LSN][]int64
	at        lsn.Position
	uncertain bool
	asked     int
}

func (f *functionRows) begin() { f.at.LSN = f.at.LSN.Next() }

func (f *functionRows) nextSeq() { f.at.Seq = f.at.Seq.Next() }

func (f *functionRows) emit(operation uint8, id, v int64) {
	f.at.Step = operation
	f.rows = append(f.rows, sqlserver.Row{Position: f.at, Mask: []byte{0b10}, Values: []driver.Value{id, v}})
}

func (f *functionRows) SurvivingKeys(_ context.Context, _ *sqlserver.Source, at lsn.LSN, visit func([]driver.Value) error) error {
	f.asked++
	for _, id := range f.surviving[at] {
		if err := visit([]driver.Value{id, nil}); err != nil {
			return err
		}
	}
	return nil
}

func (f *functionRows) InsertsBeforeDelete(context.Context, *sqlserver.Source, lsn.LSN) (bool, error) {
	f.asked++
	return f.uncertain, nil
}

// transactionOf reads one from a text such as "+1 -1 ~2": an insert, a delete and an update, each with its own seqval.
func transactionOf(text string, surviving ...int64) *functionRows {
	f := &functionRows{}
	f.begin()
	f.surviving = map[lsn.LSN][]int64{f.at.LSN: surviving}
	operations := map[byte][]uint8{'+': {sqlserver.OpInsert}, '-': {sqlserver.OpDelete}, '~': {sqlserver.OpBeforeUpdate, sqlserver.OpAfterUpdate}}
	for word := range strings.FieldsSeq(text) {
		f.nextSeq()
		for _, operation := range operations[word[0]] {
			f.emit(operation, int64(word[1]-'0'), 0)
		}
	}
	return f
}

func orderedWriterOf(t *testing.T, messageFormat change.Format, netChanges bool) *orderedWriter {
	source := &sqlserver.Source{Instance: sqlserver.Instance{Name: "dbo_t", Schema: "dbo", Table: "t", NetChanges: netChanges}, Path: sqlserver.Function}
	for i, name := range []string{"id", "v"} {
		source.Columns = append(source.Columns, sqlserver.Column{Column: change.Column{Name: name, Type: change.Type{Base: "int"}}, Ordinal: i + 1, Index: i})
	}
	source.KeyColumns = source.Columns[:1]
	encoder, err := format.NewTable(source, 0, format.Options{OldRows: true, Stream: change.Stream{Format: messageFormat}})
	require.NoError(t, err)
	return newOrderedWriter(&batch.Table{Source: source, Encoder: encoder}, func(*sqlserver.Row) (time.Time, error) { return time.Time{}, nil })
}

// feed adds the rows as a read does: through one Row that it overwrites, with a mark ahead of each transaction.
func (f *functionRows) feed(w *orderedWriter, afterEach func() error) error {
	var row sqlserver.Row
	for _, next := range f.rows {
		if next.Position.LSN != row.Position.LSN {
			if err := w.mark(); err != nil {
				return err
			}
		}
		row = sqlserver.Row{Position: next.Position, Mask: append(row.Mask[:0], next.Mask...), Values: append(row.Values[:0], next.Values...)}
		if err := w.add(&row); err != nil {
			return err
		}
		if err := afterEach(); err != nil {
			return err
		}
	}
	return nil
}

func noLimit() error { return nil }

func signsOf(messages []format.Message) string {
	signs := map[change.Op]string{change.Insert: "+", change.Delete: "-", change.Update: "~"}
	var words []string
	for _, message := range messages {
		words = append(words, signs[message.Op]+gjson.GetBytes(message.Key, "id").Raw)
	}
	return strings.Join(words, " ")
}

func TestOrderOfOneTransaction(t *testing.T) {
	for name, c := range map[string]struct {
		given     string
		surviving []int64
		noNet     bool
		want      string
		wantErr   string
		questions int
	}{
		"deletes first":            {given: "-1 +1 ~2", want: "-1 +1 ~2"},
		"other keys":               {given: "+1 -2", want: "+1 -2"},
		"came and went":            {given: "+1 -1", want: "+1 -1", questions: 1},
		"replaced":                 {given: "+1 -1", surviving: []int64{1}, want: "-1 +1", questions: 1},
		"keys moved up":            {given: "-1 +2 -2 +3 -3 +4", surviving: []int64{2, 3, 4}, want: "-1 -2 +2 -3 +3 +4", questions: 1},
		"counting tells":           {given: "+1 -1 -1", noNet: true, want: "-1 +1 -1"},
		"an update tells":          {given: "~1 +1 -1", noNet: true, want: "~1 -1 +1"},
		"nothing tells":            {given: "+1 -1", noNet: true, wantErr: "no net-changes function"},
		"inserted twice":           {given: "+1 +1 -2", wantErr: "fit no order"},
		"updated after its delete": {given: "+2 -1 ~1", wantErr: "fit no order"},
	} {
		t.Run(name, func(t *testing.T) {
			server, w := transactionOf(c.given, c.surviving...), orderedWriterOf(t, change.Envelope, !c.noNet)
			require.NoError(t, server.feed(w, noLimit))
			err := w.finish(t.Context(), server)
			if c.wantErr != "" {
				require.ErrorContains(t, err, c.wantErr)
				assert.ErrorContains(t, err, "GRANT SELECT")
				return
			}
			require.NoError(t, err)
			assert.Equal(t, c.want, signsOf(w.out.Messages))
			assert.Equal(t, c.questions, server.asked)
		})
	}
}

// randomHistory runs transactions on a table, and returns its rows at the start and after each.
func randomHistory(random *rand.Rand) (*functionRows, []map[int64]int64) {
	const keys = 6
	f, table := &functionRows{surviving: map[lsn.LSN][]int64{}}, map[int64]int64{}
	for range keys {
		table[random.Int64N(keys)] = random.Int64N(1e6)
	}
	states := []map[int64]int64{maps.Clone(table)}
	for range 2 + random.IntN(4) {
		f.begin()
		for first, statements := len(f.rows), 1+random.IntN(5); statements > 0 || len(f.rows) == first; statements-- {
			id, fresh := random.Int64N(keys), random.Int64N(1e6)
			old, exists := table[id]
			f.nextSeq()
			switch choice := random.IntN(3); {
			case choice == 0:
				table = f.moveAll(random, table)
			case !exists:
				f.emit(sqlserver.OpInsert, id, fresh)
				table[id] = fresh
			case choice == 1:
				f.emit(sqlserver.OpDelete, id, old)
				delete(table, id)
			default:
				f.emit(sqlserver.OpBeforeUpdate, id, old)
				f.emit(sqlserver.OpAfterUpdate, id, fresh)
				table[id] = fresh
			}
		}
		f.surviving[f.at.LSN] = slices.Collect(maps.Keys(table))
		states = append(states, maps.Clone(table))
	}
	return f, states
}

// moveAll is SET id = id + n. Each row's delete and insert share a seqval, and the rows come in any order.
func (f *functionRows) moveAll(random *rand.Rand, table map[int64]int64) map[int64]int64 {
	by, ids, moved := []int64{-2, -1, 1, 2}[random.IntN(4)], slices.Sorted(maps.Keys(table)), map[int64]int64{}
	random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	for _, id := range ids {
		f.nextSeq()
		f.emit(sqlserver.OpDelete, id, table[id])
		f.emit(sqlserver.OpInsert, id+by, table[id])
		moved[id+by] = table[id]
	}
	return moved
}

func TestOrderedChangesReplayAnyHistory(t *testing.T) {
	for seed := range uint64(400) {
		server, states := randomHistory(rand.New(rand.NewPCG(seed, 0)))
		w := orderedWriterOf(t, change.Envelope, true)
		require.NoError(t, server.feed(w, noLimit))
		// Every other read is cut ahead of its last transaction, as a full page is.
		finish, want := w.finish, states[len(states)-1]
		if seed%2 == 1 {
			finish, want = w.finishAtMark, states[len(states)-2]
		}
		require.NoError(t, finish(t.Context(), server), "seed %d", seed)

		replica, last := states[0], ""
		for _, message := range w.out.Messages {
			story := fmt.Sprintf("seed %d: %s", seed, message.Body)
			body := gjson.ParseBytes(message.Body)
			require.Equal(t, string(message.Position.Append(nil, 0)), body.Get("position").Str, story)
			require.Less(t, last, body.Get("position").Str, story)
			last = body.Get("position").Str

			id := body.Get("key.id").Int()
			old, exists := replica[id]
			require.Equal(t, message.Op != change.Insert, exists, story)
			require.Equal(t, old, body.Get("before.v").Int(), story)
			delete(replica, id)
			if message.Op != change.Delete {
				replica[id] = body.Get("after.v").Int()
			}
		}
		require.Equal(t, want, replica, "seed %d", seed)
	}
}

func TestLargeTransactionIsHeldOnlyWhileItsOrderMatters(t *testing.T) {
	// As messages of the row format, these are far smaller than in memory.
	given := strings.Repeat("+1 -1 ", 50)
	read := func(server *functionRows, bytes int) (*orderedWriter, error) {
		w := orderedWriterOf(t, change.FlatRow, true)
		limit := holdLimit{server: server, writer: w, bytes: bytes}
		return w, server.feed(w, func() error { return limit.enforce(t.Context()) })
	}

	inOrder := transactionOf(strings.Repeat("~1 ", 100))
	w, err := read(inOrder, 2000)
	require.NoError(t, err)
	assert.Len(t, w.out.Messages, 200, "they are written as they come")
	assert.Equal(t, 1, inOrder.asked)

	uncertain := transactionOf(given, 1)
	uncertain.uncertain = true
	w, err = read(uncertain, 2000)
	require.NoError(t, err)
	require.NoError(t, w.finish(t.Context(), uncertain))
	assert.Equal(t, strings.TrimSpace(strings.Repeat("-1 +1 ", 50)), signsOf(w.out.Messages))

	_, err = read(uncertain, 1000)
	assert.ErrorContains(t, err, "too large")
}
