package format

import (
	"bytes"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// Three fields of the Debezium format depend on the messages around a change, which other reads have
// formatted at the same time. So they are set last: source.snapshot, source.event_serial_no and transaction.

// SnapshotEnds says where a run of rows lies in its snapshot.
type SnapshotEnds struct {
	FirstOfAll, FirstOfTable, LastOfTable, LastOfAll bool
}

// Mark sets source.snapshot in the first and the last of some rows, if they are in the Debezium format.
func (e SnapshotEnds) Mark(rows []Message) {
	first, last := &rows[0], &rows[len(rows)-1]
	if !first.Table.isDebezium() {
		return
	}
	// A row keeps the first marker that it is given, so these are in Debezium's order of rank.
	if e.LastOfAll {
		last.markSnapshot(`"last"`)
	}
	if e.FirstOfAll {
		first.markSnapshot(`"first"`)
	}
	if e.LastOfTable {
		last.markSnapshot(`"last_in_data_collection"`)
	}
	if e.FirstOfTable {
		first.markSnapshot(`"first_in_data_collection"`)
	}
}

func (m *Message) markSnapshot(marker string) {
	m.replaceField(`"snapshot":`, `"true"`, []byte(marker))
}

// Follow takes the position of the change before this one. The insert of a key's update is the second event at its delete's change_lsn.
func (m *Message) Follow(previous *lsn.Position) {
	if m.Position.Seq == previous.Seq && m.Op == change.Insert && m.Table.isDebezium() {
		m.replaceField(`"event_serial_no":`, "1", []byte("2"))
	}
}

// blockRoom is left free behind a body, so that its transaction block goes in without a copy of the rows.
const blockRoom = 80

// Number gives a change its places in its transaction: among all changes, and among those of its table.
func (m *Message) Number(total, inTable int) {
	if !m.Table.isDebezium() {
		return
	}
	var buffer [128]byte
	block := appendColonLSN(append(buffer[:0], `{"id":`...), &m.Position.LSN)
	block = appendInt(append(block, `,"total_order":`...), int64(total))
	block = appendInt(append(block, `,"data_collection_order":`...), int64(inTable))
	m.replaceField(`"transaction":`, "null", append(block, '}'))
}

// replaceField replaces a value of Debezium's own, if it is still `old`. Those follow the rows, so that the
// last field of a name is never a column. No string can hold the label, since its quotes would be escaped there.
func (m *Message) replaceField(label, old string, value []byte) {
	at := bytes.LastIndex(m.Body, []byte(label)) + len(label)
	if bytes.HasPrefix(m.Body[at:], []byte(old)) {
		m.Body = slices.Clip(slices.Replace(m.Body, at, at+len(old), value...))
	}
}
