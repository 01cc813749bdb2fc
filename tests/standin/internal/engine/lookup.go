package engine

import (
	"encoding/binary"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/store"
)

// keyLookup finds a query function's rows by key, as the index that supports net changes lets the server do.
type keyLookup struct {
	key  []column
	find func(values []sqltype.Value) rowSet
}

// planLookup gives the way to load a stored source: by key, if each key column is to equal a value of its own type.
func planLookup(src *source) func(index int) rowSet {
	lookup := src.stored.lookup
	if lookup == nil {
		return src.stored.load
	}
	bounds, values := make([]*bound, len(lookup.key)), make([]sqltype.Value, len(lookup.key))
	for i, col := range lookup.key {
		at := slices.IndexFunc(src.matching, func(part conjunct) bool {
			b := part.bound
			return b != nil && b.origin == origin{src, col.slot} && b.relation == equal && b.value != nil && b.typ == col.typ
		})
		if at < 0 {
			return src.stored.load
		}
		bounds[i] = src.matching[at].bound
	}
	return func(int) rowSet {
		for i, b := range bounds {
			values[i] = b.value()
		}
		return lookup.find(values)
	}
}

// keyIndex chains the rows of each key, from the last to the first.
type keyIndex struct {
	entries []keyEntry     // in the order of the rows
	last    map[string]int // by appendKey
}

type keyEntry struct {
	row        sqltype.Row
	previous   int // -1 at a key's first row
	superseded bool
}

func appendKey(dst []byte, key []column, values []sqltype.Value) []byte {
	for i, v := range values {
		dst = key[i].typ.AppendIdentity(dst, v)
		dst = binary.LittleEndian.AppendUint32(dst, uint32(len(dst))) // tells ('a', 'bc') from ('ab', 'c')
	}
	return dst
}

func (s *Session) indexByKey(set rowSet, key []column) *keyIndex {
	x := &keyIndex{last: map[string]int{}}
	var identity []byte
	rows, values := set.rows.Range(set.from, set.to), make([]sqltype.Value, len(key))
	for row := rows.PopFirst(); row != ""; row = rows.PopFirst() {
		s.examine()
		for i := range key {
			values[i] = row.At(key[i].slot)
		}
		identity = appendKey(identity[:0], key, values)
		entry := keyEntry{row: row, previous: -1}
		if previous, seen := x.last[string(identity)]; seen {
			entry.previous, x.entries[previous].superseded = previous, true
		}
		x.last[string(identity)], x.entries = len(x.entries), append(x.entries, entry)
	}
	return x
}

func (s *Session) rowsWithKey(w *window, key []column, values []sqltype.Value) rowSet {
	if w.byKey == nil {
		w.byKey = s.indexByKey(w.rowSet, key)
	}
	var rows []sqltype.Row
	for i, found := w.byKey.last[string(appendKey(nil, key, values))]; found && i >= 0; i = w.byKey.entries[i].previous {
		rows = append(rows, w.byKey.entries[i].row)
	}
	ordered := store.Index{}.Edit()
	for _, row := range slices.Backward(rows) {
		ordered.Append(row)
	}
	return rowSet{rows: ordered.Index, to: ordered.End(), admit: w.admit}
}
