package postgres

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

func newKeyless(types ...change.Type) *source {
	src := newSource("t", types...)
	src.Key = nil
	return src
}

func TestKeylessTableHasTheSourcesRowsThroughReplaysAndReloads(t *testing.T) {
	for _, fields := range []string{"deletes: hard", "deletes: soft", "mode: scd2"} {
		t.Run(fields, func(t *testing.T) {
			s, src, random := newLinkedRig(t, fields), newKeyless(intType, nameType), rand.New(rand.NewPCG(5, 7))
			randomRow := func() string {
				return fmt.Sprintf(`"id":%d,"v":%s`, random.IntN(40), []string{"null", `"a"`, `"A"`, `"a "`}[random.IntN(4)])
			}
			var rows []string
			var stream service.MessageBatch
			for n := range 4000 {
				at, next := random.IntN(len(rows)+1), randomRow()
				switch choice := random.IntN(20); {
				case n%1500 == 1000:
					rows = rows[10:]
					stream = append(stream, src.snapshot(rows...)...)
				case choice < 9 || at == len(rows):
					rows, stream = append(rows, next), append(stream, src.event(change.Insert, "", next))
				case choice < 13:
					stream, rows = append(stream, src.event(change.Delete, rows[at], "")), slices.Delete(rows, at, at+1)
				case choice < 18:
					stream, rows[at] = append(stream, src.event(change.Update, rows[at], next)), next
				case choice < 19:
					stream = append(stream, src.event(change.Delete, `"id":-1,"v":null`, ""))
				default:
					stream = append(stream, src.event(change.Delete, rows[at], "", `"all_copies":true`))
					for _, each := range rows {
						if each == rows[at] {
							stream = append(stream, src.event(change.Read, "", each))
						}
					}
				}
			}
			for sent := 0; sent < len(stream); {
				next := min(len(stream), sent+1+random.IntN(600))
				if random.IntN(4) == 0 {
					s.restart(s.DSN, fields)
				}
				s.write(stream[max(0, sent-random.IntN(2)*random.IntN(500)):next]...)
				sent = next
			}
			assert.Equal(t, slices.Sorted(slices.Values(rows)),
				s.Rows(`SELECT format('"id":%s,"v":%s', id, coalesce(to_json(v), 'null')) FROM dbo.t t WHERE to_jsonb(t)->>'_cdc_deleted_at' IS NULL ORDER BY 1`))
		})
	}
}

func TestKeylessReloadNeverShowsARowTwice(t *testing.T) {
	s, src := newLinkedRig(t, ""), newKeyless(intType)
	rows := slices.Repeat([]string{`"id":1`, `"id":2`}, copyRows)
	s.write(src.snapshot(append(rows, `"id":3`)...)...)
	reload := src.snapshot(rows...)
	s.write(reload[:len(rows)]...)
	assert.Equal(t, []string{"1|100", "2|100", "3|1"}, s.Rows("SELECT id, count(*) FROM dbo.t GROUP BY 1 ORDER BY 1"))
	s.write(reload[len(rows):]...)
	assert.Equal(t, []string{"1|100", "2|100"}, s.Rows("SELECT id, count(*) FROM dbo.t GROUP BY 1 ORDER BY 1"))
}

func TestKeylessDeleteDoesNotScan(t *testing.T) {
	s, src := newLinkedRig(t, ""), newKeyless(intType, nameType)
	var rows []string
	for n := range 20000 {
		rows = append(rows, fmt.Sprintf(`"id":%d,"v":"a"`, n%2*n))
	}
	s.write(src.snapshot(rows...)...)
	// A session reports what it has read at the latest when it ends.
	readAfter := func(deleted string) int {
		s.restart(s.DSN, "")
		var read string
		harness.Eventually(t, "the statistics", func() bool {
			var found bool
			read, found = strings.CutPrefix(s.Rows("SELECT n_tup_ins, n_tup_del, seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 't'")[0], "20000|"+deleted+"|")
			return found
		})
		count, err := strconv.Atoi(read)
		require.NoError(t, err)
		return count
	}
	before := readAfter("0")
	s.write(src.event(change.Delete, rows[19999], ""), src.event(change.Delete, rows[0], ""), src.event(change.Update, rows[2], `"id":0,"v":"b"`),
		src.event(change.Delete, `"id":0,"v":"b"`, ""))
	// The commit looks for one row, to know whether any is left.
	assert.Less(t, readAfter("3")-before, 20)
}

func TestKeylessRowsAreFoundAfterTheColumnsChange(t *testing.T) {
	s, src := newLinkedRig(t, ""), newKeyless(intType, intType)
	s.write(src.snapshot(`"id":1,"v":1`, `"id":1,"v":1`, `"id":2,"v":2`, `"id":3,"v":3`, `"id":4,"v":4`)...)
	hashed := func() []string { return s.output.catalog.targets[tableName{"dbo", "t"}].hashedColumns() }

	// The source's rows got the default, and ours have NULL.
	src.Columns = append(src.Columns, change.Column{Name: "w", Type: intType})
	s.write(src.event(change.Delete, `"id":1,"v":1,"w":7`, ""), src.event(change.Delete, `"id":1,"v":1,"w":8`, ""), src.event(change.Insert, "", `"id":5,"v":5,"w":null`))
	s.write(src.event(change.Delete, `"id":5,"v":5,"w":7`, ""))
	assert.Equal(t, []string{"2", "3", "4", "5"}, s.Rows("SELECT id FROM dbo.t ORDER BY id"))

	src.Columns[0].Type = change.Type{Base: "decimal", Precision: 12, Scale: 2}
	s.write(src.event(change.Delete, `"id":"2.00","v":2,"w":7`, ""))
	src.Columns = slices.Delete(src.Columns, 1, 2)
	s.write(src.event(change.Update, `"id":"3.00","w":7`, `"id":"6.00","w":7`))
	assert.Equal(t, []string{"4.00", "5.00", "6.00"}, s.Rows("SELECT id FROM dbo.t ORDER BY id"))
	assert.Equal(t, []string{"id"}, hashed())

	s.write(src.snapshot(`"id":"4.00","w":7`, `"id":"4.00","w":null`)...)
	assert.Equal(t, []string{"id", "w"}, hashed())
	s.write(src.event(change.Delete, `"id":"4.00","w":7`, ""))
	assert.Equal(t, []string{"4.00|NULL|NULL"}, s.Rows("SELECT id, v, w FROM dbo.t"))
}

func TestKeylessOldRowsThatLackColumns(t *testing.T) {
	s, src := newLinkedRig(t, ""), newKeyless(change.Type{Base: "sql_variant"}, change.Type{Base: "ntext"}, change.Type{Base: "bit"})
	s.write(src.snapshot(`"id":1,"v":"a","w":true`, `"id":1,"v":"b","w":false`, `"id":"1","v":"c","w":true`, `"id":2,"v":"d","w":true`)...)
	s.write(src.event(change.Delete, `"id":1,"w":true`, ""), src.event(change.Insert, "", `"id":3,"v":"e","w":true`),
		src.event(change.Delete, `"id":2`, ""), src.event(change.Delete, `"id":3`, ""))
	assert.Equal(t, []string{"b", "c"}, s.Rows("SELECT v FROM dbo.t ORDER BY v"))
	s.refuses(`lacks its "before" field`, src.event(change.Update, "", `"id":1,"v":"secret","w":true`))
}

func TestKeylessTableTakesItsBatchesOnlyInOrder(t *testing.T) {
	s, src := newLinkedRig(t, ""), newKeyless(intType)
	s.write(src.event(change.Insert, "", `"id":1`))
	s.Exec("ALTER TABLE dbo.t ADD CONSTRAINT not_two CHECK (id <> 2)")
	first, second := src.event(change.Insert, "", `"id":2`), src.event(change.Delete, `"id":2`, "")
	s.refuses("not_two", first)
	assert.False(t, s.refuses("an earlier batch failed", second).Lasting)
	s.Exec("ALTER TABLE dbo.t DROP CONSTRAINT not_two")
	s.write(first)
	s.write(second)
	assert.Equal(t, []string{"1"}, s.Rows("SELECT id FROM dbo.t"))
}

func TestKeylessTableThatTheUserMade(t *testing.T) {
	s, src := newLinkedRig(t, "schema: public"), newKeyless(intType, nameType)
	s.Exec(`CREATE TABLE t (id int, v json) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF t FOR VALUES IN (1); CREATE TABLE rest PARTITION OF t DEFAULT;
		INSERT INTO t VALUES (9, '9')`)
	s.write(src.snapshot(`"id":1,"v":"[1]"`, `"id":1,"v":"[2]"`, `"id":2,"v":"[1]"`, `"id":2,"v":"[2]"`)...)
	s.write(src.event(change.Delete, `"id":1,"v":"[2]"`, ""))
	assert.Equal(t, []string{"1|[1]", "2|[1]", "2|[2]"}, s.Rows("SELECT id, v::text FROM t ORDER BY 1, 2"))
	assert.Len(t, s.receipts(), 1)
}
