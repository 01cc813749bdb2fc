package iceberg

import (
	"cmp"
	"context"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/keyindex"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/lake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// keyless keeps as many copies of each row as a table without a key has.
//
// The index has each row under the columns that every stored row and every old row has: the receipt's Key.
// Any others that an old row has, such as one that was added later, are read from the copies that the index finds.
type keyless struct {
	layout *layout
	change *lake.Change
	lacked string
	// others has the places of the columns that are compared one by one.
	others []int
}

// rowCopy is one of the rows that have the same key in the index.
type rowCopy struct {
	position string
	// A copy is either stored, and then has a cell for each of the others, or is still to be written.
	stored lake.Row
	cells  []lake.Cell
	fresh  *row
}

// mayBeLostWhenOld holds for the columns that the server can leave out of an old row.
func mayBeLostWhenOld(c change.Column) bool {
	return c.IsLegacyLOB() || c.Kind() == change.KindBool && !c.Nullable
}

// narrowKey takes those columns out of the key that one of the rows lacks, or an old row could.
func narrowKey(key []string, l *layout, rows []*row) []string {
	return slices.DeleteFunc(slices.Clone(key), func(name string) bool {
		column := l.placeOf(name)
		if column < 0 || l.own[column] != nil {
			return true
		}
		var judged *shape
		return slices.ContainsFunc(rows, func(r *row) bool {
			if l.lacks(r, column) {
				return true
			}
			if r.shape == judged {
				return false
			}
			judged = r.shape
			origin := r.shape.Origins[r.shape.places[column]]
			return origin >= 0 && mayBeLostWhenOld(r.shape.source.Columns[origin])
		})
	})
}

func (w *writer) writeKeyless(ctx context.Context, c *lake.Change, l *layout, changes []*row) error {
	// An update is a delete and an insert.
	rows := make([]*row, 0, len(changes))
	for _, r := range changes {
		if r.old != nil {
			rows = append(rows, r.old)
		}
		rows = append(rows, r)
	}
	w.receipt.Key = narrowKey(w.receipt.Key, l, rows)
	key := l.placesOf(w.receipt.Key)
	keys, err := l.keysOf(rows, key)
	if err != nil {
		return err
	}
	k := &keyless{layout: l, change: c, lacked: w.receipt.Lacked}
	for column := range l.columns {
		isCompared := func(r *row) bool { return r.op == change.Delete && !l.lacks(r, column) }
		if l.own[column] == nil && !slices.Contains(key, column) && slices.ContainsFunc(rows, isCompared) {
			k.others = append(k.others, column)
		}
	}
	groups := groupByKey(keys)
	copies, err := k.findCopies(ctx, w.table, key, groups, rows)
	if err != nil {
		return err
	}

	stays := make(map[*row]bool, len(rows))
	for group := range groups.keys {
		pool := copies[group]
		for _, at := range groups.rowsOf(group) {
			if pool, err = k.apply(pool, rows[at]); err != nil {
				return err
			}
		}
		for _, each := range pool {
			if each.fresh != nil && each.position >= w.began {
				stays[each.fresh] = true
			}
		}
	}
	written, writtenKeys := make([]*row, 0, len(stays)), make([]keyindex.Key, 0, len(stays))
	for i, r := range rows {
		if !stays[r] {
			continue
		}
		written, writtenKeys = append(written, r), append(writtenKeys, keys[i])
		for column := range l.columns {
			if l.lacks(r, column) {
				w.receipt.Lacked = max(w.receipt.Lacked, r.position)
			}
		}
	}
	return c.Append(ctx, len(written), writtenKeys, l.produce(written, nil))
}

// findCopies returns, oldest first, the stored copies of each key whose rows may remove one.
func (k *keyless) findCopies(ctx context.Context, table *lake.Table, key []int, groups keyGroups, rows []*row) (map[int][]rowCopy, error) {
	position := k.layout.columns[k.layout.placeOf(positionColumn)]
	var latestPass string
	for _, r := range rows {
		latestPass = max(latestPass, r.shape.source.Stream.Pass)
	}
	hasOlder := latestPass != "" && table.HasBelow(position, latestPass)
	var sought []keyindex.Key
	var groupOf []int
	for group, each := range groups.keys {
		removes := func(at int) bool { return rows[at].op == change.Delete || rows[at].op == change.Read && hasOlder }
		if slices.ContainsFunc(groups.rowsOf(group), removes) {
			sought, groupOf = append(sought, each), append(groupOf, group)
		}
	}
	matches, err := table.Find(ctx, k.layout.columnsAt(key), sought)
	if err != nil {
		return nil, err
	}

	copies := map[int][]rowCopy{}
	var unread []lake.Row
	var groupOfUnread []int
	for i, match := range matches {
		isAlone := (i == 0 || matches[i-1].Key != match.Key) && (i == len(matches)-1 || matches[i+1].Key != match.Key)
		if isAlone && !hasOlder && len(k.others) == 0 {
			// There is nothing to choose. The pass stands for a position that no row of a snapshot replaces.
			copies[groupOf[match.Key]] = []rowCopy{{stored: match.Row, position: latestPass}}
			continue
		}
		unread, groupOfUnread = append(unread, match.Row), append(groupOfUnread, groupOf[match.Key])
	}
	cells, err := table.Fetch(ctx, unread, append(k.layout.columnsAt(k.others), position))
	if err != nil {
		return nil, err
	}
	for i, group := range groupOfUnread {
		found := rowCopy{stored: unread[i], position: string(cells[len(k.others)][i].ByteArray())}
		for other := range k.others {
			found.cells = append(found.cells, cells[other][i])
		}
		copies[group] = append(copies[group], found)
	}
	for _, pool := range copies {
		slices.SortStableFunc(pool, func(a, b rowCopy) int { return cmp.Compare(a.position, b.position) })
	}
	return copies, nil
}

// apply returns the copies that one row leaves.
func (k *keyless) apply(pool []rowCopy, r *row) ([]rowCopy, error) {
	if r.op != change.Delete {
		// A row of a snapshot replaces a copy from before it. Readers would otherwise see every row twice until the sweep.
		if r.op == change.Read && len(pool) > 0 && pool[0].position < r.shape.source.Stream.Pass {
			k.remove(pool[0])
			pool = pool[1:]
		}
		return append(pool, rowCopy{position: r.position, fresh: r}), nil
	}
	// The newest copy goes, since an older one may be due for a sweep. One that is equal goes before one that only could be.
	for _, wanted := range []likeness{equal, couldBeEqual} {
		for i := len(pool) - 1; i >= 0; i-- {
			found, err := k.compare(pool[i], r)
			if err != nil {
				return nil, err
			}
			if found != wanted {
				continue
			}
			k.remove(pool[i])
			if pool = slices.Delete(pool, i, i+1); !r.allCopies {
				return pool, nil
			}
		}
	}
	return pool, nil
}

func (k *keyless) remove(each rowCopy) {
	if each.fresh == nil {
		k.change.Remove(each.stored)
	}
}

type likeness int

const (
	different likeness = iota
	// couldBeEqual is for a copy from before a column was added. ALTER TABLE gives the rows that exist the column's default, and CDC records no change for that.
	couldBeEqual
	equal
)

func (k *keyless) compare(each rowCopy, old *row) (likeness, error) {
	found := equal
	for i, column := range k.others {
		if k.layout.lacks(old, column) {
			continue
		}
		wanted, err := k.layout.cell(old, column)
		if err != nil {
			return different, err
		}
		var has lake.Cell
		var isUnknown bool
		if each.fresh == nil {
			has = each.cells[i]
			isUnknown = has.IsNull() && each.position <= k.lacked
		} else {
			if has, err = k.layout.cell(each.fresh, column); err != nil {
				return different, err
			}
			isUnknown = k.layout.lacks(each.fresh, column)
		}
		switch {
		case parquet.Equal(has, wanted):
		case isUnknown:
			found = couldBeEqual
		default:
			return different, nil
		}
	}
	return found, nil
}
