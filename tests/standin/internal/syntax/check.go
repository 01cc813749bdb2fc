package syntax

import (
	"reflect"
	"strings"

	"github.com/sqlc-dev/teesql/ast"
	"github.com/sqlc-dev/teesql/parser"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
)

func wordSet(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

// unmodelledFields are the fields, of nodes that the engine runs, which it never looks at.
var unmodelledFields = wordSet(`Into On WithCtesAndXmlNamespaces WindowClause ForClause Percent WithTies WithApproximate
	Cursor TableSampleClause TemporalClause ForPath ServerIdentifier WithinGroupClause OverClause IgnoreRespectNulls
	TrimOptions JsonParameters ReturnType OutputClause OutputIntoClause CursorDefinition FunctionCallExists
	XmlSchemaCollection Distributed MarkDefined LinkedServer ExecuteContext AdHocDataSource ProcedureVariable
	CopyOf Containment DatabaseSnapshot AsEdge AsFileTable AsNode FileStreamOn FederationScheme SelectStatement
	CloneSource SystemTimePeriod GeneratedAlways IsHidden Encryption IsEnforced
	PartitionRanges Files MirrorToClauses LogicalDevice Hashed MustChange WithGrantOption GrantOptionFor AsClause
	DistributedAggregation IsSqlCmd FileGroups LogOn`)

// modelledFields are the exceptions, each as its node and its field.
var modelledFields = wordSet(`SelectFunctionReturnType.SelectStatement CreateFunctionStatement.ReturnType CreatePartitionSchemeStatement.FileGroups`)

// reservedWords cannot be names unless they are quoted.
var reservedWords = wordSet(`ADD ALL ALTER AND ANY AS ASC AUTHORIZATION BACKUP BEGIN BETWEEN BREAK BROWSE BULK BY CASCADE
	CASE CHECK CHECKPOINT CLOSE CLUSTERED COLLATE COLUMN COMMIT COMPUTE CONSTRAINT CONTAINS CONTINUE CREATE CROSS CURRENT
	CURSOR DATABASE DEALLOCATE DECLARE DEFAULT DELETE DENY DESC DISTINCT DISTRIBUTED DOUBLE DROP ELSE END ESCAPE EXCEPT
	EXEC EXECUTE EXISTS EXIT EXTERNAL FETCH FILE FILLFACTOR FOR FOREIGN FROM FULL FUNCTION GOTO GRANT GROUP HAVING HOLDLOCK
	IDENTITY IF IN INDEX INNER INSERT INTERSECT INTO IS JOIN KEY KILL LEFT LIKE LINENO MERGE NATIONAL NOCHECK NONCLUSTERED
	NOT NULL OF OFF OFFSETS ON OPEN OPTION OR ORDER OUTER OVER PERCENT PIVOT PLAN PRIMARY PRINT PROC PROCEDURE PUBLIC
	RAISERROR READ RECONFIGURE REFERENCES REPLICATION RESTORE RESTRICT RETURN REVERT REVOKE RIGHT ROLLBACK ROWCOUNT RULE
	SAVE SCHEMA SELECT SET SHUTDOWN SOME STATISTICS TABLE TEXTSIZE THEN TO TOP TRAN TRANSACTION TRIGGER TRUNCATE UNION
	UNIQUE UNPIVOT UPDATE USE USER VALUES VARYING VIEW WAITFOR WHEN WHERE WHILE WITH`)

// queryWords are the bare words that may stand in a query without becoming a leaf of its tree.
var queryWords = wordSet(`ALL AND APPLY AS ASC BETWEEN BY CASE CAST COALESCE COLLATE CONVERT CROSS DECLARE DEFAULT DELETE
	DESC DISTINCT ELSE END ESCAPE EXISTS FAST FETCH FIRST FOR FORCE FORCESEEK FROM GROUP HASH HAVING IIF IN INDEX INNER
	INSERT INTO IS JOIN LEFT LIKE LOOP MAXDOP MERGE NATIONAL NEXT NOT NULL NULLIF OFFSET ON ONLY OPTIMIZE OPTION OR ORDER
	OUTER PRECISION RIGHT FULL ROW ROWS SELECT SET THEN TOP TRY_CAST UNION EXCEPT INTERSECT UNKNOWN UPDATE VALUES VARYING
	WHEN WHERE WITH DOUBLE $PARTITION`)

// coverage says what accounts for a piece of the text.
type coverage uint8

const (
	byNothing coverage = iota
	byStatement
	byQuery // a query, inside which every name and literal must be a leaf
	byLeaf
)

type checker struct {
	batch      *Batch
	tokens     []token
	collations map[int]string
	covered    []coverage
	unclosed   int // blocks and CASE expressions, less the ENDs
}

type spanned interface{ Frag() *ast.Fragment }

func (c *checker) check(length int) {
	c.covered = make([]coverage, length+1)
	for i, statement := range c.batch.Statements {
		if i > 0 || !c.isBareCall(statement) {
			c.walk(reflect.ValueOf(statement))
		} else {
			c.cover(statement.(spanned), byStatement)
		}
	}
	if len(c.collations) > 0 {
		panic(incorrect("COLLATE"))
	}
	for i, t := range c.tokens {
		if !c.accountsFor(t) || t.Type == parser.TokenComma && c.endsList(i+1) {
			panic(incorrect(t.Literal))
		}
		switch strings.ToUpper(t.Literal) {
		case "END":
			c.unclosed--
		case "NOT":
			if c.endsList(i+1) || c.tokens[i+1].Type == parser.TokenRParen || c.tokens[i+1].Type == parser.TokenComma {
				panic(incorrect(t.Literal))
			}
		}
	}
	if c.unclosed > 0 {
		panic(incorrect("BEGIN"))
	}
}

func (c *checker) endsList(i int) bool {
	return i == len(c.tokens) || c.tokens[i].Type == parser.TokenSemicolon ||
		c.tokens[i].Type == parser.TokenRParen && c.covered[c.tokens[i].offset] == byQuery
}

func (c *checker) accountsFor(t token) bool {
	switch c.covered[t.offset] {
	case byNothing:
		return t.Type == parser.TokenSemicolon
	case byQuery:
		if t.Type == parser.TokenError {
			return t.Literal == "!" || t.Literal == "~"
		}
		return strings.ContainsAny(t.Literal[:1], "(),.;:=<>+-*/%&|^") || queryWords[strings.ToUpper(t.Literal)]
	}
	return true
}

// isBareCall finds a procedure call without EXEC, which only a batch's first statement may be.
func (c *checker) isBareCall(node ast.Statement) bool {
	call, ok := node.(*ast.ExecuteStatement)
	return ok && !strings.HasPrefix(strings.ToUpper(c.firstWord(call)), "EXEC")
}

func (c *checker) firstWord(node spanned) string {
	for _, t := range c.tokens {
		if t.offset >= node.Frag().StartOffset {
			return t.Literal
		}
	}
	return ""
}

func (c *checker) cover(node spanned, by coverage) {
	if span := node.Frag(); span.HasSpan() {
		for i := span.StartOffset; i < min(span.EndOffset(), len(c.covered)); i++ {
			c.covered[i] = max(c.covered[i], by)
		}
	}
}

// walk checks every node under v, and tells whether it met one.
func (c *checker) walk(v reflect.Value) (metNode bool) {
	switch v.Kind() {
	case reflect.Interface:
		return c.walk(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			metNode = c.walk(v.Index(i)) || metNode
		}
	case reflect.Pointer:
		node, ok := v.Interface().(spanned)
		if !ok || v.IsNil() {
			return false
		}
		hasChildren, fields := false, v.Elem()
		for i := range fields.NumField() {
			if field := fields.Field(i); field.CanInterface() && field.Kind() != reflect.Struct && !field.IsZero() {
				if name := fields.Type().Field(i).Name; unmodelledFields[name] && !modelledFields[fields.Type().Name()+"."+name] {
					panic(sqlerr.Unmodelled("%s in %s", name, fields.Type().Name()))
				}
				hasChildren = c.walk(field) || hasChildren
			}
		}
		c.checkNode(node, hasChildren)
		return true
	}
	return metNode
}

func (c *checker) checkNode(node spanned, hasChildren bool) {
	switch n := node.(type) {
	case *ast.SelectStatement, *ast.InsertStatement, *ast.UpdateStatement, *ast.DeleteStatement,
		*ast.SetVariableStatement, *ast.DeclareVariableStatement, ast.BooleanExpression:
		c.cover(node, byQuery)
	case ast.Statement:
		c.cover(node, byStatement)
		if _, isLabel := n.(*ast.LabelStatement); isLabel || c.isBareCall(n) {
			panic(incorrect(c.firstWord(node)))
		}
	case *ast.FromClause:
		if !hasChildren {
			panic(incorrect("FROM"))
		}
	default:
		if !hasChildren {
			c.cover(node, byLeaf)
		}
	}

	c.attachCollation(node)
	switch n := node.(type) {
	case *ast.DeclareVariableElement:
		c.batch.Declarations = append(c.batch.Declarations, n)
	case *ast.BeginEndBlockStatement, *ast.SearchedCaseExpression, *ast.SimpleCaseExpression:
		c.unclosed++
	case *ast.ValuesInsertSource:
		if !n.IsDefaultValues && len(n.RowValues) == 0 {
			panic(incorrect("VALUES"))
		}
	case *ast.TopRowFilter:
		switch n.Expression.(type) {
		case *ast.IntegerLiteral, *ast.ParenthesisExpression, *ast.ScalarSubquery:
		default:
			panic(incorrect("TOP"))
		}
	case *ast.QualifiedJoin:
		if n.SearchCondition == nil {
			panic(incorrect("JOIN"))
		}
	case *ast.MultiPartIdentifier:
		checkNames(n.Identifiers...)
	case *ast.NamedTableReference:
		checkNames(n.SchemaObject.BaseIdentifier, n.Alias)
	case *ast.CreateTableStatement:
		checkNames(n.SchemaObjectName.BaseIdentifier)
	case *ast.ColumnDefinition:
		checkNames(n.ColumnIdentifier)
	case *ast.IdentifierOrValueExpression:
		checkNames(n.Identifier)
	}
}

func checkNames(names ...*ast.Identifier) {
	for _, name := range names {
		if name != nil && name.QuoteType == "NotQuoted" && reservedWords[strings.ToUpper(name.Value)] {
			panic(sqlerr.Batch(156, "Incorrect syntax near the keyword '%s'.", name.Value).Level(15, 1))
		}
	}
}
