package syntax

import (
	"reflect"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/sqlc-dev/teesql/ast"
	"github.com/sqlc-dev/teesql/parser"
)

// teesql takes COLLATE after only some expressions, and drops it after others. So it is lifted out of
// the text before parsing, and put back on the tree afterwards.

var characterTypes = wordSet("CHAR VARCHAR NCHAR NVARCHAR CHARACTER VARYING")

// liftCollations blanks each COLLATE that follows an expression, and notes it by where that expression ends.
func liftCollations(text string, tokens []token) (string, []token, map[int]string) {
	collations, blanked, kept := map[int]string{}, []byte(text), tokens[:0:0]
	for i := 0; i < len(tokens); i++ {
		t := tokens[i]
		kept = append(kept, t)
		if i > 0 && i+2 < len(tokens) && strings.EqualFold(tokens[i+1].Literal, "COLLATE") && endsExpression(tokens[:i+1]) {
			collations[t.offset+len(utf16.Encode([]rune(t.Literal)))] = tokens[i+2].Literal
			for _, lifted := range tokens[i+1 : i+3] {
				copy(blanked[lifted.Pos:], strings.Repeat(" ", len(lifted.Literal)))
			}
			i += 2
		}
	}
	return string(blanked), kept, collations
}

// endsExpression tells an expression from the definition of a column or a database.
func endsExpression(tokens []token) bool {
	last := len(tokens) - 1
	if tokens[last].Type == parser.TokenRParen {
		return last < 3 || tokens[last-2].Type != parser.TokenLParen || !characterTypes[strings.ToUpper(strings.Trim(tokens[last-3].Literal, "[]"))]
	}
	word, previous := strings.ToUpper(tokens[last].Literal), strings.ToUpper(tokens[last-1].Literal)
	if slices.Contains([]string{"NULL", "KEY", "UNIQUE"}, word) {
		return false
	}
	return word == "END" || strings.ContainsAny(previous[:1], "(,.=<>+") || reservedWords[previous] && previous != "DATABASE"
}

// attachCollation is called for children before their parents, so the innermost expression gets it.
func (c *checker) attachCollation(node spanned) {
	end := node.Frag().EndOffset()
	name, lifted := c.collations[end]
	expression, isExpression := node.(ast.ScalarExpression)
	if _, isName := node.(*ast.Identifier); !lifted || !isExpression || isName {
		return
	}
	delete(c.collations, end)
	if field := reflect.ValueOf(node).Elem().FieldByName("Collation"); field.IsValid() {
		field.Set(reflect.ValueOf(&ast.Identifier{Value: name}))
	} else {
		c.batch.Collations[expression] = name
	}
}
