package sqlserver

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// A row filter is put to the table's rows and, at other times, to each old and new row in the change table.
// A copy stays equal only if a row gets the same answer every time. This file refuses the filters of which that is not sure.

var (
	filterKeywords = strings.Fields(`AND AS BETWEEN CASE COLLATE DISTINCT ELSE END ESCAPE FROM IN IS LIKE NOT NULL OR THEN WHEN`)
	// sessionValues are functions without parentheses. They win over a column of the same name.
	sessionValues = strings.Fields(`CURRENT_DATE CURRENT_TIMESTAMP CURRENT_USER SESSION_USER SYSTEM_USER USER`)
	// wordFirstFunctions take a type or a part of a date as their first argument.
	wordFirstFunctions = strings.Fields(`CONVERT DATEADD DATEDIFF DATEDIFF_BIG DATEPART DATETRUNC TRY_CONVERT`)
	// filterFunctions depend on nothing but their arguments.
	filterFunctions = append(strings.Fields(`ABS ASCII BINARY_CHECKSUM CAST CEILING CHAR CHARINDEX CHECKSUM CHOOSE COALESCE CONCAT CONCAT_WS
		DATALENGTH DATEFROMPARTS DAY EOMONTH FLOOR GREATEST HASHBYTES IIF ISJSON ISNULL ISNUMERIC JSON_QUERY JSON_VALUE LEAST LEFT LEN LOWER LTRIM
		MONTH NCHAR NULLIF PATINDEX POWER REPLACE REPLICATE REVERSE RIGHT ROUND RTRIM SIGN SQRT STR STUFF SUBSTRING SWITCHOFFSET TODATETIMEOFFSET
		TRANSLATE TRIM TRY_CAST UNICODE UPPER YEAR`), wordFirstFunctions...)
)

// CheckFilter is CheckCondition for a row filter, whose answer must depend on nothing but the row.
func CheckFilter(text string) error {
	_, _, err := parseFilter(text)
	return err
}

// parseFilter also returns the names of the columns that the filter uses.
func parseFilter(text string) (parsed condition, columns []string, err error) {
	if parsed, err = parseCondition(text); err != nil {
		return nil, nil, err
	}
	word := func(i int) string {
		if i < 0 || i >= len(parsed) {
			return ""
		}
		return strings.ToUpper(parsed[i].text)
	}
	for i, token := range parsed {
		before, this, after := word(i-1), word(i), word(i+1)
		isLength := this == "MAX" && slices.Contains([]string{"VARCHAR", "NVARCHAR", "VARBINARY"}, word(i-2))
		isArgumentWord := before == "(" && (isLength || slices.Contains(wordFirstFunctions, word(i-2)))
		switch {
		case this == "SELECT", this == "EXISTS":
			return nil, nil, errors.New("the condition has a subquery, whose answer can change without a change to the row. List the values, as in TenantID IN (7, 8)")
		case !isName(token.text), slices.Contains(filterKeywords, this):
		case after == ".", after == ":":
			return nil, nil, fmt.Errorf("the condition has a name or a method behind %s. Use only the table's columns, by their own names", token.text)
		case this == "N" && strings.HasPrefix(after, "'"), before == "AS", before == "COLLATE", isArgumentWord:
		case after == "(" && slices.Contains(filterFunctions, this):
		case after == "(", slices.Contains(sessionValues, this):
			return nil, nil, fmt.Errorf("the condition calls %s, which is not known to give a row the same answer every time. "+
				"Write a fixed value instead; if it is a column, put it in [brackets]", token.text)
		default:
			columns = append(columns, unquoteName(token.text))
		}
	}
	return parsed, columns, nil
}

// applyFilter narrows a Source that has its columns to its entry in row_filters, if it has one.
func (c *Client) applyFilter(ctx context.Context, s *Source) error {
	if s.options.Filter == nil {
		return nil
	}
	text, declared := s.options.Filter(s.Instance)
	if !declared {
		return nil
	}
	if err := s.setFilter(text); err != nil {
		return stop.Faultf("row_filters: %s.%s: %v.", s.Schema, s.Table, err)
	}
	err := c.TryCondition(ctx, s)
	if stop.Is(err) {
		return stop.Faultf("row_filters: %v", err)
	}
	return err
}

// ErrNetFilter is why a net mode takes no row filter.
var ErrNetFilter = errors.New("net changes have no old rows, so a row that is updated out of the filter would stay in the copy; use mode: all")

func (s *Source) setFilter(text string) error {
	if s.options.Path == Net {
		return ErrNetFilter
	}
	parsed, names, err := parseFilter(text)
	if err != nil {
		return err
	}
	digest := sha256.New()
	for _, token := range parsed {
		fmt.Fprintf(digest, "%q", token.text)
	}
	for _, name := range names {
		column, err := s.filterColumn(name)
		if err != nil {
			return err
		}
		s.filterColumns = append(s.filterColumns, column.id)
		// ALTER COLUMN can change which rows match. The types of the columns in messages are watched anyway.
		fmt.Fprintf(digest, "%d%q", column.id, column.collation)
		if slices.Contains(s.Excluded, column.name) {
			fmt.Fprintf(digest, "%q", column.stored.Base)
		}
	}
	s.conditions, s.Filter = []string{parsed.String()}, fmt.Sprintf("%x", digest.Sum(nil)[:8])
	return nil
}

// filterColumn finds a column that a filter names, and fails unless every change row has its value.
func (s *Source) filterColumn(name string) (liveColumn, error) {
	i := slices.IndexFunc(s.shape.live, func(c liveColumn) bool { return c.name == name })
	if i < 0 {
		i = slices.IndexFunc(s.shape.live, func(c liveColumn) bool { return strings.EqualFold(c.name, name) })
	}
	if i < 0 {
		return liveColumn{}, fmt.Errorf("the table has no column %s. Correct the condition, with text in 'single quotes'. "+
			"If the entry is a pattern, give this table one of its own; 1 = 1 takes every row", name)
	}
	column := s.shape.live[i]
	switch {
	case column.computed:
		return column, fmt.Errorf("CDC does not record the computed column %s. Write its formula in the condition instead", column.name)
	case !slices.ContainsFunc(s.recorded, func(c capturedColumn) bool { return c.id == column.id }):
		return column, fmt.Errorf("the capture instance %s lacks the column %s. Filter on another, until this pipeline has moved to an instance that has it",
			s.Name, column.name)
	case column.stored.IsLegacyLOB(), keptOnlyIfChanged(column.stored):
		return column, fmt.Errorf("the old row of an update lacks the large column %s, so it is unknown whether the row met the condition before. "+
			"Filter on a column that is not (max), text, ntext, image, xml, json, vector or spatial", column.name)
	}
	return column, nil
}

// keptOnlyIfChanged reports whether an update's old row may hold NULL in place of a value that has not changed.
func keptOnlyIfChanged(t change.Type) bool {
	large := slices.Contains([]change.Kind{change.KindXML, change.KindJSON, change.KindVector, change.KindSpatial}, t.Kind())
	return large || t.Length == change.Max && !t.IsLegacyLOB()
}
