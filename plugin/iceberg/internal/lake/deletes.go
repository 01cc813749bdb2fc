package lake

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go"
)

// The columns of a position delete file, with the ids that Iceberg reserves for them.
var (
	deletedPath = Column{2147483546, "file_path", String}
	deletedRow  = Column{2147483545, "pos", Long}
)

// deletes names rows of data files.
type deletes map[*file][]uint32

// apply marks the rows as deleted, and returns their files.
func (d deletes) apply() map[*file]bool {
	targets := make(map[*file]bool, len(d))
	for target, rows := range d {
		targets[target] = true
		for _, row := range rows {
			target.markDeleted(row)
		}
	}
	return targets
}

// sort also drops the rows that are named twice.
func (d deletes) sort() {
	for target, rows := range d {
		slices.Sort(rows)
		d[target] = slices.Compact(rows)
	}
}

// readDeletes leaves out the rows of files that are not among those given.
func (t *Table) readDeletes(ctx context.Context, from *file, byPath map[string]*file) (deletes, error) {
	named := deletes{}
	err := t.scanFile(ctx, from, []Column{deletedPath, deletedRow}, func(_ uint32, cells []Cell) error {
		target, row := byPath[string(cells[0].ByteArray())], cells[1].Int64()
		if target != nil && row >= 0 && row < target.rows {
			named[target] = append(named[target], uint32(row))
		}
		return nil
	})
	return named, err
}

// writeDeletes takes sorted rows.
func (c *Change) writeDeletes(ctx context.Context, named deletes) (*file, error) {
	targets := slices.SortedFunc(maps.Keys(named), func(a, b *file) int { return cmp.Compare(a.path, b.path) })
	count := 0
	for _, rows := range named {
		count += len(rows)
	}
	w := newFileWriter(iceberg.EntryContentPosDeletes, []Column{deletedPath, deletedRow}, &parquet.Snappy)
	err := w.append(ctx, count, func(column int, emit func(Cell)) error {
		for _, target := range targets {
			cell := parquet.ByteArrayValue([]byte(target.path))
			for _, row := range named[target] {
				if column == 1 {
					cell = parquet.Int64Value(int64(row))
				}
				emit(cell)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return c.add(w)
}
