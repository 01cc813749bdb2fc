package s3

import (
	"bytes"
	"encoding/json"
	"fmt"
	"runtime"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"golang.org/x/sync/errgroup"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/columnar"
)

const (
	// writeAtOnce is how many values go to the writer together. It ends a page only between writes.
	writeAtOnce = 256
	// sparkSchemaKey is where Spark looks for a file's types, before it infers them.
	sparkSchemaKey = "org.apache.spark.sql.parquet.row.metadata"
)

// typedColumn is a column and a type that holds all its values.
type typedColumn struct {
	*column
	stored columnar.Type
}

// writeParquet returns a file with one row group.
func writeParquet(columns []typedColumn, rows int, codec compress.Codec) ([]byte, error) {
	fields := make([]columnar.Field, len(columns))
	for i, c := range columns {
		// Even a NOT NULL column is absent from some messages.
		fields[i] = columnar.Field{Name: c.name, Node: parquet.Optional(c.stored.Node)}
	}
	var body bytes.Buffer
	writer := columnar.NewWriter(&body, "change", fields, parquet.Compression(codec), parquet.KeyValueMetadata(sparkSchemaKey, sparkSchema(columns)))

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
	return columnar.WithoutLongBounds(body.Bytes(), writer.File().Metadata())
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
		fields[i] = field{Name: c.name, Type: c.stored.Spark, Nullable: true}
	}
	list, _ := json.Marshal(fields) // strings and booleans cannot fail
	return `{"type":"struct","fields":` + string(list) + `}`
}

func (c typedColumn) writeTo(writer *parquet.ColumnWriter, rows int) error {
	values := make([]parquet.Value, 0, min(rows, writeAtOnce))
	for row := range rows {
		value := parquet.NullValue()
		if cell := c.cell(row); cell.IsSet() {
			value, _ = c.stored.Convert(cell)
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
