package change_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func message(body string) *service.Message {
	m := service.NewMessage([]byte(body))
	m.MetaSet(change.MetaTableInfo, `{"schema":"dbo","name":"t","key":["id"],"stream":{"format":"envelope"}}`)
	return m
}

func TestParseTakesFieldsInAnyOrder(t *testing.T) {
	var parser change.Parser
	event, err := parser.Parse(message(`{"after": {"id": 1, "op": "}"}, "before": null, "key": {"id": 1}, "op": "update", "position": "01"}`))
	require.NoError(t, err)
	assert.Equal(t, change.Update, event.Op)
	assert.Equal(t, "01", event.Position)
	assert.Equal(t, `{"id": 1}`, event.Key.JSON())
	assert.False(t, event.Before.Exists())
	assert.Equal(t, []string{"id", "op"}, event.After.Names())
	assert.Equal(t, change.StringValue("}"), event.After.Get("op"))
}

func TestParseNamesWhatAMappingTookAway(t *testing.T) {
	var parser change.Parser
	for body, want := range map[string]string{
		`{"op":"insert","position":"01","key":{"id":1},"after":{"id":1}`: "no longer JSON",
		`{"position":"01"}`:                              `its "op" field`,
		`{"op":"delete","key":{"id":1}}`:                 `its "position" field`,
		`{"op":"delete","position":"01"}`:                `its "key" field`,
		`{"op":"insert","position":"01","key":{"id":1}}`: `its "after" field`,
		`{"op":"snapshot_end","position":"01"}`:          `its "began" field`,
	} {
		_, err := parser.Parse(message(body))
		assert.ErrorContains(t, err, want, body)
	}
}

func TestProcessorErrorIsQuotedWithoutValues(t *testing.T) {
	var parser change.Parser
	for _, failure := range []string{`expected number, got string ("secret")`, `expected string, got number (1234secret)`, `cannot parse 'secret'`, `bad {id:secret}`} {
		m := message(`{}`)
		m.SetError(errors.New("failed assignment (line 3): " + failure))
		_, err := parser.Table(m)
		require.ErrorContains(t, err, "dbo.t: a processor failed on the message, so it is not written: failed assignment (line 3): ")
		assert.NotContains(t, err.Error(), "secret")
	}
}

func insert(after string) string {
	return `{"op":"insert","position":"01","key":{"id":1},"after":` + after + `}`
}

// mapped returns the message as a mapping leaves it: a structure with no text.
func mapped(t testing.TB, m *service.Message) *service.Message {
	_, err := m.AsStructuredMut()
	require.NoError(t, err)
	require.False(t, m.HasBytes())
	return m
}

func TestValueIsAbsentNullOrSet(t *testing.T) {
	var parser change.Parser
	event, err := parser.Parse(message(insert(`{"none":null,"empty":""}`)))
	require.NoError(t, err)
	for name, want := range map[string][3]bool{"other": {true, false, false}, "none": {false, true, false}, "empty": {false, false, true}} {
		value := event.After.Get(name)
		assert.Equal(t, want, [3]bool{value.IsAbsent(), value.IsNull(), value.IsSet()}, name)
	}
}

func TestRowsKeepTheirOwnColumnsAndValues(t *testing.T) {
	rows := []string{`{"a":1,"b":2}`, `{"a":3,"b":4}`, `{"a":5}`, `{"a":6,"b":7,"c":8}`, `{"b":9,"a":10}`, `{}`, `{"a":11,"bb":12}`}
	var parser change.Parser
	var events []change.Event
	// These are more than one block of memory holds.
	for i := range 5000 {
		event, err := parser.Parse(message(insert(rows[i%len(rows)])))
		require.NoError(t, err)
		events = append(events, event)
	}
	for i, event := range events {
		require.Equal(t, rows[i%len(rows)], change.NewRow(event.After.Names(), event.After.Values()).JSON())
	}
	assert.True(t, events[0].After.SameColumns(events[1].After))
	assert.False(t, events[0].After.SameColumns(events[4].After))
}

func TestStructureReadsAsItsTextWould(t *testing.T) {
	m := message(``)
	m.SetStructuredMut(map[string]any{"op": "delete", "position": "01", "all_copies": true, "key": map[string]any{}, "before": map[string]any{
		"null": nil, "bool": true, "int": int64(-7), "small": 7, "huge": uint64(math.MaxUint64), "float": 0.1, "exact": json.Number("1.10"),
		"text": "a\"<\u2028", "broken": "a\xff\xfe", "bytes": []byte{1, 2}, "time": time.Unix(1, 5).UTC(), "list": []any{1, "<"}, "object": map[string]any{"a": nil},
	}})
	var parser change.Parser
	fromStructure, err := parser.Parse(m)
	require.NoError(t, err)
	assert.False(t, m.HasBytes(), "the message was turned into text")
	assert.True(t, fromStructure.AllCopies)

	text, err := m.AsBytes()
	require.NoError(t, err)
	fromText, err := parser.Parse(message(string(text)))
	require.NoError(t, err)
	assert.Len(t, fromText.Before.Values(), 13)
	assert.Equal(t, fromText.Before.Names(), fromStructure.Before.Names())
	assert.Equal(t, fromText.Before.Values(), fromStructure.Before.Values())
	assert.JSONEq(t, fromText.Before.JSON(), fromStructure.Before.JSON())
}

func TestNotANumberIsRefused(t *testing.T) {
	m := message(``)
	m.SetStructuredMut(map[string]any{"op": "insert", "position": "01", "key": map[string]any{}, "after": map[string]any{"f": math.NaN()}})
	_, err := new(change.Parser).Parse(m)
	assert.ErrorContains(t, err, "dbo.t: a processor has made a value that JSON cannot hold")
}

func TestParseAnyFindsTheRowInEachFormat(t *testing.T) {
	for _, c := range []struct{ format, op, body string }{
		{"envelope", "insert", insert(`{"id":1}`)},
		{"envelope", "delete", `{"op":"delete","position":"01","key":{"id":1}}`},
		{"row", "insert", `{"id":1}`},
		{"row", "update_before", `{"id":1}`},
		{"debezium", "update", `{"before":{"id":0},"after":{"id":1},"source":{"table":"t"},"op":"u"}`},
		{"debezium", "delete", `{"before":{"id":1},"after":null,"op":"d"}`},
	} {
		m := service.NewMessage([]byte(c.body))
		m.MetaSet(change.MetaTableInfo, fmt.Sprintf(`{"name":"t","key":["id"],"stream":{"format":%q}}`, c.format))
		m.MetaSet(change.MetaOperation, c.op)
		var parser change.Parser
		for _, m := range []*service.Message{m, mapped(t, m.Copy())} {
			event, err := parser.ParseAny(m)
			require.NoError(t, err, c)
			assert.Equal(t, change.Op(c.op), event.Op)
			assert.Equal(t, `{"id":1}`, event.Row().JSON(), c)
		}
		_, err := parser.Parse(m)
		assert.Equal(t, c.format == "envelope", err == nil, c)
	}
}

// FuzzParseAgreesWithEncodingJSON holds the scanner to the standard library, on what is JSON and on what it means.
func FuzzParseAgreesWithEncodingJSON(f *testing.F) {
	for _, row := range []string{
		`{"a":1,"b":"x"}`, ` { "a" : -0.5e+3 , "b" : [ 1 , { "c" : null } ] } `, `{"a\n":"\u00e8\\\"\/ and some more text","b":true}`,
		`{"a":01}`, `{"a":1.}`, `{"a":-}`, `{"a":1e}`, `{"a":"\x"}`, `{"a":"\u12"}`, "{\"a\":\"line\nbreak in the text\"}", `{"a":1,}`, `{"a"}`, `{a:1}`,
		`{"a":[1,]}`, `{"a":tru}`, `{"a":"\`, `{"a":1}}`, "{\"a\":1}\x00", `{"a":[}]}`, `[]`, ``,
	} {
		f.Add(row)
	}
	var parser change.Parser
	f.Fuzz(func(t *testing.T, row string) {
		m := service.NewMessage([]byte(row))
		m.MetaSet(change.MetaTableInfo, `{"name":"t","stream":{"format":"row"}}`)
		m.MetaSet(change.MetaOperation, "insert")
		parser.Reuse()
		event, err := parser.ParseAny(m)
		require.Equal(t, json.Valid([]byte(row)), err == nil)
		// Readers differ on what they put for a broken character.
		if !event.After.Exists() || !utf8.ValidString(row) || strings.Contains(strings.ToLower(row), `\ud`) {
			return
		}
		want, err := parser.ParseAny(mapped(t, m))
		require.NoError(t, err)
		got := maps.Collect(event.After.All())
		require.Len(t, got, len(want.After.Names()))
		for name, value := range want.After.All() {
			require.Equal(t, value.Form(), got[name].Form())
			if value.Form() != change.Document {
				require.Equal(t, value, got[name])
			}
		}
	})
}

const benchmarkBody = `{"op":"read","table":"dbo.Orders","lsn":"0x0000002A000001F80004","position":"00010000002A000001F800040000002A000001F8000302","key":{"id":1234567},` +
	`"after":{"id":1234567,"customer":4711,"placed":"2027-01-02T09:15:00.123","total":"1234.50","paid":true,"note":null,` +
	`"address":"Via Giuseppe Garibaldi 12, 20121 Milano","token":"00112233-4455-6677-8899-aabbccddeeff"}}`

func BenchmarkParse(b *testing.B) {
	for name, m := range map[string]*service.Message{"text": message(benchmarkBody), "structure": mapped(b, message(benchmarkBody))} {
		b.Run(name, func(b *testing.B) {
			var parser change.Parser
			b.ReportAllocs()
			for b.Loop() {
				parser.Reuse()
				if _, err := parser.Parse(m); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
