package engine

import (
	"slices"
	"strings"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/tds"
)

// query is a compiled query expression. Its rows may carry sort values after the described columns.
type query struct {
	columns []tds.Column
	// plan is called once, with the order that the consumer wants beyond the query's own.
	plan func(order []sortKey) opener
	// masks has those of the masked columns. They are applied last, so conditions and order see the true values.
	masks map[int]*mask
}

func (q *query) types() []sqltype.Type {
	types := make([]sqltype.Type, len(q.columns))
	for i, col := range q.columns {
		types[i] = col.Type
	}
	return types
}

func (c *compiler) subquery(node ast.QueryExpression) *query {
	ordered := false
	switch n := node.(type) {
	case *ast.QuerySpecification:
		ordered = n.OrderByClause != nil && n.TopRowFilter == nil && n.OffsetClause == nil
	case *ast.BinaryQueryExpression:
		ordered = n.OrderByClause != nil
	}
	if ordered {
		panic(sqlerr.Batch(1033, "The ORDER BY clause is invalid in derived tables and subqueries, unless TOP or OFFSET is also specified.").Level(15, 1))
	}
	return c.query(node)
}

func (c *compiler) query(node ast.QueryExpression) *query {
	switch n := node.(type) {
	case *ast.QuerySpecification:
		return c.specification(n)
	case *ast.QueryParenthesisExpression:
		return c.subquery(n.QueryExpression)
	case *ast.BinaryQueryExpression:
		return c.union(n)
	}
	panic(unmodelledNode(node))
}

// selection is a SELECT without its FROM and WHERE.
type selection struct {
	columns    []tds.Column
	outputs    []expr // the columns, then the values that only ORDER BY needs
	order      []sortKey
	skip, take func() int // nil without TOP or OFFSET
	masks      map[int]*mask
}

func (c *compiler) specification(node *ast.QuerySpecification) *query {
	defer func(outer int) { c.maskedReads = outer }(c.maskedReads)
	sel := &selection{masks: map[int]*mask{}}
	c.compileLimit(sel, node)
	sc := c.enterScope()
	if node.FromClause == nil {
		sc.add(&source{derived: listQuery(nil, func() [][]sqltype.Value { return [][]sqltype.Value{{}} })})
	} else {
		for _, item := range node.FromClause.TableReferences {
			c.addTables(item, false)
		}
	}
	c.addFilter(node.WhereClause)
	group := c.startGrouping(node.GroupByClause)
	for _, element := range node.SelectElements {
		c.addOutput(sel, element)
	}
	if node.HavingClause != nil {
		group.having = []conjunct{{test: c.predicate(node.HavingClause.SearchCondition)}}
	}
	c.addOrder(sel, node.OrderByClause)
	group.check()
	if c.refusal != nil {
		panic(c.refusal)
	}
	c.scope = sc.outer

	q := &query{columns: sel.columns, masks: sel.masks}
	q.plan = func(wanted []sortKey) opener {
		keys := sel.order
		if sel.take == nil && wanted != nil {
			keys = wanted
		}
		var rows func() stepper
		var presorted int
		if group.isNeeded() {
			rows = c.grouped(sc, group)
		} else {
			rows, presorted = c.join(sc, sel.terms(keys))
		}
		open := project(rows, sel.outputs)
		if node.UniqueRowFilter == "Distinct" {
			open, presorted = distinct(open, q.types()), 0
		}
		return sel.sortAndLimit(open, keys, presorted, wanted)
	}
	return q
}

func (sel *selection) terms(keys []sortKey) []orderTerm {
	terms := make([]orderTerm, len(keys))
	for i, key := range keys {
		terms[i] = orderTerm{sel.outputs[key.column].origin, key.descending}
	}
	return terms
}

func (sel *selection) sortAndLimit(open opener, keys []sortKey, presorted int, wanted []sortKey) opener {
	if sel.take == nil {
		return sorted(open, keys, presorted, nil)
	}
	open = limited(sorted(open, keys, presorted, func() int { return sel.skip() + sel.take() }), sel.skip, sel.take)
	shared := 0
	for shared < min(len(keys), len(wanted)) && keys[shared].column == wanted[shared].column && keys[shared].descending == wanted[shared].descending {
		shared++
	}
	return sorted(open, wanted, shared, nil)
}

func project(open func() stepper, outputs []expr) opener {
	evals := make([]func() sqltype.Value, len(outputs))
	for i, e := range outputs {
		evals[i] = e.eval
	}
	row := make([]sqltype.Value, len(outputs))
	return func() cursor {
		step := open()
		return func() []sqltype.Value {
			if !step() {
				return nil
			}
			for i, eval := range evals {
				row[i] = eval()
			}
			return row
		}
	}
}

func (c *compiler) compileLimit(sel *selection, node *ast.QuerySpecification) {
	sel.skip = func() int { return 0 }
	if node.TopRowFilter != nil {
		sel.take = c.rowCountOf(node.TopRowFilter.Expression)
	}
	if offset := node.OffsetClause; offset != nil {
		if sel.take != nil || node.OrderByClause == nil {
			panic(sqlerr.Batch(102, "Incorrect syntax near 'OFFSET'.").Level(15, 1))
		}
		sel.skip, sel.take = c.rowCountOf(offset.OffsetExpression), func() int { return unlimited }
		if offset.FetchExpression != nil {
			sel.take = c.rowCountOf(offset.FetchExpression)
		}
	}
}

func (c *compiler) rowCountOf(node ast.ScalarExpression) func() int {
	e := c.scalar(node)
	if !e.typ.Kind.IsInteger() && (!e.typ.Kind.IsDecimal() || e.typ.Scale > 0) {
		panic(sqlerr.Batch(1060, "The number of rows provided for a TOP or FETCH clauses row count parameter must be an integer.").Level(15, 1))
	}
	e = e.to(bigintType)
	return func() int {
		v := e.eval()
		if v == sqltype.Null || v.Int() < 0 {
			panic(sqlerr.Batch(1014, "A TOP or FETCH clause contains an invalid value.").Level(15, 1))
		}
		return int(min(v.Int(), unlimited))
	}
}

func (sel *selection) add(name string, e expr) {
	if e.mask != nil {
		sel.masks[len(sel.columns)] = e.mask
	}
	sel.columns = append(sel.columns, tds.Column{Name: name, Type: e.typ, NotNull: e.notNull})
	sel.outputs = append(sel.outputs, e)
}

func (c *compiler) addOutput(sel *selection, element ast.SelectElement) {
	switch n := element.(type) {
	case *ast.SelectScalarExpression:
		name := lastNamePart(n.Expression)
		if n.ColumnName != nil {
			name = n.ColumnName.Value
		}
		sel.add(name, c.output(n.Expression))
	case *ast.SelectSetVariable:
		v := c.variable(n.Variable.Name)
		given := c.output(n.Expression)
		value := assigned(n.AssignmentKind, v.expr(), given).to(v.typ)
		if given.mask != nil && value.mask == nil {
			value.mask = defaultMask
		}
		sel.add("", value)
	case *ast.SelectStarExpression:
		before := len(sel.columns)
		for _, src := range c.scope.sources {
			if n.Qualifier == nil || strings.EqualFold(n.Qualifier.Identifiers[len(n.Qualifier.Identifiers)-1].Value, src.name) {
				for i, col := range src.columns {
					sel.add(col.name, c.scope.read(src, &src.columns[i]))
				}
			}
		}
		if len(sel.columns) == before {
			panic(sqlerr.Batch(263, "Must specify table to select from."))
		}
	default:
		panic(unmodelledNode(element))
	}
}

func lastNamePart(node ast.ScalarExpression) string {
	if n, ok := node.(*ast.ColumnReferenceExpression); ok && n.MultiPartIdentifier != nil {
		return n.MultiPartIdentifier.Identifiers[len(n.MultiPartIdentifier.Identifiers)-1].Value
	}
	return ""
}

// outputNamed finds the column that an ORDER BY term names or numbers, or gives -1.
// As on the server, a bare name means the select list's alias before it means a table's column.
func (c *compiler) outputNamed(columns []tds.Column, node ast.ScalarExpression) int {
	switch n := node.(type) {
	case *ast.IntegerLiteral:
		position := int(literalInteger(n))
		if position < 1 || position > len(columns) {
			panic(sqlerr.Batch(108, "The ORDER BY position number %d is out of range of the number of items in the select list.", position))
		}
		return position - 1
	case *ast.ColumnReferenceExpression:
		if n.Collation == nil && n.MultiPartIdentifier != nil && len(n.MultiPartIdentifier.Identifiers) == 1 {
			return slices.IndexFunc(columns, func(col tds.Column) bool { return c.names().same(col.Name, lastNamePart(n)) })
		}
	}
	return -1
}

func (c *compiler) addOrder(sel *selection, node *ast.OrderByClause) {
	if node == nil {
		return
	}
	for _, element := range node.OrderByElements {
		at := c.outputNamed(sel.columns, element.Expression)
		if at < 0 {
			e := c.scalar(element.Expression)
			at = slices.IndexFunc(sel.outputs, func(other expr) bool { return e.origin.source != nil && other.origin == e.origin })
			if at < 0 {
				at, sel.outputs = len(sel.outputs), append(sel.outputs, e)
			}
		}
		if slices.ContainsFunc(sel.order, func(key sortKey) bool { return key.column == at }) {
			panic(sqlerr.Batch(169, "A column has been specified more than once in the order by list.").Level(15, 1))
		}
		sel.order = append(sel.order, sortKey{at, element.SortOrder == "Descending", sel.outputs[at].typ.Order()})
	}
}

func (c *compiler) union(node *ast.BinaryQueryExpression) *query {
	if node.BinaryQueryExpressionType != "Union" {
		panic(sqlerr.Unmodelled("%s", strings.ToUpper(node.BinaryQueryExpressionType)))
	}
	if first, ok := node.FirstQueryExpression.(*ast.QuerySpecification); ok && first.OrderByClause != nil {
		panic(sqlerr.Batch(156, "Incorrect syntax near the keyword 'UNION'.").Level(15, 1))
	}
	a, b := c.subquery(node.FirstQueryExpression), c.subquery(node.SecondQueryExpression)
	if len(a.columns) != len(b.columns) {
		panic(sqlerr.Batch(205, "All queries combined using a UNION operator must have an equal number of expressions in their target lists."))
	}
	q := &query{masks: map[int]*mask{}}
	for i, col := range a.columns {
		if a.maskOf(i) != nil || b.maskOf(i) != nil {
			q.masks[i] = defaultMask
		}
		q.columns = append(q.columns, tds.Column{
			Name: col.Name, Type: sqltype.Common(col.Type, b.columns[i].Type), NotNull: col.NotNull && b.columns[i].NotNull,
		})
	}
	var own []sortKey
	if node.OrderByClause != nil {
		for _, element := range node.OrderByClause.OrderByElements {
			at := c.outputNamed(q.columns, element.Expression)
			if at < 0 {
				panic(sqlerr.Batch(104, "ORDER BY items must appear in the select list if the statement contains a UNION operator."))
			}
			own = append(own, sortKey{at, element.SortOrder == "Descending", q.columns[at].Type.Order()})
		}
	}
	q.plan = func(keys []sortKey) opener {
		if keys == nil {
			keys = own
		}
		if node.All {
			return merged(a.planAs(q.types(), keys), b.planAs(q.types(), keys), keys)
		}
		return sorted(distinct(merged(a.planAs(q.types(), nil), b.planAs(q.types(), nil), nil), q.types()), keys, 0, nil)
	}
	return q
}

// planAs plans a query whose columns are converted to other types, in the order of keys over those.
func (q *query) planAs(types []sqltype.Type, keys []sortKey) opener {
	if slices.Equal(q.types(), types) {
		return q.plan(keys)
	}
	presorted := 0
	for presorted < len(keys) && q.columns[keys[presorted].column].Type == types[keys[presorted].column] {
		presorted++
	}
	src := &source{derived: q}
	sc, outputs := &scope{}, make([]expr, len(types))
	for i, col := range q.columns {
		src.columns = append(src.columns, column{typ: col.Type, slot: i})
		outputs[i] = sc.read(src, &src.columns[i]).to(types[i])
	}
	terms := make([]orderTerm, presorted)
	for i, key := range keys[:presorted] {
		terms[i] = orderTerm{origin{src, key.column}, key.descending}
	}
	rows, _ := accessDerived(src, terms)
	return sorted(project(rows, outputs), keys, presorted, nil)
}
