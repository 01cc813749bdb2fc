package sqlserver

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// A condition is the only T-SQL that users write for us. The server gets its tokens, without comments and inside
// parentheses, where no statement can begin. So all that must be proved here is that those parentheses hold.

// condition is a checked T-SQL condition.
type condition []token

type token struct {
	text string
	// spaced tells that a space or a comment came before it. N'a' and <= mean something else with one.
	spaced bool
}

// statementWords belong to no condition, not even through a subquery. OPENQUERY and its like run statements elsewhere.
var statementWords = strings.Fields(`ALTER BACKUP BEGIN COMMIT CREATE DBCC DECLARE DELETE DENY DROP EXEC EXECUTE GRANT INSERT INTO KILL
	OPENDATASOURCE OPENQUERY OPENROWSET RESTORE REVOKE ROLLBACK SET SHUTDOWN TRUNCATE UPDATE USE WAITFOR`)

// numberPart matches a number, or what is left of one between its point and the sign of its exponent.
var numberPart = regexp.MustCompile(`^(\$?\d+([eE]\d*)?|0[xX][[:xdigit:]]*)$`)

const operators = "+-*/%&|^~=<>!(),.:"

// CheckCondition fails unless the text is one expression, which cannot reach out of the parentheses that it is put in.
// Whether it is valid T-SQL is for TryCondition to say.
func CheckCondition(text string) error {
	_, err := parseCondition(text)
	return err
}

func parseCondition(text string) (parsed condition, err error) {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return nil, errors.New("the condition is not plain UTF-8 text")
	}
	depth, end := 0, 0
	for _, at := range sqlToken.FindAllStringIndex(text, -1) {
		word := text[at[0]:at[1]]
		switch {
		case strings.HasPrefix(word, "--"):
			continue
		case strings.HasPrefix(word, "/*") && !strings.Contains(word[2:], "/*"):
			continue
		case strings.HasPrefix(text[at[0]:], "/*"):
			return nil, errors.New("the condition has a /* comment that is nested or not closed. Take it out")
		case word == "(":
			depth++
		case word == ")" && depth == 0:
			return nil, errors.New("the condition has a ) that closes nothing. Balance its parentheses")
		case word == ")":
			depth--
		}
		if err := checkToken(word); err != nil {
			return nil, err
		}
		parsed = append(parsed, token{text: word, spaced: at[0] > end})
		end = at[1]
	}
	switch {
	case depth > 0:
		return nil, errors.New("the condition has a ( that is not closed. Balance its parentheses")
	case len(parsed) == 0:
		return nil, errors.New("the condition is empty. Write what would follow WHERE, such as TenantID = 7")
	case strings.EqualFold(parsed[0].text, "WHERE"):
		return nil, errors.New("the condition starts with WHERE. Write only what follows it")
	}
	return parsed, nil
}

func checkToken(word string) error {
	first, _ := utf8.DecodeRuneInString(word)
	switch {
	case word == "'", word == `"`, word == "[", word == "]":
		return fmt.Errorf("the condition has a %s without its partner. Close it; inside a string, write ' twice", word)
	case word == ";":
		return errors.New("the condition has a semicolon. Write one expression, such as TenantID = 7")
	case first == '@':
		return fmt.Errorf("the condition uses the variable %s. Write its value instead", word)
	case slices.Contains(statementWords, strings.ToUpper(word)):
		return fmt.Errorf("the condition has the word %s, but must be one expression that only reads. If that is a column's name, write [%[1]s]", word)
	case unicode.IsDigit(first) && !numberPart.MatchString(word):
		// The server reads 1EXEC as two words.
		return fmt.Errorf("the condition has %s, which is not a number. Put a name in [brackets], and text in 'quotes'", word)
	case isName(word), numberPart.MatchString(word), first == '\'', strings.ContainsRune(operators, first):
		return nil
	}
	return fmt.Errorf("the condition has %q, which T-SQL does not take there. Put a name in [brackets], and text in 'straight quotes'", word)
}

// isName reports whether a token is a keyword or a name, quoted or not.
func isName(word string) bool {
	first, _ := utf8.DecodeRuneInString(word)
	return unicode.IsLetter(first) || strings.ContainsRune(`_["`, first)
}

// String returns the condition in parentheses.
func (c condition) String() string {
	var text strings.Builder
	for i, token := range c {
		if token.spaced && i > 0 {
			text.WriteByte(' ')
		}
		text.WriteString(token.text)
	}
	return "(" + text.String() + ")"
}

// Where returns a copy of a Source from DescribeTable that has only the rows which also meet the condition.
// If CheckCondition refuses it, so does every read of the copy.
func (s *Source) Where(text string) *Source {
	narrowed := *s
	parsed, err := parseCondition(text)
	if err != nil {
		narrowed.badCondition = stop.Faultf("%s.%s: %v.", s.Schema, s.Table, err)
		parsed = condition{{text: "1 = 0"}}
	}
	narrowed.conditions = append(slices.Clone(s.conditions), parsed.String())
	return &narrowed
}

// TryCondition has the server compile the source's conditions. It reads no row.
func (c *Client) TryCondition(ctx context.Context, s *Source) error {
	if s.badCondition != nil || len(s.conditions) == 0 {
		return s.badCondition
	}
	text := "SELECT TOP (0) 1 FROM " + s.wantedRows() + ";"
	err := ask(ctx, c.readers, text, s.args(lsn.Before(s.Start), s.Start), func(*reply) error { return nil })
	refused, isRefusal := errors.AsType[statementError](err)
	if !isRefusal {
		return s.named(err)
	}
	remedy := "Correct it: it must be valid behind SELECT * FROM " + s.QuotedTable() + " AS c WHERE"
	if raised(err, errDenied, errColumnDenied) {
		remedy = "Grant " + QuoteName(s.Database.User) + " the right to read what it names"
	}
	return stop.Faultf("%s.%s: the server refuses the condition %s: %s. %s.", s.Schema, s.Table, s.condition(), refused.refusal, remedy)
}

// condition returns all that a row must meet.
func (s *Source) condition() string { return strings.Join(s.conditions, " AND ") }

// wantedRows is rangeRows with the source's conditions.
func (s *Source) wantedRows() string { return s.narrow(s.rangeRows(), s.Path == ChangeTable) }

// wantedChanges is changeRows with the source's conditions.
func (s *Source) wantedChanges() string { return s.narrow(s.changeRows(), s.Path == ChangeTable) }

// narrow adds the source's conditions to a FROM clause.
func (s *Source) narrow(rows string, hasWhere bool) string {
	switch {
	case len(s.conditions) == 0:
		return rows
	case hasWhere:
		return rows + " AND " + s.condition()
	}
	return rows + " WHERE " + s.condition()
}

// valueErrors are those of an expression that cannot be worked out for some row. Several quote the value.
var valueErrors = []int32{220, 232, 235, 241, 242, 244, 245, 248, 295, 517, 535, 536, 537, 3623, 8114, 8115, 8134, 8169, 9807, 13609}

// explainFailedCondition returns nil unless a condition failed on a row. It leaves out the server's text, which may hold that row's value.
func (s *Source) explainFailedCondition(err error) error {
	refused, isRefusal := errors.AsType[statementError](err)
	if !isRefusal || len(s.conditions) == 0 || !refused.refusal.has(valueErrors...) {
		return nil
	}
	return stop.Faultf("%s.%s: the condition %s fails on one of the rows (Msg %d), as by a conversion, an overflow or a division by zero. "+
		"Write it so that it has an answer for every row: compare text with text, and use TRY_CAST and NULLIF.",
		s.Schema, s.Table, s.condition(), refused.refusal.Number)
}
