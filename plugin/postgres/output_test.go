package postgres

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func TestRandomChangesAndReplaysConverge(t *testing.T) {
	t.Run("with the input", func(t *testing.T) { replayRandomChanges(t, newLinkedRig(t, "")) })
	t.Run("through a broker", func(t *testing.T) { replayRandomChanges(t, newRig(t, "")) })
}

func replayRandomChanges(t *testing.T, s *rig) {
	random := rand.New(rand.NewPCG(5, 18))
	src := newSource("t", intType, intType, intType)
	model := map[int][2]string{}
	var stream service.MessageBatch
	for n := range 8000 {
		id := random.IntN(2500)
		old, exists := model[id]
		switch choice := random.IntN(10); {
		case !exists:
			model[id] = [2]string{fmt.Sprint(n), "NULL"}
			stream = append(stream, src.row(change.Insert, id, fmt.Sprintf(`"v":%d`, n)))
		case choice < 3:
			delete(model, id)
			stream = append(stream, src.row(change.Delete, id, ""))
		case choice < 4:
			model[id] = [2]string{old[0], fmt.Sprint(n)}
			stream = append(stream, src.row(change.Update, id, fmt.Sprintf(`"w":%d`, n)))
		default:
			model[id] = [2]string{fmt.Sprint(n), "NULL"}
			stream = append(stream, src.row(change.Update, id, fmt.Sprintf(`"v":%d,"w":null`, n)))
		}
	}
	for sent := 0; sent < len(stream); {
		next := min(len(stream), sent+1+random.IntN(2000))
		s.write(stream[max(0, sent-random.IntN(2)*random.IntN(1500)):next]...)
		sent = next
	}
	var want []string
	for id, row := range model {
		want = append(want, fmt.Sprintf("%d|%s|%s", id, row[0], row[1]))
	}
	assert.Equal(t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(s.Rows("SELECT id, v, w FROM dbo.t"))))
}

func TestBatchIsOneTransaction(t *testing.T) {
	s := newRig(t, "")
	a, b := newSource("a", intType), newSource("b", intType)
	s.write(a.row(change.Insert, 0, ""))
	failed := b.row(change.Insert, 1, "")
	failed.SetError(errors.New("no mask"))
	s.refuses("a processor failed", append(a.reads(1, 3000, ""), b.row(change.Insert, 2, ""), failed)...)
	assert.Equal(t, []string{"1|NULL"}, s.Rows("SELECT count(*), to_regclass('dbo.b') FROM dbo.a"))

	s.write(a.row(change.Update, 0, ""), b.row(change.Insert, 1, ""))
	assert.Equal(t, []string{"t"}, s.Rows("SELECT a.xmin = b.xmin FROM dbo.a, dbo.b"))
}

func TestSnapshotRemovesWhatTheSourceLacks(t *testing.T) {
	s := newRig(t, "")
	src := newSource("t", intType, nameType)
	s.write(src.reads(1, 400, `"v":"old"`)...)

	began := src.nextPosition()
	s.write(append(src.reads(1, 150, `"v":"new"`), src.row(change.Update, 399, `"v":"new"`))...)
	assert.Equal(t, []string{"400"}, s.Rows("SELECT count(*) FROM dbo.t"))

	s.restart(s.DSN, "")
	src.Stream.FromSnapshot = false
	rest := append(src.reads(151, 300, `"v":"new"`), src.end(began), src.row(change.Insert, 500, `"v":"new"`))
	for range 2 {
		s.write(rest...)
		assert.Equal(t, []string{"new|302"}, s.Rows("SELECT v, count(*) FROM dbo.t GROUP BY v"))
	}

	moved := newSource("t", intType, nameType)
	began = moved.nextPosition()
	s.write(moved.row(change.Read, 1, `"v":"moved"`), moved.end(began))
	assert.Equal(t, []string{"1|moved"}, s.Rows("SELECT id, v FROM dbo.t"))
}

func TestRunOfSnapshotRowsEndsAtWhatItCannotTake(t *testing.T) {
	s := newRig(t, "")
	a, b := newSource("a", intType, nameType), newSource("b", intType, nameType)
	tooLong := strings.Repeat("x", 30)
	s.write(slices.Concat(a.reads(1, 600, `"v":"a"`), b.reads(1, 300, `"v":"b"`), a.reads(601, 900, `"v":"a"`),
		service.MessageBatch{a.row(change.Delete, 900, "")}, a.reads(901, 1000, `"v":"a"`), a.reads(1001, 1001, `"v":"`+tooLong+`"`), a.reads(1002, 1100, `"v":"a"`))...)
	assert.Equal(t, []string{"a|1098", tooLong + "|1"}, s.Rows("SELECT v, count(*) FROM dbo.a GROUP BY v ORDER BY v"))

	s.write(slices.Concat(b.reads(301, 900, `"v":"first"`), b.reads(300, 301, `"v":"again"`), b.reads(901, 1200, `"v":"last"`))...)
	assert.Equal(t, []string{"again|2", "b|299", "first|599", "last|300"}, s.Rows("SELECT v, count(*) FROM dbo.b GROUP BY v ORDER BY v"))
}

func TestEmptyTableIsCreatedAndOtherNoticesAreNot(t *testing.T) {
	s := newRig(t, "")
	src := newSource("t", intType, nameType)
	s.write(src.message(change.Heartbeat, `"lsn":"0x01"`), src.message(change.Gap, `"reason":"expired"`), src.message(change.Schema, `"columns":[]`))
	assert.Equal(t, []string{"NULL"}, s.Rows("SELECT to_regclass('dbo.t')"))
	s.write(src.end(src.nextPosition()))
	assert.Equal(t, []string{"id integer", "v character varying(20)"}, s.columns("dbo.t"))
}

func TestRefusalsNameTheSetting(t *testing.T) {
	s := newRig(t, "without_key: reject")
	unordered, keyless, partial, flat := newSource("a", intType), newSource("b", intType), newSource("c", intType), newSource("d", intType)
	unordered.Stream.Unordered, keyless.Key, partial.Stream.FromSnapshot, flat.Stream.Format = true, nil, false, change.FlatRow
	log := service.MessageBatch{
		keyless.message(change.Insert, `"after":{"id":1}`), keyless.message(change.Insert, `"after":{"id":1}`), keyless.message(change.Delete, `"before":{"id":1}`),
	}
	s.refuses("max_in_flight: 1", unordered.row(change.Insert, 1, ""))
	s.refuses("without_key: append", log...)
	s.refuses("without_snapshot: create", partial.row(change.Insert, 1, ""))
	s.refuses("format: envelope", flat.row(change.Insert, 1, ""))
	assert.Equal(t, []string{"NULL"}, s.Rows("SELECT to_regnamespace('dbo')"))

	s.restart(s.DSN, "without_key: append\nwithout_snapshot: create")
	s.write(append(log, partial.row(change.Insert, 1, ""))...)
	s.write(log...)
	assert.Equal(t, []string{"1|insert", "1|insert", "1|delete"}, s.Rows("SELECT id, _cdc_op FROM dbo.b ORDER BY _cdc_position"))
	assert.Equal(t, []string{"1"}, s.Rows("SELECT id FROM dbo.c"))
}

func TestDroppedReplicaIsNotRebuiltFromTheStream(t *testing.T) {
	s := newRig(t, "")
	src := newSource("t", intType)
	s.write(src.row(change.Read, 1, ""))
	s.Exec("DROP TABLE dbo.t")
	s.refuses("start_from: snapshot", src.row(change.Insert, 2, ""))
}

func TestHistoryHasEveryChangeOnce(t *testing.T) {
	s := newRig(t, "mode: history\ntable: ${! @table }_audit")
	src := newSource("t", intType, nameType)
	src.Stream = change.Stream{Format: change.Envelope, Unordered: true}
	var stream service.MessageBatch
	for id := range 2 * copyRows {
		stream = append(stream, src.row(change.Read, id, `"v":"a"`))
		src.position--
	}
	src.position++
	stream = append(stream, src.end(src.nextPosition()),
		src.message(change.Update, `"commit_time":"2027-01-02T09:15:00.123Z","key":{"id":1},"before":{"id":1,"v":"a\u0000\\u0000"},"after":{"id":1,"v":"b"}`),
		src.row(change.Delete, 1, `"v":"b"`))
	s.write(stream[50:]...)
	s.write(stream...)
	s.write(stream...)
	assert.Equal(t, []string{"202"}, s.Rows("SELECT count(*) FROM dbo.t_audit"))
	assert.Equal(t, []string{"read|a|NULL|NULL", `update|b|2027-01-02 09:15:00.123+00|a␀\u0000`, "delete|b|NULL|NULL"},
		s.Rows("SELECT _cdc_op, v, _cdc_commit_time, _cdc_before->>'v' FROM dbo.t_audit WHERE id = 1 ORDER BY _cdc_position"))
}

func TestOddNames(t *testing.T) {
	s := newRig(t, "")
	src := newSource(`a "b" ] $1 'è' \ %s;`, intType, nameType)
	src.Schema, src.Columns[1].Name = "Sales $$", `it's "$2" \ %d`
	const member = `"it's \"$2\" \\ %d":`
	s.write(src.reads(1, copyRows, member+`"a"`)...)
	s.restart(s.DSN, "")
	s.write(src.row(change.Update, 1, member+`"b"`), src.row(change.Delete, 2, ""), src.row(change.Insert, 0, member+`"c"`))
	assert.Equal(t, []string{"c", "b", "a"}, s.Rows(`SELECT "it's ""$2"" \ %d" FROM "Sales $$"."a ""b"" ] $1 'è' \ %s;" ORDER BY id LIMIT 3`))
}

func TestNamesThatCollide(t *testing.T) {
	const fields = "schema: public\ntable: ${! @table.lowercase() }"
	s := newRig(t, fields)
	lower, upper, elsewhere := newSource("t", intType), newSource("T", intType), newSource("t", intType)
	elsewhere.Database = "other"
	s.refuses(`the name "public"."t" collides`, lower.row(change.Insert, 1, ""), upper.row(change.Insert, 1, ""))
	s.write(lower.row(change.Insert, 1, ""))
	s.restart(s.DSN, fields)
	s.refuses("replica of dbo.t in the database shop", elsewhere.row(change.Insert, 1, ""))
	s.refuses("collides with a view, an index", newSource("t_pkey", intType).row(change.Insert, 1, ""))

	s.Exec(`COMMENT ON COLUMN "public"."t"._cdc_position IS NULL`)
	s.write(elsewhere.row(change.Insert, 2, ""))
	s.restart(s.DSN, fields+"\nmode: history")
	s.refuses("that table is the replica", elsewhere.row(change.Insert, 3, ""))
}

func TestBadDSNIsRefusedWithoutQuotingIt(t *testing.T) {
	for _, dsn := range []string{"", "postgres://u:secret@127.0.0.1:x/db", "postgres://u:a@secret@127.0.0.1/db", "postgres://u:1/secret@127.0.0.1/db", "password='secret"} {
		_, err := newPool(dsn)
		require.ErrorContains(t, err, "dsn is not valid", dsn)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestLateBatchOfAReplacedReaderIsRefused(t *testing.T) {
	s, table := newRig(t, ""), newSource("t", intType, nameType)
	by := func(checkpoint string, number int64, op change.Op, value string) *service.Message {
		tenure := change.Tenure{Checkpoint: checkpoint, Number: number}
		return table.row(op, 1, `"v":"`+value+`"`).WithContext(change.WithTenure(t.Context(), tenure))
	}
	s.write(by("a", 5, change.Insert, "first"), by("a", 6, change.Update, "second"))
	s.restart(s.DSN, "")
	s.refuses("another reader has taken over", by("a", 5, change.Delete, "secret"))
	s.refuses("another reader has taken over", by("a", 6, change.Update, "secret"), by("a", 5, change.Update, "secret"))
	assert.Equal(t, []string{"second"}, s.Rows("SELECT v FROM dbo.t"))

	s.write(by("a", 6, change.Update, "same reader"))
	s.write(by("b", 1, change.Update, "other checkpoint"))
	assert.Equal(t, []string{"a|6", "b|1"}, s.Rows("SELECT * FROM dbo._cdc_readers ORDER BY 1"))
}
