package lake

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"runtime"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/format"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/columnar"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const (
	// The library ends a page only between writes, so one write has no more than this.
	cellsAtOnce, bytesAtOnce = 256, 1 << 20
	// pageSize is small, since a whole page is decoded to fetch one value.
	pageSize     = 128 << 10
	rowGroupSize = 16 << 20
	// longestBound is the longest text that a manifest has as a column's least or greatest. A position fits.
	longestBound = 64
	// columnsWithBounds keeps the manifests of wide tables small.
	columnsWithBounds = 100
)

// Produce emits a column's cells for the rows that are being written. It is called for several columns at once.
type Produce func(column int, emit func(Cell)) error

// fileWriter makes a Parquet file in memory.
type fileWriter struct {
	content iceberg.ManifestEntryContent
	columns []Column
	body    bytes.Buffer
	parquet *parquet.GenericWriter[any]
	rows    int64
	// groupStart is the size at which the last row group began.
	groupStart int64
}

func newFileWriter(content iceberg.ManifestEntryContent, columns []Column, codec compress.Codec) *fileWriter {
	w := &fileWriter{content: content, columns: columns}
	fields := make([]columnar.Field, len(columns))
	for i, c := range columns {
		node := c.Type.parquet().Node
		switch {
		case content == iceberg.EntryContentData:
			node = parquet.Optional(node)
		case c == deletedPath:
			node = parquet.Encoded(node, &parquet.RLEDictionary)
		}
		fields[i] = columnar.Field{Name: c.Name, Node: parquet.FieldID(node, c.ID)}
	}
	w.parquet = columnar.NewWriter(&w.body, "table", fields, parquet.Compression(codec), parquet.PageBufferSize(pageSize))
	return w
}

func (w *fileWriter) size() int64 { return w.parquet.Size() }

func (w *fileWriter) append(ctx context.Context, rows int, produce Produce) error {
	if w.size()-w.groupStart >= rowGroupSize {
		if err := w.parquet.Flush(); err != nil {
			return err
		}
		w.groupStart = w.size()
	}
	w.rows += int64(rows)
	level := 0
	if w.content == iceberg.EntryContentData {
		level = 1
	}
	writers := w.parquet.ColumnWriters()
	return inParallel(ctx, len(writers), runtime.GOMAXPROCS(0), func(_ context.Context, column int) error {
		cells, size := make([]Cell, 0, min(rows, cellsAtOnce)), 0
		var failure error
		write := func() {
			_, err := writers[column].WriteRowValues(cells)
			cells, size, failure = cells[:0], 0, cmp.Or(failure, err)
		}
		err := produce(column, func(cell Cell) {
			if cell.IsNull() {
				cells = append(cells, Cell{})
			} else {
				cells = append(cells, cell.Level(0, level, 0))
			}
			if cell.Kind() == parquet.ByteArray {
				size += len(cell.ByteArray())
			}
			if len(cells) == cellsAtOnce || size >= bytesAtOnce {
				write()
			}
		})
		if len(cells) > 0 {
			write()
		}
		return cmp.Or(err, failure)
	})
}

// finish returns the file, and what a manifest says of it.
func (w *fileWriter) finish(spec iceberg.PartitionSpec, path string) ([]byte, iceberg.DataFile, error) {
	if err := w.parquet.Close(); err != nil {
		return nil, nil, fmt.Errorf("writing Parquet: %w", err)
	}
	footer := w.parquet.File().Metadata()
	sizes, counts, nulls := map[int]int64{}, map[int]int64{}, map[int]int64{}
	lower, upper := map[int][]byte{}, map[int][]byte{}
	var unbounded []int
	for i, c := range w.columns {
		// Iceberg's Java library orders UUIDs as signed numbers and the format as bytes, so by any bounds some engine skips rows that match.
		isUUID := c.Type.kind == change.KindGUID
		if isUUID {
			unbounded = append(unbounded, i)
		}
		// The output sweeps by the bounds of a column of its own.
		if i >= columnsWithBounds && !strings.HasPrefix(c.Name, "_cdc_") {
			continue
		}
		counts[c.ID] = w.rows
		for _, group := range footer.RowGroups {
			sizes[c.ID] += group.Columns[i].MetaData.TotalCompressedSize
			nulls[c.ID] += nullsIn(group.Columns[i])
		}
		least, greatest := bounds(footer, i, c.Type)
		// Bounds of floats would have to say how many values are NaN.
		if least.IsNull() || c.Type.isFloat() || isUUID {
			continue
		}
		lower[c.ID], upper[c.ID] = c.Type.bound(least), c.Type.bound(greatest)
		if c != deletedPath {
			shortenBounds(c, lower, upper)
		}
	}
	body, err := columnar.WithoutLongBounds(w.body.Bytes(), footer, unbounded...)
	if err != nil {
		return nil, nil, err
	}
	about, err := iceberg.NewDataFileBuilder(spec, w.content, path, iceberg.ParquetFile, nil, nil, nil, w.rows, int64(len(body)))
	if err != nil {
		return nil, nil, err
	}
	return body, about.ColumnSizes(sizes).ValueCounts(counts).NullValueCounts(nulls).LowerBoundValues(lower).UpperBoundValues(upper).Build(), nil
}

func nullsIn(chunk format.ColumnChunk) int64 { return chunk.MetaData.Statistics.NullCount }

// bounds returns NULLs for a column that has only those.
func bounds(footer *format.FileMetaData, column int, stored Type) (least, greatest Cell) {
	physical := stored.parquet().Node.Type()
	for _, group := range footer.RowGroups {
		chunk := group.Columns[column]
		if nullsIn(chunk) == group.NumRows {
			continue
		}
		low, high := physical.Kind().Value(chunk.MetaData.Statistics.MinValue), physical.Kind().Value(chunk.MetaData.Statistics.MaxValue)
		if least.IsNull() || physical.Compare(low, least) < 0 {
			least = low
		}
		if greatest.IsNull() || physical.Compare(high, greatest) > 0 {
			greatest = high
		}
	}
	return least, greatest
}

// shortenBounds leaves the start of a long lower bound, which is still one. The start of an upper bound is not.
func shortenBounds(c Column, lower, upper map[int][]byte) {
	if len(upper[c.ID]) > longestBound {
		delete(upper, c.ID)
	}
	if len(lower[c.ID]) <= longestBound {
		return
	}
	lower[c.ID] = bytes.Clone(lower[c.ID][:longestBound])
	if c.Type.kind == change.KindText {
		lower[c.ID] = bytes.ToValidUTF8(lower[c.ID], nil)
	}
}
