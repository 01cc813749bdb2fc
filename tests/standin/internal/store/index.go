// Package store keeps rows in sorted, immutable indexes, so that readers need no lock and a
// rollback or a backup is a copied pointer.
package store

import (
	"iter"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

const leafCapacity = 256

// Index is a sorted list of rows. The zero value is empty.
type Index struct{ leaves []*leaf }

// A leaf is never empty. Only the editor that made it may change it.
type leaf struct {
	rows   []sqltype.Row
	editor uint64
}

// Position is a place between two rows. The zero value is the start.
type Position struct{ leaf, row int }

// Before tells whether p comes before q.
func (p Position) Before(q Position) bool {
	return p.leaf < q.leaf || p.leaf == q.leaf && p.row < q.row
}

// End is the position after the last row.
func (x Index) End() Position { return Position{leaf: len(x.leaves)} }

// Len counts the rows.
func (x Index) Len() (n int) {
	for _, l := range x.leaves {
		n += len(l.rows)
	}
	return n
}

// Count counts the rows between two positions.
func (x Index) Count(from, to Position) int {
	return Index{x.leaves[from.leaf:to.leaf]}.Len() - from.row + to.row
}

// First returns the first row, or the empty row.
func (x Index) First() sqltype.Row { return x.At(Position{}) }

// Last returns the last row, or the empty row.
func (x Index) Last() sqltype.Row {
	if len(x.leaves) == 0 {
		return ""
	}
	return x.leaves[len(x.leaves)-1].last()
}

func (l *leaf) last() sqltype.Row { return l.rows[len(l.rows)-1] }

// At returns the row after a position, or the empty row.
func (x Index) At(p Position) sqltype.Row {
	if p.leaf == len(x.leaves) {
		return ""
	}
	return x.leaves[p.leaf].rows[p.row]
}

// Search finds the first row that has reached some point in the index's order.
func (x Index) Search(reached func(sqltype.Row) bool) Position {
	// Appends and polls of quiet tables both end here.
	if len(x.leaves) == 0 || !reached(x.Last()) {
		return x.End()
	}
	i := sort.Search(len(x.leaves)-1, func(i int) bool { return reached(x.leaves[i].last()) })
	rows := x.leaves[i].rows
	return Position{i, sort.Search(len(rows)-1, func(j int) bool { return reached(rows[j]) })}
}

// SearchFrom is Search for a point that is not before p, and is often just after it, as in a key lookup.
func (x Index) SearchFrom(p Position, reached func(sqltype.Row) bool) Position {
	near := x.Range(p, x.End())
	for range 2 {
		at := near.from
		if row := near.PopFirst(); row == "" || reached(row) {
			return at
		}
	}
	return x.Search(reached)
}

// All yields every row in order.
func (x Index) All() iter.Seq[sqltype.Row] {
	return func(yield func(sqltype.Row) bool) {
		for all := x.Range(Position{}, x.End()); ; {
			if row := all.PopFirst(); row == "" || !yield(row) {
				return
			}
		}
	}
}

// From returns the index without the rows before a position.
func (x Index) From(p Position) Index {
	leaves := slices.Clone(x.leaves[p.leaf:])
	if p.row > 0 {
		leaves[0] = &leaf{rows: slices.Clone(leaves[0].rows[p.row:])}
	}
	return Index{leaves}
}

// Range is the rows between two positions, to be taken from either end.
type Range struct {
	leaves   []*leaf
	from, to Position
}

// Range returns the rows between two positions.
func (x Index) Range(from, to Position) Range { return Range{x.leaves, from, to} }

// PopFirst takes the first row. It returns the empty row when none is left.
func (r *Range) PopFirst() sqltype.Row {
	if !r.from.Before(r.to) {
		return ""
	}
	rows := r.leaves[r.from.leaf].rows
	row := rows[r.from.row]
	if r.from.row++; r.from.row == len(rows) {
		r.from = Position{leaf: r.from.leaf + 1}
	}
	return row
}

// PopLast is PopFirst for the other end.
func (r *Range) PopLast() sqltype.Row {
	if !r.from.Before(r.to) {
		return ""
	}
	if r.to.row == 0 {
		r.to = Position{r.to.leaf - 1, len(r.leaves[r.to.leaf-1].rows)}
	}
	r.to.row--
	return r.leaves[r.to.leaf].rows[r.to.row]
}

// Editor builds a changed copy of an index. It must not be used once its Index has been shared.
type Editor struct {
	Index
	id uint64
}

var editors atomic.Uint64

// Edit starts a copy.
func (x Index) Edit() *Editor {
	return &Editor{Index{slices.Clone(x.leaves)}, editors.Add(1)}
}

func (e *Editor) own(i int) *leaf {
	if l := e.leaves[i]; l.editor != e.id {
		e.leaves[i] = &leaf{append(make([]sqltype.Row, 0, len(l.rows)+1), l.rows...), e.id}
	}
	return e.leaves[i]
}

// Append adds a row that sorts after all others.
func (e *Editor) Append(row sqltype.Row) {
	n := len(e.leaves)
	if n == 0 || len(e.leaves[n-1].rows) >= leafCapacity {
		e.leaves = append(e.leaves, &leaf{[]sqltype.Row{row}, e.id})
		return
	}
	l := e.own(n - 1)
	l.rows = append(l.rows, row)
}

// Insert adds a row at a position.
func (e *Editor) Insert(p Position, row sqltype.Row) {
	if p == e.End() {
		e.Append(row)
		return
	}
	l := e.own(p.leaf)
	l.rows = slices.Insert(l.rows, p.row, row)
	if half := leafCapacity / 2; len(l.rows) > leafCapacity {
		e.leaves = slices.Insert(e.leaves, p.leaf+1, &leaf{slices.Clone(l.rows[half:]), e.id})
		l.rows = slices.Clone(l.rows[:half])
	}
}

// Delete removes the row after a position.
func (e *Editor) Delete(p Position) {
	l := e.own(p.leaf)
	if l.rows = slices.Delete(l.rows, p.row, p.row+1); len(l.rows) == 0 {
		e.leaves = slices.Delete(e.leaves, p.leaf, p.leaf+1)
	}
}
