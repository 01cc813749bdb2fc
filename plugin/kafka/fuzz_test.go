package kafka

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

var legalTopic = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

func FuzzEachTableHasItsOwnLegalTopic(f *testing.F) {
	long := strings.Repeat("x", 128)
	f.Add(uint8(3), "shop", "dbo", "a b", "dbo", "a_b")
	f.Add(uint8(3), "..", "dbo.a", "b", "dbo", "a.b")
	f.Add(uint8(199), "è/${x}", long, long, long, long[1:]+"y")
	f.Fuzz(func(t *testing.T, prefixLength uint8, database, schema, name, otherSchema, otherName string) {
		if strings.Contains(schema+name+otherSchema+otherName, "\x00") {
			return // it parts the names in the hash
		}
		prefix := strings.Repeat("p", 1+int(prefixLength)%maxPrefixLength)
		one, err := newDefaultTopics(prefix, &change.Table{Database: database, Schema: schema, Name: name})
		require.NoError(t, err)
		other, err := newDefaultTopics(prefix, &change.Table{Database: database, Schema: otherSchema, Name: otherName})
		require.NoError(t, err)

		for _, topic := range []string{one.rows, one.notices} {
			require.Regexp(t, legalTopic, topic)
			require.True(t, strings.HasPrefix(topic, prefix+"."), topic)
		}
		require.Equal(t, schema == otherSchema && name == otherName, one.rows == other.rows, one.rows)
		require.NotEqual(t, one.rows, other.notices)
		require.Equal(t, one.notices, other.notices)
	})
}

func FuzzKeyBytesDependOnlyOnTheKey(f *testing.F) {
	f.Add("id", "a")
	f.Add(`a.*"`, "è<&>\u2028😀\"\\\n\b\x00\x1f")
	f.Fuzz(func(t *testing.T, column, value string) {
		column, value = strings.ToValidUTF8(column, "\uFFFD"), strings.ToValidUTF8(value, "\uFFFD")
		table, row := tableOf("t", change.FlatRow, column), map[string]any{column: value}
		keyOf := func(message *service.Message) string {
			entries, err := entriesOf(t, "", message)
			require.NoError(t, err)
			return string(entries[0].Key)
		}
		text, err := json.Marshal(row)
		require.NoError(t, err)
		structured := messageOf(table, change.Insert, "")
		structured.SetStructured(row)

		key := keyOf(messageOf(table, change.Insert, string(text)))
		require.JSONEq(t, string(text), key)
		require.Equal(t, key, keyOf(structured))
		require.Equal(t, key, keyOf(messageOf(table, change.Insert, key)), "text that is escaped another way")
	})
}
