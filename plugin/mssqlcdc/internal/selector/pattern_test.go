package selector

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// globMatches is the wildcard rule without a regular expression.
func globMatches(glob, name string, exactCase bool) bool {
	runes := []rune(name)
	// reached[i] tells that the glob so far matches the first i runes.
	reached := make([]bool, len(runes)+1)
	reached[0] = true
	for _, g := range glob {
		next := make([]bool, len(reached))
		next[0] = g == '*' && reached[0]
		for i, r := range runes {
			if g == '*' {
				next[i+1] = next[i] || reached[i+1]
			} else {
				next[i+1] = reached[i] && (g == r || !exactCase && strings.EqualFold(string(g), string(r)))
			}
		}
		reached = next
	}
	return reached[len(runes)]
}

func FuzzOnlyTheStarIsAWildcard(f *testing.F) {
	for _, seed := range [][2]string{
		{"dbo_*", "DBO_a\nb"}, {"a.c", "abc"}, {"a_%", "abc"}, {`a\*(`, `a\x(`}, {"[a-z]+", "b"}, {"È*è", "èÈ"}, {`["]].`, ""}, {" ", " "}, {"\xff", "\uFFFD"},
	} {
		f.Add(seed[0], seed[1], false)
	}
	f.Fuzz(func(t *testing.T, text, name string, exactCase bool) {
		p, err := parsePattern(text)
		if err != nil {
			require.True(t, strings.TrimSpace(text) == "" || 3*len(text) > maxPatternBytes, err)
			return
		}
		require.Equal(t, globMatches(p.text, name, exactCase), p.whole.matches(name, exactCase))
	})
}

func FuzzQuotedPatternsKeepTheirParts(f *testing.F) {
	f.Add("dbo", "t", "T")
	f.Add(" a.b ", `x]."y"`, `x]."y"`)
	f.Add("]", "].[", "].[ ")
	f.Add(`"`, "a*", "a.\n")
	f.Fuzz(func(t *testing.T, schema, table, other string) {
		if !utf8.ValidString(schema) || !utf8.ValidString(table) || len(schema+table) > maxPatternBytes/3 {
			return // no name on a server
		}
		inQuotes := func(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
		for _, text := range []string{sqlserver.Instance{Schema: schema, Table: table}.QuotedTable(), inQuotes(schema) + " . " + inQuotes(table)} {
			p, err := parsePattern(text)
			require.NoError(t, err)
			require.True(t, p.matchesParts(true, schema, table), text)
			require.Equal(t, globMatches(table, other, true), p.matchesParts(true, schema, other), text)
			require.Equal(t, globMatches(schema, other, false), p.matchesParts(false, other, table), text)
		}
	})
}
