package format

import (
	"database/sql/driver"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

func sourceOf(types ...string) *sqlserver.Source {
	source := &sqlserver.Source{Instance: sqlserver.Instance{Name: "dbo_t", Schema: "dbo", Table: "t"}}
	for i, base := range types {
		source.Columns = append(source.Columns, sqlserver.Column{
			Column: change.Column{Name: string(rune('a' + i)), Type: change.Type{Base: base}}, Ordinal: i + 1, Index: i,
		})
	}
	source.KeyColumns = source.Columns[:1]
	return source
}

func writerOf(t *testing.T, types ...string) *Writer {
	table, err := NewTable(sourceOf(types...), 0, Options{MaxValueBytes: 100, Stream: change.Stream{Format: change.Envelope}})
	require.NoError(t, err)
	return table.NewWriter(func(*sqlserver.Row) (time.Time, error) { return time.Time{}, nil })
}

func rowOf(operation uint8, values ...driver.Value) *sqlserver.Row {
	return &sqlserver.Row{Position: lsn.Position{LSN: lsn.LSN{9: 1}, Step: operation}, Mask: []byte{1}, Values: values}
}

func TestUnknownTypeNamesTheColumn(t *testing.T) {
	_, err := NewTable(sourceOf("int", "point3d"), 0, Options{})
	assert.ErrorContains(t, err, "dbo.t: the column b has the type point3d")
}

func TestUpdateInPlaceThatChangesTheKeysBytesIsSplit(t *testing.T) {
	w := writerOf(t, "nvarchar", "nvarchar")
	require.NoError(t, w.Add(rowOf(sqlserver.OpBeforeUpdate, "k", nil)))
	require.NoError(t, w.Add(rowOf(sqlserver.OpAfterUpdate, "K", "unchanged")))

	require.Len(t, w.Messages, 2)
	assert.Regexp(t, `^\{"op":"delete".*"key":\{"a":"k"\},"before":\{"a":"k","b":"unchanged"\}\}$`, string(w.Messages[0].Body))
	assert.Regexp(t, `^\{"op":"insert".*"key":\{"a":"K"\},"after":\{"a":"K","b":"unchanged"\}\}$`, string(w.Messages[1].Body))
	assert.True(t, w.Messages[0].Position.Less(w.Messages[1].Position))
}

func TestHalfAnUpdateIsAnError(t *testing.T) {
	require.Error(t, writerOf(t, "int").Add(rowOf(sqlserver.OpAfterUpdate, int64(1))))

	w := writerOf(t, "int")
	require.NoError(t, w.Add(rowOf(sqlserver.OpBeforeUpdate, int64(1))))
	require.Error(t, w.End())
	require.Error(t, w.Add(rowOf(sqlserver.OpInsert, int64(2))))
}

func TestRowsDoNotAllocate(t *testing.T) {
	w := writerOf(t, "int", "nvarchar", "decimal", "datetime2", "bit", "uniqueidentifier", "float")
	row := rowOf(sqlserver.OpInsert, int64(7), "Caffè", []byte("1.10"), time.Now(), true, make([]byte, 16), 0.1)
	allocations := testing.AllocsPerRun(1, func() {
		for range 10_000 {
			if err := w.Add(row); err != nil {
				t.Fatal(err)
			}
		}
	})
	assert.Less(t, allocations, 50.0, "only the shared chunks and the list of messages grow")
}
