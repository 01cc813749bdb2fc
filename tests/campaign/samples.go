package campaign

import (
	"maps"
	"slices"
)

// sample is one value as T-SQL writes it, as a message has it, and as Postgres's to_json gives it if that differs.
type sample struct{ literal, inMessage, inPostgres string }

// samples has values of the types that an edit cannot make up by itself.
var samples = map[string][]sample{
	"bit":    {{"1", `true`, ""}, {"0", `false`, ""}},
	"bigint": {{"9223372036854775807", `9223372036854775807`, ""}, {"-1", `-1`, ""}},
	"decimal(38, 10)": {
		{"1.1", `"1.1000000000"`, `1.1000000000`},
		{"-9999999999999999999999999999.9999999999", `"-9999999999999999999999999999.9999999999"`, `-9999999999999999999999999999.9999999999`},
	},
	"money":        {{"-0.0001", `"-0.0001"`, `-0.0001`}, {"12", `"12.0000"`, `12.0000`}},
	"real":         {{"0.1", `0.1`, ""}, {"-2.5", `-2.5`, ""}},
	"float":        {{"0.1", `0.1`, ""}, {"123456.789", `123456.789`, ""}},
	"date":         {{"'0001-01-01'", `"0001-01-01"`, ""}, {"'9999-12-31'", `"9999-12-31"`, ""}},
	"time(3)":      {{"'23:59:59.999'", `"23:59:59.999"`, ""}, {"'00:00:00'", `"00:00:00.000"`, `"00:00:00"`}},
	"datetime":     {{"'1753-01-01T00:00:00.003'", `"1753-01-01T00:00:00.003"`, ""}, {"'2027-01-02T09:15:00.997'", `"2027-01-02T09:15:00.997"`, ""}},
	"datetime2(6)": {{"'9999-12-31T23:59:59.999999'", `"9999-12-31T23:59:59.999999"`, ""}, {"'1969-12-31T23:59:59.000001'", `"1969-12-31T23:59:59.000001"`, ""}},
	"datetimeoffset(3)": {
		{"'2027-01-02T09:15:00.123+01:00'", `"2027-01-02T09:15:00.123+01:00"`, `"2027-01-02T08:15:00.123+00:00"`},
		{"'2026-12-31T23:00:00.001-03:30'", `"2026-12-31T23:00:00.001-03:30"`, `"2027-01-01T02:30:00.001+00:00"`},
	},
	"uniqueidentifier": {{"'00112233-4455-6677-8899-AABBCCDDEEFF'", `"00112233-4455-6677-8899-aabbccddeeff"`, ""}},
	"varbinary(8)":     {{"0x00FF", `"AP8="`, `"\\x00ff"`}, {"0x", `""`, `"\\x"`}},
	"varbinary(max)":   {{"0x010203", `"AQID"`, `"\\x010203"`}},
	"nchar(4)":         {{"N'è'", `"è   "`, ""}, {"N'a\"\\'", `"a\"\\ "`, ""}},
}

var sampleTypes = slices.Sorted(maps.Keys(samples))

// asInMessage returns what a message has for a value that Postgres shows.
func asInMessage(sqlType string, shown []byte) []byte {
	for _, each := range samples[sqlType] {
		if each.inPostgres == string(shown) {
			return []byte(each.inMessage)
		}
	}
	return shown
}
