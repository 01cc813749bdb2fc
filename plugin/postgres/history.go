package postgres

import (
	"context"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

// deleteAllCopies is the op in a history of a delete that removes every copy of a row.
const deleteAllCopies = "delete_all"

var historyColumns = []ownColumn{
	ownPosition,
	{opColumn, "text", func(r *row) string {
		if r.allCopies {
			return deleteAllCopies
		}
		return string(r.op)
	}},
	{commitTimeColumn, "timestamptz(3)", func(r *row) string { return r.commitTime }},
	{beforeColumn, "jsonb", func(r *row) string {
		if r.extra == nil {
			return ""
		}
		return jsonText(r.extra.before)
	}},
	{passColumn, `text COLLATE "C"`, func(r *row) string { return r.shape.source.Stream.Pass }},
}

// history appends each change once: its key and position identify it.
type history struct {
	w    *tableWriter
	fold sink.Fold[row]
}

func (l *history) size() int { return l.fold.Len() }

func (l *history) add(r *row) bool {
	l.fold.Entry(r.key+r.position, true).Write = r
	return true
}

func (l *history) makeRoom(ctx context.Context) error { return l.w.flushIfFull(ctx) }

func (l *history) flush(ctx context.Context) error {
	var writes groups
	for _, entry := range l.fold.Take() {
		writes.add(entry.Write, true)
	}
	if err := l.w.evolve(ctx, writes.list...); err != nil {
		return err
	}
	return l.w.writeGroups(ctx, writes.list, l.write)
}

func (l *history) write(ctx context.Context, g *group) error {
	w := l.w
	if l.refusesRepeats(g.shape) && !w.record.overlaps {
		copied, err := w.copyGroup(ctx, g)
		if copied || err != nil {
			return err
		}
	}
	set := w.newRowSet(w.bind(g), g.rows)
	return set.exec(ctx, set.missingInsertion(w.table.name), w.noteOverlap(g))
}

// refusesRepeats is false after a change of key that left the old rows with no unique index.
func (l *history) refusesRepeats(s *shape) bool {
	return l.w.table.isUnique(l.w.identity(s))
}

func (l *history) canCopy(_ context.Context, s *shape) (bool, error) { return l.refusesRepeats(s), nil }

func (l *history) sweep(context.Context, *row) (int64, error) { return 0, nil }
