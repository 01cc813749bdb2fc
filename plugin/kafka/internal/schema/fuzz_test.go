package schema

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/twmb/avro"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

var legalName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// settle writes an object until the shape holds it.
func settle(t *testing.T, shape *Shape, object string) []byte {
	var w Writer
	for range 4 {
		payload, grown, err := w.Write(shape, object, &change.Event{})
		require.NoError(t, err)
		if !grown {
			return payload
		}
	}
	require.FailNow(t, "the shape goes on growing")
	return nil
}

func decode(t *testing.T, shape *Shape, payload []byte) (fields map[string]any) {
	parsed, err := avro.Parse(shape.Text())
	require.NoError(t, err)
	rest, err := parsed.Decode(payload, &fields)
	require.NoError(t, err)
	require.Empty(t, rest)
	return fields
}

func FuzzAnyNamesGiveLegalFieldsOfTheirOwn(f *testing.F) {
	f.Add("Order Details", "a b", "a_b", "a-b", false)
	f.Add("1..😀", "è", "é", "_u00e8", true)
	f.Add("", "", "_cdc_absent", "1", false)
	f.Fuzz(func(t *testing.T, tableName, a, b, c string, debezium bool) {
		row := map[string]int{}
		for i, name := range []string{a, b, c} {
			row[strings.ToValidUTF8(name, "?")] = i
		}
		object, err := json.Marshal(row)
		require.NoError(t, err)
		table := &change.Table{Database: tableName, Schema: tableName, Name: tableName, Stream: change.Stream{Format: change.FlatRow}}
		if debezium {
			table.Stream.Format = change.Debezium
		}
		key, value := ForRows(table, "a-1", Avro)
		for _, shape := range []*Shape{key, value} {
			if shape == value && debezium {
				continue // its rows are inside an envelope
			}
			for part := range strings.SplitSeq(shape.Name(), ".") {
				require.Regexp(t, legalName, part)
			}
			fields := decode(t, shape, settle(t, shape, string(object)))
			for source, n := range row {
				name := shape.row.fields[shape.row.places[source]].name
				require.Regexp(t, legalName, name)
				require.EqualValues(t, n, fields[name])
			}
		}
	})
}

var sqlTypes = []change.Type{
	{Base: "bit"}, {Base: "smallint"}, {Base: "int"}, {Base: "bigint"}, {Base: "real"}, {Base: "float"}, {Base: "money"}, {Base: "date"},
	{Base: "time", Scale: 3}, {Base: "datetime"}, {Base: "datetimeoffset"}, {Base: "varbinary"}, {Base: "uniqueidentifier"}, {Base: "nvarchar"},
}

// Each value is the first of a run, as after a restart, and every version must read the one before.
func FuzzAnyMappedValuesAreWrittenCompatibly(f *testing.F) {
	for i := range sqlTypes {
		f.Add(uint8(i), `null`, `"***"`, `1`)
		f.Add(uint8(i), `5000000000`, `0.5`, `true`)
		f.Add(uint8(i), `true`, `1e999`, `{"a":[]}`)
	}
	f.Fuzz(func(t *testing.T, sqlType uint8, a, b, c string) {
		column := change.Column{Name: "v", Type: sqlTypes[int(sqlType)%len(sqlTypes)]}
		table := &change.Table{Schema: "dbo", Name: "t", Columns: []change.Column{column}, Stream: change.Stream{Format: change.FlatRow}}
		var latest *avro.Schema
		for _, value := range []string{a, b, c} {
			if !json.Valid([]byte(value)) || !utf8.ValidString(value) {
				return
			}
			object := `{"v":` + value + `}`
			_, inJSON := ForRows(table, "", ConnectJSON)
			require.True(t, json.Valid(settle(t, inJSON, object)))
			require.True(t, json.Valid([]byte(inJSON.Text())))

			_, shape := ForRows(table, "", Avro)
			payload := settle(t, shape, object)
			// As the output does, it follows again if the shape has grown meanwhile.
			for followed := ""; latest != nil && followed != shape.Text(); {
				shape.Follow(latest.String())
				followed, payload = shape.Text(), settle(t, shape, object)
			}
			require.Equal(t, gjson.Parse(value).Type == gjson.Null, decode(t, shape, payload)["v"] == nil)
			next := avro.MustParse(shape.Text())
			if latest != nil {
				require.NoError(t, avro.CheckCompatibility(latest, next), "%s\n%s", latest, next)
			}
			latest = next
		}
	})
}

func FuzzAnyLatestVersionLeavesAShapeThatWrites(f *testing.F) {
	table := &change.Table{Schema: "dbo", Name: "t", Columns: []change.Column{{Name: "v", Type: change.Type{Base: "int"}}}, Stream: change.Stream{Format: change.Envelope}}
	_, seed := ForRows(table, "", Avro)
	require.NoError(f, seed.Expect())
	for _, latest := range []string{seed.Text(), `"string"`, `syntax = "proto3";`, `{"fields":[{"name":"op","type":[]},{"name":"changed","type":"int"},{"name":"after"}]}`} {
		f.Add(latest)
	}
	f.Fuzz(func(t *testing.T, latest string) {
		const object = `{"op":"insert","position":"1","after":{"v":1,"w":null},"changed":["v"]}`
		_, shape := ForRows(table, "", Avro)
		settle(t, shape, object)
		shape.Follow(latest)
		require.NotEmpty(t, settle(t, shape, object))
	})
}
