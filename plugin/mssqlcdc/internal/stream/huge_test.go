package stream

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

func TestHugeRowsComeOneAtATimeAndUpdatesWhole(t *testing.T) {
	huge := strings.Repeat("x", sqlserver.HugeRowBytes)
	d := newDatabase(t, sqlserver.ChangeTable)
	d.begin()
	var want, got []lsn.Position
	for id := range int64(3) {
		want = append(want, d.write(0, id, huge, sqlserver.OpInsert))
	}
	want = append(want, d.write(0, 0, huge, updateOps...), d.write(0, 1, huge, sqlserver.OpDelete))

	s, err := d.planAll(4)
	require.NoError(t, err)
	for _, message := range s.messages {
		got = append(got, message.Position)
	}
	assert.Equal(t, want, got)
	assert.Equal(t, 6, d.reads["t0"], "one for each change, and one that meets half the update")
}

func TestNoSpanIsReadAheadWhileRowsMayBeHuge(t *testing.T) {
	for length, wantQueued := range map[int]int{change.Max: 1, 50: 3} {
		synctest.Test(t, func(t *testing.T) {
			d := newDatabase(t, sqlserver.ChangeTable)
			d.tables[0].Source.Columns[1].Length = length
			for range 3 * firstSpanCommits {
				d.begin() // with no row to measure
			}
			config, queued := d.open().config, make(chan batch.Task, 3)
			config.Queue = func(_ context.Context, task batch.Task) error {
				queued <- task
				return nil
			}
			go func() {
				_, _ = NewSpans(config, 4, batch.RowSizes{}).Plan(t.Context(), lsn.LSN{}.Next(), d.head(), true)
			}()
			synctest.Wait()
			assert.Len(t, queued, wantQueued)
		})
	}
}
