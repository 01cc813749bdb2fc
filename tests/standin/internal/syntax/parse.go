// Package syntax parses T-SQL with teesql and refuses what that parser lets through or drops.
package syntax

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/sqlc-dev/teesql/ast"
	"github.com/sqlc-dev/teesql/parser"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
)

// Batch is a parsed batch.
type Batch struct {
	text       string
	Statements []ast.Statement
	// Declarations has every DECLARE, since a variable's scope is the batch whatever branch declares it.
	Declarations []*ast.DeclareVariableElement
	// Collations has the COLLATE clauses of the expressions that have no place for one in teesql's tree.
	Collations map[ast.ScalarExpression]string
}

type token struct {
	parser.Token
	offset int // in UTF-16 units, as the tree counts
}

func incorrect(near string) *sqlerr.Error {
	return sqlerr.Batch(102, "Incorrect syntax near '%s'.", near).Level(15, 1)
}

// Parse parses a batch, or raises a syntax error.
func Parse(original string) *Batch {
	text, tokens, collations := liftCollations(respell(original, tokenize(original)))
	batch := &Batch{text: original, Statements: parseStatements(text), Collations: map[ast.ScalarExpression]string{}}
	checker := checker{batch: batch, tokens: tokens, collations: collations}
	checker.check(len(text))
	return batch
}

// Text gives a statement as it was written.
func (b *Batch) Text(node ast.Statement) string {
	span, units := node.(spanned).Frag(), utf16.Encode([]rune(b.text))
	return string(utf16.Decode(units[span.StartOffset:min(span.EndOffset(), len(units))]))
}

// Parameters parses the declarations that are passed to sp_executesql.
func Parameters(text string) []*ast.ProcedureParameter {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	if statements := parseStatements("CREATE PROCEDURE p " + text + " AS RETURN"); len(statements) == 1 {
		if procedure, ok := statements[0].(*ast.CreateProcedureStatement); ok && procedure.StatementList != nil {
			return procedure.Parameters
		}
	}
	panic(incorrect(text))
}

// NameParts splits a name such as [dbo].[t] that was given as a string.
func NameParts(name string) []string { return splitNames(name, ".") }

// NameList splits a list of names such as "a, [b c]".
func NameList(list string) []string {
	return slices.DeleteFunc(splitNames(list, ", \t\r\n"), func(name string) bool { return name == "" })
}

func splitNames(name, separators string) []string {
	var parts []string
	var part strings.Builder
	var closer byte
	for i := 0; i < len(name); i++ {
		switch c := name[i]; {
		case closer != 0 && c == closer && strings.HasPrefix(name[i+1:], string(closer)):
			part.WriteByte(c)
			i++
		case closer != 0 && c == closer:
			closer = 0
		case closer == 0 && c == '[':
			closer = ']'
		case closer == 0 && c == '"':
			closer = c
		case closer == 0 && strings.IndexByte(separators, c) >= 0:
			parts = append(parts, part.String())
			part.Reset()
		default:
			part.WriteByte(c)
		}
	}
	return append(parts, part.String())
}

// respell blanks two optional pieces that teesql stumbles on: the N of DISK = N'...' and the WORK of COMMIT WORK.
func respell(text string, tokens []token) (string, []token) {
	blanked := []byte(text)
	follows := func(i int, word string) bool { return i >= 0 && strings.EqualFold(tokens[i].Literal, word) }
	for i, t := range tokens {
		switch {
		case t.Type == parser.TokenNationalString && follows(i-1, "=") && follows(i-2, "DISK") && (follows(i-3, "TO") || follows(i-3, "FROM")):
			blanked[t.Pos] = ' '
		case follows(i, "WORK") && (follows(i-1, "COMMIT") || follows(i-1, "ROLLBACK")):
			copy(blanked[t.Pos:], "    ")
		}
	}
	if string(blanked) == text {
		return text, tokens
	}
	return string(blanked), tokenize(string(blanked))
}

func parseStatements(text string) []ast.Statement {
	script, err := parser.Parse(context.Background(), strings.NewReader(text))
	switch {
	case err != nil:
		panic(sqlerr.Batch(102, "Incorrect syntax: %v.", err).Level(15, 1))
	case len(script.Batches) > 1 || script.TrailingGoCount > 0:
		panic(incorrect("GO"))
	case len(script.Batches) == 0:
		return nil
	}
	return script.Batches[0].Statements
}

func tokenize(text string) []token {
	var tokens []token
	lexer, position, offset, depth := parser.NewLexer(text), 0, 0, 0
	for t := lexer.NextToken(); t.Type != parser.TokenEOF; t = lexer.NextToken() {
		for _, r := range text[position:t.Pos] {
			offset += utf16.RuneLen(r)
		}
		position = t.Pos
		tokens = append(tokens, token{t, offset})
		switch t.Type {
		case parser.TokenLParen:
			depth++
		case parser.TokenRParen:
			depth--
		case parser.TokenString, parser.TokenNationalString:
			if strings.Count(t.Literal, "'")%2 != 0 {
				panic(sqlerr.Batch(105, "Unclosed quotation mark after the character string %s.", t.Literal).Level(15, 1))
			}
		}
		if depth < 0 || t.Literal[0] == '[' && strings.Count(t.Literal, "]")%2 == 0 {
			panic(incorrect(t.Literal))
		}
	}
	if depth != 0 {
		panic(incorrect(tokens[len(tokens)-1].Literal))
	}
	return tokens
}

// Fingerprint is equal for expressions that differ only in spacing, quoting and the case of names.
func Fingerprint(node ast.ScalarExpression) string {
	var text strings.Builder
	fingerprint(&text, reflect.ValueOf(node))
	return text.String()
}

func fingerprint(text *strings.Builder, v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		fingerprint(text, v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			fingerprint(text, v.Index(i))
		}
	case reflect.String:
		text.WriteString(v.String() + ",")
	case reflect.Struct:
		if name, ok := v.Interface().(ast.Identifier); ok {
			text.WriteString(strings.ToLower(name.Value) + ",")
			return
		}
		text.WriteString(v.Type().Name() + "(")
		for i := range v.NumField() {
			fingerprint(text, v.Field(i))
		}
		text.WriteString(")")
	}
}
