package stream

import (
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

var updateOps = []uint8{sqlserver.OpBeforeUpdate, sqlserver.OpAfterUpdate}

func (d *database) planAll(connections int) (*session, error) {
	s := d.open()
	next, err := NewSpans(s.config, connections, batch.RowSizes{}).Plan(d.t.Context(), lsn.LSN{}.Next(), d.head(), true)
	if err == nil {
		assert.Equal(d.t, d.head().Next(), next)
	}
	return s, err
}

func TestSpansSendEachChangeOnceAndInOrder(t *testing.T) {
	padding := strings.Repeat("x", 3<<20)
	for seed := range uint64(16) {
		random := rand.New(rand.NewPCG(seed, 0))
		paths := make([]sqlserver.Path, 1+random.IntN(4))
		for i := range paths {
			paths[i] = []sqlserver.Path{sqlserver.ChangeTable, sqlserver.Function}[random.IntN(2)]
		}
		d := newDatabase(t, paths...)
		for _, table := range d.tables {
			table.Source.KeyUnproven = random.IntN(3) == 0
		}

		// Each history has about the same bytes, which fill several pages, in rows of its own size.
		rowBytes := []int{1 << 10, 50 << 10, len(padding)}[random.IntN(3)]
		want := make([][]lsn.Position, len(paths))
		d.begin()
		perCommit := 1 + random.IntN(1+(8<<20)/rowBytes)>>random.IntN(8)
		for id := range int64((16 << 20) / rowBytes) {
			if random.IntN(perCommit) == 0 {
				d.begin()
			}
			table, operations := random.IntN(len(paths)), [][]uint8{{sqlserver.OpInsert}, {sqlserver.OpDelete}, updateOps}[random.IntN(3)]
			want[table] = append(want[table], d.write(table, id, padding[:random.IntN(rowBytes)], operations...))
		}
		// An earlier session may have stopped behind any change.
		for i, table := range d.tables {
			if sent := random.IntN(1 + len(want[i])/4); sent > 0 {
				table.Start, want[i] = want[i][sent-1], want[i][sent:]
			}
		}

		s, err := d.planAll(1 + random.IntN(3))
		require.NoError(t, err, "seed %d", seed)
		got := make([][]lsn.Position, len(paths))
		var last lsn.LSN
		for _, message := range s.messages {
			table := slices.IndexFunc(d.tables, func(t *batch.Table) bool { return t.Encoder == message.Table })
			got[table] = append(got[table], message.Position)
			require.False(t, message.Position.LSN.Less(last), "seed %d: commits are out of order", seed)
			require.NotEmpty(t, message.Commit.TimeText, "seed %d", seed)
			last = message.Position.LSN
		}
		for i := range want {
			require.True(t, slices.Equal(want[i], got[i]), "seed %d: table %d has %d of %d changes", seed, i, len(got[i]), len(want[i]))
			require.Equal(t, lsn.After(d.head()), s.state.Tables[i].Position, "seed %d", seed)
		}
	}
}

func TestQuietTablesMoveOnWithoutBeingRead(t *testing.T) {
	d := newDatabase(t, sqlserver.ChangeTable, sqlserver.Function, sqlserver.ChangeTable)
	for id := range int64(20) {
		d.begin()
		d.write(1, id, "a", sqlserver.OpInsert)
	}
	s, err := d.planAll(2)
	require.NoError(t, err)
	assert.Len(t, s.messages, 20)
	assert.Zero(t, d.reads["t0"]+d.reads["t2"])
	assert.Equal(t, lsn.After(d.head()), s.state.Tables[0].Position)
}

func TestRowsOfAFailedReadAreNotSent(t *testing.T) {
	for _, path := range []sqlserver.Path{sqlserver.ChangeTable, sqlserver.Function} {
		d := newDatabase(t, path)
		d.begin()
		// These fit no order, but that is no fault while rows may be missing.
		d.write(0, 1, "a", sqlserver.OpInsert)
		d.write(0, 1, "a", sqlserver.OpInsert)
		d.write(0, 2, "a", sqlserver.OpDelete)
		d.begin()
		d.write(0, 3, "a", sqlserver.OpInsert)
		d.readErr = io.ErrUnexpectedEOF

		s, err := d.planAll(1)
		var failed *batch.ReadError
		require.ErrorAs(t, err, &failed)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.Same(t, d.tables[0], failed.Table)
		require.NoError(t, s.batches.Flush(t.Context()))
		assert.Empty(t, s.messages)
	}
}

func TestHalfAnUpdateAtTheEndFailsTheRead(t *testing.T) {
	for _, path := range []sqlserver.Path{sqlserver.ChangeTable, sqlserver.Function} {
		d := newDatabase(t, path)
		d.begin()
		d.write(0, 1, "a", sqlserver.OpBeforeUpdate)
		_, err := d.planAll(1)
		assert.ErrorContains(t, err, "only one of its two rows")
	}
}

func TestTransactionAboveTheReorderLimitIsSentPieceByPiece(t *testing.T) {
	const rows = 2 * maxReorderBytes >> 18
	d, value := newDatabase(t, sqlserver.Function), strings.Repeat("x", 1<<18)
	d.begin()
	for id := range int64(rows) {
		d.write(0, id, value, sqlserver.OpInsert)
	}
	s, err := d.planAll(1)
	require.NoError(t, err)
	assert.Len(t, s.messages, rows)

	d.checkErr = io.ErrUnexpectedEOF
	s, err = d.planAll(1)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Empty(t, s.messages, "no piece goes out before the server has shown that it is whole")
}
