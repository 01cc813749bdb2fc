package s3

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// parquetOf returns the one object that the messages make.
func parquetOf(t *testing.T, compression string, table change.Table, bodies ...string) []byte {
	s := newSorter(parquetFormat(compression, service.MockResources().Logger()))
	for _, body := range bodies {
		require.NoError(t, s.add(messageOf(table, body)))
	}
	require.Len(t, s.objects, 1)
	object, err := s.objects[0].encode()
	require.NoError(t, err)
	return object
}

// readColumns gives each column's type and then its stored values.
func readColumns(t *testing.T, object []byte) map[string][]string {
	reader := parquet.NewReader(bytes.NewReader(object))
	rows := make([]parquet.Row, reader.NumRows())
	if _, err := reader.ReadRows(rows); err != nil {
		require.ErrorIs(t, err, io.EOF)
	}
	columns := map[string][]string{}
	for i, field := range reader.Schema().Fields() {
		column := []string{field.Type().String()}
		for _, row := range rows {
			if value := row[i]; value.Kind() == parquet.FixedLenByteArray {
				column = append(column, fmt.Sprintf("%x", value.ByteArray()))
			} else {
				column = append(column, value.String())
			}
		}
		columns[field.Name()] = column
	}
	return columns
}

const null = "<null>"

func TestValuesByType(t *testing.T) {
	const local, utc = "TIMESTAMP(isAdjustedToUTC=false,unit=MICROS)", "TIMESTAMP(isAdjustedToUTC=true,unit=MICROS)"
	price := change.Type{Base: "decimal", Precision: 5, Scale: 2}
	for _, each := range []struct {
		sql                change.Type
		json, kind, stored string
	}{
		{change.Type{Base: "bit"}, "true", "BOOLEAN", "true"},
		{change.Type{Base: "tinyint"}, "255", "INT(16,true)", "255"},
		{change.Type{Base: "bigint"}, "-9223372036854775808", "INT(64,true)", "-9223372036854775808"},
		{change.Type{Base: "real"}, "0.1", "FLOAT", "0.1"},
		{price, `"-999.90"`, "DECIMAL(5,2)", "-99990"},
		{price, "1.5", "DECIMAL(5,2)", "150"},
		{change.Type{Base: "money"}, `"-922337203685477.5808"`, "DECIMAL(19,4)", "ffffffffffffffff8000000000000000"},
		{change.Type{Base: "date"}, `"0001-01-01"`, "DATE", "-719162"},
		{change.Type{Base: "time", Scale: 7}, `"23:59:59.9999999"`, "TIME(isAdjustedToUTC=false,unit=NANOS)", "86399999999900"},
		{change.Type{Base: "datetime2", Scale: 7}, `"9999-12-31T23:59:59.9999999"`, local, "253402300799999999"},
		{change.Type{Base: "datetimeoffset"}, `"1970-01-01T00:00:00-01:00"`, utc, "3600000000"},
		{change.Type{Base: "uniqueidentifier"}, `"00112233-4455-6677-8899-aabbccddeeff"`, "UUID", "00112233445566778899aabbccddeeff"},
		{change.Type{Base: "varbinary"}, `"aGk="`, "BYTE_ARRAY", "hi"},
		{change.Type{Base: "nvarchar"}, `"null"`, "STRING", "null"},
		{change.Type{Base: "nvarchar"}, `"\"è\u0000\ud83d\ude00"`, "STRING", "\"è\x00😀"},
		{change.Type{Base: "sql_variant"}, "7", "STRING", "7"},

		// What a mapping has made unfit for its type is kept as text.
		{price, `"***"`, "STRING", "***"},
		{price, `""`, "STRING", ""},
		{price, "1.005", "STRING", "1.005"},
		{price, "1000", "STRING", "1000"},
		{change.Type{Base: "int"}, "2147483648", "STRING", "2147483648"},
		{change.Type{Base: "date"}, `"1980"`, "STRING", "1980"},
		{change.Type{Base: "varbinary"}, "true", "STRING", "true"},
		{change.Type{Base: "uniqueidentifier"}, `"00112233445566778899aabbccddeeff"`, "STRING", "00112233445566778899aabbccddeeff"},
	} {
		object := parquetOf(t, "auto", tableOf("t", change.Column{Name: "c", Type: each.sql}), insert(1, `{"c":`+each.json+`}`), insert(1, `{"c":null}`))
		assert.Equal(t, []string{each.kind, each.stored, null}, readColumns(t, object)["c"], "%s %s", each.sql, each.json)
	}
}

func TestKeysThatDifferInTheSeventhDigitStayApart(t *testing.T) {
	for base, value := range map[string]string{"datetime2": "2027-01-02T00:00:00.0000001", "time": "00:00:00.0000001"} {
		table := tableOf("t", change.Column{Name: "at", Type: change.Type{Base: base, Scale: 7}})
		table.Key = []string{"at"}
		object := parquetOf(t, "auto", table, fmt.Sprintf(`{"op":"delete","position":"01","key":{"at":%q}}`, value))
		assert.Equal(t, []string{"STRING", value}, readColumns(t, object)["at"])
	}
}

func TestColumnsFollowTheRows(t *testing.T) {
	integer := change.Type{Base: "int"}
	table := tableOf("t", change.Column{Name: "z", Type: integer}, change.Column{Name: "dropped", Type: integer}, change.Column{Name: "a", Type: integer})
	object := parquetOf(t, "auto", table,
		`{"op":"update","position":"01","key":{},"before":{"z":0},"after":{"a":1,"b":true,"f":1,"i":1,"none":null,"s":1,"z":1}}`,
		`{"op":"delete","position":"02","key":{},"before":{"z":2,"b":null,"f":0.5,"s":{"x":[]}}}`, snapshotEnd)

	var names []string
	for _, field := range parquet.NewReader(bytes.NewReader(object)).Schema().Fields() {
		names = append(names, field.Name())
	}
	assert.Equal(t, append([]string{"z", "a", "b", "f", "i", "s"}, ownNames[:ownPass]...), names)
	assert.Subset(t, readColumns(t, object), map[string][]string{
		"z":       {"INT(32,true)", "1", "2", null},
		"a":       {"INT(32,true)", "1", null, null},
		"b":       {"BOOLEAN", "true", null, null},
		"f":       {"DOUBLE", "1", "0.5", null},
		"i":       {"INT(64,true)", "1", null, null},
		"s":       {"STRING", "1", `{"x":[]}`, null},
		"_op":     {"STRING", "update", "delete", "snapshot_end"},
		"_before": {"STRING", `{"z":0}`, null, null},
		"_absent": {"STRING", null, `["a","i"]`, null},
		"_began":  {"STRING", null, null, "01"},
		"_notice": {"STRING", null, null, snapshotEnd},
	})
}

func TestFileWithoutNewRowsHasTheDeclaredColumns(t *testing.T) {
	table := tableOf("t", change.Column{Name: "id", Type: change.Type{Base: "int"}}, change.Column{Name: "note", Type: change.Type{Base: "text"}})
	assert.Subset(t, readColumns(t, parquetOf(t, "auto", table, snapshotEnd)), map[string][]string{"id": {"INT(32,true)", null}, "note": {"STRING", null}})
	assert.Subset(t, readColumns(t, parquetOf(t, "auto", table, `{"op":"delete","position":"01","key":{"id":1},"before":{"id":1}}`)),
		map[string][]string{"note": {"STRING", null}, "_absent": {"STRING", `["note"]`}})
}

func TestLargeValuesStayOutOfTheFooter(t *testing.T) {
	large := strings.Repeat("AAAA", 1<<18)
	table := tableOf("t", change.Column{Name: "text", Type: change.Type{Base: "nvarchar"}}, change.Column{Name: "bytes", Type: change.Type{Base: "image"}})
	row := fmt.Sprintf(`{"text":%[1]q,"bytes":%[1]q,"mapped":%[1]q}`, large)
	object := parquetOf(t, "auto", table, fmt.Sprintf(`{"op":"update","position":"01","key":{},"before":%[1]s,"after":%[1]s}`, row))

	footerSize := binary.LittleEndian.Uint32(object[len(object)-8:])
	assert.Less(t, footerSize, uint32(4<<10))
	assert.Less(t, len(object), len(large), "the values compress well, and no index has them whole")
	assert.Equal(t, []string{"STRING", large}, readColumns(t, object)["text"])

	// Spark skips the pages whose bounds rule out a filter's value.
	file, err := parquet.OpenFile(bytes.NewReader(object), int64(len(object)))
	require.NoError(t, err)
	index := file.ColumnIndexes()[0]
	assert.IsNonDecreasing(t, []string{string(index.MinValues[0]), large, string(index.MaxValues[0])})
}

func TestRowsOfATableWithoutAKeyHaveStableHashes(t *testing.T) {
	table := tableOf("t", change.Column{Name: "note", Type: change.Type{Base: "ntext"}})
	table.Key, table.Stream.Pass = nil, "00"
	columns := readColumns(t, parquetOf(t, "auto", table,
		`{"op":"read","position":"01","after":{"b":"<","a":1,"note":"x"}}`,
		`{"op":"update","position":"02","before":{"a":1,"added":null,"b":"\u003c"},"after":{"a":"1","b":"<"}}`,
		`{"op":"delete","position":"03","all_copies":true,"before":{"a":1,"b":"<"}}`))

	// Queries compare these with the hashes that earlier releases have stored.
	const first, second = "90baf71a526332a20471ffd480c2b3b3", "a1fa80ec17e6f0a53ddd059fe6900a62"
	assert.Subset(t, columns, map[string][]string{
		"_adds":       {"STRING", first, second, null},
		"_removes":    {"STRING", null, first, first},
		"_pass":       {"STRING", "00", "00", "00"},
		"_all_copies": {"BOOLEAN", null, null, "true"},
	})
}

func TestManyPagesInEveryCompression(t *testing.T) {
	var bodies []string
	want := []string{"STRING"}
	for i := range 3 * blockRows {
		want = append(want, fmt.Sprint(strings.Repeat("x", 1100), i))
		bodies = append(bodies, insert(1, fmt.Sprintf(`{"v":%q}`, want[i+1])))
	}
	for compression := range parquetCodecs {
		assert.Equal(t, want, readColumns(t, parquetOf(t, compression, tableOf("t"), bodies...))["v"], compression)
	}
}

func TestLateValuesDecideTheirColumnsTypes(t *testing.T) {
	table := tableOf("t", change.Column{Name: "v", Type: change.Type{Base: "int"}})
	var bodies []string
	want := map[string][]string{"v": {"STRING"}, "added": {"DOUBLE"}, "sparse": {"INT(64,true)"}}
	for i := range 2 * blockRows {
		bodies = append(bodies, insert(1, fmt.Sprintf(`{"v":%d,"added":%[1]d}`, i/2)))
		want["v"], want["added"], want["sparse"] = append(want["v"], fmt.Sprint(i/2)), append(want["added"], fmt.Sprint(i/2)), append(want["sparse"], null)
	}
	bodies = append(bodies, insert(1, `{"v":"","added":0.5,"sparse":7}`))
	want["v"], want["added"], want["sparse"] = append(want["v"], ""), append(want["added"], "0.5"), append(want["sparse"], "7")
	assert.Subset(t, readColumns(t, parquetOf(t, "auto", table, bodies...)), want)
}
