package engine

import (
	"strings"
	"time"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// isolation is numbered as in a transaction manager request.
type isolation int

const (
	readUncommitted isolation = iota + 1
	readCommitted
	repeatableRead
	serializable
	snapshotIsolation
)

var isolationLevels = map[string]isolation{
	"ReadUncommitted": readUncommitted, "ReadCommitted": readCommitted, "RepeatableRead": repeatableRead,
	"Serializable": serializable, "Snapshot": snapshotIsolation,
}

// options are what SET changes. They revert when a procedure ends.
type options struct {
	noCount, abortOnError bool
	lockTimeout           time.Duration // negative: none
	textSize              int           // negative: none
	isolation             isolation
	identityInsert        int32 // a table's id
}

var defaultOptions = options{lockTimeout: -time.Millisecond, textSize: -1, isolation: readCommitted}

// fixedOptions may be set only to how the stand-in always behaves.
var fixedOptions = map[string]bool{
	"AnsiNulls": true, "AnsiPadding": true, "AnsiWarnings": true, "AnsiNullDfltOn": true, "ArithAbort": true,
	"ConcatNullYieldsNull": true, "QuotedIdentifier": true,
	"ImplicitTransactions": false, "CursorCloseOnCommit": false, "NumericRoundAbort": false, "FmtOnly": false,
}

func (s *Session) setSwitches(node *ast.PredicateSetStatement) {
	for name := range strings.SplitSeq(node.Options, ", ") {
		switch always, fixed := fixedOptions[name]; {
		case name == "NoCount":
			s.options.noCount = node.IsOn
		case name == "XactAbort":
			s.options.abortOnError = node.IsOn
		case !fixed || always != node.IsOn:
			panic(sqlerr.Unmodelled("this setting of the option %s", name))
		}
	}
}

func (s *Session) setCommands(node *ast.SetCommandStatement) {
	for _, command := range node.Commands {
		general, ok := command.(*ast.GeneralSetCommand)
		switch {
		case ok && general.CommandType == "LockTimeout":
			s.options.lockTimeout = time.Duration(literalInteger(general.Parameter)) * time.Millisecond
		case ok && general.CommandType == "DeadlockPriority": // with one writer there is no deadlock to lose
		default:
			panic(sqlerr.Unmodelled("this SET option"))
		}
	}
}

func (s *Session) setTextSize(node *ast.SetTextSizeStatement) {
	if s.options.textSize = int(literalInteger(node.TextSize)); s.options.textSize == 0 {
		s.options.textSize = 4096
	}
}

func (s *Session) setIdentityInsert(node *ast.SetIdentityInsertStatement) {
	if id := s.mustFindTable(s.nameOf(node.Table)).id; node.IsOn {
		s.options.identityInsert = id
	} else if s.options.identityInsert == id {
		s.options.identityInsert = 0
	}
}

// literalInteger reads a number in a place where the server takes no expression.
func literalInteger(node ast.ScalarExpression) int64 {
	switch n := node.(type) {
	case *ast.UnaryExpression:
		if n.UnaryExpressionType == "Negative" {
			return -literalInteger(n.Expression)
		}
	case *ast.IntegerLiteral:
		return numberLiteral(n.Value).to(bigintType).eval().Int()
	case *ast.NumericLiteral:
		return numberLiteral(n.Value).to(bigintType).eval().Int()
	case *ast.MaxLiteral:
		return sqltype.Max
	}
	panic(sqlerr.Batch(102, "Incorrect syntax: expected an integer constant.").Level(15, 1))
}
