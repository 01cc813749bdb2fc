package postgres

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/replica"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const merged = "merge_databases: true\n"

// tenant is dbo.t in one of many databases, with the input that reads it.
type tenant struct {
	*source
	input *fakeInput
}

func newTenant(database string, types ...change.Type) *tenant {
	each := &tenant{newSource("t", types...), newFakeInput("of " + database)}
	each.Database, each.input.owner.Database, each.Stream.ManyDatabases = database, database, true
	return each
}

// from has the next batches come from a tenant's input.
func (s *rig) from(each *tenant) *rig {
	s.input = each.input
	return s
}

// countForVerify counts the rows that the verify command would read as a tenant's copy.
func (s *rig) countForVerify(fields string, each *tenant) (rows int) {
	ctx := s.t.Context()
	stored, err := openTestInspector(s.t, s.DSN, fields).(sink.Verifier).OpenCopy(ctx, each.input.owner, each.Table)
	require.NoError(s.t, err)
	view, err := stored.Open(ctx)
	require.NoError(s.t, err)
	defer view.Close(ctx)
	require.NoError(s.t, view.Scan(ctx, func(replica.Row) error {
		rows++
		return nil
	}))
	return rows
}

func TestSchemasOfDatabasesNeverCollide(t *testing.T) {
	assert.Equal(t, "tenant_a__dbo", schemaInDatabase("tenant_a", "dbo"))
	assert.Regexp(t, "^a___b_[0-9a-f]{8}$", schemaInDatabase("a_", "b"))
	names := []string{"a", "A", "a_", "_a", "a__a", "a__", "__a", "_", "pg", "_pg", "pg_a", "_pg_a", strings.Repeat("é", 40), strings.Repeat("é", 41)}
	taken := map[string]bool{}
	for _, database := range names {
		for _, schema := range names {
			name := fitSchemaName(schemaInDatabase(database, schema))
			require.False(t, taken[name], name)
			taken[name] = true
		}
	}
}

func TestEachDatabaseGetsItsOwnSchemas(t *testing.T) {
	s, a, b := newRig(t, ""), newTenant("a", intType), newTenant("b", intType)
	s.from(a).write(a.snapshot(`"id":1`)...)
	s.from(b).write(b.snapshot(`"id":2`)...)
	assert.Equal(t, b.input.confirmed, s.receipts())
	assert.Empty(t, s.check("", b.source))
	assert.Equal(t, 1, s.countForVerify("", b))

	// Behind a broker that stores messages, one batch can have both.
	s.input = nil
	s.write(a.row(change.Insert, 3, ""), b.row(change.Insert, 4, ""))
	assert.Equal(t, []string{"1", "3"}, s.Rows("SELECT id FROM a__dbo.t ORDER BY 1"))
	assert.Equal(t, []string{"2", "4"}, s.Rows("SELECT id FROM b__dbo.t ORDER BY 1"))
}

func TestTwoDatabasesAreKeptOutOfOneTable(t *testing.T) {
	const fields = "schema: public"
	s, a, b := newRig(t, fields), newTenant("a", intType), newTenant("b", intType)
	assert.Contains(t, s.from(a).check(fields, a.source)[0].Reason, "merge_databases: true")
	assert.Empty(t, s.check("schema: ${! @database }", a.source))
	s.write(a.snapshot(`"id":1`)...)
	assert.Empty(t, s.check(fields, a.source))
	s.from(b).refuses("merge_databases: true", b.snapshot()...)
	s.input = nil
	s.refuses("merge_databases: true", a.row(change.Insert, 2, ""), b.row(change.Insert, 2, ""))

	s.restart(s.DSN, merged+fields)
	s.from(b).refuses("for the database a alone", b.snapshot()...)
	s.Exec("DROP TABLE public.t")
	s.write(b.snapshot(`"id":2`)...)
	s.restart(s.DSN, fields)
	s.from(a).refuses("rows of several databases", a.snapshot()...)
	s.Exec("COMMENT ON COLUMN public.t._cdc_position IS NULL")
	s.refuses("rows of several databases", a.snapshot()...)
	s.Exec("DROP TABLE public.t")
	s.write(a.snapshot(`"id":3`)...)
	s.write(a.row(change.Insert, 4, ""))
	assert.Equal(t, a.input.confirmed, s.receipts())
}

func TestMergedDatabasesTouchOnlyTheirOwnRows(t *testing.T) {
	for _, fields := range []string{"deletes: hard", "deletes: soft", "mode: scd2"} {
		for _, key := range [][]string{{"id"}, nil} {
			t.Run(fmt.Sprint(fields, key), func(t *testing.T) {
				s, a, b := newRig(t, merged+fields), newTenant("a", intType, nameType), newTenant(`b'\`, intType, nameType)
				a.Key, b.Key, a.position = key, key, 1000
				current := func() []string {
					return s.Rows(`SELECT concat(left(_cdc_database, 1), id, v) FROM dbo.t t
						WHERE id < 100 AND coalesce(to_jsonb(t)->>'_cdc_deleted_at', to_jsonb(t)->>'_cdc_valid_to') IS NULL ORDER BY 1`)
				}
				rows := []string{`"id":1,"v":"x"`, `"id":2,"v":"x"`, `"id":3,"v":"x"`}
				for id := range copyRows {
					rows = append(rows, fmt.Sprintf(`"id":%d,"v":"x"`, 100+id))
				}
				s.from(b).write(b.snapshot(rows...)...)
				s.from(a).write(a.snapshot(rows...)...)
				// The positions of b are below those of a, and its rows are older.
				changes := service.MessageBatch{b.event(change.Delete, rows[0], ""), b.event(change.Update, rows[1], `"id":2,"v":"y"`)}
				s.from(b).write(changes...)
				s.write(changes...)
				assert.Equal(t, []string{"a1x", "a2x", "a3x", "b2y", "b3x"}, current())

				a.Columns = a.Columns[:1]
				s.from(a).write(a.snapshot(`"id":3`)...)
				assert.Equal(t, []string{"a3", "b2y", "b3x"}, current())

				// A new checkpoint takes over a's rows, with lower positions.
				a.input, a.position = &fakeInput{owner: a.input.owner}, 0
				a.input.owner.Checkpoint = "new"
				s.from(a).write(a.snapshot(`"id":4`)...)
				assert.Equal(t, []string{"a4", "b2y", "b3x"}, current())
				assert.Equal(t, 1, s.countForVerify(merged+fields, a))
				assert.Equal(t, 2+copyRows, s.countForVerify(merged+fields, b))
				assert.Equal(t, a.input.confirmed, s.receipts())
				assert.Equal(t, b.input.confirmed, s.from(b).receipts())
				assert.Equal(t, []string{"0"}, s.Rows("SELECT count(*) FROM dbo.t WHERE _cdc_position IS NULL AND _cdc_database <> 'a'"))
			})
		}
	}
}

func TestMergedHistoryKeepsEqualChangesOfTwoDatabases(t *testing.T) {
	s := newRig(t, merged+"mode: history")
	for name, key := range map[string][]string{"keyed": {"id"}, "keyless": nil} {
		a, b := newTenant("a", intType), newTenant("b", intType)
		a.Name, a.Key, b.Name, b.Key = name, key, name, key
		batch := service.MessageBatch{a.event(change.Insert, "", `"id":1`), b.event(change.Insert, "", `"id":1`)}
		s.write(batch...)
		s.write(batch...)
		assert.Equal(t, []string{"a", "b"}, s.Rows("SELECT _cdc_database FROM dbo."+name+" ORDER BY 1"))
	}
}

func TestMergedTableHasAReceiptForEachDatabase(t *testing.T) {
	s, a, b := newRig(t, merged), newTenant("a", intType), newTenant("b", intType)
	s.from(a).write(a.snapshot(`"id":1`)...)
	b.Stream.FromSnapshot = false
	s.from(b).refuses("no snapshot is on its way", b.row(change.Insert, 1, ""))
	assert.Len(t, s.check(merged, b.source), 1)
	b.Stream.FromSnapshot = true
	assert.Empty(t, s.check(merged, b.source))
	s.write(b.snapshot(`"id":1`)...)

	require.NoError(t, s.output.destination.Extend(t.Context(), b.input.owner, []link.Receipt{{Table: tableT, Serial: 1, Through: position(50)}}))
	assert.Equal(t, position(50), s.receipts()[0].Through)
	assert.Empty(t, s.from(a).receipts()[0].Through)

	namesake := newTenant("a", intType)
	namesake.input.owner.Checkpoint, namesake.input.owner.Server = "elsewhere", "other:1433"
	assert.Len(t, s.from(namesake).check(merged, namesake.source), 1)
	refusal := s.refuses("another pipeline feeds it", namesake.snapshot()...)
	s.Exec(regexp.MustCompile(`UPDATE .*?;`).FindString(refusal.Reason))
	s.write(namesake.snapshot(`"id":2`)...)
	assert.Len(t, s.from(b).receipts(), 1)

	s.Exec("TRUNCATE dbo.t")
	s.from(namesake).write(namesake.snapshot(`"id":2`)...)
	assert.Empty(t, s.from(b).receipts(), "another database has filled the table again")
	b.input.turnsBack = true
	s.write(b.row(change.Insert, 3, ""))
	assert.Equal(t, []link.Receipt{{Table: tableT}}, b.input.held)

	b.input.turnsBack = false
	s.write(b.snapshot(`"id":1`)...)
	s.write(b.row(change.Delete, 1, ""))
	assert.Equal(t, b.input.confirmed, s.receipts(), "a database may delete its own last row")
}

func TestPipelinesThatMergeFollowEachOthersColumns(t *testing.T) {
	first := newRig(t, merged)
	second := &rig{Database: first.Database, t: t}
	second.restart(first.DSN, merged)
	a, b := newTenant("a", intType, change.Type{Base: "decimal", Precision: 5, Scale: 1}), newTenant("b", intType, change.Type{Base: "decimal", Precision: 6, Scale: 4}, nameType)
	a.Stream.ManyDatabases, b.Stream.ManyDatabases = false, false
	first.from(a).write(a.snapshot(`"id":1,"v":1.5`)...)
	second.from(b).write(b.snapshot(`"id":1,"v":1.2345,"w":"b"`)...)
	a.Columns[1].Precision = 9
	first.write(a.snapshot(`"id":1,"v":12345678.5`)...)
	assert.Equal(t, []string{"a12345678.5000", "b1.2345b"}, first.Rows("SELECT concat(_cdc_database, v, w) FROM dbo.t ORDER BY 1"))
}

func TestMergedDatabaseCannotChangeHowOthersRowsAreFound(t *testing.T) {
	dateType := change.Type{Base: "date"}
	s, a, b := newRig(t, merged), newTenant("a", dateType, intType), newTenant("b", nameType, intType)
	s.from(a).write(a.snapshot(`"id":"2027-01-02","v":1`)...)
	s.from(b).refuses("needs the type text", b.snapshot(`"id":"secret","v":1`)...)
	b.Columns[0].Type, b.Key = dateType, []string{"v"}
	s.refuses(`key is ("v")`, b.snapshot(`"id":"2027-01-02","v":1`)...)

	a.Key = b.Key
	s.from(a).write(a.snapshot(`"id":"2027-01-02","v":1`)...)
	s.from(b).write(b.snapshot(`"id":"2027-01-02","v":1`)...)
	assert.Equal(t, []string{"2"}, s.Rows("SELECT count(*) FROM dbo.t"))
}

func TestMergedDatabasesWithoutAKeyAgreeOnOneIndex(t *testing.T) {
	s, a, b := newRig(t, merged), newTenant("a", intType, intType), newTenant("b", intType, intType)
	a.Key, b.Key, b.Columns[1].Name = nil, nil, "w"
	for range 2 {
		for each, row := range map[*tenant]string{a: `"id":1,"v":1`, b: `"id":1,"w":1`} {
			s.from(each).write(each.snapshot(row, row)...)
			s.write(each.event(change.Delete, row, ""))
		}
	}
	assert.Equal(t, []string{"a", "b"}, s.Rows("SELECT _cdc_database FROM dbo.t ORDER BY 1"))
	assert.Equal(t, 2, strings.Count(s.log.String(), "CREATE INDEX"))
}
