package sqlserver

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConditionReachesTheServerWithoutComments(t *testing.T) {
	for text, want := range map[string]string{
		"TenantID = 7":                        "(TenantID = 7)",
		" a<=1.5e-3\n\tOR b = 0x1F -- why)":   "(a<=1.5e-3 OR b = 0x1F)",
		"a = N'it''s ); -- /*'":               "(a = N'it''s ); -- /*')",
		`[a]]) --] = "b)""" /* ') */ AND 1=1`: `([a]]) --] = "b)""" AND 1=1)`,
		"a = 1 -/**/- 2":                      "(a = 1 - - 2)",
		"größe IN (SELECT x FROM dbo.t)":      "(größe IN (SELECT x FROM dbo.t))",
	} {
		parsed, err := parseCondition(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, parsed.String())
	}
}

func TestConditionMustBeOneExpression(t *testing.T) {
	for text, cause := range map[string]string{
		"":                           "empty",
		"-- a = 1":                   "empty",
		"WHERE a = 1":                "starts with WHERE",
		"a = 1) OR (1 = 1":           "closes nothing",
		"(a = 1":                     "not closed",
		"a = 1 /* ( */ )":            "closes nothing",
		"a = '(' )":                  "closes nothing",
		"a = 1; SELECT 1":            "semicolon",
		"a = 1 drop TABLE t":         "the word drop",
		"a = 1EXEC p":                "not a number",
		"a = 'b":                     "partner",
		"a = 'b''":                   "partner",
		"[a]] = 1":                   "partner",
		`"a = 1`:                     "partner",
		"a = 1 /* b":                 "comment",
		"a = 1 /* /* */ ' */ ) --'":  "comment",
		"a = @from":                  "variable",
		"a = ‘b’":                    "straight quotes",
		"a = {fn now()}":             "does not take",
		"a = 1\x00":                  "UTF-8",
		"a = '\xff'":                 "UTF-8",
		"a IN (OPENQUERY(s, 'any'))": "only reads",
	} {
		assert.ErrorContains(t, CheckCondition(text), cause, text)
	}
}

// FuzzCondition reads what would be sent as the server does, character by character.
func FuzzCondition(f *testing.F) {
	for _, seed := range []string{"a = 'b'')'", "[a]])] = 1 --)", "(a) /*/ ) */", `")" = 1`, "a -\n- b / * c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := parseCondition(text)
		if err != nil {
			return
		}
		sent, depth := parsed.String(), 0
		for i := 0; i < len(sent); i++ {
			require.True(t, i == 0 || depth > 0, sent)
			require.False(t, sent[i] == ';' || strings.HasPrefix(sent[i:], "--") || strings.HasPrefix(sent[i:], "/*"), sent)
			depth += map[byte]int{'(': 1, ')': -1}[sent[i]]
			if closer, quotes := map[byte]byte{'\'': '\'', '"': '"', '[': ']'}[sent[i]]; quotes {
				for i++; sent[i] != closer || sent[i+1] == closer; i++ {
					if sent[i] == closer {
						i++
					}
				}
			}
		}
		require.Zero(t, depth, sent)
	})
}

func TestWhereNarrowsOnlyTheCopy(t *testing.T) {
	table := &Source{Instance: Instance{Schema: "dbo", Table: "t"}, Path: SourceTable}
	assert.Equal(t, "[dbo].[t] AS c WHERE (a = 1 OR b = 2) AND (d > 3)", table.Where("a = 1 OR b = 2").Where("d > 3").wantedRows())
	assert.Equal(t, "[dbo].[t] AS c", table.wantedRows())

	bad := table.Where("1 = 1) OR (1 = 1")
	require.ErrorContains(t, new(Client).TryCondition(t.Context(), bad), "closes nothing")
	assert.ErrorContains(t, bad.readTable(t.Context(), tableRead{}, nil), "closes nothing")
}
