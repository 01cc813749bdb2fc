package engine

import (
	"slices"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/tds"
)

// addTables puts a FROM item's sources in scope, in the order in which they will be joined.
func (c *compiler) addTables(node ast.TableReference, optional bool) {
	var src *source
	var alias *ast.Identifier
	switch n := node.(type) {
	case *ast.QualifiedJoin:
		if n.QualifiedJoinType != "Inner" && n.QualifiedJoinType != "LeftOuter" || optional {
			panic(sqlerr.Unmodelled("this %s join", n.QualifiedJoinType))
		}
		c.addTables(n.FirstTableReference, false)
		c.addTables(n.SecondTableReference, n.QualifiedJoinType == "LeftOuter")
		joined := c.scope.sources[len(c.scope.sources)-1]
		joined.matching = append(joined.matching, c.conjuncts(n.SearchCondition)...)
		return
	case *ast.UnqualifiedJoin:
		if optional {
			panic(sqlerr.Unmodelled("a join inside an outer join"))
		}
		c.addTables(n.FirstTableReference, false)
		if n.UnqualifiedJoinType == "CrossJoin" {
			c.addTables(n.SecondTableReference, false)
			return
		}
		optional = n.UnqualifiedJoinType == "OuterApply"
		src, alias = c.newSource(n.SecondTableReference)
	default:
		// Only APPLY lets an item see the ones before it.
		inner := c.scope
		c.scope = inner.outer
		src, alias = c.newSource(node)
		c.scope = inner
	}
	if alias != nil {
		src.name = alias.Value
	}
	src.optional = optional
	c.scope.add(src)
}

func (c *compiler) newSource(node ast.TableReference) (*source, *ast.Identifier) {
	switch n := node.(type) {
	case *ast.NamedTableReference:
		return c.namedSource(c.nameOf(n.SchemaObject), readsDirty(n.TableHints)), n.Alias
	case *ast.SchemaObjectFunctionTableReference:
		return c.changeFunction(c.nameOf(n.SchemaObject), c.scalars(n.Parameters)), n.Alias
	case *ast.QueryDerivedTable:
		return c.derivedSource(c.subquery(n.QueryExpression), n.Alias, n.Columns), n.Alias
	case *ast.InlineDerivedTable:
		return c.derivedSource(c.valuesQuery(n.RowValues), n.Alias, n.Columns), n.Alias
	}
	panic(unmodelledNode(node))
}

// readsDirty looks through table hints. Those about plans and stronger locks change no result here.
func readsDirty(hints []ast.TableHintType) (dirty bool) {
	for _, hint := range hints {
		if plain, ok := hint.(*ast.TableHint); ok {
			switch plain.HintKind {
			case "NoLock", "ReadUncommitted":
				dirty = true
			case "ReadCommitted", "ReadCommittedLock", "Rowlock", "PagLock", "ForceScan":
			default:
				panic(sqlerr.Unmodelled("the table hint %s", plain.HintKind))
			}
		}
	}
	return dirty
}

func (c *compiler) namedSource(name objectName, dirty bool) *source {
	if t := c.contents.catalog.tableNamed(name); t != nil {
		src := c.tableSource(t, dirty)
		src.mayRead, src.columns = c.selectGuard(t), c.asSeen(t, t.columns)
		c.applyPolicies(t, src)
		if c.subject == (Subject{}) {
			c.subject.Table = t.name
		}
		return src
	}
	if src := c.captureSource(name, dirty); src != nil {
		return src
	}
	return c.systemView(name)
}

func (c *compiler) tableSource(t *table, dirty bool) *source {
	return storedSource(t, func(index int) rowSet {
		c.noteRead()
		set := allOf(c.contents.rows[t.number()].indexes[index])
		if !dirty {
			set.admit = c.rowLockWaiter(t)
		}
		return set
	})
}

func storedSource(t *table, load func(index int) rowSet) *source {
	return &source{name: t.name, columns: t.columns, stored: &storedRows{indexes: t.indexes, load: load}}
}

func (c *compiler) derivedSource(q *query, alias *ast.Identifier, names []*ast.Identifier) *source {
	if alias == nil {
		panic(sqlerr.Batch(102, "Incorrect syntax near ')'.").Level(15, 1))
	}
	if names != nil && len(names) != len(q.columns) {
		panic(sqlerr.Batch(8158, "'%s' does not have as many columns as were specified in the column list.", alias.Value))
	}
	src := &source{derived: q}
	for i, described := range q.columns {
		col := column{name: described.Name, typ: described.Type, notNull: described.NotNull, slot: i, mask: q.maskOf(i)}
		if names != nil {
			col.name = names[i].Value
		}
		if col.name == "" {
			panic(sqlerr.Batch(8155, "No column name was specified for column %d of '%s'.", i+1, alias.Value))
		}
		if c.names().findColumn(src.columns, col.name) != nil {
			panic(sqlerr.Batch(8156, "The column '%s' was specified multiple times for '%s'.", col.name, alias.Value))
		}
		src.columns = append(src.columns, col)
	}
	return src
}

// valuesQuery compiles a VALUES table.
func (c *compiler) valuesQuery(rows []*ast.RowValue) *query {
	cells := make([][]expr, len(rows[0].ColumnValues)) // by column
	for _, row := range rows {
		if len(row.ColumnValues) != len(cells) {
			panic(unevenRows())
		}
		for i, node := range row.ColumnValues {
			cells[i] = append(cells[i], c.scalar(node))
		}
	}
	columns := make([]tds.Column, len(cells))
	for i := range cells {
		columns[i].Type = unify(cells[i])
	}
	return listQuery(columns, func() [][]sqltype.Value {
		values := make([][]sqltype.Value, len(rows))
		for _, columnCells := range cells {
			for r, cell := range columnCells {
				values[r] = append(values[r], cell.eval())
			}
		}
		return values
	})
}

func unevenRows() *sqlerr.Error {
	return sqlerr.Batch(10709, "The number of columns for each row in a table value constructor must be the same.")
}

// listQuery serves rows that are made afresh for each read, last first unless an order is asked for.
func listQuery(columns []tds.Column, list func() [][]sqltype.Value) *query {
	open := func() cursor {
		rows := list()
		return func() []sqltype.Value {
			if len(rows) == 0 {
				return nil
			}
			row := rows[len(rows)-1]
			rows = rows[:len(rows)-1]
			return row
		}
	}
	return &query{columns: columns, plan: func(order []sortKey) opener { return sorted(open, order, 0, nil) }}
}

// addFilter hands each part of a WHERE clause to the first source at which it can be decided.
func (c *compiler) addFilter(node *ast.WhereClause) {
	if node == nil {
		return
	}
	for _, part := range c.conjuncts(node.SearchCondition) {
		if src := c.scope.sources[max(part.reach, 0)]; src.optional {
			src.filter = append(src.filter, part)
		} else {
			src.matching = append(src.matching, part)
		}
	}
}

// stepper moves sources to their next row, and tells whether there was one.
type stepper func() bool

// join plans nested loops over the scope's sources. It returns how many terms of order the rows come in.
func (c *compiler) join(sc *scope, order []orderTerm) (func() stepper, int) {
	open, ordered := c.access(sc.sources[0], order)
	for _, src := range sc.sources[1:] {
		openInner, _ := c.access(src, nil)
		if src.optional {
			openInner = filtered(withNullRow(src, openInner), src.filter)
		}
		open = nestedLoop(open, openInner)
	}
	return open, ordered
}

func nestedLoop(openOuter, openInner func() stepper) func() stepper {
	return func() stepper {
		outer, inner := openOuter(), stepper(nil)
		return func() bool {
			for inner == nil || !inner() {
				if !outer() {
					return false
				}
				inner = openInner()
			}
			return true
		}
	}
}

func withNullRow(src *source, open func() stepper) func() stepper {
	nulls := make([]sqltype.Value, len(src.columns))
	return func() stepper {
		step, first, unmatched := open(), true, false
		return func() bool {
			if unmatched {
				return false
			}
			found := step()
			if unmatched, first = first && !found, false; unmatched {
				src.row, src.values = "", nulls
			}
			return found || unmatched
		}
	}
}

func filtered(open func() stepper, parts []conjunct) func() stepper {
	if len(parts) == 0 {
		return open
	}
	rejects := func(part conjunct) bool { return part.test() != isTrue }
	return func() stepper {
		step := open()
		return func() bool {
			for step() {
				if !slices.ContainsFunc(parts, rejects) {
					return true
				}
			}
			return false
		}
	}
}
