package s3

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"golang.org/x/sync/errgroup"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/columnar"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// sparkSchemaKey is where Spark looks for a file's types, before it infers them.
const sparkSchemaKey = "org.apache.spark.sql.parquet.row.metadata"

// errRetyped tells that a column has moved on to its next type, so that the file must be written again.
var errRetyped = errors.New("a column's type does not hold all its values")

// typedColumn is a column that is stored as the first of its types that holds all its values, or else as text.
type typedColumn struct {
	*column
	// types has those that are still possible.
	types []columnar.Type
	// declared is nil unless the source has the column.
	declared *change.Column
}

func (c *column) typed(types ...columnar.Type) *typedColumn {
	// The first value rules out most wrong types, and so spares writing the file twice.
	return &typedColumn{column: c, types: slices.DeleteFunc(types, func(each columnar.Type) bool { return c.first.IsSet() && !holds(each, c.first) })}
}

func (c *typedColumn) stored() columnar.Type {
	if len(c.types) == 0 {
		return columnar.Text
	}
	return c.types[0]
}

// writeParquet returns a file with one row group.
func writeParquet(columns []*typedColumn, rows int, codec compress.Codec) ([]byte, error) {
	fields := make([]columnar.Field, len(columns))
	for i, c := range columns {
		// Even a NOT NULL column is absent from some messages.
		fields[i] = columnar.Field{Name: c.name, Node: parquet.Optional(c.stored().Node)}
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
func sparkSchema(columns []*typedColumn) string {
	type field struct {
		Name     string   `json:"name"`
		Type     string   `json:"type"`
		Nullable bool     `json:"nullable"`
		Metadata struct{} `json:"metadata"`
	}
	fields := make([]field, len(columns))
	for i, c := range columns {
		fields[i] = field{Name: c.name, Type: c.stored().Spark, Nullable: true}
	}
	list, _ := json.Marshal(fields) // strings and booleans cannot fail
	return `{"type":"struct","fields":` + string(list) + `}`
}

func (c *typedColumn) writeTo(writer *parquet.ColumnWriter, rows int) error {
	values, convert := make([]parquet.Value, 0, min(rows, blockRows)), c.stored().Convert
	// Neighbours often have the same value, as the rows of a transaction have their commit time.
	var last change.Value
	value := parquet.NullValue()
	for row := range rows {
		switch cell := c.cell(row); {
		case cell == last:
		case cell.IsSet():
			converted, fits := convert(cell)
			if !fits {
				c.types = c.types[1:]
				return errRetyped
			}
			last, value = cell, converted.Level(0, 1, 0)
		default:
			last, value = cell, parquet.NullValue()
		}
		values = append(values, value)
		if len(values) == blockRows || row == rows-1 {
			if _, err := writer.WriteRowValues(values); err != nil {
				return err
			}
			values = values[:0]
		}
	}
	return writer.Close()
}
