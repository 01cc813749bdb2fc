package engine

import (
	"strings"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

var defaultsView = describe("sys", "default_constraints", columnsOf(intType, "parent_object_id", "parent_column_id"),
	columnsOf(sqltype.Sized(sqltype.NVarChar, 4000), "definition"))

// listDefaults shows a definition only to a session with VIEW DEFINITION, as the server does with the text of any object.
func (s *Session) listDefaults() (rows [][]sqltype.Value) {
	for _, t := range s.visibleTables() {
		for _, col := range t.columns {
			if col.defaultValue == nil {
				continue
			}
			definition := sqltype.Null
			if s.allows("VIEW DEFINITION", t, 0) {
				definition = sqltype.FromString("(" + defaultText(col.defaultValue) + ")")
			}
			rows = append(rows, []sqltype.Value{intValue(t.id), intValue(t.columnID(col.slot)), definition})
		}
	}
	return rows
}

// defaultText writes a constant as the server does, with a number in parentheses of its own. It does not reproduce an expression.
func defaultText(node ast.ScalarExpression) string {
	switch node := node.(type) {
	case *ast.ParenthesisExpression:
		return defaultText(node.Expression)
	case *ast.IntegerLiteral:
		return "(" + node.Value + ")"
	case *ast.NumericLiteral:
		return "(" + node.Value + ")"
	case *ast.StringLiteral:
		text := "'" + strings.ReplaceAll(node.Value, "'", "''") + "'"
		if node.IsNational {
			return "N" + text
		}
		return text
	}
	return "expression()"
}
