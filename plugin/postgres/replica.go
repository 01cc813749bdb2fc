package postgres

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// keyed keeps the current row of each key.
type keyed struct {
	w    *tableWriter
	fold sink.Fold[row]
}

func (l *keyed) size() int { return l.fold.Len() }

func (l *keyed) add(r *row) bool {
	entry := l.fold.Entry(r.key, r.makesRow())
	switch {
	case r.op == change.Delete:
		entry.Delete(r)
	// A column that the later row lacks keeps the earlier one's value.
	case entry.Write != nil && entry.Write.shape != r.shape:
		return false
	default:
		r.previous, entry.Write = entry.Write, r
	}
	return true
}

func (l *keyed) flush(ctx context.Context) error {
	w, soft := l.w, l.w.settings.softDeletes
	var removed, writes groups
	removals := groups{keyOnly: true}
	for _, entry := range l.fold.Take() {
		if soft {
			removed.add(entry.Removed, false)
		}
		removals.add(entry.Remove, false)
		if entry.Remove != nil {
			entry.New = !soft
		}
		writes.add(entry.Write, entry.New)
	}
	// Writes are looked at first because they have the columns that a new table needs.
	if err := w.evolve(ctx, slices.Concat(removed.list, writes.list, removals.list)...); err != nil {
		return err
	}
	if err := w.writeGroups(ctx, removed.list, l.write); err != nil {
		return err
	}
	if err := w.runGroups(ctx, removals.list, l.remove); err != nil {
		return err
	}
	return w.writeGroups(ctx, writes.list, l.write)
}

func (l *keyed) remove(ctx context.Context, g *group) error {
	w := l.w
	if w.settings.softDeletes {
		return w.execGroup(ctx, g, func(set *rowSet) string {
			return fmt.Sprintf("UPDATE %s t SET %s FROM %s WHERE %s AND t.%s IS NULL", w.table.name, set.assignments(), set.from, set.matchesKey(), deletedAtColumn)
		})
	}
	w.noteRemoved()
	return w.execGroup(ctx, g, func(set *rowSet) string {
		return fmt.Sprintf("DELETE FROM %s t USING %s WHERE %s", w.table.name, set.from, set.matchesKey())
	})
}

// write takes rows whose keys all differ.
func (l *keyed) write(ctx context.Context, g *group) error {
	w := l.w
	if g.fresh && !w.record.overlaps {
		copied, err := w.copyGroup(ctx, g)
		if copied || err != nil {
			return err
		}
	}
	set, err := w.newRowSet(w.bind(g), g.rows)
	if err != nil {
		return err
	}
	updated, err := set.exec(ctx, fmt.Sprintf("UPDATE %s t SET %s FROM %s WHERE %s", w.table.name, set.assignments(), set.from, set.matchesKey()))
	if err == nil && updated < len(g.rows) {
		_, err = set.insertMissing(ctx, w.table.name)
	}
	if g.fresh {
		w.record.overlaps = updated > 0
	}
	return err
}

func (l *keyed) canCopy(context.Context, *shape) (bool, error) { return true, nil }

func (l *keyed) sweep(ctx context.Context, end *row) (int64, error) { return l.w.sweepRows(ctx, end) }

// deletedAt is the value of deletedAtColumn.
func (w *tableWriter) deletedAt(r *row) string {
	switch {
	case r.op != change.Delete:
		return ""
	case r.commitTime != "":
		return r.commitTime
	}
	return w.tx.started.Format(time.RFC3339Nano)
}
