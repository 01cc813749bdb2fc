package lake

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math/bits"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

const (
	// wholeFileSize is the size up to which a file is fetched in one request.
	wholeFileSize = 1 << 20
	// readAhead is what the columns of one file fetch at a time, together.
	readAhead = 8 << 20
)

// fileReader reads the columns of a file by their field ids.
type fileReader struct {
	table   *Table
	file    *file
	parquet *parquet.File
}

// rangeReader is a stored file as an io.ReaderAt.
type rangeReader struct {
	ctx   context.Context
	table *Table
	file  *file
}

func (r rangeReader) ReadAt(into []byte, offset int64) (int, error) {
	n := int(max(0, min(int64(len(into)), r.file.size-offset)))
	if n > 0 {
		if err := r.table.lake.Storage.ReadAt(r.ctx, r.file.path, into[:n], offset); err != nil {
			return 0, err
		}
	}
	if n < len(into) {
		return n, io.EOF
	}
	return n, nil
}

func (t *Table) open(ctx context.Context, f *file, columns int) (*fileReader, error) {
	var source io.ReaderAt = rangeReader{ctx, t, f}
	// The library keeps a pool of buffers for each size, so there must be few sizes.
	buffer := 1 << bits.Len(uint(min(max(readAhead/columns, 32<<10), 1<<20)-1))
	if f.size <= wholeFileSize {
		body, err := t.lake.Storage.Read(ctx, f.path)
		if err != nil {
			return nil, err
		}
		source, buffer = bytes.NewReader(body), 4<<10
	}
	r := &fileReader{table: t, file: f}
	var err error
	r.parquet, err = parquet.OpenFile(source, f.size, parquet.SkipMagicBytes(true), parquet.SkipBloomFilters(true), parquet.OptimisticRead(true), parquet.ReadBufferSize(buffer))
	if err != nil {
		return nil, r.explain(err)
	}
	if !slices.ContainsFunc(r.parquet.Root().Columns(), func(c *parquet.Column) bool { return c.ID() != 0 }) {
		return nil, r.explain(errors.New("it has no field ids"))
	}
	if r.parquet.NumRows() != f.rows {
		return nil, r.explain(errors.New("it has another number of rows than its manifest says"))
	}
	return r, nil
}

// explain tells a failure of the storage, which may pass, from a damaged file.
func (r *fileReader) explain(err error) error {
	if ofStorage, ok := errors.AsType[*sink.Error](err); ok {
		return ofStorage
	}
	return r.table.unreadable(r.file.path, err)
}

// cursor gives the cells of one column, for rows that only rise. They stay good, since its pages never go back to the library's pool.
type cursor struct {
	reader *fileReader
	// leaf is -1 if the file lacks the column.
	leaf    int
	promote func(Cell) Cell

	// groups are those behind the one that pages reads, which has the rows from groupStart up to groupEnd.
	groups               []parquet.RowGroup
	pages                parquet.Pages
	canSeek              bool
	groupStart, groupEnd int64
	// cells are those of the rows from first on.
	cells []Cell
	first int64
}

func (r *fileReader) cursor(column Column) (*cursor, error) {
	c := &cursor{reader: r, leaf: -1, groups: r.parquet.RowGroups()}
	for _, stored := range r.parquet.Root().Columns() {
		if column.ID == 0 || stored.ID() != column.ID {
			continue
		}
		fits := stored.Leaf()
		if fits {
			c.promote, fits = column.Type.promoter(stored.Type())
		}
		if !fits {
			return nil, r.explain(errors.New("its column " + column.Name + " is no " + column.Type.String()))
		}
		c.leaf = stored.Index()
	}
	return c, nil
}

func (r *fileReader) cursors(columns []Column) ([]*cursor, error) {
	cursors := make([]*cursor, len(columns))
	for i, column := range columns {
		var err error
		if cursors[i], err = r.cursor(column); err != nil {
			return nil, err
		}
	}
	return cursors, nil
}

func (c *cursor) at(row int64) (Cell, error) {
	if c.leaf < 0 {
		return Cell{}, nil
	}
	for row >= c.first+int64(len(c.cells)) {
		if err := c.readPage(row); err != nil {
			return Cell{}, c.reader.explain(err)
		}
	}
	cell := c.cells[row-c.first]
	if c.promote != nil && !cell.IsNull() {
		cell = c.promote(cell)
	}
	return cell, nil
}

// readPage reads the page of a row, or the next one if the file does not say where its pages are.
func (c *cursor) readPage(row int64) error {
	c.first, c.cells = c.first+int64(len(c.cells)), c.cells[:0]
	for row >= c.groupEnd {
		if len(c.groups) == 0 {
			return io.ErrUnexpectedEOF
		}
		c.close()
		chunk := c.groups[0].ColumnChunks()[c.leaf]
		_, missing := chunk.OffsetIndex()
		c.pages, c.canSeek = chunk.Pages(), missing == nil
		c.first, c.groupStart, c.groupEnd = c.groupEnd, c.groupEnd, c.groupEnd+c.groups[0].NumRows()
		c.groups = c.groups[1:]
	}
	if row > c.first && c.canSeek {
		if err := c.pages.SeekToRow(row - c.groupStart); err != nil {
			return err
		}
		c.first = row
	}
	page, err := c.pages.ReadPage()
	if err != nil {
		return err
	}
	count := int(page.NumValues())
	c.cells = slices.Grow(c.cells, count)
	for values := page.Values(); len(c.cells) < count; {
		n, err := values.ReadValues(c.cells[len(c.cells):count])
		c.cells = c.cells[:len(c.cells)+n]
		if err != nil && len(c.cells) < count {
			return err
		}
	}
	return nil
}

func (c *cursor) close() {
	if c.pages != nil {
		_ = c.pages.Close() // it only gives buffers back
		c.pages = nil
	}
}

func closeAll(cursors []*cursor) {
	for _, c := range cursors {
		c.close()
	}
}

// scanFile visits the rows that are not deleted. The slice is used again, and its cells stay good.
func (t *Table) scanFile(ctx context.Context, f *file, columns []Column, visit func(row uint32, cells []Cell) error) error {
	reader, err := t.open(ctx, f, max(1, len(columns)))
	if err != nil {
		return err
	}
	cursors, err := reader.cursors(columns)
	if err != nil {
		return err
	}
	defer closeAll(cursors)
	cells := make([]Cell, len(columns))
	for row := range f.rows {
		if f.isDeleted(uint32(row)) {
			continue
		}
		for i, c := range cursors {
			if cells[i], err = c.at(row); err != nil {
				return err
			}
		}
		if err := visit(uint32(row), cells); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Scan visits the rows of a table that exists. The slice is used again.
func (t *Table) Scan(ctx context.Context, columns []Column, visit func(cells []Cell) error) error {
	if err := t.Load(ctx); err != nil {
		return err
	}
	for _, f := range t.files.data {
		if err := t.scanFile(ctx, f, columns, func(_ uint32, cells []Cell) error { return visit(cells) }); err != nil {
			return err
		}
	}
	return nil
}

// Row is a row of the table as it was loaded. The zero Row is none.
type Row struct {
	file *file
	at   uint32
}

// Fetch returns, for each column, its cells in the rows.
func (t *Table) Fetch(ctx context.Context, rows []Row, columns []Column) ([][]Cell, error) {
	cells := make([][]Cell, len(columns))
	for i := range cells {
		cells[i] = make([]Cell, len(rows))
	}
	var holders []*file
	wanted := map[*file][]int{}
	for i, row := range rows {
		if wanted[row.file] == nil {
			holders = append(holders, row.file)
		}
		wanted[row.file] = append(wanted[row.file], i)
	}
	return cells, inParallel(ctx, len(holders), parallelRequests, func(ctx context.Context, n int) error {
		f, places := holders[n], wanted[holders[n]]
		slices.SortFunc(places, func(a, b int) int { return cmp.Compare(rows[a].at, rows[b].at) })
		var reader *fileReader
		nulls := f.entry.DataFile().NullValueCounts()
		for i, column := range columns {
			if nulls[column.ID] == f.rows {
				continue
			}
			var err error
			if reader == nil {
				if reader, err = t.open(ctx, f, parallelRequests*parallelRequests); err != nil {
					return err
				}
			}
			if err := reader.fetch(column, rows, places, cells[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *fileReader) fetch(column Column, rows []Row, places []int, into []Cell) error {
	c, err := r.cursor(column)
	if err != nil {
		return err
	}
	defer c.close()
	for _, place := range places {
		cell, err := c.at(int64(rows[place].at))
		if err != nil {
			return err
		}
		// The copy lets go of the page.
		into[place] = cell.Clone()
	}
	return nil
}
