package mssqlcdc

import (
	"database/sql/driver"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/schema"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// everyType returns a table of NOT NULL columns, with a row as the driver gives it and the same as an old row, which lacks what it may.
func everyType() (source *sqlserver.Source, row, old []driver.Value) {
	late := time.Date(2200, 12, 31, 23, 59, 59, 999_999_900, time.UTC)
	source = &sqlserver.Source{Instance: sqlserver.Instance{Name: "dbo_t", Schema: "dbo", Table: "t"}}
	add := func(lostWhenOld bool, scale int, value driver.Value, bases ...string) {
		for _, base := range bases {
			column := change.Column{Name: fmt.Sprint(base, scale), Type: change.Type{Base: base, Scale: scale}}
			source.Columns = append(source.Columns, sqlserver.Column{Column: column, Ordinal: len(source.Columns) + 1, Index: len(row), Dropped: value == nil})
			row, old = append(row, value), append(old, value)
			if lostWhenOld {
				old[len(old)-1] = nil
			}
		}
	}
	add(false, 0, int64(255), "int", "tinyint", "smallint")
	add(false, 0, int64(1<<40), "bigint")
	add(false, 0, 0.5, "real", "float")
	add(false, 2, []byte("-1.10"), "decimal", "money")
	add(false, 0, late, "date", "smalldatetime", "datetime")
	for _, scale := range []int{0, 3, 4, 7} {
		add(false, scale, late, "time", "datetime2", "datetimeoffset")
	}
	add(false, 0, "x", "char", "nvarchar", "xml", "json", "vector", "hierarchyid", "geography")
	add(false, 0, make([]byte, 16), "varbinary", "uniqueidentifier")
	add(true, 0, true, "bit")
	add(true, 0, "x", "text", "ntext")
	add(true, 0, []byte{1}, "image")
	add(false, 0, nil, "nchar")
	add(false, 0, late, "sql_variant")
	source.KeyColumns = source.Columns[:1]
	return source, append(row, "date", int64(0)), append(old, "date", int64(0))
}

func fits(field schema.Common, value change.Value) (ok bool) {
	if !value.IsSet() {
		return field.Optional
	}
	switch field.Type {
	case schema.Boolean:
		_, ok = value.Bool()
	case schema.Int32:
		_, ok = value.Int(32)
	case schema.Int64:
		_, ok = value.Int(64)
	case schema.Float32, schema.Float64:
		_, ok = value.Float(64)
	case schema.String:
		ok = value.Form() == change.String
	case schema.Timestamp:
		_, ok = value.Time(change.KindDateTimeOffset)
	case schema.Union:
		ok = slices.ContainsFunc(field.Children, func(child schema.Common) bool { return fits(child, value) })
	}
	return ok
}

func TestSchemaFitsEveryRowInEveryFormat(t *testing.T) {
	for _, options := range []format.Options{
		{Stream: change.Stream{Format: change.Envelope}},
		{Stream: change.Stream{Format: change.Envelope}, Net: true},
		{Stream: change.Stream{Format: change.FlatRow}},
		{Stream: change.Stream{Format: change.FlatRow}, Net: true},
		{Stream: change.Stream{Format: change.Debezium}},
		{Stream: change.Stream{Format: change.Debezium}, DecimalStrings: true},
	} {
		source, row, old := everyType()
		// The Debezium format has these read as the server's bytes.
		for _, column := range source.Columns {
			if kind := column.Kind(); options.Stream.Format == change.Debezium && (kind == change.KindHierarchyID || kind == change.KindSpatial) {
				row[column.Index], old[column.Index] = []byte{1}, []byte{1}
			}
		}
		options.MaxValueBytes = 100
		table, err := format.NewTable(source, 0, options)
		require.NoError(t, err)
		described, err := schema.ParseFromAny(commonSchema(table))
		require.NoError(t, err)
		require.Len(t, described.Children, len(source.Columns))
		assert.False(t, described.Children[0].Optional, "every row has the key")

		writer := table.NewWriter(func(*sqlserver.Row) (time.Time, error) { return time.Now(), nil })
		at := func(step uint8) lsn.Position { return lsn.Position{LSN: lsn.LSN{9: 1}, Step: step} }
		require.NoError(t, writer.Add(&sqlserver.Row{Position: at(sqlserver.OpInsert), Values: row}))
		require.NoError(t, writer.Add(&sqlserver.Row{Position: at(sqlserver.OpDelete), Values: old}))
		if options.Net {
			require.NoError(t, writer.AddNet(&sqlserver.Row{Position: at(sqlserver.OpBeforeUpdate), Values: old}))
		}
		for _, written := range writer.Messages {
			message := service.NewMessage(written.Body)
			message.MetaSet(change.MetaTableInfo, fmt.Sprintf(`{"name":"t","stream":{"format":%q}}`, options.Stream.Format))
			message.MetaSet(change.MetaOperation, string(written.Op))
			event, err := new(change.Parser).ParseAny(message)
			require.NoError(t, err)
			for _, field := range described.Children {
				value := event.Row().Get(field.Name)
				assert.True(t, fits(field, value), "%+v, %s: %s is %q, which is no %s", options, written.Op, field.Name, value, field.Type)
			}
		}
	}
}
