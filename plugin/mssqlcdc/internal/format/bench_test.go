package format

import (
	"database/sql/driver"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// BenchmarkWriter writes an insert, an update and a delete.
func BenchmarkWriter(b *testing.B) {
	source := sourceOf("int", "nvarchar", "decimal", "datetime2", "bit", "uniqueidentifier", "float")
	values := []driver.Value{int64(1234567), "Via Giuseppe Garibaldi 12, Milano", []byte("1234.50"), time.Now(), true, make([]byte, 16), 0.1}
	var rows []*sqlserver.Row
	for _, operation := range []uint8{sqlserver.OpInsert, sqlserver.OpBeforeUpdate, sqlserver.OpAfterUpdate, sqlserver.OpDelete} {
		rows = append(rows, rowOf(operation, values...))
	}
	for _, format := range []change.Format{change.Envelope, change.FlatRow, change.Debezium} {
		b.Run(string(format), func(b *testing.B) {
			options := optionsFor(format)
			options.OldRows = format == change.Debezium
			table, err := NewTable(source, 0, options)
			require.NoError(b, err)
			w := table.NewWriter(func(*sqlserver.Row) (time.Time, error) { return time.Now(), nil })
			for b.Loop() {
				w.Messages = w.Messages[:0]
				for _, row := range rows {
					if err := w.Add(row); err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}
