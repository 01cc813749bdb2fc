package engine

import (
	"slices"
	"strings"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/tds"
)

const maxArguments = 2100

// procedure is a system procedure.
type procedure struct {
	parameters []variable
	required   int // how many of the first parameters have no default
	run        func(*Session, *invocation)
}

// invocation has one call's arguments, converted to the declared types, and its return code.
type invocation struct {
	parameters []*variable
	given      map[*variable]*tds.Argument
	status     int32
}

func (in *invocation) parameter(name string) *variable {
	return in.parameters[slices.IndexFunc(in.parameters, func(v *variable) bool { return v.name == name })]
}

func (in *invocation) value(name string) sqltype.Value { return in.parameter(name).value }
func (in *invocation) text(name string) string         { return textOf(in.value(name)) }

// textOf reads an nvarchar, with NULL as empty.
func textOf(v sqltype.Value) string {
	if v == sqltype.Null {
		return ""
	}
	return sqltype.DecodeUTF16(v.Bytes())
}

func bindArguments(procedureName string, parameters []*variable, arguments []tds.Argument) map[*variable]*tds.Argument {
	bound := make(map[*variable]*tds.Argument, len(arguments))
	for i := range arguments {
		a := &arguments[i]
		if i >= len(parameters) {
			panic(sqlerr.Statement(8144, "Procedure or function %s has too many arguments specified.", procedureName).Level(16, 2))
		}
		at := i
		if a.Name != "" && !strings.EqualFold(parameters[i].name, a.Name) {
			at = slices.IndexFunc(parameters, func(p *variable) bool { return strings.EqualFold(p.name, a.Name) })
		}
		if at < 0 {
			panic(sqlerr.Statement(8145, "%s is not a parameter for procedure %s.", a.Name, procedureName).Level(16, 2))
		}
		if p := parameters[at]; !a.Default {
			p.value, bound[p] = constant(a.Type, a.Value).to(p.typ).eval(), a
		}
	}
	return bound
}

// remoteCall runs a procedure for an RPC request.
func (s *Session) remoteCall(name []string, arguments []tds.Argument) {
	if len(arguments) > maxArguments {
		panic(sqlerr.Batch(8003, "The incoming request has too many parameters. The server supports a maximum of %d parameters.", maxArguments))
	}
	status, failed := s.call(name, arguments)
	if !s.abandoned {
		s.out.ReturnStatus(status)
		for i, a := range arguments {
			if a.Output {
				s.out.ReturnValue(i, a)
			}
		}
	}
	s.doneCalling(failed)
}

func (s *Session) doneCalling(failed bool) {
	done := tds.Done{Token: tds.DoneProc, Command: commandExecute}
	if s.nesting > 0 {
		done.Token = tds.DoneInProc
	}
	if failed {
		done.Status = tds.StatusError
	}
	if !s.disconnected {
		s.out.Done(done)
	}
}

// execute runs an EXEC statement.
func (c *compiler) execute(node *ast.ExecuteStatement) {
	if len(node.Options) > 0 {
		panic(sqlerr.Unmodelled("the options of EXEC"))
	}
	name, arguments, outputs := []string{"sp_executesql"}, []tds.Argument(nil), map[int]*variable{}
	switch entity := node.ExecuteSpecification.ExecutableEntity.(type) {
	case *ast.ExecutableStringList:
		var text strings.Builder
		for _, piece := range entity.Strings {
			text.WriteString(c.text(piece))
		}
		arguments = []tds.Argument{{Type: textType, Value: sqltype.FromString(text.String())}}
	case *ast.ExecutableProcedureReference:
		name = identifierValues(entity.ProcedureReference.ProcedureReference.Name.Identifiers)
		for i, p := range entity.Parameters {
			arguments = append(arguments, c.argument(p))
			if v, ok := p.ParameterValue.(*ast.VariableReference); ok && p.IsOutput {
				outputs[i] = c.variable(v.Name)
			}
		}
	}

	status, failed := c.call(name, arguments)
	for i, v := range outputs {
		v.value = arguments[i].Value
	}
	if result := node.ExecuteSpecification.Variable; result != nil {
		v := c.variable(result.Name)
		v.value = constant(intType, intValue(status)).to(v.typ).eval()
	}
	if c.nesting == 0 && !c.abandoned {
		c.out.ReturnStatus(status)
	}
	c.doneCalling(failed)
}

func (c *compiler) argument(p *ast.ExecuteParameter) tds.Argument {
	a := tds.Argument{Output: p.IsOutput}
	if p.Variable != nil {
		a.Name = p.Variable.Name
	}
	var value expr
	switch n := p.ParameterValue.(type) {
	case *ast.DefaultLiteral:
		a.Default = true
		return a
	case *ast.IdentifierLiteral:
		value = constant(sqltype.SysName, sqltype.FromString(n.Value))
	case *ast.ColumnReferenceExpression:
		value = constant(sqltype.SysName, sqltype.FromString(strings.Join(identifierValues(n.MultiPartIdentifier.Identifiers), ".")))
	case *ast.VariableReference, *ast.GlobalVariableExpression, *ast.NullLiteral, *ast.StringLiteral, *ast.BinaryLiteral,
		*ast.IntegerLiteral, *ast.NumericLiteral, *ast.RealLiteral, *ast.MoneyLiteral, *ast.UnaryExpression:
		value = c.scalar(n)
	default:
		panic(sqlerr.Batch(102, "Incorrect syntax: the argument of a procedure must be a constant or a variable.").Level(15, 1))
	}
	a.Type, a.Value = value.typ, value.eval()
	return a
}

// call runs a procedure in a scope of its own, which is as far as an error that ends a batch reaches.
func (s *Session) call(nameParts []string, arguments []tds.Argument) (status int32, failed bool) {
	options, outer, db := s.options, s.db, s.db
	if len(nameParts) == 3 {
		db, nameParts = s.mustEnter(nameParts[0]), nameParts[1:]
	}
	name := s.names().key(s.nameFromParts(nameParts))
	p, known := procedures[name.name]
	runText := s.textProcedure(name.name)
	if !known && runText == nil || name.schema != "sys" && name.schema != "dbo" {
		panic(sqlerr.Statement(2812, "Could not find stored procedure '%s'.", strings.Join(nameParts, ".")).Level(16, 62))
	}

	s.enter(db)
	s.nesting++
	s.lastError = 0
	s.attempt(func() {
		if known {
			status = 1
			status = s.invoke(name.name, p, arguments)
		} else {
			runText(arguments)
		}
	})
	if !known {
		status = s.lastError
	}
	s.nesting--
	s.options = options
	s.enter(outer)
	return status, s.lastError != 0
}

func (s *Session) executeSQL(arguments []tds.Argument) {
	var texts [2]string // the statement and its parameters' declarations
	if len(arguments) == 0 {
		panic(sqlerr.Statement(201, "Procedure or function 'sp_executesql' expects parameter '@statement', which was not supplied."))
	}
	n := min(len(arguments), len(texts))
	for i, a := range arguments[:n] {
		if a.Value != sqltype.Null && !a.Type.Kind.IsUnicode() {
			panic(sqlerr.Statement(214, "Procedure expects parameter '@statement' of type 'ntext/nchar/nvarchar'.").Level(16, 2))
		}
		texts[i] = textOf(a.Value)
	}
	s.runBatch(texts[0], texts[1], arguments[n:])
}

func (s *Session) invoke(name string, p procedure, arguments []tds.Argument) int32 {
	in := &invocation{}
	for _, declared := range p.parameters {
		in.parameters = append(in.parameters, &declared)
	}
	in.given = bindArguments(name, in.parameters, arguments)
	for _, v := range in.parameters[:p.required] {
		if in.given[v] == nil {
			panic(sqlerr.Statement(201, "Procedure or function '%s' expects parameter '%s', which was not supplied.", name, v.name).Level(16, 4))
		}
	}
	p.run(s, in)
	return in.status
}

// sendResult sends a procedure's result.
func (s *Session) sendResult(columns []column, rows [][]sqltype.Value) {
	described := make([]tds.Column, len(columns))
	for i, c := range columns {
		described[i] = tds.Column{Name: c.name, Type: c.typ}
	}
	s.out.Columns(described)
	truncate := s.textSizeLimiter(described)
	for i, row := range rows {
		s.pace(i == 0)
		s.out.Row(truncate(row))
	}
	s.doneSending(len(rows))
}
