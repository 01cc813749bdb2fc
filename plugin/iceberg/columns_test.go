package iceberg

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func decimalType(precision, scale int) change.Type {
	return change.Type{Base: "decimal", Precision: precision, Scale: scale}
}

func TestColumnsWiden(t *testing.T) {
	base := func(name string) change.Type { return change.Type{Base: name} }
	for _, c := range []struct {
		from, to     change.Type
		old, new     string
		column       string
		wantedValues []string
	}{
		{intType, base("bigint"), "-1", "5000000000", "2 v long", []string{"-1", "5000000000"}},
		{base("real"), base("float"), "0.5", "0.1", "2 v double", []string{"0.5", "0.1"}},
		{decimalType(5, 2), decimalType(30, 2), `"-1.10"`, `"2.00"`, "2 v decimal(30,2)", []string{`"-1.10"`, `"2.00"`}},
		{decimalType(19, 4), decimalType(30, 4), `"-1.1000"`, `"2.0000"`, "2 v decimal(30,4)", []string{`"-1.1000"`, `"2.0000"`}},
		{base("bigint"), intType, "5000000000", "1", "2 v long", []string{"5000000000", "1"}},
		// These take a new field id, and a rewrite.
		{decimalType(20, 2), decimalType(20, 4), `"-1.10"`, `"2.0001"`, "4 v decimal(22,4)", []string{`"-1.1000"`, `"2.0001"`}},
		{intType, decimalType(5, 2), "-7", `"1.50"`, "4 v decimal(12,2)", []string{`"-7.00"`, `"1.50"`}},
		{base("bit"), intType, "true", "7", "4 v int", []string{"1", "7"}},
		{base("date"), base("datetime"), `"1969-12-31"`, `"2027-01-02T09:15:00.003"`, "4 v timestamp", []string{`"1969-12-31T00:00:00"`, `"2027-01-02T09:15:00.003"`}},
		{intType, textType, "7", `"seven"`, "4 v string", []string{`"7"`, `"seven"`}},
		// A mask has changed the value, and not the description.
		{intType, intType, "7", `"***"`, "4 v string", []string{`"7"`, `"***"`}},
	} {
		t.Run(c.from.Declaration()+" to "+c.to.Declaration(), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "")
			r.source.Columns[1].Type = c.from
			r.write(r.snapshot(`"id":1,"v":`+c.old, `"id":3,"v":null`, `"id":4,"v":null`)...)
			r.source.Columns[1].Type = c.to
			r.write(r.change(change.Insert, `"id":2,"v":`+c.new), r.change(change.Delete, `"id":4,"v":null`))
			want := []string{"1 " + c.wantedValues[0], "2 " + c.wantedValues[1], "3 null"}
			assert.Equal(t, want, r.rows("id", "v"))
			assert.Equal(t, []string{"1 id int", c.column, "3 _cdc_position string"}, r.stored.Columns())

			// Compaction reads the old files as the new type.
			for range 8 {
				r.write(r.change(change.Insert, fmt.Sprintf(`"id":%d,"v":%s`, 100+r.position, c.new)))
			}
			assert.Less(t, r.stored.Summary().Get("total-data-files").Int(), int64(8))
			assert.Subset(t, r.rows("id", "v"), want)
			assert.Equal(t, c.column, r.stored.Columns()[1])
		})
	}
}

func TestAKeyThatWidensStillFindsItsRows(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.write(r.snapshot(`"id":-1,"v":"a"`, `"id":2,"v":"a"`)...)
	r.source.Stream.FromSnapshot = false
	for _, sql := range []change.Type{{Base: "bigint"}, decimalType(20, 0)} {
		r.source.Columns[0].Type = sql
		r.write(r.change(change.Update, fmt.Sprintf(`"id":-1,"v":%q`, sql.Base)))
		assert.Equal(t, []string{`"a"`, `"` + sql.Base + `"`}, r.rows("v"))
	}
	r.source.Columns[0].Type = textType
	r.refused("has become text", r.change(change.Update, `"id":"2","v":"b"`))
}

func TestColumnsFromAMappingGetTheTypeOfTheirValues(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.write(r.change(change.Insert, `"id":1,"flag":true,"n":1,"later":null,"document":{"a":1}`))
	r.write(r.change(change.Insert, `"id":2,"flag":false,"n":1.5,"later":"x","document":null`))
	assert.Equal(t, []string{"1 id int", "2 flag boolean", "6 n double", "4 document string", "5 _cdc_position string", "7 later string"}, r.stored.Columns())
	assert.Equal(t, []string{`1 true 1 null "{\"a\":1}"`, `2 false 1.5 "x" null`}, r.rows("id", "flag", "n", "later", "document"))
	r.refused("cannot be named", r.change(change.Insert, `"id":3,"_CDC_position":1`))
}

func TestAnEmptyTableIsCreated(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.source.Columns[0].Type = change.Type{Base: "datetime2", Scale: 7}
	r.write(r.snapshot()...)
	assert.Equal(t, []string{"1 id string", "2 v string", "3 _cdc_position string"}, r.stored.Columns(), "a key keeps its seventh digit")
	assert.Positive(t, r.held())
}

// Engines skip a file by its bounds, so a wrong one hides rows from a query.
func TestBoundsHoldEveryValue(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.source.Columns = append(r.source.Columns, column("small", decimalType(5, 2)), column("large", decimalType(30, 0)), column("none", intType))
	r.write(r.change(change.Insert, `"id":-5,"v":"a`+fmt.Sprintf("%062d", 0)+`è","small":"-1.29","large":"128","none":null`),
		r.change(change.Insert, `"id":3,"v":"z`+fmt.Sprintf("%099d", 0)+`","small":"1.27","large":"-1","none":null`))
	files := r.stored.Files(0)
	require.Len(t, files, 1)
	lower, upper := files[0].LowerBoundValues(), files[0].UpperBoundValues()
	delete(lower, 6)
	delete(upper, 6)
	assert.Equal(t, map[int][]byte{1: {0xfb, 0xff, 0xff, 0xff}, 2: fmt.Appendf(nil, "a%062d", 0), 3: {0xff, 0x7f}, 4: {0xff}}, lower)
	assert.Equal(t, map[int][]byte{1: {3, 0, 0, 0}, 3: {0x7f}, 4: {0, 0x80}}, upper)
	assert.Equal(t, int64(2), files[0].NullValueCounts()[5])
}

// footer returns what the only file of the table says of itself.
func (r *rig) footer() *parquet.File {
	files := r.stored.Files(0)
	require.Len(r.t, files, 1)
	body := r.catalog.ReadFile(files[0].FilePath())
	file, err := parquet.OpenFile(bytes.NewReader(body), int64(len(body)))
	require.NoError(r.t, err)
	return file
}

// To Iceberg's Java library the second of these is the smaller, so it would look for neither between them.
func TestUUIDsHaveNoBounds(t *testing.T) {
	t.Parallel()
	const low, high = `"10000000-0000-4000-8000-000000000000"`, `"f0000000-0000-4000-8000-000000000000"`
	r := newRig(t, "")
	r.source.Columns[1].Type = change.Type{Base: "uniqueidentifier"}
	r.write(r.snapshot(`"id":1,"v":`+low, `"id":2,"v":`+high)...)
	assert.Equal(t, []string{low, high}, r.rows("v"))
	assert.NotContains(t, r.stored.Files(0)[0].LowerBoundValues(), 2)
	assert.NotContains(t, r.stored.Files(0)[0].UpperBoundValues(), 2)
	chunks := r.footer().Metadata().RowGroups[0].Columns
	assert.NotEmpty(t, chunks[0].MetaData.Statistics.MinValue)
	assert.Zero(t, chunks[1].MetaData.Statistics)
}

func TestLongDecimalsTakeTheFewestBytes(t *testing.T) {
	for precision, size := range map[int]int{19: 9, 21: 9, 22: 10, 26: 11, 27: 12, 35: 15, 36: 16, 38: 16} {
		t.Run(fmt.Sprint(precision), func(t *testing.T) {
			t.Parallel()
			r, nines := newRig(t, ""), strings.Repeat("9", precision)
			r.source.Columns[1].Type = decimalType(precision, 0)
			r.write(r.snapshot(`"id":1,"v":"`+nines+`"`, `"id":2,"v":"-`+nines+`"`, `"id":3,"v":"-1"`, `"id":4,"v":null`)...)
			assert.Equal(t, []string{`"-1"`, `"-` + nines + `"`, `"` + nines + `"`, "null"}, r.rows("v"))
			assert.Equal(t, size, r.footer().Root().Column("v").Type().Length())
			file := r.stored.Files(0)[0]
			for want, bound := range map[string][]byte{"-" + nines: file.LowerBoundValues()[2], nines: file.UpperBoundValues()[2]} {
				literal, err := iceberg.LiteralFromBytes(iceberg.DecimalTypeOf(precision, 0), bound)
				require.NoError(t, err)
				assert.Equal(t, want, literal.(iceberg.DecimalLiteral).Val.BigInt().String())
			}
		})
	}
}
