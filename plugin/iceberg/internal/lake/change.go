package lake

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/keyindex"
)

// Change is a commit in the making. It alters its Table only once the catalog has taken it, so after an error it is simply dropped.
// Its files are then never used, and Tidy removes them.
type Change struct {
	table    *Table
	id       int64
	sequence int64
	// columns are those of new files. schema is nil unless they differ from the table's.
	columns []Column
	schema  *iceberg.Schema
	// replacesColumn tells that a name gets another field id, and keepsRows that readers will see the rows that they saw.
	replacesColumn, keepsRows bool

	added   []*file
	dropped map[*file]bool
	removed deletes
	// keys has those of the rows of added files, where they are known.
	keys map[*file][]keyindex.Key
	// waiting has the files that are not uploaded yet.
	waiting []newBytes
}

type newBytes struct {
	path string
	body []byte
}

// Begin starts a change of a table that exists.
func (t *Table) Begin(ctx context.Context) (*Change, error) {
	columns, err := t.Columns()
	if err != nil {
		return nil, err
	}
	if err := t.Load(ctx); err != nil {
		return nil, err
	}
	return &Change{
		table: t, id: 1 + rand.Int64N(math.MaxInt64), sequence: t.metadata.LastSequenceNumber + 1, columns: columns,
		dropped: map[*file]bool{}, removed: deletes{}, keys: map[*file][]keyindex.Key{},
	}, nil
}

func (c *Change) spec() iceberg.PartitionSpec {
	return iceberg.NewPartitionSpecID(c.table.metadata.DefaultSpecID)
}

// upload stores the files that wait, side by side: a small commit would otherwise spend its time on one request after another.
func (c *Change) upload(ctx context.Context) error {
	waiting := c.waiting
	c.waiting = nil
	return inParallel(ctx, len(waiting), parallelRequests, func(ctx context.Context, i int) error {
		return c.table.lake.Storage.Write(ctx, waiting[i].path, waiting[i].body)
	})
}

// add ends a file, which then waits for the next upload.
func (c *Change) add(w *fileWriter) (*file, error) {
	path := c.table.newPath(dataFolder, "", c.sequence, ".parquet")
	body, about, err := w.finish(c.spec(), path)
	if err != nil {
		return nil, err
	}
	c.waiting = append(c.waiting, newBytes{path, body})
	// Pointers into the change would keep it, with its keys, for as long as the file is in the table.
	id, sequence := c.id, c.sequence
	stored := newFile(iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &id, &sequence, &sequence, about))
	c.added = append(c.added, stored)
	return stored, nil
}

// Append adds rows with the table's columns. If keys has theirs, by the columns of the last Find, they need not be read back for the index.
func (c *Change) Append(ctx context.Context, rows int, keys []keyindex.Key, produce Produce) error {
	if rows == 0 {
		return nil
	}
	// Most of these files are soon rewritten, so speed counts for more than size.
	w := newFileWriter(iceberg.EntryContentData, c.columns, &parquet.Snappy)
	if err := w.append(ctx, rows, produce); err != nil {
		return err
	}
	stored, err := c.add(w)
	if err == nil && keys != nil {
		c.keys[stored] = keys
	}
	return err
}

// Remove deletes a row.
func (c *Change) Remove(row Row) { c.removed[row.file] = append(c.removed[row.file], row.at) }

// HasBelow reports whether a row may have NULL in a text column, or a value below the limit.
func (t *Table) HasBelow(column Column, limit string) bool {
	return slices.ContainsFunc(t.files.data, func(f *file) bool { return f.mayHaveBelow(column, limit) })
}

func (f *file) mayHaveBelow(column Column, limit string) bool {
	about := f.entry.DataFile()
	nulls, counted := about.NullValueCounts()[column.ID]
	return !counted || nulls > 0 || string(about.LowerBoundValues()[column.ID]) < limit
}

// RemoveBelow deletes the stored rows that have NULL in a text column, or a value below the limit.
func (c *Change) RemoveBelow(ctx context.Context, column Column, limit string) error {
	for _, f := range c.table.files.data {
		if !f.mayHaveBelow(column, limit) {
			continue
		}
		if greatest, known := f.entry.DataFile().UpperBoundValues()[column.ID]; known && string(greatest) < limit {
			c.dropped[f] = true
			continue
		}
		err := c.table.scanFile(ctx, f, []Column{column}, func(row uint32, cells []Cell) error {
			if cells[0].IsNull() || string(cells[0].ByteArray()) < limit {
				c.Remove(Row{f, row})
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Evolve gives the table other columns, and must be all that the change does. A column with the ID 0 is new, and NULL in every row.
// If Iceberg cannot promote a column to its new type, every file is written again.
func (c *Change) Evolve(ctx context.Context, wanted []Column) error {
	metadata := c.table.metadata
	from, to := make([]Column, len(wanted)), slices.Clone(wanted)
	lastID, rewrites := metadata.LastColumnID, false
	for i, column := range wanted {
		at := slices.IndexFunc(c.columns, func(old Column) bool { return old.Name == column.Name })
		if column.ID != 0 {
			old := c.columns[at]
			if from[i] = column; old.Type == column.Type || old.Type.promotesTo(column.Type) {
				continue
			}
			from[i], rewrites = old, true
			c.table.lake.Infof("%s: the column %s goes from %s to %s, for which every file is written again.", c.table.Name, old.Name, old.Type, column.Type)
		}
		lastID++
		to[i].ID, c.replacesColumn = lastID, c.replacesColumn || at >= 0
	}
	schemaID := 0
	for _, schema := range metadata.Schemas {
		schemaID = max(schemaID, schema.ID+1)
	}
	c.columns, c.schema = to, schemaOf(schemaID, to, metadata.Schema())
	if !rewrites {
		return nil
	}
	return c.rewrite(ctx, c.table.files.data, from)
}

// rewrite replaces data files by new ones that have their rows. from has the column to read for each of the change's.
func (c *Change) rewrite(ctx context.Context, old []*file, from []Column) error {
	c.table.lake.rewriting.Lock()
	defer c.table.lake.rewriting.Unlock()
	out := &rollingWriter{change: c}
	for _, f := range old {
		out.expected += f.liveSize()
	}
	for _, f := range old {
		if err := out.copyFile(ctx, f, from); err != nil {
			return err
		}
		c.dropped[f] = true
	}
	return out.finish(ctx)
}

// rollingWriter starts another file whenever one is full.
type rollingWriter struct {
	change  *Change
	current *fileWriter
	// expected is the size of all that is to be written, at its old compression.
	expected int64
}

func (w *rollingWriter) finish(ctx context.Context) error {
	if w.current == nil {
		return nil
	}
	if _, err := w.change.add(w.current); err != nil {
		return err
	}
	w.current = nil
	return w.change.upload(ctx)
}

func (w *rollingWriter) copyFile(ctx context.Context, f *file, from []Column) error {
	reader, err := w.change.table.open(ctx, f, len(from))
	if err != nil {
		return err
	}
	cursors, err := reader.cursors(from)
	if err != nil {
		return err
	}
	defer closeAll(cursors)
	// A step is a small part of a row group, since the sizes are looked at only between steps.
	step := min(max(f.rows*(rowGroupSize/8)/max(f.size, 1), 1), 1<<16)
	var rows []int64
	for start := int64(0); start < f.rows; start += step {
		rows = rows[:0]
		for row := start; row < min(start+step, f.rows); row++ {
			if !f.isDeleted(uint32(row)) {
				rows = append(rows, row)
			}
		}
		if err := w.copyRows(ctx, rows, cursors, from); err != nil {
			return err
		}
	}
	return nil
}

func (w *rollingWriter) copyRows(ctx context.Context, rows []int64, cursors []*cursor, from []Column) error {
	if len(rows) == 0 {
		return nil
	}
	to := w.change.columns
	if w.current == nil {
		w.current = newFileWriter(iceberg.EntryContentData, to, &parquet.Zstd)
		// A buffer that doubled as it filled would take three times the size.
		w.current.body.Grow(int(min(w.expected, targetFileSize+rowGroupSize/4)))
	}
	err := w.current.append(ctx, len(rows), func(i int, emit func(Cell)) error {
		convert := to[i].Type.Converter()
		for _, row := range rows {
			cell, err := cursors[i].at(row)
			if err != nil {
				return err
			}
			if !cell.IsNull() && from[i].Type != to[i].Type {
				var fits bool
				if cell, fits = convert(from[i].Type.Value(cell)); !fits {
					return w.change.table.refuse("its column %s has a value that is no %s; drop the table", from[i].Name, to[i].Type)
				}
			}
			emit(cell)
		}
		return nil
	})
	if err != nil || w.current.size() < targetFileSize {
		return err
	}
	return w.finish(ctx)
}
