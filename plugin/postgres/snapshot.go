package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// canLoad reports whether a row may start a run for load.
func (w *tableWriter) canLoad(r *row) bool {
	startsRun := r.op == change.Read || r.op == change.Insert && w.tx.part.isBulkInsert()
	return startsRun && r.asDeclared && !w.record.overlaps && !w.gathers
}

// load sends a run of snapshot rows or of inserts in one COPY, as fast as they are decoded.
// If the table does not take them as they are, they stay on the feed.
func (w *tableWriter) load(ctx context.Context, first *row) error {
	if err := w.flush(ctx); err != nil {
		return err
	}
	g := &group{shape: first.shape, rows: []*row{first}}
	if err := w.evolve(ctx, g); err != nil {
		return err
	}
	copies, err := w.layout.canCopy(ctx, first.shape)
	if err != nil {
		return err
	}
	w.gathers = !copies || slices.ContainsFunc(first.shape.fields, func(f field) bool { return !w.table.columns[f.name].covers(f.declared) })
	if w.gathers {
		return nil
	}

	feed := &w.tx.feed
	start, highest := feed.at, ""
	copied, err := w.tryCopy(ctx, w.bind(g), func() *row {
		r := feed.current()
		if r == nil || r.op != first.op || !r.asDeclared || r.shape != first.shape || r.route != first.route {
			return nil
		}
		// The transaction will come to the same answer, and act on it.
		if taken, _ := w.takes(r); !taken {
			return nil
		}
		feed.at++
		highest = max(highest, r.position)
		return r
	})
	if err != nil {
		return w.failure(nil, err)
	}
	if copied {
		w.noteWritten(first.shape, highest)
	} else {
		feed.at = start
	}
	w.gathers = feed.at-start < copyRows
	return nil
}

// endSnapshot removes the rows, and the values, that the source no longer has.
func (w *tableWriter) endSnapshot(ctx context.Context, end *row) error {
	if err := w.flush(ctx); err != nil {
		return err
	}
	if err := w.evolve(ctx, &group{shape: end.shape}); err != nil {
		return err
	}
	w.receipt.pass = max(w.receipt.pass, end.extra.began)
	if w.claim.Mode == modeHistory {
		return nil
	}
	w.noteRemoved()
	removed, err := w.layout.sweep(ctx, end)
	if err != nil {
		return err
	}
	w.tx.output.log.Infof("%s: the snapshot is complete. Removing %d rows from %s that the source does not have.", w.subject(), removed, w.table.name)
	if !w.keepsReceipt() {
		// Nothing then tells which columns the snapshot's earlier batches had.
		return nil
	}
	return w.clearColumns(ctx, end)
}

// storedPosition compares and sorts alike in any table, also for a row that the output has not written.
const storedPosition = `coalesce(` + positionColumn + `, '') COLLATE "C"`

// unwritten is the condition for a row that was not written during a snapshot.
func (w *tableWriter) unwritten(end *row) string {
	condition := storedPosition + " < " + literal(end.extra.began)
	// Without receipts nothing tells that the source has moved to a server with lower positions. If one run of
	// the input read the whole snapshot, a position beyond its end can only be from such another history.
	if (w.tx.part.input == nil || !w.keepsReceipt()) && end.shape.source.Stream.FromSnapshot && !w.isKeyless() {
		condition += " OR " + storedPosition + " > " + literal(end.position)
	}
	return w.isOfDatabase() + " AND (" + condition + ")"
}

// sweepRows is the sweep of a replica, with a key or without.
func (w *tableWriter) sweepRows(ctx context.Context, end *row) (int64, error) {
	statement := fmt.Sprintf("DELETE FROM %s WHERE %s", w.table.name, w.unwritten(end))
	if w.settings.softDeletes {
		statement = fmt.Sprintf("UPDATE %s SET %s = now() WHERE %[2]s IS NULL AND %s", w.table.name, deletedAtColumn, w.unwritten(end))
	}
	return w.execAll(ctx, statement)
}

// execAll runs a statement on the table as a whole, and counts its rows.
func (w *tableWriter) execAll(ctx context.Context, statement string) (int64, error) {
	conn, err := w.tx.idleConn()
	if err != nil {
		return 0, w.failure(nil, err)
	}
	tag, err := conn.PgConn().ExecParams(ctx, statement, nil, nil, nil, nil).Close()
	if err != nil {
		return 0, w.failure(nil, err)
	}
	return tag.RowsAffected(), nil
}

// clearColumns empties the columns that the output once wrote and a whole snapshot has lacked: they were dropped or excluded.
// They stay in the table, since dropping one would break the views on it.
func (w *tableWriter) clearColumns(ctx context.Context, end *row) error {
	marks, began := w.receipt.columns, end.extra.began
	// An empty snapshot shows only which columns the source has.
	var kept []string
	if marks.latest() < began {
		declared, err := declaredShape(w.settings, end.shape.source)
		if err != nil {
			return sink.Refuse(w.source, end.position, err)
		}
		kept = declared.names()
	}
	var stale, assignments, filled []string
	for _, name := range slices.Sorted(maps.Keys(marks)) {
		if marks[name].Written >= began || slices.Contains(kept, name) || w.table.isInKey(name) {
			continue
		}
		delete(marks, name)
		if w.table.has(name) && !w.table.columns[name].generated {
			stale = append(stale, name)
			assignments, filled = append(assignments, quote(name)+" = DEFAULT"), append(filled, quote(name)+" IS NOT NULL")
		}
	}
	if stale == nil {
		return nil
	}
	condition := w.isOfDatabase() + " AND (" + strings.Join(filled, " OR ") + ")"
	if w.claim.Mode == modeSCD2 {
		condition += " AND " + validToColumn + " IS NULL"
	}
	cleared, err := w.execAll(ctx, fmt.Sprintf("UPDATE %s SET %s WHERE %s", w.table.name, strings.Join(assignments, ", "), condition))
	if cleared > 0 {
		w.tx.output.log.Infof("%s: the snapshot lacks %s. Clearing the old values in %d rows of %s.", w.subject(), quoteAll(stale), cleared, w.table.name)
	}
	return err
}
