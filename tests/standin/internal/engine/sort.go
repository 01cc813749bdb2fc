package engine

import (
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// cursor gives the next row, or nil at the end. A row is valid until the next call.
type cursor func() []sqltype.Value

// opener starts a read.
type opener func() cursor

type sortKey struct {
	column     int
	descending bool
	order      sqltype.Comparison
}

func compareByKeys(keys []sortKey, a, b []sqltype.Value) int {
	for _, key := range keys {
		x, y := a[key.column], b[key.column]
		if x == y {
			continue
		}
		if order := key.order(x, y); order != 0 {
			if key.descending {
				return -order
			}
			return order
		}
	}
	return 0
}

// sorted orders rows that already come in the order of the first presorted keys. It holds one run of
// equal rows at a time, and no more of it than needed says that the reader will take.
func sorted(open opener, keys []sortKey, presorted int, needed func() int) opener {
	if presorted >= len(keys) {
		return open
	}
	return func() cursor {
		s := &sorter{next: open(), leading: keys[:presorted], rest: keys[presorted:], needed: unlimited}
		if needed != nil {
			s.needed = needed()
		}
		s.ahead = s.next()
		return s.pop
	}
}

const unlimited = 1 << 60

type sorter struct {
	next          cursor
	leading, rest []sortKey
	needed        int

	ahead []sqltype.Value   // the first row of the next run
	run   [][]sqltype.Value // the rows beyond its length are spare buffers
	taken int
}

func (s *sorter) pop() []sqltype.Value {
	if s.taken == len(s.run) {
		if s.ahead == nil {
			return nil
		}
		s.readRun()
	}
	s.taken++
	return s.run[s.taken-1]
}

func (s *sorter) readRun() {
	s.run, s.taken = s.run[:0], 0
	for ; s.ahead != nil && (len(s.run) == 0 || compareByKeys(s.leading, s.run[0], s.ahead) == 0); s.ahead = s.next() {
		n := len(s.run)
		s.run = slices.Grow(s.run, 1)[:n+1]
		s.run[n] = append(s.run[n][:0], s.ahead...)
		if n > 2*s.needed+1024 {
			s.sortRun()
			s.run = s.run[:max(s.needed, 1)]
		}
	}
	s.sortRun()
}

func (s *sorter) sortRun() {
	slices.SortFunc(s.run, func(a, b []sqltype.Value) int { return compareByKeys(s.rest, a, b) })
}

// merged interleaves two reads that are each in order. With no keys it gives all of the second first.
func merged(openA, openB opener, keys []sortKey) opener {
	return func() cursor {
		nextB := openB()
		b := nextB()
		var nextA cursor
		var a []sqltype.Value
		var advance func()
		advanceA, advanceB := func() { a = nextA() }, func() { b = nextB() }
		return func() []sqltype.Value {
			if advance != nil {
				advance()
			}
			if nextA == nil && (b == nil || keys != nil) {
				nextA = openA()
				a = nextA()
			}
			switch {
			case b != nil && (a == nil || compareByKeys(keys, b, a) <= 0):
				advance = advanceB
				return b
			case a != nil:
				advance = advanceA
			default:
				advance = nil
			}
			return a
		}
	}
}

// distinct drops duplicate rows.
func distinct(open opener, types []sqltype.Type) opener {
	keys := keysOver(types)
	open = sorted(open, keys, 0, nil)
	return func() cursor {
		next := open()
		var previous []sqltype.Value
		return func() []sqltype.Value {
			for row := next(); row != nil; row = next() {
				if previous == nil || compareByKeys(keys, previous, row) != 0 {
					previous = append(previous[:0], row...)
					return row
				}
			}
			return nil
		}
	}
}

// keysOver orders by the first columns, descending because the query has not asked for any order.
func keysOver(types []sqltype.Type) []sortKey {
	keys := make([]sortKey, len(types))
	for i, typ := range types {
		keys[i] = sortKey{i, true, typ.Order()}
	}
	return keys
}

// limited skips some rows and takes some. If it is to take none, it does not even open the read.
func limited(open opener, skip, take func() int) opener {
	return func() cursor {
		left := take()
		if left == 0 {
			return func() []sqltype.Value { return nil }
		}
		next := open()
		for range skip() {
			if next() == nil {
				left = 0
				break
			}
		}
		return func() []sqltype.Value {
			if left--; left < 0 {
				return nil
			}
			return next()
		}
	}
}
