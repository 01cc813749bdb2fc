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
	w *tableWriter
	// fresh has the keys whose first change made the row. They wait for the batch's end, so that one COPY takes them all.
	// known has the other keys, which are sent as they come.
	fresh, known sink.Fold[row]
}

func (l *keyed) size() int { return l.fresh.Len() + l.known.Len() }

func (l *keyed) foldFor(r *row) *sink.Fold[row] {
	if r.makesRow() && !l.w.record.overlaps && !l.known.Has(r.key) || l.fresh.Has(r.key) {
		return &l.fresh
	}
	return &l.known
}

func (l *keyed) add(r *row) bool {
	entry := l.foldFor(r).Entry(r.key, r.makesRow())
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

func (l *keyed) makeRoom(ctx context.Context) error {
	enough := flushRows
	if l.w.tx.pipeline.isEmpty() {
		// Postgres has nothing to do until it gets these.
		enough /= 4
	}
	switch {
	case l.known.Len() < enough:
		return nil
	case !l.w.table.exists():
		// The fresh rows may be the only ones that show the table's columns.
		return l.flush(ctx)
	}
	return l.apply(ctx, l.known.Take(), false)
}

func (l *keyed) flush(ctx context.Context) error {
	return l.apply(ctx, append(l.known.Take(), l.fresh.Take()...), true)
}

// apply leaves a row that is deleted and made again to COPY only if `mayWait`, since COPY waits for Postgres.
func (l *keyed) apply(ctx context.Context, entries []sink.Folded[row], mayWait bool) error {
	w, soft := l.w, l.w.settings.softDeletes
	var removed, writes groups
	removals := groups{keyOnly: true}
	for _, entry := range entries {
		if soft {
			removed.add(entry.Removed, false)
		}
		removals.add(entry.Remove, false)
		if entry.Remove != nil {
			entry.New = !soft && mayWait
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
	set := w.newRowSet(w.bind(g), g.rows)
	update := fmt.Sprintf("UPDATE %s t SET %s FROM %s WHERE %s", w.table.name, set.assignments(), set.from, set.matchesKey())
	insert := set.missingInsertion(w.table.name)
	// Postgres allows no rule in a WITH.
	if w.table.hasRules {
		if err := set.exec(ctx, update, nil); err != nil {
			return err
		}
		return set.exec(ctx, insert, w.noteOverlap(g))
	}
	// The count spares the search for missing rows when there are none, and no round trip is needed to learn it.
	both := fmt.Sprintf("WITH updated AS (%s RETURNING 1) %s AND (SELECT count(*) FROM updated) < %d", update, insert, len(g.rows))
	return set.exec(ctx, both, w.noteOverlap(g))
}

// noteOverlap returns the function that takes the number of a group's rows that were inserted.
func (w *tableWriter) noteOverlap(g *group) func(inserted int) {
	if !g.fresh {
		return nil
	}
	return func(inserted int) { w.record.overlaps = inserted < len(g.rows) }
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
