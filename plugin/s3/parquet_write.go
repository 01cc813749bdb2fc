package s3

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"runtime"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	parquetformat "github.com/parquet-go/parquet-go/format"
	"golang.org/x/sync/errgroup"
)

const (
	// writeAtOnce is how many values go to the writer together. It ends a page only between writes.
	writeAtOnce = 256
	// longestBound is the longest least or greatest value of a column that the footer holds.
	longestBound = 256
	// sparkSchemaKey is where Spark looks for a file's types, before it infers them.
	sparkSchemaKey = "org.apache.spark.sql.parquet.row.metadata"
)

// typedColumn is a column and a type that holds all its values.
type typedColumn struct {
	*column
	stored columnType
}

// orderedGroup keeps columns in their order. A parquet.Group sorts them by name.
type orderedGroup struct {
	parquet.Group
	fields []parquet.Field
}

func (g orderedGroup) Fields() []parquet.Field { return g.fields }

// writeParquet returns a file with one row group.
func writeParquet(columns []typedColumn, rows int, codec compress.Codec) ([]byte, error) {
	root := orderedGroup{Group: parquet.Group{}}
	for _, c := range columns {
		// Even a NOT NULL column is absent from some messages.
		root.Group[c.name] = parquet.Optional(c.stored.node)
		root.fields = append(root.fields, parquet.Group{c.name: root.Group[c.name]}.Fields()...)
	}
	var body bytes.Buffer
	writer := parquet.NewWriter(&body, parquet.NewSchema("change", root), parquet.Compression(codec),
		parquet.KeyValueMetadata(sparkSchemaKey, sparkSchema(columns)),
		// Version 1 pages and plain text are what every reader knows.
		parquet.DataPageVersion(1), parquet.DefaultEncodingFor(parquet.ByteArray, &parquet.Plain), parquet.DataPageStatistics(false))

	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, columnWriter := range writer.ColumnWriters() {
		group.Go(func() error { return columns[i].writeTo(columnWriter, rows) })
	}
	err := group.Wait()
	if err == nil {
		err = writer.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("writing Parquet: %w", err)
	}
	return withoutLongBounds(body.Bytes(), writer.File().Metadata())
}

// withoutLongBounds writes a file's footer again if it has a long value as a column's least or greatest. The library's
// SkipPageBounds would not do: it gives the page index empty bounds, and a filter in Spark then skips rows that match.
func withoutLongBounds(file []byte, metadata *parquetformat.FileMetaData) ([]byte, error) {
	changed := false
	for _, group := range metadata.RowGroups {
		for i := range group.Columns {
			statistics := &group.Columns[i].MetaData.Statistics
			if max(len(statistics.MinValue), len(statistics.MaxValue)) > longestBound {
				*statistics, changed = parquetformat.Statistics{NullCount: statistics.NullCount}, true
			}
		}
	}
	if !changed {
		return file, nil
	}
	footer, err := thrift.Marshal(new(thrift.CompactProtocol), metadata)
	if err != nil {
		return nil, fmt.Errorf("writing Parquet's footer: %w", err)
	}
	// A file ends with its footer, the footer's length in four bytes, and PAR1.
	end := len(file) - 8
	start := end - int(binary.LittleEndian.Uint32(file[end:]))
	file = binary.LittleEndian.AppendUint32(append(file[:start], footer...), uint32(len(footer)))
	return append(file, "PAR1"...), nil
}

// sparkSchema tells Spark how to read each column. Left to itself, it refuses a file with a UUID or a TIME.
func sparkSchema(columns []typedColumn) string {
	type field struct {
		Name     string   `json:"name"`
		Type     string   `json:"type"`
		Nullable bool     `json:"nullable"`
		Metadata struct{} `json:"metadata"`
	}
	fields := make([]field, len(columns))
	for i, c := range columns {
		fields[i] = field{Name: c.name, Type: c.stored.spark, Nullable: true}
	}
	list, _ := json.Marshal(fields) // strings and booleans cannot fail
	return `{"type":"struct","fields":` + string(list) + `}`
}

func (c typedColumn) writeTo(writer *parquet.ColumnWriter, rows int) error {
	values := make([]parquet.Value, 0, min(rows, writeAtOnce))
	for row := range rows {
		value := parquet.NullValue()
		if cell := c.cell(row); cell.IsSet() {
			value, _ = c.stored.convert(cell)
			value = value.Level(0, 1, 0)
		}
		values = append(values, value)
		if len(values) == writeAtOnce || row == rows-1 {
			if _, err := writer.WriteRowValues(values); err != nil {
				return err
			}
			values = values[:0]
		}
	}
	return writer.Close()
}
