package postgres

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

var versionColumns = []ownColumn{
	ownPosition,
	{validFromColumn, "timestamptz", func(r *row) string { return r.extra.validFrom }},
	{validToColumn, "timestamptz", func(r *row) string { return r.extra.validTo }},
}

// versions keeps every version of each key's row, for mode: scd2.
//
// Periods never overlap, because a change starts no earlier than its key's latest version did, whatever
// its clock says; and because one at or below that version's position is passed over.
type versions struct {
	w    *tableWriter
	rows []*row
	// chains has the state of each key among the rows.
	chains map[string]*chain
}

// chain is the end of one key's versions.
type chain struct {
	position string
	// since is when the latest version began, or when it ended if it has.
	since time.Time
	// stored tells that the table has an open version. `open` is one that is still to be inserted.
	stored bool
	open   *row
}

func (l *versions) size() int { return len(l.rows) }

func (l *versions) add(r *row) bool {
	// A snapshot's row is compared with the table's, which must be the latest by then.
	if isRead(r) && l.chains[r.key] != nil {
		return false
	}
	if l.chains == nil {
		l.chains = map[string]*chain{}
	}
	if l.chains[r.key] == nil {
		l.chains[r.key] = &chain{}
	}
	r.extra = &rowExtra{}
	l.rows = append(l.rows, r)
	return true
}

func (l *versions) makeRoom(ctx context.Context) error { return l.w.flushIfFull(ctx) }

func (l *versions) flush(ctx context.Context) error {
	w, rows := l.w, l.rows
	defer func() { l.rows, l.chains = nil, nil }()
	var writes, reads groups
	deletes := groups{keyOnly: true}
	for _, r := range rows {
		if r.op == change.Delete {
			deletes.add(r, false)
			continue
		}
		writes.add(r, false)
		if isRead(r) {
			reads.add(r, false)
		}
	}
	all := slices.Concat(writes.list, deletes.list)
	if err := w.evolve(ctx, all...); err != nil {
		return err
	}
	if err := w.writeGroups(ctx, reads.list, l.confirm); err != nil {
		return err
	}
	for _, g := range all {
		if err := l.readChains(ctx, g); err != nil {
			return w.failure(nil, err)
		}
	}

	closings, inserts := l.plan(rows)
	if err := w.runGroups(ctx, closings.list, l.close); err != nil {
		return err
	}
	return w.writeGroups(ctx, inserts.list, w.insertAll)
}

// confirm moves up the position of each open version that a snapshot has found unchanged. The read then makes no new one.
func (l *versions) confirm(ctx context.Context, g *group) error {
	return l.w.execGroup(ctx, g, func(set *rowSet) string {
		conditions := []string{set.matchesKey(), "t." + validToColumn + " IS NULL", storedPosition + " < " + set.named(positionColumn)}
		for i, b := range set.bindings {
			if b.own == nil && !b.field.key {
				conditions = append(conditions, set.isSame(i))
			}
		}
		return fmt.Sprintf("UPDATE %s t SET %s = %s FROM %s WHERE %s", l.w.table.name, positionColumn, set.named(positionColumn), set.from, strings.Join(conditions, " AND "))
	})
}

// selectLatest takes the set, the table and the match. Versions of no length share their start with the next.
const selectLatest = `SELECT s.n, v.* FROM %s, LATERAL (SELECT coalesce(` + positionColumn + `, ''), ` + validToColumn + ` IS NULL,
		(extract(epoch FROM coalesce(` + validToColumn + `, ` + validFromColumn + `, 'epoch')) * 1000000)::bigint
	FROM %s t WHERE %s ORDER BY ` + validFromColumn + ` DESC, ` + validToColumn + ` DESC, ` + storedPosition + ` DESC LIMIT 1) v`

func (l *versions) readChains(ctx context.Context, g *group) error {
	set := l.w.newRowSet(l.w.bind(&group{shape: g.shape, keyOnly: true}), g.rows)
	found, err := set.query(ctx, fmt.Sprintf(selectLatest, set.from, l.w.table.name, set.matchesKey()))
	if err != nil {
		return err
	}
	for _, values := range found {
		// Both are integers by their SQL types.
		n, _ := strconv.Atoi(string(values[0]))
		since, _ := strconv.ParseInt(string(values[3]), 10, 64)
		*l.chains[g.rows[n].key] = chain{position: string(values[1]), stored: string(values[2]) == "t", since: time.UnixMicro(since)}
	}
	return nil
}

// plan gives each row its period. It returns those that end a stored version, and those that are new versions.
func (l *versions) plan(rows []*row) (closings, inserts groups) {
	closings.keyOnly = true
	for _, r := range rows {
		c := l.chains[r.key]
		if r.position <= c.position {
			continue
		}
		if at := l.timeOf(r); at.After(c.since) {
			c.since = at
		}
		c.position, r.extra.validFrom = r.position, c.since.UTC().Format(time.RFC3339Nano)
		if c.stored {
			closings.add(r, false)
		}
		if c.open != nil {
			c.open.extra.validTo = r.extra.validFrom
		}
		if c.open != nil && r.op == change.Delete {
			c.open.position = r.position
		}
		c.stored, c.open = false, nil
		if r.op != change.Delete {
			c.open = r
			inserts.add(r, true)
		}
	}
	return closings, inserts
}

// timeOf returns when a change was committed. A snapshot's row has no such time, and counts from when it is written.
func (l *versions) timeOf(r *row) time.Time {
	committed, err := time.Parse(time.RFC3339, r.commitTime)
	if err != nil {
		return l.w.tx.started
	}
	return committed
}

// close ends the open versions. That of a deleted row takes the delete's position, since no later version holds it.
func (l *versions) close(ctx context.Context, g *group) error {
	bindings := append(l.w.bind(g), binding{field: field{name: opColumn}, column: column{cast: "text"}, own: func(r *row) string { return string(r.op) }})
	set := l.w.newRowSet(bindings, g.rows)
	return set.exec(ctx, fmt.Sprintf("UPDATE %s t SET %s = %s, %s = CASE %s WHEN 'delete' THEN %s ELSE %[4]s END FROM %[7]s WHERE %s AND %[2]s IS NULL",
		l.w.table.name, validToColumn, set.named(validFromColumn), positionColumn, set.named(opColumn), set.named(positionColumn), set.from, set.matchesKey()), nil)
}

func (l *versions) canCopy(context.Context, *shape) (bool, error) { return false, nil }

func (l *versions) sweep(ctx context.Context, end *row) (int64, error) {
	return l.w.execAll(ctx, closeVersions(l.w.table.name)+" AND "+l.w.unwritten(end))
}

// closeVersions ends every open version now.
func closeVersions(table tableName) string {
	return fmt.Sprintf("UPDATE %s SET %s = greatest(now(), %s) WHERE %[2]s IS NULL", table, validToColumn, validFromColumn)
}
