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

func keylessWriter(t *testing.T, format change.Format) *Writer {
	source := sourceOf("int", "nvarchar", "ntext")
	source.KeyColumns, source.Columns[1].Length = nil, change.Max
	table, err := NewTable(source, 0, optionsFor(format))
	require.NoError(t, err)
	return table.NewWriter(func(*sqlserver.Row) (time.Time, error) { return time.Now(), nil })
}

func TestUpdateWithoutKeyAlwaysHasItsOldRow(t *testing.T) {
	w := keylessWriter(t, change.Envelope)
	require.NoError(t, w.Add(rowOf(sqlserver.OpBeforeUpdate, int64(1), nil, nil)))
	require.NoError(t, w.Add(rowOf(sqlserver.OpAfterUpdate, int64(2), "long", "legacy")))
	assert.Contains(t, string(w.Messages[0].Body), `"before":{"a":1,"b":"long"},"after":{"a":2,"b":"long","c":"legacy"}`)
}

func TestRowHasOneIdentityWhetherOldNewOrRead(t *testing.T) {
	for _, format := range []change.Format{change.Envelope, change.FlatRow, change.Debezium} {
		w := keylessWriter(t, format)
		w.Identify = true
		require.NoError(t, w.AddRead([]driver.Value{int64(1), "long", "legacy"}, lsn.Snapshot(lsn.LSN{}, 0)))
		require.NoError(t, w.Add(rowOf(sqlserver.OpBeforeUpdate, int64(1), nil, nil)))
		require.NoError(t, w.Add(rowOf(sqlserver.OpAfterUpdate, int64(2), "long", "legacy")))
		require.NoError(t, w.Add(rowOf(sqlserver.OpDelete, int64(2), "long", nil)))

		var got [][2]string
		for _, message := range w.Messages {
			got = append(got, [2]string{message.OldRow, message.NewRow})
		}
		one, two := `{"a":1,"b":"long"}`, `{"a":2,"b":"long"}`
		assert.Equal(t, [][2]string{{"", one}, {one, two}, {two, ""}}, got, format)
	}
}

func TestDeleteOfAllCopiesHasOnlyTheIdentity(t *testing.T) {
	w := keylessWriter(t, change.Envelope)
	identity, err := w.table.AppendIdentity(nil, []driver.Value{int64(1), nil, "legacy"}, lsn.LSN{})
	require.NoError(t, err)
	require.NoError(t, w.AddDeleteAll(string(identity), lsn.Snapshot(lsn.LSN{9: 1}, 3)))
	assert.Regexp(t, `^\{"op":"delete","database":"\w*","table":"dbo.t","lsn":"\w+","position":"\w+","all_copies":true,"before":\{"a":1,"b":null\}\}$`, string(w.Messages[0].Body))
}
