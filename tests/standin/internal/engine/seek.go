package engine

import (
	"slices"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/store"
)

// storedRows is a source that has indexes.
type storedRows struct {
	indexes []index
	// load runs at the first fetch, and gives the rows in the order of one of the indexes.
	load func(index int) rowSet
	// lookup, if set, stands in for load when a whole key is given. Such a source has one index.
	lookup *keyLookup
}

type rowSet struct {
	rows     store.Index
	from, to store.Position
	admit    func(sqltype.Row) bool // nil admits all
	// reachEnd, if set, is called by a read that may go on past the last row.
	reachEnd func()
}

func allOf(rows store.Index) rowSet { return rowSet{rows: rows, to: rows.End()} }

// conjunct is one of the conditions that a clause joins with AND.
type conjunct struct {
	test  predicate
	reach int
	bound *bound // set if an index could decide it
}

// bound compares a column with a value that is known before the column's source is read.
type bound struct {
	origin
	relation relation
	value    func() sqltype.Value // nil for IS NULL
	order    sqltype.Comparison
	typ      sqltype.Type // of the value
}

func (b *bound) isEquality() bool { return b.relation == equal }

func (src *source) boundsOn(slot int) (bounds []*bound) {
	for _, part := range src.matching {
		if part.bound != nil && part.bound.origin == (origin{src, slot}) {
			bounds = append(bounds, part.bound)
		}
	}
	return bounds
}

// orderTerm is a term of ORDER BY. Its origin is zero unless it is just a column.
type orderTerm struct {
	origin
	descending bool
}

func (c *compiler) conjuncts(node ast.BooleanExpression) []conjunct {
	switch n := node.(type) {
	case *ast.BooleanParenthesisExpression:
		return c.conjuncts(n.Expression)
	case *ast.BooleanBinaryExpression:
		if n.BinaryExpressionType == "And" {
			return append(c.conjuncts(n.FirstExpression), c.conjuncts(n.SecondExpression)...)
		}
	case *ast.BooleanComparisonExpression:
		return []conjunct{c.comparison(relationNamed(n.ComparisonType), n.FirstExpression, n.SecondExpression)}
	case *ast.BooleanTernaryExpression:
		if n.TernaryExpressionType == "Between" {
			return []conjunct{
				c.comparison(greater|equal, n.FirstExpression, n.SecondExpression),
				c.comparison(less|equal, n.FirstExpression, n.ThirdExpression),
			}
		}
	case *ast.BooleanIsNullExpression:
		if e, reach := c.measured(n.Expression); !n.IsNot && e.typ.Kind.IsOrdered() {
			return []conjunct{{isNull(e), reach, &bound{e.origin, equal, nil, e.typ.Order(), e.typ}}}
		}
	}
	c.scope.reach = -1
	test := c.predicate(node)
	return []conjunct{{test: test, reach: c.scope.reach}}
}

// measured compiles an expression and gives the position of the last source that it uses, or -1.
func (c *compiler) measured(node ast.ScalarExpression) (expr, int) {
	c.scope.reach = -1
	e := c.scalar(node)
	return e, c.scope.reach
}

func (c *compiler) comparison(r relation, first, second ast.ScalarExpression) conjunct {
	a, aReach := c.measured(first)
	b, bReach := c.measured(second)
	if bReach > aReach {
		a, b, aReach, bReach, r = b, a, bReach, aReach, r.mirrored()
	}
	a, b = alignCollations(a, b)
	part := conjunct{test: compare(r, a, b), reach: aReach}
	if aReach > bReach && r != less|greater && sqltype.KeepsOrder(a.typ, b.typ) {
		part.bound = &bound{a.origin, r, b.eval, sqltype.Compare(a.typ, b.typ), b.typ}
	}
	return part
}

// seekPlan is a way to read a source through one index.
type seekPlan struct {
	index      int
	equal      []*bound // on the leading columns
	ranges     []*bound // on the column after them
	ordered    int      // how many terms of ORDER BY the index gives
	backward   bool
	score      int
	partitions partitionPlan
}

func planSeek(src *source, number int, order []orderTerm) seekPlan {
	x := src.stored.indexes[number]
	// Without ORDER BY rows come backwards, so that a client which counts on their order is found out.
	plan := seekPlan{index: number, backward: true, partitions: planPartitions(src, x.placement)}
	for _, slot := range x.slots {
		bounds := src.boundsOn(slot)
		i := slices.IndexFunc(bounds, (*bound).isEquality)
		if i < 0 {
			plan.ranges = bounds
			break
		}
		plan.equal = append(plan.equal, bounds[i])
	}

	fixed, free := x.slots[:len(plan.equal)], x.slots[len(plan.equal):]
	// Over several partitions an index has no order but that of its partitioning column, so TOP, MIN and MAX read every row.
	if !plan.partitions.isSingle() && (len(free) == 0 || free[0] != x.partitionSlot) {
		order = nil
	}
	for _, term := range order {
		if term.source != src {
			break
		}
		if !slices.Contains(fixed, term.slot) {
			isFirst := len(fixed)+len(free) == len(x.slots)
			if len(free) == 0 || free[0] != term.slot || !isFirst && term.descending != plan.backward {
				break
			}
			free, plan.backward = free[1:], term.descending
		}
		plan.ordered++
	}

	plan.score = 1000*len(plan.equal) + 100*min(len(plan.ranges), 1) + plan.ordered
	if len(plan.partitions.byNumber) > 0 {
		plan.score += 50
	}
	if x.unique && len(plan.equal) == len(x.slots) {
		plan.score *= 100
	}
	return plan
}

// access plans the reading of one source. It returns how many terms of order the rows come in.
func (c *compiler) access(src *source, order []orderTerm) (func() stepper, int) {
	if src.derived != nil {
		return accessDerived(src, order)
	}
	plan := planSeek(src, 0, order)
	for number := 1; number < len(src.stored.indexes); number++ {
		if !src.stored.indexes[number].hasEveryRow() {
			continue
		}
		if other := planSeek(src, number, order); other.score > plan.score {
			plan = other
		}
	}
	bounds := slices.Concat(plan.equal, plan.ranges)
	residual := slices.DeleteFunc(slices.Clone(src.matching), func(part conjunct) bool { return slices.Contains(bounds, part.bound) })
	s, keys := c.Session, make([]sqltype.Value, len(bounds))
	load := planLookup(src)
	open := func() stepper {
		set := load(plan.index)
		for i, b := range bounds {
			if b.value != nil {
				if keys[i] = b.value(); keys[i] == sqltype.Null {
					return func() bool { return false }
				}
			}
		}
		if !plan.partitions.isPartitioned() {
			return s.stepThrough(src, plan.narrow(set, keys), set.admit, plan.backward)
		}
		ranges, step := plan.seekPartitions(set.rows, keys), stepper(func() bool { return false })
		return func() bool {
			for !step() {
				if len(ranges) == 0 {
					return false
				}
				step, ranges = s.stepThrough(src, ranges[0], set.admit, plan.backward), ranges[1:]
			}
			return true
		}
	}
	return filtered(open, residual), plan.ordered
}

func (s *Session) stepThrough(src *source, rows store.Range, admit func(sqltype.Row) bool, backward bool) stepper {
	return func() bool {
		for {
			if backward {
				src.row = rows.PopLast()
			} else {
				src.row = rows.PopFirst()
			}
			if src.row == "" {
				return false
			}
			if s.examine(); admit == nil || admit(src.row) {
				return true
			}
		}
	}
}

// side tells whether a row lies before (-1), among (0) or after (1) those that the bounds select.
func (p *seekPlan) side(row sqltype.Row, keys []sqltype.Value) int {
	for i, b := range p.equal {
		if order := b.order(row.At(b.slot), keys[i]); order != 0 {
			return order
		}
	}
	side := 0
	for i, b := range p.ranges {
		v := row.At(b.slot)
		if v == sqltype.Null {
			return -1
		}
		if !b.relation.accepts(b.order(v, keys[len(p.equal)+i])) {
			if b.relation&greater != 0 {
				return -1
			}
			side = 1
		}
	}
	return side
}

func (p *seekPlan) narrow(set rowSet, keys []sqltype.Value) store.Range {
	if len(keys) > 0 {
		if from := set.rows.Search(func(row sqltype.Row) bool { return p.side(row, keys) >= 0 }); set.from.Before(from) {
			set.from = from
		}
		if to := set.rows.SearchFrom(set.from, func(row sqltype.Row) bool { return p.side(row, keys) > 0 }); to.Before(set.to) {
			set.to = to
		}
	}
	if set.reachEnd != nil && set.to == set.rows.End() && len(p.equal) == 0 {
		set.reachEnd()
	}
	return set.rows.Range(set.from, set.to)
}

// accessDerived passes the wanted order down, so that a UNION ALL of seeks is merged and not sorted.
func accessDerived(src *source, order []orderTerm) (func() stepper, int) {
	var keys []sortKey
	for _, term := range order {
		if term.source != src {
			break
		}
		keys = append(keys, sortKey{term.slot, term.descending, src.columns[term.slot].typ.Order()})
	}
	open := src.derived.plan(keys)
	return filtered(func() stepper {
		next := open()
		return func() bool {
			src.values = next()
			return src.values != nil
		}
	}, src.matching), len(keys)
}
