package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// keyless keeps as many copies of each row as a table without a key has.
//
// A flush removes first and inserts last. So a delete of a row that is still to be inserted takes that out instead.
type keyless struct {
	w *tableWriter
	// source describes all that is gathered.
	source *change.Table
	// inserts has nil for each that a delete has taken out.
	inserts, removals []*row
	// lookups find the inserts by the columns that old rows have.
	lookups map[*shape]*insertLookup
}

type insertLookup struct {
	// places has those in `inserts`, by rowText. It covers the first `count`.
	places map[string][]int
	count  int
}

// checkOldRow refuses a change that does not say which row it is about.
func checkOldRow(r *row) error {
	hasOld := r.extra != nil && r.extra.old != nil
	if r.op == change.Delete && len(r.values) == 0 && !onlyLostColumns(r.shape.source) || (r.op == change.Update || r.op == change.Upsert) && !hasOld {
		return errors.New("the message lacks its \"before\" field, by which a table without a key finds the row; keep it in the mapping, and change it as you change \"after\"")
	}
	return nil
}

func onlyLostColumns(source *change.Table) bool {
	return !slices.ContainsFunc(source.Columns, func(c change.Column) bool { return !isLostWhenOld(c) })
}

func (l *keyless) size() int { return len(l.inserts) + len(l.removals) }

func (l *keyless) add(r *row) bool {
	if l.size() > 0 && r.shape.source != l.source {
		return false
	}
	l.source = r.shape.source
	if r.op == change.Delete {
		return l.remove(r)
	}
	if r.extra != nil && r.extra.old != nil {
		l.remove(r.extra.old)
	}
	l.inserts = append(l.inserts, r)
	return true
}

// flags reports whether a removal keeps the row. An update leaves no deleted row behind, and neither does counting a row again.
func (l *keyless) flags(old *row) bool {
	return l.w.settings.softDeletes && !old.allCopies && !old.replaced
}

func (l *keyless) remove(old *row) bool {
	lookup, text := l.lookupFor(old.shape), rowText(old, placesIn(old.shape, old.shape))
	places := slices.DeleteFunc(lookup.places[text], func(at int) bool { return l.inserts[at] == nil })
	lookup.places[text] = places
	switch {
	case len(places) > 0 && l.flags(old):
		return false
	case old.allCopies:
		for _, at := range places {
			l.inserts[at] = nil
		}
	case len(places) > 0:
		l.inserts[places[len(places)-1]] = nil
		return true
	}
	l.removals = append(l.removals, old)
	return true
}

func (l *keyless) lookupFor(old *shape) *insertLookup {
	if l.lookups == nil {
		l.lookups = map[*shape]*insertLookup{}
	}
	if l.lookups[old] == nil {
		l.lookups[old] = &insertLookup{places: map[string][]int{}}
	}
	lookup := l.lookups[old]
	for ; lookup.count < len(l.inserts); lookup.count++ {
		if r := l.inserts[lookup.count]; r != nil {
			text := rowText(r, placesIn(r.shape, old))
			lookup.places[text] = append(lookup.places[text], lookup.count)
		}
	}
	return lookup
}

// placesIn returns the place in `s` of each field of `wanted`, or -1.
func placesIn(s, wanted *shape) []int {
	places := make([]int, len(wanted.fields))
	for i := range wanted.fields {
		places[i] = i
		if s != wanted {
			places[i] = slices.IndexFunc(s.fields, func(f field) bool { return f.name == wanted.fields[i].name })
		}
	}
	return places
}

// rowText is equal for two rows if their values at those places are.
func rowText(r *row, places []int) string {
	var text []byte
	for _, at := range places {
		var v change.Value
		if at >= 0 {
			v = r.values[at]
		}
		text = append(v.AppendJSON(text), ',')
	}
	return string(text)
}

func (l *keyless) makeRoom(ctx context.Context) error { return l.w.flushIfFull(ctx) }

func (l *keyless) flush(ctx context.Context) error {
	w := l.w
	var writes, reads, flagged, removed, recounted groups
	for _, r := range l.inserts {
		writes.add(r, true)
		if r != nil && isRead(r) {
			reads.add(r, false)
		}
	}
	for _, old := range l.removals {
		switch {
		case old.allCopies:
			recounted.add(old, false)
		case l.flags(old):
			flagged.add(old, false)
		default:
			removed.add(old, false)
		}
	}
	l.inserts, l.removals, l.lookups = nil, nil, nil

	if err := w.evolve(ctx, slices.Concat(writes.list, flagged.list, removed.list, recounted.list)...); err != nil {
		return err
	}
	steps := []struct {
		list []*group
		how  removal
	}{{flagged.list, removal{flags: true}}, {removed.list, removal{}}, {recounted.list, removal{allCopies: true}}}
	for _, step := range steps {
		if err := l.removeAll(ctx, step.list, step.how); err != nil {
			return err
		}
	}
	if err := l.replaceOlder(ctx, reads.list); err != nil {
		return err
	}
	return w.writeGroups(ctx, writes.list, w.insertAll)
}

func (l *keyless) removeAll(ctx context.Context, list []*group, how removal) error {
	for _, g := range list {
		l.w.noteRemoved()
		if err := l.w.fitRowsIndex(ctx, g.shape, false); err != nil {
			return err
		}
		if err := l.w.runGroups(ctx, []*group{g}, func(ctx context.Context, g *group) error { return l.w.removeCopies(ctx, g, how) }); err != nil {
			return err
		}
	}
	return nil
}

// replaceOlder removes, for each row of a snapshot, a copy from before it. Readers would otherwise see every row twice until the sweep.
func (l *keyless) replaceOlder(ctx context.Context, reads []*group) error {
	if len(reads) == 0 {
		return nil
	}
	hasOlder, err := l.hasOlderRows(ctx, l.source.Stream.Pass)
	if err != nil || !hasOlder {
		return err
	}
	return l.removeAll(ctx, reads, removal{below: l.source.Stream.Pass})
}

// hasOlderRows asks once for each snapshot, since the answer can take a scan.
func (l *keyless) hasOlderRows(ctx context.Context, pass string) (bool, error) {
	w, seen := l.w, l.w.record
	if pass == "" || pass <= w.receipt.pass {
		return false, nil
	}
	if seen.pass == pass {
		return seen.hasOlderRows, nil
	}
	query := fmt.Sprintf("SELECT EXISTS (SELECT FROM %s WHERE %s AND %s < $1)", w.table.name, w.isOfDatabase(), storedPosition)
	hasOlder, err := w.tx.ask(ctx, query, pass)
	if err != nil {
		return false, w.failure(nil, err)
	}
	seen.pass, seen.hasOlderRows = pass, hasOlder
	return hasOlder, nil
}

func (l *keyless) canCopy(ctx context.Context, s *shape) (bool, error) {
	hasOlder, err := l.hasOlderRows(ctx, s.source.Stream.Pass)
	return !hasOlder, err
}

// sweep also takes the columns that were added into the index, now that every row has them.
func (l *keyless) sweep(ctx context.Context, end *row) (int64, error) {
	w := l.w
	removed, err := w.sweepRows(ctx, end)
	if err != nil {
		return 0, err
	}
	for name, mark := range w.receipt.columns {
		if mark.Lacked < end.extra.began {
			w.receipt.columns[name] = columnMark{Written: mark.Written}
		}
	}
	declared, err := w.declaredShape(end.shape.source)
	if err != nil {
		return 0, err
	}
	return removed, w.fitRowsIndex(ctx, declared, true)
}
