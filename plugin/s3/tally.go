package s3

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// tally is what a query needs to count the rows of a table without a key. It is zero for a table with one.
type tally struct {
	// pass is the "began" of the snapshot that the message belongs to.
	pass string
	// adds and removes are hashes of the new and the old row. A query could not compare the rows themselves:
	// an old row lacks text, ntext and image columns, and in Parquet an update has it only as JSON.
	adds, removes string
}

// addTo returns a copy of an envelope, with a field for each part that is set.
func (t tally) addTo(envelope []byte) []byte {
	extended := slices.Clone(envelope[:bytes.LastIndexByte(envelope, '}')])
	for _, field := range [][2]string{{"pass", t.pass}, {"adds", t.adds}, {"removes", t.removes}} {
		if field[1] != "" {
			extended = append(append(append(extended, `,"`...), field[0]...), `":`...)
			extended = change.StringValue(field[1]).AppendJSON(extended)
		}
	}
	return append(extended, '}')
}

// tallyMaker keeps what it has worked out for the last table and columns. Its zero value is ready for use.
type tallyMaker struct {
	table *change.Table
	// order has the places of the values to hash in rows with the names of like, sorted by name.
	like  change.Row
	order []int
	text  []byte
}

func (m *tallyMaker) of(event *change.Event) tally {
	if len(event.Table.Key) > 0 || event.Op.IsNotice() {
		return tally{}
	}
	counts := tally{pass: event.Table.Stream.Pass, removes: m.hash(event.Table, event.Before)}
	if event.Op != change.Delete {
		counts.adds = m.hash(event.Table, event.After)
	}
	return counts
}

// hash is stored, and compared with those of later releases. It leaves out NULLs, so that
// adding a column changes no row's hash, and sorts by name, as a mapping does to the messages that it touches.
func (m *tallyMaker) hash(table *change.Table, row change.Row) string {
	if !row.Exists() {
		return ""
	}
	if table != m.table || !row.SameColumns(m.like) {
		m.table, m.like, m.order = table, row, hashOrder(table, row.Names())
	}
	m.text = m.text[:0]
	for _, i := range m.order {
		if value := row.Values()[i]; value.IsSet() {
			m.text = value.AppendJSON(change.StringValue(row.Names()[i]).AppendJSON(m.text))
		}
	}
	sum := sha256.Sum256(m.text)
	return hex.EncodeToString(sum[:16])
}

func hashOrder(table *change.Table, names []string) (order []int) {
	unrecorded := map[string]bool{}
	for _, declared := range table.Columns {
		unrecorded[declared.Name] = declared.IsLegacyLOB()
	}
	for i, name := range names {
		if !unrecorded[name] {
			order = append(order, i)
		}
	}
	slices.SortFunc(order, func(a, b int) int { return strings.Compare(names[a], names[b]) })
	return order
}
