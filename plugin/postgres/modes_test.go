package postgres

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// at is the commit_time field for a day of January in a year that no clock here has reached.
func at(day int) string {
	return fmt.Sprintf(`"commit_time":%q`, time.Date(2200, 1, day, 0, 0, 0, 0, time.UTC).Format(time.RFC3339))
}

func TestSoftDeletesKeepTheRowsAlsoThroughAReload(t *testing.T) {
	s, src := newLinkedRig(t, "deletes: soft"), newSource("t", intType, nameType)
	const query = "SELECT id, v, CASE WHEN _cdc_deleted_at <= now() THEN 'swept' ELSE to_char(_cdc_deleted_at, 'DD') END FROM dbo.t ORDER BY id"
	s.write(src.snapshot(`"id":1,"v":"a"`, `"id":2,"v":"a"`, `"id":3,"v":"a"`, `"id":4,"v":"a"`)...)
	s.write(src.event(change.Update, "", `"id":1,"v":"b"`), src.event(change.Delete, `"id":1`, "", at(1)),
		src.event(change.Delete, `"id":2`, "", at(2)), src.event(change.Insert, "", `"id":2,"v":"back"`), src.event(change.Delete, `"id":3`, "", at(3)),
		src.event(change.Insert, "", `"id":5,"v":"brief"`), src.event(change.Delete, `"id":5`, "", at(5)), src.event(change.Delete, `"id":6`, "", at(6)))
	assert.Equal(t, []string{"1|b|01", "2|back|NULL", "3|a|03", "4|a|NULL", "5|brief|05"}, s.Rows(query))

	s.write(src.snapshot(`"id":2,"v":"back"`, `"id":3,"v":"found"`)...)
	assert.Equal(t, []string{"1|b|01", "2|back|NULL", "3|found|NULL", "4|a|swept", "5|brief|05"}, s.Rows(query))

	s.restart(s.DSN, "")
	s.write(src.event(change.Insert, "", `"id":1,"v":"hard"`))
	assert.Equal(t, "1|hard|NULL", s.Rows(query)[0])
}

func TestSoftDeletesWithoutAKeyFlagOnlyDeletedRows(t *testing.T) {
	s, src := newLinkedRig(t, "deletes: soft"), newKeyless(intType)
	s.write(src.snapshot(`"id":1`, `"id":1`, `"id":2`, `"id":3`)...)
	s.write(src.event(change.Delete, `"id":1`, ""), src.event(change.Update, `"id":2`, `"id":4`), src.event(change.Insert, "", `"id":5`), src.event(change.Delete, `"id":5`, ""))
	s.write(src.snapshot(`"id":1`, `"id":4`)...)
	assert.Equal(t, []string{"1|f", "1|t", "3|t", "4|f", "5|t"}, s.Rows("SELECT id, _cdc_deleted_at IS NOT NULL FROM dbo.t ORDER BY 1, 2"))
}

func TestVersionsHaveTheirPeriods(t *testing.T) {
	s, src := newLinkedRig(t, "mode: scd2"), newSource("t", intType, nameType)
	day := func(column string) string {
		return fmt.Sprintf("CASE WHEN %s <= now() THEN 'now' ELSE to_char(%[1]s, 'DD') END", column)
	}
	query := "SELECT id, v, " + day(validFromColumn) + ", " + day(validToColumn) + " FROM dbo.t ORDER BY id, _cdc_valid_from, _cdc_valid_to"
	s.write(src.snapshot(`"id":1,"v":"a"`, `"id":2,"v":"a"`, `"id":3,"v":"a"`, `"id":4,"v":"a"`)...)
	s.write(src.event(change.Update, "", `"id":1,"v":"b"`, at(2)), src.event(change.Update, "", `"id":1,"v":"c"`, at(4)))
	s.write(src.event(change.Update, "", `"id":1,"v":"clock went back"`, at(3)), src.event(change.Delete, `"id":1`, "", at(5)), src.event(change.Insert, "", `"id":1,"v":"d"`, at(7)))
	s.write(src.snapshot(`"id":1,"v":"d"`, `"id":2,"v":"a"`, `"id":3,"v":"missed"`)...)
	assert.Equal(t, []string{
		"1|a|now|02", "1|b|02|04", "1|c|04|04", "1|clock went back|04|05", "1|d|07|NULL",
		"2|a|now|NULL", "3|a|now|now", "3|missed|now|NULL", "4|a|now|now",
	}, s.Rows(query))
}

// The messages have no input, so that only the versions themselves tell a replay.
func TestVersionsNeverOverlapOrRepeat(t *testing.T) {
	s, src, random := newRig(t, "mode: scd2"), newSource("t", intType, intType), rand.New(rand.NewPCG(5, 2))
	src.Stream.FromSnapshot = false
	s.restart(s.DSN, "mode: scd2\nwithout_snapshot: create")
	current, versions := map[int]string{}, 0
	var stream service.MessageBatch
	rows := func() (all []string) {
		for _, members := range current {
			all = append(all, members)
		}
		return slices.Sorted(slices.Values(all))
	}
	for n := range 3000 {
		id, when := random.IntN(150), at(n/10+random.IntN(3))
		members := fmt.Sprintf(`"id":%d,"v":%d`, id, n)
		switch {
		case n%1000 == 500:
			delete(current, id)
			stream = append(stream, src.snapshot(rows()...)...)
		case random.IntN(4) == 0:
			delete(current, id)
			stream = append(stream, src.event(change.Delete, members, "", when))
		default:
			current[id], versions = members, versions+1
			stream = append(stream, src.event(change.Upsert, "", members, when))
		}
	}
	for sent := 0; sent < len(stream); {
		next := min(len(stream), sent+1+random.IntN(600))
		s.write(stream[max(0, sent-random.IntN(2)*random.IntN(500)):next]...)
		sent = next
	}
	assert.Equal(t, rows(), s.Rows(`SELECT format('"id":%s,"v":%s', id, v) FROM dbo.t WHERE _cdc_valid_to IS NULL ORDER BY 1`))
	assert.Equal(t, []string{fmt.Sprint(versions)}, s.Rows("SELECT count(*) FROM dbo.t"))
	assert.Empty(t, s.Rows(`SELECT a.id FROM dbo.t a JOIN dbo.t b ON a.id = b.id AND a.v < b.v
		WHERE tstzrange(a._cdc_valid_from, a._cdc_valid_to) && tstzrange(b._cdc_valid_from, b._cdc_valid_to)`))
}

func TestHistoryMarksEachPass(t *testing.T) {
	s, src := newLinkedRig(t, "without_key: append"), newKeyless(intType)
	s.write(src.snapshot(`"id":1`, `"id":1`)...)
	s.write(append(src.snapshot(`"id":1`), src.event(change.Delete, `"id":1`, "", `"all_copies":true`))...)
	assert.Equal(t, []string{"read|" + position(1), "read|" + position(1), "read|" + position(4), "delete_all|NULL"},
		s.Rows("SELECT _cdc_op, _cdc_pass FROM dbo.t ORDER BY _cdc_position"))
	assert.Equal(t, []string{position(4)}, s.Rows("SELECT pass FROM dbo._cdc_receipts"))
}

// sharedReads gives all the rows of a snapshot one position, as the input does for a table with a key.
func sharedReads(src *source, rows ...string) (batch service.MessageBatch) {
	began := src.nextPosition()
	for _, members := range rows {
		batch = append(batch, src.event(change.Read, "", members))
		src.position--
	}
	src.position++
	return append(batch, src.end(began))
}

func TestTableFollowsAChangeOfKey(t *testing.T) {
	for fields, current := range map[string]string{
		"mode: replica": "true", "deletes: soft": "_cdc_deleted_at IS NULL", "mode: scd2": "_cdc_valid_to IS NULL", "mode: history": "_cdc_position >= '%s'",
	} {
		t.Run(fields, func(t *testing.T) {
			s, src := newLinkedRig(t, fields), newSource("t", intType, intType)
			reload := func(key []string, rows ...string) {
				src.Key = key
				condition := current
				if fields == "mode: history" {
					condition = fmt.Sprintf(current, src.nextPosition())
				}
				snapshot := src.snapshot(rows...)
				if key != nil {
					src.position -= len(snapshot)
					snapshot = sharedReads(src, rows...)
				}
				s.write(snapshot...)
				s.write(snapshot...)
				assert.Equal(t, rows, s.Rows(`SELECT format('"id":%s,"v":%s', coalesce(id::text, 'null'), coalesce(v::text, 'null')) FROM dbo.t WHERE `+condition+" ORDER BY 1"), key)
			}
			reload([]string{"id"}, `"id":1,"v":1`, `"id":2,"v":1`, `"id":3,"v":null`)
			reload([]string{"v"}, `"id":1,"v":1`, `"id":1,"v":2`, `"id":null,"v":3`)
			if fields != "mode: scd2" {
				reload(nil, `"id":1,"v":1`, `"id":1,"v":1`, `"id":2,"v":null`)
			}
			reload([]string{"id", "v"}, `"id":1,"v":1`, `"id":1,"v":2`, `"id":2,"v":2`)
		})
	}
}

func TestNewKeyWithoutASnapshotIsFollowedOnlyIfItLosesNoRow(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType, intType, intType)
	s.write(src.snapshot(`"id":1,"v":1,"w":1`, `"id":2,"v":2,"w":1`)...)
	src.Key, src.Stream.FromSnapshot = []string{"v"}, false
	s.write(src.event(change.Update, "", `"id":2,"v":1,"w":1`))
	src.Key = []string{"w"}
	s.refuses("reset --to snapshot", src.event(change.Insert, "", `"id":3,"v":3,"w":3`))
	assert.Equal(t, []string{"2|1", "2|2"}, s.Rows("SELECT id, v FROM dbo.t ORDER BY v"))
}

func TestHistoryOfAKeylessTableGoesOnWhenThatGainsAKey(t *testing.T) {
	s, src := newLinkedRig(t, "without_key: append"), newSource("t", intType)
	// This is how the first release made it.
	s.Exec(`CREATE SCHEMA dbo; CREATE TABLE dbo.t (id integer, _cdc_position text COLLATE "C" PRIMARY KEY, _cdc_op text, _cdc_commit_time timestamptz(3), _cdc_before jsonb);
		COMMENT ON COLUMN dbo.t._cdc_position IS '{"database":"shop","schema":"dbo","table":"t","mode":"history","created":true}';
		INSERT INTO dbo.t VALUES (1, '` + position(1) + `', 'insert')`)
	s.write(append(service.MessageBatch{src.row(change.Insert, 1, "")}, sharedReads(src, `"id":1`, `"id":2`)...)...)
	assert.Equal(t, []string{"insert|1", "read|1", "read|2"}, s.Rows("SELECT _cdc_op, id FROM dbo.t ORDER BY _cdc_position, id"))
}

func TestReloadClearsTheColumnsThatItLacks(t *testing.T) {
	s, src := newLinkedRig(t, "deletes: soft"), newSource("t", intType, nameType, nameType, nameType)
	s.write(src.snapshot(`"id":1,"v":"a","w":"excluded","x":"unmapped"`, `"id":2,"v":"a","w":"excluded","x":"unmapped"`)...)
	s.Exec("ALTER TABLE dbo.t ADD note text; UPDATE dbo.t SET note = 'mine'; CREATE VIEW all_of_t AS TABLE dbo.t")
	src.Columns = slices.Delete(src.Columns, 2, 3)
	s.write(src.row(change.Update, 1, `"v":"b"`))
	assert.Equal(t, []string{"excluded"}, s.Rows("SELECT DISTINCT w FROM dbo.t"))
	for _, message := range src.snapshot(`"id":1,"v":"b"`) {
		s.restart(s.DSN, "deletes: soft")
		s.write(message)
	}
	assert.Equal(t, []string{"1|b|NULL|NULL|mine", "2|a|NULL|NULL|mine"}, s.Rows("SELECT id, v, w, x, note FROM dbo.t ORDER BY id"))
}
