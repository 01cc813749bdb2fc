package columnar

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	parquetformat "github.com/parquet-go/parquet-go/format"
)

// longestBound is the longest least or greatest value of a column that the footer holds.
const longestBound = 256

// Field is a column of a file.
type Field struct {
	Name string
	Node parquet.Node
}

// orderedGroup keeps columns in their order. A parquet.Group sorts them by name.
type orderedGroup struct {
	parquet.Group
	fields []parquet.Field
}

func (g orderedGroup) Fields() []parquet.Field { return g.fields }

// NewWriter returns a writer of a file that has the fields in their order.
func NewWriter(file io.Writer, name string, fields []Field, options ...parquet.WriterOption) *parquet.GenericWriter[any] {
	root := orderedGroup{Group: parquet.Group{}}
	for _, field := range fields {
		root.Group[field.Name] = field.Node
		root.fields = append(root.fields, parquet.Group{field.Name: field.Node}.Fields()...)
	}
	// Version 1 pages and plain text are what every reader knows.
	return parquet.NewGenericWriter[any](file, append(options, parquet.NewSchema(name, root),
		parquet.DataPageVersion(1), parquet.DefaultEncodingFor(parquet.ByteArray, &parquet.Plain), parquet.DataPageStatistics(false))...)
}

// WithoutLongBounds writes a file's footer again if it has a long value as a column's least or greatest. The library's
// SkipPageBounds would not do: it gives the page index empty bounds, and a filter in Spark then skips rows that match.
// The columns at the places in unbounded lose theirs whatever their length.
func WithoutLongBounds(file []byte, metadata *parquetformat.FileMetaData, unbounded ...int) ([]byte, error) {
	changed := false
	for _, group := range metadata.RowGroups {
		for i := range group.Columns {
			statistics := &group.Columns[i].MetaData.Statistics
			if max(len(statistics.MinValue), len(statistics.MaxValue)) > longestBound || slices.Contains(unbounded, i) {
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
