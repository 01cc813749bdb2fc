package postgres

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

var tableT = link.Table{Schema: "dbo", Name: "t"}

func TestReceiptsGoWithTheRows(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType)
	s.write(src.snapshot(`"id":1`)...)
	assert.Equal(t, []link.Receipt{{Table: tableT}}, s.input.held)
	assert.Equal(t, []link.Receipt{{Table: tableT, Serial: 1}}, s.input.confirmed)

	s.write(src.row(change.Insert, 2, ""), src.row(change.Delete, 1, ""), src.message(change.Heartbeat, `"lsn":"0x01"`))
	second := link.Receipt{Table: tableT, Serial: 2, Position: position(3)}
	assert.Equal(t, []link.Receipt{{Table: tableT, Serial: 1}}, s.input.held)
	assert.Equal(t, []link.Receipt{second}, s.input.confirmed)
	assert.Equal(t, []string{"t"}, s.Rows("SELECT count(*) = 1 FROM dbo.t, dbo._cdc_receipts r WHERE r.xmin = t.xmin"))

	extend := func(serial int64, through string) {
		require.NoError(t, s.output.destination.Extend(t.Context(), s.input.owner, []link.Receipt{{Table: tableT, Serial: serial, Through: through}}))
	}
	extend(2, position(9))
	extend(1, position(10))
	second.Through = position(9)
	assert.Equal(t, []link.Receipt{second}, s.receipts())

	s.input.turnsBack = true
	s.write(src.row(change.Insert, 3, ""), newSource("missing", intType).row(change.Insert, 1, ""))
	assert.Equal(t, []string{"2|NULL"}, s.Rows("SELECT id, to_regclass('dbo.missing') FROM dbo.t"))
	assert.Equal(t, []link.Receipt{second}, s.receipts())

	s.restart(s.DSN, "mode: history\ntable: audit")
	assert.Empty(t, s.receipts(), "they are another output's")
}

func TestReplayNeverSetsARowBack(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType, intType)
	stream := service.MessageBatch{
		src.row(change.Insert, 1, `"v":1`), src.row(change.Update, 1, `"v":2`), src.row(change.Insert, 2, `"v":1`), src.row(change.Delete, 2, ""),
	}
	for _, message := range stream {
		s.write(message)
	}
	for range 2 {
		for _, message := range stream {
			s.write(message)
			assert.Equal(t, []string{"1|2"}, s.Rows("SELECT id, v FROM dbo.t"))
		}
		s.restart(s.DSN, "")
	}

	src.position, src.Stream.Replay = 0, 1
	s.write(src.row(change.Insert, 1, `"v":1`))
	assert.Equal(t, []string{"1|1"}, s.Rows("SELECT id, v FROM dbo.t"), "a reset asks for the replay")
}

func TestBatchThatComesAgainWithItsSnapshotRowsEndsRight(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType, intType)
	batch := append(src.snapshot(`"id":1,"v":1`, `"id":2,"v":1`), src.row(change.Update, 1, `"v":2`), src.row(change.Delete, 2, ""), src.row(change.Insert, 3, `"v":3`))
	for range 2 {
		s.write(batch...)
		assert.Equal(t, []string{"1|2", "3|3"}, s.Rows("SELECT id, v FROM dbo.t ORDER BY id"))
	}
}

func TestPieceOfABatchThatFailedIsNotTakenForAReplay(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType)
	s.write(src.row(change.Insert, 1, ""))
	s.Exec("ALTER TABLE dbo.t ADD CONSTRAINT not_two CHECK (id <> 2)")
	first, second := src.row(change.Insert, 2, ""), src.row(change.Insert, 3, "")
	s.refuses("not_two", first)
	s.write(second)
	s.Exec("ALTER TABLE dbo.t DROP CONSTRAINT not_two")
	s.restart(s.DSN, "")
	s.write(first)
	assert.Equal(t, []string{"1", "2", "3"}, s.Rows("SELECT id FROM dbo.t ORDER BY id"))
}

func TestTableThatHasLostItsRowsHasNoReceipt(t *testing.T) {
	for name, each := range map[string]struct {
		statements string
		kept       bool
	}{
		"dropped":    {"DROP TABLE dbo.t", false},
		"truncated":  {"TRUNCATE dbo.t", false},
		"re-created": {"ALTER TABLE dbo.t RENAME TO old; CREATE TABLE dbo.t (LIKE dbo.old INCLUDING ALL); INSERT INTO dbo.t TABLE dbo.old LIMIT 1", false},
		"rewritten":  {"VACUUM FULL dbo.t", true},
	} {
		t.Run(name, func(t *testing.T) {
			s, src := newLinkedRig(t, ""), newSource("t", intType)
			s.write(src.snapshot(`"id":1`, `"id":2`)...)
			require.NoError(t, s.output.destination.Extend(t.Context(), s.input.owner, s.input.confirmed))
			s.Exec(each.statements)
			assert.Equal(t, each.kept, len(s.receipts()) == 1)
			s.write(src.snapshot(`"id":3`)...)
			assert.Equal(t, each.kept, s.input.held[0].Serial == 1)
			assert.Equal(t, []string{"3"}, s.Rows("SELECT id FROM dbo.t"))
			assert.Len(t, s.receipts(), 1)
		})
	}
}

func TestReceiptSurvivesADumpAndTheLastDelete(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType)
	s.write(src.row(change.Insert, 1, ""))
	dumped, dump := s.input.confirmed, s.Dump()
	s.write(src.row(change.Delete, 1, ""))
	s.Exec("VACUUM FULL dbo.t")
	assert.Equal(t, s.input.confirmed, s.receipts())

	s.Restore(dump)
	require.NoError(t, s.output.destination.Extend(t.Context(), s.input.owner, dumped))
	assert.Equal(t, dumped, s.receipts())
}

func TestSourceThatIsSpreadOverTablesHasOneReceipt(t *testing.T) {
	const fields = "mode: history\nschema: ${! @operation }"
	s, src := newLinkedRig(t, fields), newSource("t", intType)
	for i, op := range []change.Op{change.Insert, change.Update, change.Delete, change.Insert} {
		s.write(src.row(op, 1, ""))
		assert.EqualValues(t, i, s.input.held[0].Serial)
		assert.Equal(t, s.input.confirmed, s.receipts())
		s.restart(s.DSN, fields)
	}
	s.Exec(`DROP TABLE "delete".t`)
	assert.Equal(t, s.input.confirmed, s.receipts())
	s.Exec(`DROP TABLE "insert".t`)
	assert.Empty(t, s.receipts(), "an older table does not stand in for the one that was written last")
}

func TestForeignWriterIsRefusedUntilTheTableIsHandedOver(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType)
	src.position = 1000
	s.write(src.snapshot(`"id":1`)...)

	s.input = newFakeInput("second")
	s.input.owner.Server = "other:1433"
	other := newSource("t", intType).snapshot(`"id":2`)
	refusal := s.refuses("another pipeline feeds it (checkpoint first", other...)
	assert.True(t, refusal.Lasting)
	assert.Equal(t, []link.Receipt{{Table: tableT}}, s.input.held)
	assert.Equal(t, []string{"1"}, s.Rows("SELECT id FROM dbo.t"))

	s.Exec(refusal.Reason[strings.Index(refusal.Reason, "UPDATE"):strings.LastIndex(refusal.Reason, ";")])
	s.write(other...)
	assert.Equal(t, []string{"2"}, s.Rows("SELECT id FROM dbo.t"))
}

func TestNewCheckpointTakesOverBySnapshot(t *testing.T) {
	for name, key := range map[string][]string{"with a key": {"id"}, "without": nil} {
		t.Run(name, func(t *testing.T) {
			s, old, next := newLinkedRig(t, ""), newSource("t", intType), newSource("t", intType)
			old.position, old.Key, next.Key = 1000, key, key
			first := s.input
			s.write(append(old.snapshot(`"id":1`, `"id":2`), old.event(change.Insert, "", `"id":3`))...)

			s.input = newFakeInput("second")
			next.Stream.FromSnapshot = false
			s.refuses("has no snapshot", next.event(change.Insert, "", `"id":9`))
			next.Stream.FromSnapshot, s.input.reading = true, []string{"first"}
			snapshot := next.snapshot(`"id":2`, `"id":4`)
			s.refuses("which is running", snapshot...)
			s.input.reading = nil
			s.restart(s.DSN, "")
			for piece := range slices.Chunk(append(snapshot, next.event(change.Insert, "", `"id":5`)), 1) {
				s.write(piece...)
				s.restart(s.DSN, "")
			}
			assert.Equal(t, []string{"2", "4", "5"}, s.Rows("SELECT id FROM dbo.t ORDER BY id"))

			s.input = first
			assert.Empty(t, s.receipts())
			s.refuses("taken it over from this one", old.snapshot(`"id":1`)...)
		})
	}
}

func TestUserWhoMayCreateNothingGoesOnWithoutReceipts(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType)
	s.write(src.row(change.Insert, 1, ""))
	s.restart(s.asNewUser("DROP TABLE dbo._cdc_receipts; GRANT USAGE ON SCHEMA dbo TO %[1]s; GRANT ALL ON ALL TABLES IN SCHEMA dbo TO %[1]s"), "")
	s.input.confirmed = nil
	s.write(src.row(change.Insert, 2, ""))
	assert.Equal(t, []string{"2"}, s.Rows("SELECT count(_cdc_position) FROM dbo.t"))
	assert.Empty(t, s.input.confirmed)
	assert.Contains(t, s.log.String(), "Going on without receipts")
}

func TestNameHasTheHostOnlyWhereTwoOutputsWouldShareIt(t *testing.T) {
	resources := service.MockResources()
	var names []string
	for _, port := range []string{"1", "2"} {
		d, err := newDestination(&settings{dsn: "postgres://u:secret@127.0.0.1:" + port + "/shop", mode: modeReplica}, resources)
		require.NoError(t, err)
		t.Cleanup(d.pool.Close)
		names = append(names, d.Name())
	}
	assert.Equal(t, []string{"cdc_postgres (replica in shop)", "cdc_postgres (replica in shop, on 127.0.0.1:2)"}, names)
}

func TestCheckpointOfAnOlderEpochIsRefusedUntilTheTableIsReleased(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType)
	inEpochOne := func(message *service.Message) *service.Message {
		body, _ := message.AsBytes()
		message.SetBytes([]byte(strings.Replace(string(body), `"position":"0000`, `"position":"0001`, 1)))
		return message
	}
	spanning := service.MessageBatch{src.row(change.Insert, 1, ""), inEpochOne(src.row(change.Insert, 2, ""))}
	s.write(spanning...)
	s.write(spanning...)

	s.restart(s.DSN, "")
	refusal := s.refuses("later epoch", src.row(change.Insert, 3, ""))
	assert.True(t, refusal.Lasting)
	s.Exec(regexp.MustCompile(`UPDATE .*?;`).FindString(refusal.Reason))
	s.input = newFakeInput("first")
	s.write(src.snapshot(`"id":3`)...)
	assert.Equal(t, []string{"3"}, s.Rows("SELECT id FROM dbo.t"))
}

func TestChangesThatCancelOutLeaveNoReceiptOfAMissingTable(t *testing.T) {
	s, src := newLinkedRig(t, ""), newKeyless(intType)
	s.write(src.event(change.Insert, "", `"id":1`), src.event(change.Delete, `"id":1`, ""))
	assert.ElementsMatch(t, s.input.confirmed, s.receipts(), "the input would take the difference for a loss")
	s.write(src.snapshot(`"id":2`)...)
	assert.Equal(t, []string{"2"}, s.Rows("SELECT id FROM dbo.t"))
}

func TestReceiptsThatBeginInMidSnapshotKeepItsEarlierRows(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType)
	s.write(src.snapshot()...)
	s.Exec("DROP TABLE dbo._cdc_receipts")
	s.restart(s.asNewUser("GRANT USAGE ON SCHEMA dbo TO %[1]s; GRANT ALL ON ALL TABLES IN SCHEMA dbo TO %[1]s"), "")
	snapshot := src.snapshot(`"id":1`, `"id":2`)
	s.write(snapshot[0])
	s.Exec((&schema{name: "dbo"}).receiptsCreation() + "; GRANT ALL ON dbo._cdc_receipts TO PUBLIC")
	// Any failure has the output read the catalog again.
	s.output.catalog = newCatalog()
	s.write(snapshot[1:]...)
	assert.Equal(t, []string{"1", "2"}, s.Rows("SELECT id FROM dbo.t ORDER BY 1"))
	assert.Len(t, s.receipts(), 1)
}
