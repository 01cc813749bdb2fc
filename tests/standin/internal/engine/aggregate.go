package engine

import (
	"slices"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/syntax"
)

// grouping collects a query's GROUP BY keys and aggregates, and holds the current group.
type grouping struct {
	keys         []expr
	fingerprints []string
	current      []sqltype.Value
	aggregates   []*aggregate
	having       []conjunct
	ungrouped    string // a column that was used outside any key or aggregate
}

type aggregate struct {
	name     string
	argument expr
	count    int64
	result   sqltype.Value
	// fold adds a value to the result. It is nil for the counts.
	fold func(result, v sqltype.Value) sqltype.Value
	// seen has the values met so far, in order, under DISTINCT.
	seen     []sqltype.Value
	distinct sqltype.Comparison
}

var aggregateNames = []string{"count", "count_big", "min", "max", "sum"}

func (c *compiler) startGrouping(node *ast.GroupByClause) *grouping {
	g := &grouping{}
	if node != nil {
		if node.All || node.GroupByOption != "" && node.GroupByOption != "None" {
			panic(sqlerr.Unmodelled("GROUP BY options"))
		}
		for _, specification := range node.GroupingSpecifications {
			key, ok := specification.(*ast.ExpressionGroupingSpecification)
			if !ok {
				panic(unmodelledNode(specification))
			}
			g.keys, g.fingerprints = append(g.keys, c.scalar(key.Expression)), append(g.fingerprints, syntax.Fingerprint(key.Expression))
		}
	}
	c.scope.group = g
	return g
}

func (g *grouping) isNeeded() bool { return len(g.keys)+len(g.aggregates)+len(g.having) > 0 }

func (g *grouping) check() {
	if g.isNeeded() && g.ungrouped != "" {
		panic(sqlerr.Batch(8120, "Column '%s' is invalid in the select list because it is not contained in either an aggregate function or the GROUP BY clause.", g.ungrouped))
	}
}

func (g *grouping) key(i int) expr {
	return expr{typ: g.keys[i].typ, eval: func() sqltype.Value { return g.current[i] }}
}

func (g *grouping) column(e expr, name string) expr {
	if i := slices.IndexFunc(g.keys, func(key expr) bool { return key.origin == e.origin }); i >= 0 {
		return g.key(i)
	}
	g.ungrouped = name
	return e
}

func (c *compiler) groupKeyLike(node ast.ScalarExpression) (expr, bool) {
	if c.scope != nil && c.scope.group != nil && c.scope.group.keys != nil {
		if i := slices.Index(c.scope.group.fingerprints, syntax.Fingerprint(node)); i >= 0 {
			return c.scope.group.key(i), true
		}
	}
	return expr{}, false
}

func (c *compiler) aggregate(name string, node *ast.FunctionCall) expr {
	if c.scope == nil || c.scope.group == nil {
		panic(sqlerr.Batch(147, "An aggregate may not appear in this clause.").Level(15, 1))
	}
	if len(node.Parameters) != 1 {
		panic(wrongArgumentCount(name))
	}
	g, a := c.scope.group, &aggregate{name: name, argument: constant(intType, intValue(1))}
	g.aggregates = append(g.aggregates, a)
	if star, ok := node.Parameters[0].(*ast.ColumnReferenceExpression); !ok || star.ColumnType != "Wildcard" {
		c.scope.group = nil
		a.argument = c.scalar(node.Parameters[0])
		c.scope.group = g
	}
	typ := a.argument.typ
	if node.UniqueRowFilter == "Distinct" {
		a.distinct = typ.Order()
	}
	switch {
	case name == "count" || name == "count_big":
		if typ = intType; name == "count_big" {
			typ = bigintType
		}
		return expr{typ: typ, eval: func() sqltype.Value { return sqltype.FromInt(typ.Kind, a.count) }}
	case typ.Kind == sqltype.Bit || name == "sum" && !typ.Kind.IsNumber():
		panic(invalidOperand(typ.Kind, name))
	case name == "sum":
		typ = sumType(typ)
		a.argument = a.argument.to(typ)
		a.fold = func(sum, v sqltype.Value) sqltype.Value { return typ.FromDecimal(typ.Decimal(sum).Add(typ.Decimal(v))) }
	default:
		order := typ.Order()
		a.fold = func(best, v sqltype.Value) sqltype.Value {
			if (order(v, best) < 0) == (name == "min") {
				return v
			}
			return best
		}
	}
	return expr{typ: typ, eval: func() sqltype.Value { return a.result }}
}

func sumType(typ sqltype.Type) sqltype.Type {
	switch typ.Kind {
	case sqltype.TinyInt, sqltype.SmallInt:
		return intType
	case sqltype.SmallMoney:
		return sqltype.Of(sqltype.Money)
	case sqltype.Real:
		return floatType
	case sqltype.Decimal, sqltype.Numeric:
		typ.Precision = 38
	}
	return typ
}

func (a *aggregate) add(v sqltype.Value) {
	if v == sqltype.Null {
		return
	}
	if a.distinct != nil {
		at, found := slices.BinarySearchFunc(a.seen, v, func(x, y sqltype.Value) int { return a.distinct(y, x) })
		if found {
			return
		}
		a.seen = slices.Insert(a.seen, at, v)
	}
	if a.count++; a.count == 1 {
		a.result = v
	} else if a.fold != nil {
		a.result = a.fold(a.result, v)
	}
}

// grouped plans a stepper over groups.
func (c *compiler) grouped(sc *scope, g *grouping) func() stepper {
	inputs, types := slices.Clone(g.keys), []sqltype.Type(nil)
	for _, key := range g.keys {
		types = append(types, key.typ)
	}
	for _, a := range g.aggregates {
		inputs = append(inputs, a.argument)
	}
	// A lone MIN or MAX needs only the first value from an index in its order.
	var order []orderTerm
	if len(inputs) == 1 && g.keys == nil && (g.aggregates[0].name == "min" || g.aggregates[0].name == "max") && sc.sources[0].stored != nil {
		order = []orderTerm{{inputs[0].origin, g.aggregates[0].name == "max"}}
	}
	rows, ordered := c.join(sc, order)
	keys := keysOver(types)
	open := sorted(project(rows, inputs), keys, 0, nil)

	return filtered(func() stepper {
		next := open()
		row, owesEmptyGroup := next(), g.keys == nil
		return func() bool {
			if row == nil && !owesEmptyGroup {
				return false
			}
			owesEmptyGroup, g.current = false, append(g.current[:0], row...)
			for _, a := range g.aggregates {
				a.count, a.result, a.seen = 0, sqltype.Null, nil
			}
			for ; row != nil && compareByKeys(keys, g.current, row) == 0; row = next() {
				for i, a := range g.aggregates {
					a.add(row[len(keys)+i])
				}
				if ordered > 0 && row[0] != sqltype.Null {
					row = nil
					break
				}
			}
			return true
		}
	}, g.having)
}
