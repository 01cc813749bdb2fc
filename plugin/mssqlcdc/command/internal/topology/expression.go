package topology

import (
	"regexp"
	"strings"
)

// Bloblang does not tell which parts of a message a query reads. These patterns
// recognise the plain forms; whatever else is in a query counts as unknown.
var (
	tableName     = reference("table|database_schema|database", "(?:table|database)")
	operation     = reference("operation", "op")
	rowKey        = regexp.MustCompile(`\bthis\.key\b`)
	constants     = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\.\w+|\b(?:true|false|null)\b`)
	anyReference  = regexp.MustCompile(`[\pL@$]`)
	interpolation = regexp.MustCompile(`\$\{!([^}]*)\}`)
)

// reference matches the ways to read some metadata keys, and a field of the body.
func reference(keys, field string) *regexp.Regexp {
	return regexp.MustCompile(`@(?:` + keys + `)\b|\bmeta(?:data)?\("(?:` + keys + `)"\)|\bthis\.` + field + `\b|\bjson\("` + field + `"\)`)
}

func readsOnly(query string, known ...*regexp.Regexp) bool {
	for _, pattern := range append(known, constants) {
		query = pattern.ReplaceAllString(query, "")
	}
	return !anyReference.MatchString(query)
}

// readsOnlyTheRowsName reports whether a query gives the same for all changes of one row.
func readsOnlyTheRowsName(query string) bool { return readsOnly(query, tableName, rowKey) }

// expressionsIn returns the queries of an interpolated string.
func expressionsIn(text string) string {
	var queries []string
	for _, match := range interpolation.FindAllStringSubmatch(text, -1) {
		queries = append(queries, match[1])
	}
	return strings.Join(queries, " ")
}
