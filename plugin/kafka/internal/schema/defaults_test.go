package schema

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func TestOnlyConstantsBecomeDefaults(t *testing.T) {
	for _, each := range []struct {
		base             string
		scale            int
		definition, want string
	}{
		{"bit", 0, "((1))", "true"},
		{"int", 0, "((-5))", "-5"},
		{"bigint", 0, "((3000000000.))", "3000000000"},
		{"smallint", 0, "((40000))", ""},
		{"int", 0, "((1)+(1))", ""},
		{"int", 0, "(NULL)", ""},
		{"float", 0, "((1.2500000000000000e+003))", "1250.0"},
		{"money", 0, "((1.5))", `"Opg="`},
		{"nvarchar", 0, "(N'it''s (new)')", `"it's (new)"`},
		{"varchar", 0, "('')", `""`},
		{"varchar", 0, "((0))", `"0"`},
		{"varchar", 0, "('a'+'b')", ""},
		{"varchar", 0, "(0x41)", ""},
		{"varbinary", 0, "(0xFF00)", `"/wA="`},
		{"uniqueidentifier", 0, "(newid())", ""},
		{"date", 0, "('19700102')", "1"},
		{"time", 3, "('00:00:01.5')", "1500"},
		{"datetime", 0, "('1970-01-01 00:00:01')", "1000"},
		{"datetime", 0, "('01/02/1970')", ""},
		{"datetime", 0, "(getdate())", ""},
		{"datetime2", 7, "('9999-12-31')", ""},
		{"datetimeoffset", 7, "('2027-01-02 09:15:00 +01:00')", `"2027-01-02T09:15:00+01:00"`},
	} {
		column := change.Type{Base: each.base, Scale: each.scale}
		assert.Equal(t, each.want, string(defaultOf(each.definition, column, debeziumType(column, change.Stream{}), ConnectJSON)), each)
	}
	money := change.Type{Base: "money"}
	assert.Equal(t, `"1.5000"`, string(defaultOf("((1.5))", money, stringType, Avro)))
	assert.Equal(t, "\":\u0098\"", string(defaultOf("((1.5))", money, debeziumType(money, change.Stream{}), Avro)))
}

func FuzzAnyDefaultGivesAValidSchema(f *testing.F) {
	for i := range sqlTypes {
		for _, definition := range []string{"((1))", "((1e+999))", "(N'è')", "(0xFF)", "('2027-01-02 09:15:00')", "('09:15')"} {
			f.Add(uint8(i), definition, i%2 == 0)
		}
	}
	f.Fuzz(func(t *testing.T, sqlType uint8, definition string, flag bool) {
		if !utf8.ValidString(definition) {
			return
		}
		table := &change.Table{
			Name: "t", Columns: []change.Column{{Name: "v", Type: sqlTypes[int(sqlType)%len(sqlTypes)], Nullable: flag}},
			Defaults: map[string]string{"v": definition}, Stream: change.Stream{Format: change.Debezium, DecimalStrings: flag},
		}
		_, inAvro := ForRows(table, "p", Avro)
		require.NoError(t, inAvro.Expect())
		_, err := avro.Parse(inAvro.Text())
		require.NoError(t, err)
		_, inJSON := ForRows(table, "p", ConnectJSON)
		require.NoError(t, inJSON.Expect())
		require.True(t, json.Valid([]byte(inJSON.Text())))
	})
}
