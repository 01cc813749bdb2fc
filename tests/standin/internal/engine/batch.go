package engine

import (
	"time"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/syntax"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/tds"
)

const maxCachedBatches = 2048

type variable struct {
	name  string
	typ   sqltype.Type
	value sqltype.Value
}

type batchKey struct{ text, parameters string }

// batch is parsed text with its variables, and the plans that are bound to them.
type batch struct {
	*syntax.Batch
	variables  map[string]*variable
	parameters []*variable

	plans      map[ast.Statement]func()
	conditions map[ast.Statement]predicate
	plannedFor catalogs
}

// catalogs is all that a plan depends on.
type catalogs struct {
	user    *catalog
	capture *captureCatalog
}

func (v view) catalogs() catalogs { return catalogs{v.contents.catalog, v.capture.captureCatalog} }

// flow says where execution goes after a statement.
type flow uint8

const (
	nextStatement flow = iota
	breakLoop
	continueLoop
	leaveBatch
)

// Rewrite has the text of each batch replaced before it is parsed.
func (e *Engine) Rewrite(rewrite func(string) string) { e.rewrite.Store(&rewrite) }

func (s *Session) parseBatch(key batchKey) *batch {
	if rewrite := s.engine.rewrite.Load(); rewrite != nil {
		key.text = (*rewrite)(key.text)
	}
	b := &batch{Batch: syntax.Parse(key.text), variables: map[string]*variable{}}
	declare := func(name *ast.Identifier, typ ast.DataTypeReference) *variable {
		if b.variables[fold(name.Value)] != nil {
			panic(sqlerr.Batch(134, "The variable name '%s' has already been declared.", name.Value).Level(15, 1))
		}
		v := &variable{name: name.Value, typ: s.resolveType(typ, 1).typ}
		b.variables[fold(v.name)] = v
		return v
	}
	for _, p := range syntax.Parameters(key.parameters) {
		b.parameters = append(b.parameters, declare(p.VariableName, p.DataType))
	}
	for _, d := range b.Declarations {
		declare(d.VariableName, d.DataType)
	}
	return b
}

// runBatch runs text with the arguments bound to the declared parameters, and fills in the outputs.
func (s *Session) runBatch(text, parameters string, arguments []tds.Argument) {
	// A running batch is out of the cache, so that it can call itself.
	key := batchKey{text, parameters}
	b := s.batches[key]
	delete(s.batches, key)
	if b == nil {
		b = s.parseBatch(key)
	}
	bound := bindArguments("sp_executesql", b.parameters, arguments)
	for _, p := range b.parameters {
		if _, given := bound[p]; !given {
			panic(sqlerr.Batch(8178, "The parameterized query expects the parameter '%s', which was not supplied.", p.name))
		}
	}
	s.runStatements(b, b.Statements)
	for p, argument := range bound {
		if argument.Output {
			argument.Value = constant(p.typ, p.value).to(argument.Type).eval()
		}
	}

	for _, v := range b.variables {
		v.value = sqltype.Null
	}
	if len(s.batches) >= maxCachedBatches {
		clear(s.batches)
	}
	// A batch that kept no plan only wrote. Its values are likely in its text, which will not come again.
	if parameters != "" || len(b.plans)+len(b.conditions) > 0 {
		s.batches[key] = b
	}
}

func (s *Session) runStatements(b *batch, statements []ast.Statement) flow {
	for _, node := range statements {
		if next := s.runStatement(b, node); next != nextStatement {
			return next
		}
	}
	return nextStatement
}

func (s *Session) runStatement(b *batch, node ast.Statement) (next flow) {
	defer s.reportExamined()
	s.counters.statements.Add(1)
	if !s.attempt(func() {
		s.checkIn()
		s.refreshView()
		next = s.control(b, node)
	}) {
		return leaveBatch
	}
	return next
}

func (s *Session) control(b *batch, node ast.Statement) flow {
	switch n := node.(type) {
	case *ast.BeginEndBlockStatement:
		if n.StatementList == nil || len(n.StatementList.Statements) == 0 {
			panic(sqlerr.Batch(102, "Incorrect syntax near 'END'.").Level(15, 1))
		}
		return s.runStatements(b, n.StatementList.Statements)
	case *ast.IfStatement:
		if s.holds(b, n, n.Predicate) {
			return s.runStatement(b, n.ThenStatement)
		} else if n.ElseStatement != nil {
			return s.runStatement(b, n.ElseStatement)
		}
	case *ast.WhileStatement:
		for ; s.holds(b, n, n.Predicate); s.refreshView() {
			switch s.runStatement(b, n.Statement) {
			case breakLoop:
				return nextStatement
			case leaveBatch:
				return leaveBatch
			}
		}
	case *ast.BreakStatement:
		return breakLoop
	case *ast.ContinueStatement:
		return continueLoop
	case *ast.ReturnStatement:
		if n.Expression != nil {
			panic(sqlerr.Batch(178, "A RETURN statement with a return value cannot be used in this context.").Level(15, 1))
		}
		return leaveBatch
	case *ast.SelectStatement, *ast.SetVariableStatement, *ast.DeclareVariableStatement:
		s.plan(b, node)()
	case *ast.InsertStatement, *ast.UpdateStatement, *ast.DeleteStatement:
		s.write(func(tx *transaction) { s.compiler(b).modification(tx, node) })
	case *ast.ExecuteStatement:
		s.compiler(b).execute(n)
	default:
		s.command(b, node)
		s.done(commandOther)
	}
	return nextStatement
}

func (s *Session) dropStalePlans(b *batch) {
	if current := s.catalogs(); b.plannedFor != current {
		b.plans, b.conditions, b.plannedFor = map[ast.Statement]func(){}, map[ast.Statement]predicate{}, current
	}
}

func (s *Session) holds(b *batch, owner ast.Statement, condition ast.BooleanExpression) bool {
	s.dropStalePlans(b)
	test := b.conditions[owner]
	if test == nil {
		test = s.compiler(b).predicate(condition)
		b.conditions[owner] = test
	}
	result := test()
	s.done(commandIf)
	return result == isTrue
}

func (s *Session) plan(b *batch, node ast.Statement) func() {
	s.dropStalePlans(b)
	run := b.plans[node]
	if run == nil {
		switch n := node.(type) {
		case *ast.SelectStatement:
			run = s.compiler(b).selectStatement(n)
		case *ast.SetVariableStatement:
			run = s.compiler(b).setVariable(n)
		case *ast.DeclareVariableStatement:
			run = s.compiler(b).declare(n)
		}
		b.plans[node] = run
	}
	return run
}

func (c *compiler) setVariable(node *ast.SetVariableStatement) func() {
	if node.Identifier != nil {
		panic(sqlerr.Unmodelled("setting a property of a variable"))
	}
	v := c.variable(node.Variable.Name)
	value := assigned(node.AssignmentKind, v.expr(), c.scalar(node.Expression)).to(v.typ)
	return func() {
		v.value = value.eval()
		c.doneCounting(commandSelect, 1)
	}
}

func (c *compiler) declare(node *ast.DeclareVariableStatement) func() {
	var initializers []func()
	for _, d := range node.Declarations {
		if d.Value != nil {
			v := c.variable(d.VariableName.Value)
			value := c.scalar(d.Value).to(v.typ)
			initializers = append(initializers, func() { v.value = value.eval() })
		}
	}
	return func() {
		for _, initialize := range initializers {
			initialize()
		}
		if initializers != nil {
			c.doneCounting(commandSelect, 1)
		}
	}
}

// command runs the statements that neither read nor count rows.
func (s *Session) command(b *batch, node ast.Statement) {
	c := s.compiler(b)
	switch n := node.(type) {
	case *ast.BeginTransactionStatement:
		s.begin(c.nameOrValue(n.Name))
	case *ast.CommitTransactionStatement:
		s.commit()
	case *ast.RollbackTransactionStatement:
		s.rollback(c.nameOrValue(n.Name))
	case *ast.PredicateSetStatement:
		s.setSwitches(n)
	case *ast.SetCommandStatement:
		s.setCommands(n)
	case *ast.SetTextSizeStatement:
		s.setTextSize(n)
	case *ast.SetTransactionIsolationLevelStatement:
		s.options.isolation = isolationLevels[n.Level]
	case *ast.SetIdentityInsertStatement:
		s.setIdentityInsert(n)
	case *ast.UseStatement:
		s.use(n.DatabaseName.Value)
	case *ast.PrintStatement:
		s.out.Message(sqlerr.Statement(0, "%s", c.text(n.Expression)).Level(0, 1))
	case *ast.ThrowStatement:
		panic(sqlerr.Batch(int32(c.scalar(n.ErrorNumber).to(intType).eval().Int()), "%s", c.text(n.Message)))
	case *ast.WaitForStatement:
		c.waitFor(n)
	case *ast.ReconfigureStatement: // sp_configure accepts only what is in force already
	default:
		if !c.administer(node) {
			s.define(b, node)
		}
	}
}

func (c *compiler) waitFor(node *ast.WaitForStatement) {
	if node.WaitForOption != "Delay" {
		panic(sqlerr.Unmodelled("WAITFOR %s", node.WaitForOption))
	}
	at := datetimeType.Time(c.scalar(node.Parameter).to(datetimeType).eval())
	select {
	case <-time.After(at.Sub(at.Truncate(24 * time.Hour))):
	case <-c.ctx.Done():
		panic(errCancelled)
	}
}
