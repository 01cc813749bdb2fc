package format

import (
	"bytes"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// SnapshotEnds says where a run of rows lies in its snapshot.
type SnapshotEnds struct {
	FirstOfAll, FirstOfTable, LastOfTable, LastOfAll bool
}

// Mark sets source.snapshot in the first and the last of some rows, if they are in the Debezium format.
func (e SnapshotEnds) Mark(rows []Message) {
	first, last := &rows[0], &rows[len(rows)-1]
	if first.Table.Info.Stream.Format != change.Debezium {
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

// replaceField replaces a value of Debezium's own, if it is still `old`. Those follow the rows, so that the
// last field of a name is never a column. No string can hold the label, since its quotes would be escaped there.
func (m *Message) replaceField(label, old string, value []byte) {
	at := bytes.LastIndex(m.Body, []byte(label)) + len(label)
	if bytes.HasPrefix(m.Body[at:], []byte(old)) {
		m.Body = slices.Clip(slices.Replace(m.Body, at, at+len(old), value...))
	}
}
