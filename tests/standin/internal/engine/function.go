package engine

import (
	"maps"
	"slices"
	"strings"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// builtin compiles a call of a built-in function from its compiled arguments.
type builtin struct {
	fewest, most int
	compile      func(s *Session, args []expr) expr
}

var builtins = func() map[string]builtin {
	all := map[string]builtin{}
	for _, group := range []map[string]builtin{valueFunctions, timeFunctions, systemFunctions, catalogFunctions, captureFunctions} {
		maps.Copy(all, group)
	}
	return all
}()

// strict makes a function of typed parameters that gives NULL if any argument is NULL.
func strict(result sqltype.Type, f func(s *Session, args []sqltype.Value) sqltype.Value, parameters ...sqltype.Type) builtin {
	return builtin{len(parameters), len(parameters), func(s *Session, args []expr) expr {
		for i, typ := range parameters {
			args[i] = args[i].to(typ)
		}
		return overAll(result, args, func(values []sqltype.Value) sqltype.Value { return f(s, values) })
	}}
}

// overAll applies f where no argument is NULL.
func overAll(result sqltype.Type, args []expr, f func([]sqltype.Value) sqltype.Value) expr {
	values := make([]sqltype.Value, len(args))
	return expr{typ: result, eval: func() sqltype.Value {
		for i, arg := range args {
			if values[i] = arg.eval(); values[i] == sqltype.Null {
				return sqltype.Null
			}
		}
		return f(values)
	}}
}

// niladic makes a function without parameters.
func niladic(result sqltype.Type, f func(s *Session) sqltype.Value) builtin {
	return strict(result, func(s *Session, _ []sqltype.Value) sqltype.Value { return f(s) })
}

func unknownFunction(name string) *sqlerr.Error {
	return sqlerr.Batch(195, "'%s' is not a recognized built-in function name.", name).Level(15, 10)
}

func wrongArgumentCount(name string) *sqlerr.Error {
	return sqlerr.Batch(174, "The %s function was given the wrong number of arguments.", name).Level(15, 1)
}

func (s *Session) builtin(name string, args []expr) expr {
	f, known := builtins[fold(name)]
	if !known {
		panic(unknownFunction(name))
	}
	if len(args) < f.fewest || len(args) > f.most {
		panic(wrongArgumentCount(name))
	}
	return f.compile(s, args)
}

var parameterlessNames = map[string]string{
	"CurrentTimestamp": "getdate", "SystemUser": "suser_sname", "User": "user_name", "CurrentUser": "user_name", "SessionUser": "user_name",
}

func (c *compiler) parameterless(node *ast.ParameterlessCall) expr {
	if name := parameterlessNames[node.ParameterlessCallType]; name != "" {
		return c.builtin(name, nil)
	}
	panic(unknownFunction(node.ParameterlessCallType))
}

func (c *compiler) function(node *ast.FunctionCall) expr {
	name := node.FunctionName.Value
	switch target := node.CallTarget.(type) {
	case nil:
		if slices.Contains(aggregateNames, fold(name)) {
			return c.aggregate(fold(name), node)
		}
		if (fold(name) == "dateadd" || fold(name) == "datediff") && len(node.Parameters) == 3 {
			return dateArithmetic(fold(name), node.Parameters[0], c.scalar(node.Parameters[1]), c.scalar(node.Parameters[2]))
		}
		if fold(name) == "datepart" && len(node.Parameters) == 2 {
			return zoneOffset(node.Parameters[0], c.scalar(node.Parameters[1]))
		}
		return c.builtin(name, c.scalars(node.Parameters))
	case *ast.UserDefinedTypeCallTarget:
		return constructor(target.SchemaObjectName.BaseIdentifier.Value, name, c.scalars(node.Parameters))
	case *ast.MultiPartIdentifierCallTarget:
		if parts := identifierValues(target.MultiPartIdentifier.Identifiers); fold(parts[len(parts)-1]) == "sys" {
			return c.builtin(c.nameFromParts(append(parts, name)).String(), c.scalars(node.Parameters))
		}
	}
	if len(node.Parameters) > 0 {
		panic(sqlerr.Unmodelled("the function or method %s", name))
	}
	return method(c.callTarget(node.CallTarget), name)
}

func (c *compiler) callTarget(node ast.CallTarget) expr {
	switch n := node.(type) {
	case *ast.ExpressionCallTarget:
		return c.scalar(n.Expression)
	case *ast.MultiPartIdentifierCallTarget:
		return c.columnOrProperty(identifierValues(n.MultiPartIdentifier.Identifiers))
	}
	panic(sqlerr.Unmodelled("static properties"))
}

// The names of methods and properties are case-sensitive, since they belong to .NET types.

func property(e expr, name string) expr {
	if !e.typ.Kind.IsSpatial() || name != "STSrid" {
		panic(sqlerr.Unmodelled("the property %s of %s", name, e.typ.Kind))
	}
	return e.then(intType, sqltype.SRID)
}

func method(e expr, name string) expr {
	switch kind := e.typ.Kind; {
	case kind == sqltype.HierarchyID && name == "ToString":
		path := sqltype.Sized(sqltype.NVarChar, 4000)
		return e.then(path, sqltype.Cast(e.typ, path, sqltype.NoStyle))
	case kind.IsSpatial() && (name == "ToString" || name == "AsTextZM" || name == "STAsText"):
		return e.then(textType, func(v sqltype.Value) sqltype.Value { return sqltype.FromString(sqltype.WKT(v, name != "STAsText")) })
	}
	panic(sqlerr.Unmodelled("the method %s of %s", name, e.typ.Kind))
}

func constructor(typeName, name string, args []expr) expr {
	kind, _ := sqltype.KindNamed(typeName)
	typ := sqltype.Of(kind)
	switch {
	case kind >= sqltype.HierarchyID && name == "Parse" && len(args) == 1:
		return args[0].to(textType).to(typ)
	case kind == sqltype.HierarchyID && name == "GetRoot" && len(args) == 0:
		return parsedLiteral(typ, "/")
	case kind.IsSpatial() && strings.HasPrefix(name, "ST") && strings.HasSuffix(name, "FromText") && len(args) == 2:
		return combine(typ, args[0].to(textType), args[1].to(intType), func(text, srid sqltype.Value) sqltype.Value {
			return sqltype.FromWKT(kind, textOf(text), srid.Int())
		})
	case kind.IsSpatial() && name == "Point" && len(args) == 3:
		x, y := args[0].to(floatType), args[1].to(floatType)
		if kind == sqltype.Geography { // which takes the latitude first
			x, y = y, x
		}
		return overAll(typ, []expr{x, y, args[2].to(intType)}, func(v []sqltype.Value) sqltype.Value {
			return sqltype.FromWKT(kind, "POINT("+floatType.Decimal(v[0]).String()+" "+floatType.Decimal(v[1]).String()+")", v[2].Int())
		})
	}
	panic(sqlerr.Unmodelled("%s::%s with %d arguments", typeName, name, len(args)))
}
