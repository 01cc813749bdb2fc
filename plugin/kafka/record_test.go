package kafka

import (
	"errors"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func entriesOf(t *testing.T, fields string, batch ...*service.Message) ([]entry, error) {
	parsed, err := spec().ParseYAML("brokers: []\n"+fields, nil)
	require.NoError(t, err)
	reader := conf.NewReader(parsed)
	r := readRecorder(reader)
	require.NoError(t, reader.Err())
	entries, _, err := r.entries(t.Context(), batch)
	return entries, err
}

func mapped(t *testing.T, message *service.Message, mapping string) *service.Message {
	executor, err := bloblang.Parse(mapping)
	require.NoError(t, err)
	result, err := message.BloblangQuery(executor)
	require.NoError(t, err)
	return result
}

func TestKeyBytesAreTheSameAfterAMapping(t *testing.T) {
	const (
		text = `"è<&>` + "\u2028😀" + `\"\\\n\u0008\u001f"`
		row  = `{"a.*\"":` + text + `,"v":1,"z":9223372036854775807}`
		want = `{"z":9223372036854775807,"a.*\"":"è<&>` + "\u2028😀" + `\"\\\n\b\u001F"}`
	)
	emoji := map[change.Format]string{change.Envelope: "😀", change.FlatRow: "😀", change.Debezium: `\uD83D\uDE00`}
	for format, body := range map[change.Format]string{
		change.FlatRow:  row,
		change.Debezium: `{"before":` + row + `,"after":null}`,
		change.Envelope: `{"op":"delete","position":"1","key":{"z":9223372036854775807,"a.*\"":` + text + `}}`,
	} {
		fresh := func() *service.Message { return messageOf(tableOf("t", format, "z", `a.*"`), change.Delete, body) }
		entries, err := entriesOf(t, "", fresh(), mapped(t, fresh(), "root = this"), mapped(t, fresh(), "root = this.format_json()"))
		require.NoError(t, err)
		require.Len(t, entries, 6)
		for i, e := range entries {
			assert.Equal(t, strings.Replace(want, "😀", emoji[format], 1), string(e.Key), format)
			assert.Equal(t, i%2 == 1, e.Value == nil, "a tombstone follows each delete")
		}
	}
}

func TestKeyFollowsMasksAndRenames(t *testing.T) {
	debezium := messageOf(tableOf("t", change.Debezium, "email"), change.Update, `{"before":{"email":"a@b"},"after":{"email":"a@b"}}`)
	envelope := messageOf(tableOf("t", change.Envelope, "b", "c"), change.Insert, `{"op":"insert","position":"1","key":{"a":1,"c":2},"after":{}}`)
	entries, err := entriesOf(t, "", mapped(t, debezium, `root.after.email = "masked"`), envelope)
	require.NoError(t, err)
	assert.Equal(t, []string{`{"email":"masked"}`, `{"c":2,"a":1}`}, []string{string(entries[0].Key), string(entries[1].Key)})
}

func TestOwnTopicAndKey(t *testing.T) {
	message := messageOf(tableOf("t", change.Envelope, "id"), change.Delete, "not JSON")
	entries, err := entriesOf(t, "topic: x.${! @table }\nkey: ${! content().slice(0, 3) }\ntombstones: false", message)
	require.NoError(t, err)
	require.Len(t, entries, 1)
	assert.Equal(t, kgo.Record{
		Topic: "x.t", Key: []byte("not"), Value: []byte("not JSON"),
		Headers: []kgo.RecordHeader{{Key: "operation", Value: []byte("delete")}, {Key: "table", Value: []byte("t")}},
	}, entries[0].Record)
}

func TestUnusableMessagesAreRejectedWithoutTheirValues(t *testing.T) {
	row := func(op change.Op, body string) *service.Message {
		return messageOf(tableOf("t", change.FlatRow, "id"), op, body)
	}
	const good = `{"id":"top secret"}`
	failed, unordered := row(change.Insert, good), tableOf("t", change.FlatRow, "id")
	failed.SetError(errors.New("no mask"))
	unordered.Stream.Unordered = true

	for _, each := range []struct {
		fields  string
		message *service.Message
		want    string
	}{
		{"", failed, "a processor failed"},
		{"", row(change.Insert, `{"v":"top secret"}`), `lacks the key column "id"`},
		{"", mapped(t, row(change.Insert, good), "root.v = this.id"), `lacks the key column "id"`},
		{"", messageOf(tableOf("t", change.Debezium, "id"), change.Delete, good), `lacks the key column "before.id"`},
		{"", messageOf(tableOf("t", change.Envelope, "id", "n"), change.Delete, `{"op":"delete","position":"1","key":`+good+`}`), "has lost a column of (id, n)"},
		{"", row(change.Insert, good+"\n"+good), "no longer JSON"},
		{"", row(change.Insert, ""), "the message is empty"},
		{"key: k", mapped(t, row(change.Insert, good), `root.f = "NaN".number()`), "JSON cannot hold"},
		{"key: k", row("", good), "operation metadata"},
		{"", row("", good), "operation metadata"},
		{"", messageOf(unordered, change.Insert, good), "allow_unordered"},
		{"topic: ${! this.id }", row(change.Insert, good), "topic does not give a topic name"},
		{"topic: ${! this.id + 1 }", row(change.Insert, good), "interpolation in topic failed"},
		{"key: ${! this.other }", row(change.Insert, good), "key gives nothing"},
	} {
		entries, err := entriesOf(t, each.fields, each.message)
		require.ErrorContains(t, err, each.want)
		assert.Regexp(t, `^dbo\.t: `, err.Error())
		assert.NotContains(t, err.Error(), "secret")
		assert.Empty(t, entries)
	}
	entries, err := entriesOf(t, "allow_unordered: true", messageOf(unordered, change.Insert, good))
	require.NoError(t, err)
	assert.Len(t, entries, 1)
}

func TestTablesNeverShareADefaultTopic(t *testing.T) {
	long, seen := strings.Repeat("x", 128), map[string]bool{}
	for _, names := range [][2]string{
		{"dbo", "a_b"}, {"dbo", "a b"}, {"dbo", "a$b"}, {"dbo", "a]b"}, {"dbo", `a"b`}, {"dbo", "a/b"}, {"dbo", "aèb"}, {"dbo", "aéb"},
		{"dbo", "a.b"}, {"dbo.a", "b"}, {"dbo", "notices"}, {long, long}, {long, long[1:] + "y"},
	} {
		topics, err := newDefaultTopics("", &change.Table{Database: "shop", Schema: names[0], Name: names[1], Stream: change.Stream{TopicPrefix: "erp"}})
		require.NoError(t, err)
		assert.True(t, validTopic(topics.rows) && !seen[topics.rows], topics.rows)
		assert.Equal(t, "erp.shop.notices", topics.notices)
		seen[topics.rows] = true
	}
	assert.Contains(t, seen, "erp.shop.dbo.a_b")
}
