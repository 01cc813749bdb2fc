package engine

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

var (
	bitType      = sqltype.Of(sqltype.Bit)
	intType      = sqltype.Of(sqltype.Int)
	bigintType   = sqltype.Of(sqltype.BigInt)
	floatType    = sqltype.Of(sqltype.Float)
	datetimeType = sqltype.Of(sqltype.DateTime)
	variantType  = sqltype.Of(sqltype.Variant)
	textType     = sqltype.Sized(sqltype.NVarChar, sqltype.Max)
	lsnType      = sqltype.Sized(sqltype.Binary, 10)
)

func intValue[N int | int32](n N) sqltype.Value { return sqltype.FromInt(sqltype.Int, int64(n)) }

// expr is a compiled scalar expression. It reads the current rows of the sources in scope.
type expr struct {
	typ     sqltype.Type
	eval    func() sqltype.Value
	notNull bool
	// collated is set by COLLATE, which outranks the other operand's collation.
	collated bool
	// origin is set if the expression is just a column.
	origin origin
	// mask is set if the expression is just a column that the session sees masked.
	mask *mask
}

type origin struct {
	source *source
	slot   int
}

// compiler compiles one statement.
type compiler struct {
	*Session
	batch *batch
	scope *scope
	// subject leaves out what is read inside EXISTS.
	subject Subject
	// maskedReads counts the uses of masked columns, to find the expressions that have one.
	maskedReads int
	// refusal is the first permission that the statement lacks.
	refusal *sqlerr.Error
}

func (s *Session) compiler(b *batch) *compiler { return &compiler{Session: s, batch: b} }

func constant(typ sqltype.Type, v sqltype.Value) expr {
	return expr{typ: typ, eval: func() sqltype.Value { return v }, notNull: v != sqltype.Null}
}

func (v *variable) expr() expr {
	return expr{typ: v.typ, eval: func() sqltype.Value { return v.value }}
}

// then applies f to the values that are not NULL.
func (e expr) then(typ sqltype.Type, f func(sqltype.Value) sqltype.Value) expr {
	eval := e.eval
	return expr{typ: typ, collated: e.collated, eval: func() sqltype.Value {
		if v := eval(); v != sqltype.Null {
			return f(v)
		}
		return sqltype.Null
	}}
}

// to converts implicitly.
func (e expr) to(typ sqltype.Type) expr {
	if e.typ == typ {
		return e
	}
	return e.then(typ, sqltype.Implicit(e.typ, typ))
}

func (e expr) collate(name string) expr {
	if !e.typ.Kind.IsString() {
		panic(sqlerr.Batch(447, "Expression type %s is invalid for COLLATE clause.", e.typ.Kind))
	}
	typ := e.typ
	typ.Collation = sqltype.CollationNamed(name)
	e = e.to(typ)
	e.collated = true
	return e
}

func (e expr) withCollation(name *ast.Identifier) expr {
	if name == nil {
		return e
	}
	return e.collate(name.Value)
}

func unmodelledNode[Node any](node Node) *sqlerr.Error {
	return sqlerr.Unmodelled("%s", strings.TrimPrefix(fmt.Sprintf("%T", node), "*ast."))
}

func (c *compiler) variable(name string) *variable {
	if c.batch == nil || c.batch.variables[fold(name)] == nil {
		panic(sqlerr.Batch(137, "Must declare the scalar variable \"%s\".", name).Level(15, 2))
	}
	return c.batch.variables[fold(name)]
}

// text evaluates an expression now, as a string.
func (c *compiler) text(node ast.ScalarExpression) string {
	return textOf(c.scalar(node).to(textType).eval())
}

func (c *compiler) nameOrValue(node *ast.IdentifierOrValueExpression) string {
	switch {
	case node == nil:
		return ""
	case node.ValueExpression != nil:
		return c.text(node.ValueExpression)
	}
	return node.Value
}

func (c *compiler) scalars(nodes []ast.ScalarExpression) []expr {
	exprs := make([]expr, len(nodes))
	for i, node := range nodes {
		exprs[i] = c.scalar(node)
	}
	return exprs
}

func (c *compiler) scalar(node ast.ScalarExpression) expr {
	if key, ok := c.groupKeyLike(node); ok {
		return key
	}
	if c.batch != nil && c.batch.Collations[node] != "" {
		return c.bareScalar(node).collate(c.batch.Collations[node])
	}
	return c.bareScalar(node)
}

func (c *compiler) bareScalar(node ast.ScalarExpression) expr {
	switch n := node.(type) {
	case *ast.NullLiteral:
		return constant(sqltype.Type{}, sqltype.Null)
	case *ast.IntegerLiteral:
		return numberLiteral(n.Value)
	case *ast.NumericLiteral:
		return numberLiteral(n.Value)
	case *ast.RealLiteral:
		return parsedLiteral(floatType, n.Value)
	case *ast.MoneyLiteral:
		return parsedLiteral(sqltype.Of(sqltype.Money), strings.TrimPrefix(n.Value, "$"))
	case *ast.StringLiteral:
		typ := sqltype.Of(sqltype.VarChar)
		if n.IsNational {
			typ = textType
		}
		typ = c.inDatabaseCollation(typ)
		return sizedLiteral(typ, typ.FromString(n.Value))
	case *ast.BinaryLiteral:
		return sizedLiteral(sqltype.Of(sqltype.VarBinary), sqltype.ParseHex(n.Value))
	case *ast.VariableReference:
		return c.variable(n.Name).expr()
	case *ast.GlobalVariableExpression:
		return c.builtin(n.Name, nil)
	case *ast.ParameterlessCall:
		return c.parameterless(n).withCollation(n.Collation)
	case *ast.ColumnReferenceExpression:
		if n.MultiPartIdentifier == nil {
			panic(sqlerr.Unmodelled("the %s column here", n.ColumnType))
		}
		return c.columnOrProperty(identifierValues(n.MultiPartIdentifier.Identifiers)).withCollation(n.Collation)
	case *ast.ParenthesisExpression:
		return c.scalar(n.Expression)
	case *ast.UnaryExpression:
		return unary(n.UnaryExpressionType, c.scalar(n.Expression))
	case *ast.BinaryExpression:
		return arithmetic(n.BinaryExpressionType, c.scalar(n.FirstExpression), c.scalar(n.SecondExpression))
	case *ast.CastCall:
		return c.cast(n.Parameter, n.DataType, nil).withCollation(n.Collation)
	case *ast.ConvertCall:
		return c.cast(n.Parameter, n.DataType, n.Style).withCollation(n.Collation)
	case *ast.FunctionCall:
		return c.function(n).withCollation(n.Collation)
	case *ast.LeftFunctionCall:
		return c.builtin("left", c.scalars(n.Parameters))
	case *ast.RightFunctionCall:
		return c.builtin("right", c.scalars(n.Parameters))
	case *ast.UserDefinedTypePropertyAccess:
		return property(c.callTarget(n.CallTarget), n.PropertyName.Value).withCollation(n.Collation)
	case *ast.PartitionFunctionCall:
		return c.partitionNumber(n)
	case *ast.ScalarSubquery:
		return c.scalarSubquery(n.QueryExpression).withCollation(n.Collation)
	}
	return c.conditional(node)
}

func parsedLiteral(typ sqltype.Type, text string) expr {
	return constant(typ, sqltype.Cast(textType, typ, sqltype.NoStyle)(sqltype.FromString(text)))
}

func sizedLiteral(typ sqltype.Type, v sqltype.Value) expr {
	typ.Length = sqltype.Sized(typ.Kind, max(1, len(v.Bytes())/typ.UnitSize())).Length
	return constant(typ, v)
}

// inDatabaseCollation gives the type of a literal or a variable.
func (s *Session) inDatabaseCollation(typ sqltype.Type) sqltype.Type {
	if typ.Kind.IsString() {
		typ.Collation = s.contents.catalog.collation.Coercible()
	}
	return typ
}

func numberLiteral(text string) expr {
	if n, err := strconv.Atoi(text); err == nil && n >= math.MinInt32 && n <= math.MaxInt32 {
		return constant(intType, intValue(n))
	}
	whole, fraction, _ := strings.Cut(text, ".")
	precision := max(1, len(strings.TrimLeft(whole, "-0"))+len(fraction))
	if precision > 38 {
		panic(sqlerr.Batch(1007, "The number '%s' is out of the range for numeric representation (maximum precision 38).", text).Level(15, 1))
	}
	return parsedLiteral(sqltype.Type{Kind: sqltype.Numeric, Precision: precision, Scale: len(fraction)}, text)
}

func (c *compiler) cast(operand ast.ScalarExpression, target ast.DataTypeReference, styleNode ast.ScalarExpression) expr {
	e, typ, style := c.scalar(operand), c.resolveType(target, 30).typ, sqltype.NoStyle
	if styleNode != nil {
		style = int(literalInteger(styleNode))
	}
	if e.typ.Kind.IsString() && typ.Kind.IsString() {
		typ.Collation = e.typ.Collation
	}
	return e.then(typ, sqltype.Cast(e.typ, typ, style))
}

// resolveType finds a built-in or alias type.
func (s *Session) resolveType(node ast.DataTypeReference, defaultLength int) aliasType {
	var name objectName
	var parameters []ast.ScalarExpression
	switch n := node.(type) {
	case *ast.SqlDataTypeReference:
		name, parameters = objectName{"sys", n.SqlDataTypeOption}, n.Parameters
	case *ast.UserDataTypeReference:
		name, parameters = s.nameOf(n.Name), n.Parameters
	case *ast.VectorDataTypeReference:
		if n.BaseType != nil {
			panic(sqlerr.Unmodelled("the base type of a vector"))
		}
		name, parameters = objectName{"sys", "vector"}, []ast.ScalarExpression{n.Dimension}
	case *ast.XmlDataTypeReference:
		name = objectName{"sys", "xml"}
	default:
		panic(unmodelledNode(node))
	}
	if alias, ok := s.contents.catalog.aliases[s.names().key(name)]; ok {
		return alias
	}
	if fold(name.name) == "sysname" {
		return sysname
	}
	kind, ok := sqltype.KindNamed(name.name)
	if !ok {
		panic(sqlerr.Batch(2715, "Cannot find data type %s.", name.name).Level(16, 6))
	}
	var args []int
	for _, p := range parameters {
		args = append(args, int(literalInteger(p)))
	}
	return aliasType{typ: s.inDatabaseCollation(sqltype.Declare(kind, args, defaultLength))}
}

// unify converts expressions to their common type.
func unify(exprs []expr) sqltype.Type {
	var typ sqltype.Type
	for _, e := range exprs {
		typ = sqltype.Common(typ, e.typ)
	}
	for i, e := range exprs {
		exprs[i] = e.to(typ)
	}
	return typ
}

// conditional compiles CASE and its shorthands.
func (c *compiler) conditional(node ast.ScalarExpression) expr {
	var tests []predicate
	var results []expr
	var otherwise ast.ScalarExpression
	var collation *ast.Identifier
	switch n := node.(type) {
	case *ast.SearchedCaseExpression:
		for _, when := range n.WhenClauses {
			tests, results = append(tests, c.predicate(when.WhenExpression)), append(results, c.scalar(when.ThenExpression))
		}
		otherwise, collation = n.ElseExpression, n.Collation
	case *ast.SimpleCaseExpression:
		input := c.scalar(n.InputExpression)
		for _, when := range n.WhenClauses {
			tests, results = append(tests, compare(equal, input, c.scalar(when.WhenExpression))), append(results, c.scalar(when.ThenExpression))
		}
		otherwise, collation = n.ElseExpression, n.Collation
	case *ast.IIfCall:
		tests, results, otherwise = []predicate{c.predicate(n.Predicate)}, []expr{c.scalar(n.ThenExpression)}, n.ElseExpression
	case *ast.NullIfExpression:
		tests = []predicate{compare(equal, c.scalar(n.FirstExpression), c.scalar(n.SecondExpression))}
		results, otherwise = []expr{constant(sqltype.Type{}, sqltype.Null)}, n.FirstExpression
	case *ast.CoalesceExpression:
		results = c.scalars(n.Expressions)
		return firstNotNull(unify(results), results)
	default:
		panic(unmodelledNode(node))
	}
	if otherwise == nil {
		otherwise = &ast.NullLiteral{}
	}
	results = append(results, c.scalar(otherwise))
	return expr{typ: unify(results), eval: func() sqltype.Value {
		for i, test := range tests {
			if test() == isTrue {
				return results[i].eval()
			}
		}
		return results[len(tests)].eval()
	}}.withCollation(collation)
}

func firstNotNull(typ sqltype.Type, choices []expr) expr {
	return expr{typ: typ, eval: func() sqltype.Value {
		for _, choice := range choices {
			if v := choice.eval(); v != sqltype.Null {
				return v
			}
		}
		return sqltype.Null
	}}
}

func (c *compiler) singleColumn(node ast.QueryExpression) (sqltype.Type, opener) {
	q := c.subquery(node)
	if len(q.columns) != 1 {
		panic(sqlerr.Batch(116, "Only one expression can be specified in the select list when the subquery is not introduced with EXISTS."))
	}
	if q.maskOf(0) != nil {
		c.maskedReads++
	}
	return q.columns[0].Type, q.plan(nil)
}

func (c *compiler) scalarSubquery(node ast.QueryExpression) expr {
	typ, open := c.singleColumn(node)
	return expr{typ: typ, eval: func() sqltype.Value {
		next := open()
		row := next()
		if row == nil {
			return sqltype.Null
		}
		v := row[0]
		if next() != nil {
			panic(sqlerr.Statement(512, "Subquery returned more than 1 value. This is not permitted when the subquery is used as an expression."))
		}
		return v
	}}
}
