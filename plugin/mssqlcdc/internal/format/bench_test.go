package format

import (
	"database/sql/driver"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// rowShape is the types of a table, and one row.
type rowShape struct {
	name   string
	types  []string
	values []driver.Value
}

var (
	noon   = time.Date(2027, 1, 2, 12, 0, 0, 123456700, time.UTC)
	narrow = rowShape{
		"narrow", []string{"int", "bigint", "nvarchar", "varchar", "decimal", "datetime2", "bit", "uniqueidentifier"},
		[]driver.Value{int64(123456), int64(123456370368), "Customer number 123456", "SKU-00123456", []byte("23456.56"), noon, true, make([]byte, 16)},
	}
	wide = rowShape{
		"wide", slices.Concat(narrow.types, []string{"nvarchar", "nvarchar", "char", "varchar", "int", "smallint", "float", "decimal", "money", "date", "datetime2", "nvarchar"}),
		slices.Concat(narrow.values, []driver.Value{
			"Via Giuseppe Garibaldi 12", "Milano", "IT", "customer@example.com", int64(456), int64(1), 432.125, []byte("0.2200"), []byte("3456.5000"), noon, noon,
			strings.Repeat("Più è, meglio è. ", 40),
		}),
	}
	allFormats = []change.Format{change.Envelope, change.FlatRow, change.Debezium}
)

const pageRows = 3000

// pageWriter returns a function that formats a page of inserts, as a read of changes does.
func (s rowShape) pageWriter(t testing.TB, format change.Format, perTransaction int) func() *Writer {
	source := sourceOf(s.types...)
	for i := range source.Columns {
		source.Columns[i].Name, source.Columns[i].Scale = fmt.Sprint("column", i), 7
	}
	table, err := NewTable(source, 0, optionsFor(format))
	require.NoError(t, err)
	row := rowOf(sqlserver.OpInsert, s.values...)
	return func() *Writer {
		w := table.NewWriter(func(*sqlserver.Row) (time.Time, error) { return noon, nil })
		w.Expect(pageRows)
		for i := range pageRows {
			binary.BigEndian.PutUint32(row.Position.LSN[:], uint32(i/perTransaction))
			if err := w.Add(row); err != nil {
				t.Fatal(err)
			}
		}
		return w
	}
}

func BenchmarkWriter(b *testing.B) {
	for _, format := range allFormats {
		for _, shape := range []rowShape{narrow, wide} {
			for _, perTransaction := range []int{1, 10} {
				b.Run(fmt.Sprint(format, "/", shape.name, "/", perTransaction), func(b *testing.B) {
					write := shape.pageWriter(b, format, perTransaction)
					for b.Loop() {
						write()
					}
					b.ReportMetric(float64(b.Elapsed())/float64(b.N*pageRows), "ns/change")
				})
			}
		}
	}
}

// allocated returns how many objects and bytes a function allocates.
func allocated(run func()) (objects, bytes int) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return int(after.Mallocs - before.Mallocs), int(after.TotalAlloc - before.TotalAlloc)
}

func TestPageAllocatesLittleMoreThanItsMessages(t *testing.T) {
	for _, format := range allFormats {
		for _, shape := range []rowShape{narrow, wide} {
			var w *Writer
			write := shape.pageWriter(t, format, pageRows)
			objects, bytes := allocated(func() { w = write() })
			assert.Less(t, objects, 50, "%s, %s", format, shape.name)
			assert.Less(t, bytes, w.Bytes+lastChunk+pageRows*250, "%s, %s", format, shape.name)

			write = shape.pageWriter(t, format, 1)
			objects, _ = allocated(func() { write() })
			assert.Less(t, objects, pageRows+pageRows/5, "%s, %s: a transaction takes one string", format, shape.name)
		}
	}
}

func TestLongValueIsAllocatedOnce(t *testing.T) {
	for _, format := range allFormats {
		for base, value := range map[string]driver.Value{"nvarchar": strings.Repeat("say \"🚲\"\n\x01", 1<<18), "varbinary": make([]byte, 3<<20)} {
			table, err := NewTable(sourceOf("int", base, "int"), 0, optionsFor(format))
			require.NoError(t, err)
			w := table.NewWriter(func(*sqlserver.Row) (time.Time, error) { return noon, nil })
			_, bytes := allocated(func() { err = w.Add(rowOf(sqlserver.OpInsert, int64(1), value, int64(2))) })
			require.NoError(t, err)
			assert.Less(t, bytes, w.Bytes+lastChunk, "%s, %s", format, base)
		}
	}
}
