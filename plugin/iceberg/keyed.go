package iceberg

import (
	"cmp"
	"context"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/keyindex"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/lake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// keyGroups has rows by their keys.
type keyGroups struct {
	// keys are sorted and differ.
	keys []keyindex.Key
	// order has the places of the rows: first those of the first key, in their order, and so on. starts says where each key's begin.
	order, starts []int
}

func groupByKey(keys []keyindex.Key) keyGroups {
	type keyedRow struct {
		key keyindex.Key
		row int
	}
	sorted := make([]keyedRow, len(keys))
	for i, key := range keys {
		sorted[i] = keyedRow{key, i}
	}
	slices.SortFunc(sorted, func(a, b keyedRow) int {
		if a.key == b.key {
			return cmp.Compare(a.row, b.row)
		}
		return a.key.Compare(b.key)
	})
	g := keyGroups{order: make([]int, len(keys)), keys: make([]keyindex.Key, 0, len(keys)), starts: make([]int, 0, len(keys)+1)}
	for i, each := range sorted {
		g.order[i] = each.row
		if i == 0 || each.key != sorted[i-1].key {
			g.keys, g.starts = append(g.keys, each.key), append(g.starts, i)
		}
	}
	g.starts = append(g.starts, len(keys))
	return g
}

func (g keyGroups) rowsOf(key int) []int { return g.order[g.starts[key]:g.starts[key+1]] }

// writeKeyed replaces the stored row of each key by the last that the part has.
func (w *writer) writeKeyed(ctx context.Context, c *lake.Change, l *layout, rows []*row) error {
	key := l.placesOf(w.receipt.Key)
	keys, err := l.keysOf(rows, key)
	if err != nil {
		return err
	}
	groups := groupByKey(keys)
	matches, err := w.table.Find(ctx, l.columnsAt(key), groups.keys)
	if err != nil {
		return err
	}
	stored := make([]lake.Row, len(groups.keys))
	for _, match := range matches {
		c.Remove(match.Row)
		stored[match.Key] = match.Row
	}

	// The rows are written in the order in which they came, which for a snapshot is that of the source's index.
	groupOf := slices.Repeat([]int{-1}, len(rows))
	for group := range groups.keys {
		own := groups.rowsOf(group)
		if last := own[len(own)-1]; rows[last].op != change.Delete && rows[last].position >= w.began {
			groupOf[last] = group
		}
	}
	written, writtenKeys := make([]*row, 0, len(groups.keys)), make([]keyindex.Key, 0, len(groups.keys))
	keeper := keeper{layout: l, size: len(groups.keys), kept: map[int][]lake.Cell{}, wanted: map[int]*fetch{}}
	for i, group := range groupOf {
		if group < 0 {
			continue
		}
		if err := keeper.add(len(written), rows, groups.rowsOf(group), stored[group]); err != nil {
			return err
		}
		written, writtenKeys = append(written, rows[i]), append(writtenKeys, keys[i])
	}
	if err := keeper.fetch(ctx, w.table); err != nil {
		return err
	}
	return c.Append(ctx, len(written), writtenKeys, l.produce(written, keeper.kept))
}

// keeper finds the values that a change lacks, in the key's earlier changes or its stored row.
// A row of a snapshot keeps nothing, which is how a reload clears a column that the source has dropped.
type keeper struct {
	layout *layout
	// size is the most rows that are written.
	size int
	// kept and wanted are keyed by the column's place.
	kept   map[int][]lake.Cell
	wanted map[int]*fetch
}

// fetch has stored rows, and for each the place of the written row that needs its value.
type fetch struct {
	rows   []lake.Row
	places []int
}

// add takes the places of all of one key's changes. The last is written at the given place.
func (k *keeper) add(place int, rows []*row, changes []int, stored lake.Row) error {
	last := rows[changes[len(changes)-1]]
	if last.op == change.Read {
		return nil
	}
	for column := range k.layout.columns {
		if !k.layout.lacks(last, column) {
			continue
		}
		if k.kept[column] == nil {
			k.kept[column], k.wanted[column] = make([]lake.Cell, k.size), &fetch{}
		}
		earlier := k.lastWord(rows, changes, column)
		switch {
		case earlier == nil && stored != lake.Row{}:
			wanted := k.wanted[column]
			wanted.rows, wanted.places = append(wanted.rows, stored), append(wanted.places, place)
		case earlier != nil && earlier.op != change.Delete:
			var err error
			if k.kept[column][place], err = k.layout.cell(earlier, column); err != nil {
				return err
			}
		}
	}
	return nil
}

// lastWord returns the last of a key's changes that settles a column's value, or nil.
func (k *keeper) lastWord(rows []*row, changes []int, column int) *row {
	for _, at := range slices.Backward(changes) {
		if r := rows[at]; r.op == change.Delete || r.op == change.Read || !k.layout.lacks(r, column) {
			return r
		}
	}
	return nil
}

func (k *keeper) fetch(ctx context.Context, table *lake.Table) error {
	for column, wanted := range k.wanted {
		cells, err := table.Fetch(ctx, wanted.rows, k.layout.columns[column:column+1])
		if err != nil {
			return err
		}
		for i, place := range wanted.places {
			k.kept[column][place] = cells[0][i]
		}
	}
	return nil
}

// writeHistory appends each change once: its key and position identify it. A watermark alone cannot tell,
// since the rows of a snapshot share their positions, and so do net changes.
func (w *writer) writeHistory(ctx context.Context, c *lake.Change, l *layout, rows []*row) error {
	identity := append(l.placesOf(w.receipt.Key), l.placeOf(positionColumn))
	keys, err := l.keysOf(rows, identity)
	if err != nil {
		return err
	}
	groups := groupByKey(keys)
	matches, err := w.table.Find(ctx, l.columnsAt(identity), groups.keys)
	if err != nil {
		return err
	}
	isNew := make([]bool, len(rows))
	for group := range groups.keys {
		isNew[groups.rowsOf(group)[0]] = true
	}
	for _, match := range matches {
		isNew[groups.rowsOf(match.Key)[0]] = false
	}
	written, writtenKeys := make([]*row, 0, len(rows)), make([]keyindex.Key, 0, len(rows))
	for i, r := range rows {
		if isNew[i] {
			written, writtenKeys = append(written, r), append(writtenKeys, keys[i])
		}
	}
	return c.Append(ctx, len(written), writtenKeys, l.produce(written, nil))
}
