package sqlserver

import (
	"context"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A column that an instance lacks was either added later, or left out on purpose, and we must never advise to capture
// one of the second kind. Column ids only grow, so any below a captured one was left out. For those above, the instance's
// DDL history decides. Where it does not tell, a column counts as left out.

// noneAdded is the id of the first added column if there is none.
const noneAdded = math.MaxInt64

// undecided returns the live columns that come after every captured one, and are not known to be added.
func (s *Source) undecided() (columns []liveColumn) {
	var last int64
	for _, column := range s.recorded {
		last = max(last, column.id)
	}
	for _, column := range s.shape.live {
		if column.id > last && column.id < s.firstAdded {
			columns = append(columns, column)
		}
	}
	return columns
}

// findFirstAdded returns the lowest id of a column that the history shows to be newer than the instance.
func (c *Client) findFirstAdded(ctx context.Context, s *Source) (first int64, err error) {
	first, undecided := s.firstAdded, s.undecided()
	if len(undecided) == 0 {
		return first, nil
	}
	const text = `EXEC sys.sp_cdc_get_ddl_history @capture_instance = @instance;`
	err = ask(ctx, c.readers, text, args(arg("instance", s.Name)), func(r *reply) error {
		for r.next() {
			// Some servers copy the history of an older instance. Cleanup moves Start, and the time is in whole minutes.
			afterStart := !s.Start.IsZero() && !r.lsn(5).Less(s.Start)
			if !afterStart && !field[time.Time](r, 6).After(s.Created.Add(time.Minute)) {
				continue
			}
			names := addedNames(field[string](r, 4))
			for _, column := range undecided {
				if slices.Contains(names, column.name) {
					first = min(first, column.id)
				}
			}
		}
		return nil
	})
	if Refused(err) {
		return s.firstAdded, nil // only a warning depends on it
	}
	return first, err
}

// noticeAdded fails with ErrSchemaChanged once the history shows a column to be added. The catalog has a column before
// capture has put it in the history, so Describe can be too early. The longer it has not shown up, the less often this asks.
func (c *Client) noticeAdded(ctx context.Context, s *Source) error {
	age := time.Since(s.described)
	if age < time.Duration(s.nextHistoryAge.Load()) {
		return nil
	}
	s.nextHistoryAge.Store(int64(age + age/10))
	return c.checkAdded(ctx, s)
}

func (c *Client) checkAdded(ctx context.Context, s *Source) error {
	first, err := c.findFirstAdded(ctx, s)
	if err == nil && first != s.firstAdded {
		return ErrSchemaChanged
	}
	return err
}

// sqlToken matches a comment, a string, a quoted name, a word or one other character.
var sqlToken = regexp.MustCompile(`(?s)--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|\[(?:[^\]]|\]\])*\]|"(?:[^"]|"")*"|[\pL\pN\pM_@#$]+|\S`)

// addedNames returns the first word of each item in the list of an ALTER TABLE … ADD. For a column, that is its name.
func addedNames(statement string) (names []string) {
	depth, inList, startsItem := 0, false, false
	for _, token := range sqlToken.FindAllString(statement, -1) {
		switch {
		case strings.HasPrefix(token, "--"), strings.HasPrefix(token, "/*"):
		case startsItem:
			names, startsItem = append(names, unquoteName(token)), false
		case token == "(":
			depth++
		case token == ")":
			depth--
		case depth > 0:
		case token == ";", strings.EqualFold(token, "ALTER"), strings.EqualFold(token, "DROP"):
			inList = false
		case strings.EqualFold(token, "ADD"):
			inList, startsItem = true, true
		case token == ",":
			startsItem = inList
		}
	}
	return names
}

func unquoteName(token string) string {
	if len(token) < 2 || token[0] != '[' && token[0] != '"' {
		return token
	}
	mark := token[len(token)-1:]
	return strings.ReplaceAll(token[1:len(token)-1], mark+mark, mark)
}
