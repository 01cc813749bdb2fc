package sqlserver

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

func TestFilterNamesItsColumns(t *testing.T) {
	for text, want := range map[string][]string{
		"1 = 1":                         nil,
		"a in (1, 2.5) or not b = N'x'": {"a", "b"},
		`[select] = "a""b" AND [user] IS NOT NULL`:                     {"select", `a"b`, "user"},
		"CAST(n AS varchar(max)) COLLATE Latin1_General_BIN LIKE 'a%'": {"n"},
		"DATEDIFF(day, day, CONVERT(date, '2020-01-01')) > YEAR(max)":  {"day", "max"},
	} {
		_, columns, err := parseFilter(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, columns, text)
	}
}

func TestFilterDependsOnlyOnTheRow(t *testing.T) {
	for text, cause := range map[string]string{
		"a > DATEADD(day, -1, getdate ())": "calls getdate",
		"a > CURRENT_TIMESTAMP":            "calls CURRENT_TIMESTAMP",
		"User = 'a'":                       "calls User",
		"a = SESSION_CONTEXT(N'tenant')":   "calls SESSION_CONTEXT",
		"RAND() < 0.5":                     "calls RAND",
		"[abs](a) = 1":                     "calls [abs]",
		"dbo.abs(a) = 1":                   "behind dbo",
		"c.a = 1":                          "behind c",
		"a = @@SPID":                       "variable",
		"a IN (select 1)":                  "subquery",
	} {
		assert.ErrorContains(t, CheckFilter(text), cause, text)
	}
}

func TestFilterHashFollowsWhatDecidesTheRows(t *testing.T) {
	hash := func(text, collation string) string {
		s := &Source{recorded: []capturedColumn{{id: 1}}}
		s.shape.live = []liveColumn{{id: 1, name: "a", collation: collation, stored: change.Type{Base: "nvarchar", Length: 8}}}
		require.NoError(t, s.setFilter(text))
		return s.Filter
	}
	first := hash("a = 'x y'", "Latin1_General_CI_AS")
	assert.Equal(t, first, hash(" a='x y' -- note", "Latin1_General_CI_AS"))
	assert.NotEqual(t, first, hash("a = 'x  y'", "Latin1_General_CI_AS"))
	assert.NotEqual(t, first, hash("a = 'x y'", "Latin1_General_CS_AS"))
}

func TestRowIsAloneOnlyIfItsPartnerCannotFollow(t *testing.T) {
	// Each row is a seqval and an operation.
	pair := func(limit int, rows ...[2]uint8) (visited []string) {
		p := pairing{left: limit, visit: func(row *Row) error {
			visited = append(visited, fmt.Sprint(row.Position.Step, row.Alone))
			return nil
		}}
		for _, row := range rows {
			require.NoError(t, p.add(&Row{Position: lsn.Position{LSN: lsn.First, Seq: lsn.LSN{row[0]}, Step: row[1]}}))
		}
		require.NoError(t, p.end())
		return visited
	}
	assert.Equal(t, []string{"3 false", "4 false", "3 true", "4 true", "3 true", "1 false", "3 true"},
		pair(8, [2]uint8{1, 3}, [2]uint8{1, 4}, [2]uint8{2, 3}, [2]uint8{3, 4}, [2]uint8{4, 3}, [2]uint8{5, 1}, [2]uint8{6, 3}))
	assert.Equal(t, []string{"3 true", "3 false"}, pair(2, [2]uint8{1, 3}, [2]uint8{2, 3}), "the limit may have cut the partner off")
}
