package sinktest

import (
	"fmt"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// samples has a value of each type, as an envelope has it. Times have the six digits that every destination keeps.
var samples = []struct {
	sql  change.Type
	json string
}{
	{change.Type{Base: "bit"}, `true`},
	{change.Type{Base: "tinyint"}, `255`},
	{change.Type{Base: "smallint"}, `-32768`},
	{change.Type{Base: "int"}, `2147483647`},
	{change.Type{Base: "bigint"}, `-9223372036854775807`},
	{change.Type{Base: "decimal", Precision: 38}, `"` + strings.Repeat("9", 38) + `"`},
	{change.Type{Base: "decimal", Precision: 18, Scale: 9}, `"-999999999.000000001"`},
	{change.Type{Base: "decimal", Precision: 5, Scale: 2}, `"1.10"`},
	{change.Type{Base: "money"}, `"-922337203685477.5808"`},
	{change.Type{Base: "smallmoney"}, `"-0.5000"`},
	{change.Type{Base: "real"}, `3.4028235e+38`},
	{change.Type{Base: "float"}, `0.30000000000000004`},
	{change.Type{Base: "date"}, `"0001-01-01"`},
	{change.Type{Base: "time", Scale: 3}, `"09:15:00.100"`},
	{change.Type{Base: "time", Scale: 7}, `"23:59:59.9999990"`},
	{change.Type{Base: "smalldatetime"}, `"2079-06-06T23:59:00"`},
	{change.Type{Base: "datetime"}, `"1753-01-01T00:00:00.003"`},
	{change.Type{Base: "datetime2", Scale: 6}, `"9999-12-31T23:59:59.999999"`},
	{change.Type{Base: "datetimeoffset", Scale: 2}, `"2027-01-02T09:15:00.12-09:30"`},
	{change.Type{Base: "char", Length: 3}, `"abc"`},
	{change.Type{Base: "varchar", Length: 10}, `""`},
	{change.Type{Base: "text"}, `"null"`},
	{change.Type{Base: "nchar", Length: 2}, `"èé"`},
	{change.Type{Base: "nvarchar", Length: change.Max}, `"\"\\N\t\r\n<😀> ` + strings.Repeat("long ", 2000) + `"`},
	{change.Type{Base: "ntext"}, `"NULL"`},
	{change.Type{Base: "binary", Length: 3}, `"AQAA"`},
	{change.Type{Base: "varbinary", Length: change.Max}, `""`},
	{change.Type{Base: "image"}, `"//4="`},
	{change.Type{Base: "uniqueidentifier"}, `"00112233-4455-6677-8899-aabbccddeeff"`},
	{change.Type{Base: "xml"}, `"<a b=\"c\">è</a>"`},
	{change.Type{Base: "json"}, `"[1]"`},
	{change.Type{Base: "vector"}, `"[0.5]"`},
	{change.Type{Base: "hierarchyid"}, `"/1/3/"`},
	{change.Type{Base: "geography"}, `"SRID=4326;POINT (9.19 45.46)"`},
	{change.Type{Base: "geometry"}, `"SRID=0;POINT (1 2)"`},
	{change.Type{Base: "sql_variant"}, `"text"`},
}

// sampleTable has a column for each sample. `values` and `nulls` are the JSON of those columns, each behind a comma.
func sampleTable() (table change.Table, values, nulls string) {
	var columns []change.Column
	for i, sample := range samples {
		name := fmt.Sprint("c", i)
		columns = append(columns, change.Column{Name: name, Type: sample.sql, Nullable: true})
		values, nulls = values+fmt.Sprintf(",%q:%s", name, sample.json), nulls+fmt.Sprintf(",%q:null", name)
	}
	return tableOf("t", columns...), values, nulls
}

func testTypes(r *trial) {
	table, values, nulls := sampleTable()
	// A mapping leaves a structure in place of the text.
	mapped := r.change(table, change.Insert, 1, "", values)
	structure, err := mapped.AsStructuredMut()
	require.NoError(r.t, err)
	mapped.SetStructuredMut(structure)
	r.write(mapped, r.change(table, change.Insert, 2, "", values), r.change(table, change.Insert, 3, "", nulls))

	records := r.target.Read(table)
	require.Len(r.t, records, 3)
	for _, record := range records {
		for i, column := range table.Columns[2:] {
			want := samples[i].json
			if string(record.Row["id"]) == "3" {
				want = "null"
			}
			assert.Equal(r.t, canonical(column.Type, valueOf(r.t, []byte(want))), canonical(column.Type, valueOf(r.t, record.Row[column.Name])), column.Declaration())
		}
	}
}

// canonical gives equal values equal text, however a destination spells a time or a float.
func canonical(sql change.Type, value change.Value) string {
	if value.IsNull() {
		return "NULL"
	}
	if instant, isTime := value.Time(sql.Kind()); isTime {
		return instant.UTC().String()
	}
	bits := map[change.Kind]int{change.KindFloat32: 32, change.KindFloat64: 64}[sql.Kind()]
	if number, isNumber := value.Float(bits); bits > 0 && isNumber {
		return fmt.Sprint(number)
	}
	return quote(value.String())
}
