package postgres

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func TestColumnsWidenAndNeverNarrow(t *testing.T) {
	s := newRig(t, "")
	decimal := func(precision, scale int) change.Type {
		return change.Type{Base: "decimal", Precision: precision, Scale: scale}
	}
	for i, each := range []struct {
		from, to              change.Type
		first, second, column string
		want                  []string
	}{
		{intType, change.Type{Base: "bigint"}, `1`, `5000000000`, "bigint", []string{"1", "5000000000"}},
		{change.Type{Base: "bit"}, intType, `true`, `7`, "integer", []string{"1", "7"}},
		{intType, decimal(5, 2), `2147483647`, `"1.25"`, "numeric(12,2)", []string{"2147483647.00", "1.25"}},
		{decimal(10, 2), decimal(6, 4), `"1.25"`, `"0.0001"`, "numeric(12,4)", []string{"1.2500", "0.0001"}},
		{intType, change.Type{Base: "float"}, `1`, `1e+21`, "numeric", []string{"1", "1000000000000000000000"}},
		{change.Type{Base: "real"}, change.Type{Base: "float"}, `0.5`, `0.123456789012`, "double precision", []string{"0.5", "0.123456789012"}},
		{nameType, change.Type{Base: "varchar", Length: 30}, `"a"`, `"b"`, "character varying(30)", []string{"a", "b"}},
		{nameType, change.Type{Base: "varchar", Length: change.Max}, `"a"`, `"b"`, "text", []string{"a", "b"}},
		{intType, nameType, `1`, `"007"`, "text", []string{"1", "007"}},
		{change.Type{Base: "date"}, change.Type{Base: "datetime"}, `"2027-01-02"`, `"2027-01-02T09:15:00.003"`,
			"timestamp(3) without time zone", []string{"2027-01-02 00:00:00", "2027-01-02 09:15:00.003"}},
		{change.Type{Base: "datetime"}, change.Type{Base: "datetimeoffset"}, `"2027-01-02T09:15:00.003"`, `"2027-01-02T09:15:00+01:00"`,
			"timestamp(3) with time zone", []string{"2027-01-02 09:15:00.003+00", "2027-01-02 08:15:00+00"}},
	} {
		name := fmt.Sprint("t", i)
		old, altered := newSource(name, intType, each.from), newSource(name, intType, each.to, intType)
		s.write(old.row(change.Insert, 1, `"v":`+each.first))
		s.write(altered.row(change.Insert, 2, `"v":`+each.second+`,"w":null`))
		s.write(old.row(change.Update, 1, `"v":`+each.first))
		assert.Equal(t, []string{"id integer", "v " + each.column, "w integer"}, s.columns("dbo."+name))
		assert.Equal(t, each.want, s.Rows("SELECT v FROM dbo."+name+" ORDER BY id"))
	}
}

func TestKeysThatDifferStayApart(t *testing.T) {
	s := newRig(t, "")
	for i, each := range []struct {
		key change.Type
		ids []string
	}{
		{change.Type{Base: "nvarchar", Length: 2}, []string{`"a"`, `"A"`, `"a "`, `"a\u0000"`, `"a␀"`, `"a␛␀"`, `"a␛\u0000"`, `"a\ufffd"`, `""`}},
		{change.Type{Base: "datetime2", Scale: 7}, []string{`"2027-01-02T09:15:00.1234561"`, `"2027-01-02T09:15:00.1234562"`}},
		{change.Type{Base: "datetimeoffset"}, []string{`"2027-01-02T09:00:00+00:00"`, `"2027-01-02T10:00:00+01:00"`}},
		{change.Type{Base: "varbinary", Length: 2}, []string{`"AA=="`, `"AAA="`, `""`}},
		{change.Type{Base: "sql_variant"}, []string{`7`, `"7"`}},
	} {
		src := newSource(fmt.Sprint("t", i), each.key)
		for _, id := range each.ids {
			s.write(src.row(change.Insert, id, ""))
		}
		for left, id := range each.ids {
			assert.Len(t, s.Rows("SELECT id FROM dbo."+src.Name), len(each.ids)-left, id)
			s.write(src.row(change.Delete, id, ""))
		}
		assert.Empty(t, s.Rows("SELECT id FROM dbo."+src.Name))
	}
}

func TestCopyAndStatementsWriteTheSameValues(t *testing.T) {
	s := newRig(t, "")
	src := newSource("t", intType, nameType, change.Type{Base: "datetime2", Scale: 7}, change.Type{Base: "image"})
	const members = `"v":"\\N\t\r\n\\.\u0000{,\"","w":"9999-12-31T23:59:59.9999999","x":"AFw="`
	s.write(src.reads(1, copyRows, members)...)
	s.write(src.row(change.Insert, 0, members), src.row(change.Update, 1, members))
	assert.Equal(t, []string{"\\N\t\r\n\\.␀{,\"|9999-12-31 23:59:59.999999|\\x005c|101"}, s.Rows("SELECT v, w, x, count(*) FROM dbo.t GROUP BY 1, 2, 3"))
}

func TestMappedColumns(t *testing.T) {
	s := newRig(t, "")
	src := newSource("t", intType, change.Type{Base: "date"}, change.Type{Base: "money"}, nameType)
	s.write(src.row(change.Insert, 1, `"v":"hidden","W":"1.5000","count":1,"flag":true,"later":null,"tags":["a"]`))
	s.write(src.row(change.Insert, 2, `"v":null,"count":1.5,"later":7`))
	assert.Equal(t, []string{"id integer", "v text", "W numeric(19,4)", "count numeric", "flag boolean", "tags jsonb", "later bigint"}, s.columns("dbo.t"))
	assert.Equal(t, []string{`hidden|1.5000|1|["a"]|NULL`, "NULL|NULL|1.5|NULL|7"}, s.Rows(`SELECT v, "W", count, tags, later FROM dbo.t ORDER BY id`))
}

func TestMappedKeys(t *testing.T) {
	s := newRig(t, "")
	for name, each := range map[string]struct{ key, row, column string }{
		"masked_in_rows":     {`{"id":"secret%d"}`, `{"id":"hash%d"}`, "id"},
		"masked_everywhere":  {`{"id":"hash%d"}`, `{"id":"hash%d"}`, "id"},
		"renamed_everywhere": {`{"code":"hash%d"}`, `{"code":"hash%d"}`, "code"},
		"restyled_in_rows":   {`{"id":"hash%d"}`, `{"ID":"hash%d"}`, `"ID"`},
	} {
		src := newSource(name, intType)
		fields := func(side string, id int) string { return fmt.Sprintf(`"key":`+each.key+`,%q:`+each.row, id, side, id) }
		s.write(src.end(src.nextPosition()))
		s.write(src.message(change.Insert, fields("after", 1)), src.message(change.Insert, fields("after", 2)))
		s.write(src.message(change.Delete, fields("before", 1)))
		assert.Equal(t, []string{"hash2"}, s.Rows("SELECT "+each.column+" FROM dbo."+name), name)
		assert.Len(t, s.columns("dbo."+name), 1, name)
	}

	src := newSource("masked_in_rows", intType)
	s.refuses("change it alike in key, before and after", src.row(change.Delete, `"secret2"`, ""))
	s.refuses("lacks a column of the key", src.message(change.Insert, `"key":{"id":"secret"},"after":{"v":1}`))
	s.refuses(`the key column "id" is null`, src.row(change.Insert, "null", ""))
	s.refuses(`no primary key or unique index on ("code")`, src.message(change.Insert, `"key":{"code":1},"after":{"code":1}`))
}

func TestTableThatTheUserMade(t *testing.T) {
	s := newRig(t, "schema: public")
	s.Exec(`CREATE TABLE t (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v varchar(3) NOT NULL, w jsonb,
			note text DEFAULT 'new', x bigint GENERATED ALWAYS AS (id * 2) STORED);
		INSERT INTO t (v, note) VALUES ('old', 'mine'), ('old', 'stale')`)
	src := newSource("t", intType, nameType, nameType, intType)
	src.Stream.FromSnapshot = false
	began := src.nextPosition()
	s.write(src.row(change.Read, 1, `"v":"a","w":"{\"n\":1}","x":0`), src.row(change.Read, 3, `"v":"b","w":null,"x":0`), src.end(began))
	s.write(src.row(change.Update, 3, `"w":"[]"`))
	assert.Equal(t, []string{`1|a|{"n": 1}|mine|2`, "3|b|[]|new|6"}, s.Rows("SELECT id, v, w, note, x FROM t ORDER BY id"))
	assert.Contains(t, s.log.String(), "It gets the column _cdc_position")
	assert.Contains(t, s.columns("t"), "v character varying(3)")

	s.write(src.row(change.Update, 3, `"v":"abc  "`))
	assert.Equal(t, []string{"abc  "}, s.Rows("SELECT v FROM t WHERE id = 3"))
	assert.Contains(t, s.columns("t"), "v character varying(20)")
	s.refuses(`column "v" of relation "t" violates not-null`, src.row(change.Insert, 4, `"w":"\"secret\""`))
}

func TestValuesThatTheUsersTypesCannotHold(t *testing.T) {
	s := newRig(t, "schema: public")
	s.Exec("CREATE TABLE t (id timestamp PRIMARY KEY, v int); CREATE TABLE heap (id int)")
	src := newSource("t", change.Type{Base: "datetime2", Scale: 7}, intType)
	s.write(src.row(change.Insert, `"2027-01-02T09:15:00.1234560"`, `"v":1`))
	s.refuses("two rows could become one. Change its type to text", src.row(change.Insert, `"2027-01-02T09:15:00.1234561"`, `"v":1`))
	s.refuses(`column "v": invalid input syntax for type integer`, src.row(change.Insert, `"2027-01-02T09:15:00"`, `"v":"\"secret"`))
	s.refuses(`no primary key or unique index on ("id")`, newSource("heap", intType).row(change.Insert, 1, ""))
}

func TestUserWhoCannotAlterIsToldWhatToRun(t *testing.T) {
	s := newRig(t, "")
	s.restart(s.asNewUser(`CREATE SCHEMA dbo; CREATE TABLE dbo.t (id int PRIMARY KEY);
		GRANT USAGE ON SCHEMA dbo TO %[1]s; GRANT SELECT, INSERT, UPDATE, DELETE ON dbo.t TO %[1]s`), "")
	batch := newSource("t", intType, nameType).reads(1, copyRows, `"v":"a"`)

	_, script, _ := strings.Cut(fmt.Sprint(s.output.WriteBatch(t.Context(), batch)), "It needs: ")
	s.Exec(script)
	s.write(batch...)
	assert.Equal(t, []string{"100"}, s.Rows("SELECT count(v) FROM dbo.t"))
}

func TestConstraintsAreNamedAndGetTheSourcesOrder(t *testing.T) {
	s := newRig(t, "schema: public")
	s.Exec(`CREATE TABLE parent (id int PRIMARY KEY, v int CONSTRAINT one_v UNIQUE);
		CREATE TABLE child (id int PRIMARY KEY, v int CONSTRAINT has_parent REFERENCES parent)`)
	parent, child := newSource("parent", intType, intType), newSource("child", intType, intType)
	s.refuses(`"has_parent"`, child.row(change.Read, 1, `"v":1`))
	assert.Contains(t, s.log.String(), "foreign key has_parent of child can reject")

	s.write(parent.row(change.Insert, 1, `"v":1`), child.row(change.Insert, 1, `"v":1`), parent.row(change.Insert, 2, `"v":2`))
	assert.Equal(t, 1, strings.Count(s.log.String(), "unique index one_v can reject"))
	s.write(parent.row(change.Update, 1, `"v":0`), parent.row(change.Update, 2, `"v":1`), parent.row(change.Update, 1, `"v":2`),
		parent.row(change.Insert, 3, `"v":3`), child.row(change.Update, 1, `"v":3`), parent.row(change.Delete, 1, ""))
	assert.Equal(t, []string{"2|1", "3|3"}, s.Rows("SELECT id, v FROM parent ORDER BY id"))
}

func TestColumnThatSomeoneElseWidenedIsNotNarrowed(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType, change.Type{Base: "decimal", Precision: 5, Scale: 1})
	s.write(src.row(change.Insert, 1, `"v":1.5`))
	s.Exec("ALTER TABLE dbo.t ALTER v TYPE numeric(9,4); UPDATE dbo.t SET v = 1.2345")
	src.Columns[1].Precision = 8
	s.write(src.row(change.Insert, 2, `"v":1234567.5`))
	assert.Equal(t, []string{"1.2345", "1234567.5000"}, s.Rows("SELECT v::text FROM dbo.t ORDER BY id"))
}

func TestChangesFromBeforeAKeyWasFilledInDoNotStallItsReload(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType, nameType)
	s.write(newKeyless(intType, nameType).snapshot(`"id":null,"v":"b"`)...)
	src.position = 10
	s.write(src.row(change.Insert, "null", `"v":"a"`), src.row(change.Delete, "null", `"v":"a"`), src.row(change.Insert, 1, `"v":"a"`))
	assert.Contains(t, s.log.String(), "null key")
	s.write(src.snapshot(`"id":1,"v":"a"`)...)
	assert.Equal(t, []string{"1"}, s.Rows("SELECT id FROM dbo.t"))

	s.refuses("is null", src.row(change.Read, "null", ""))
	src.Stream.FromSnapshot = false
	s.refuses("is null", src.row(change.Insert, "null", ""))
}
