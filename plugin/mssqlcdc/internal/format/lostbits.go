package format

import (
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Some servers record NULL for a deleted row's NOT NULL bit columns. The row's identity then equals that of no row.

// mostLostBits bounds PossibleRows at 64 rows.
const mostLostBits = 6

// lostBits returns the text that precedes the value of each bit which an old row's identity has lost, such as `,"paid":`.
// No string can hold that text, since its quotes would be escaped there.
func (t *Table) lostBits(oldRow string) (fields []string) {
	for i := range t.identity {
		c := &t.identity[i]
		if !c.lostWhenOld || c.Kind() != change.KindBool {
			continue
		}
		field := "," + string(c.label)
		if i == 0 {
			field = "{" + string(c.label)
		}
		if strings.Contains(oldRow, field+"null") {
			fields = append(fields, field)
		}
	}
	return fields
}

// PossibleRows returns each identity that an old row may have had: its own, unless it has lost bits. It returns none if there are too many.
func (t *Table) PossibleRows(oldRow string) []string {
	lost := t.lostBits(oldRow)
	if len(lost) > mostLostBits {
		return nil
	}
	rows := []string{oldRow}
	for _, field := range lost {
		for i, row := range slices.Clone(rows) {
			rows[i] = strings.Replace(row, field+"null", field+"false", 1)
			rows = append(rows, strings.Replace(row, field+"null", field+"true", 1))
		}
	}
	return rows
}

// MayHaveBeen reports whether an old row may have had the identity `row`.
func (t *Table) MayHaveBeen(oldRow, row string) bool {
	for _, field := range t.lostBits(oldRow) {
		row = strings.Replace(row, field+"false", field+"null", 1)
		row = strings.Replace(row, field+"true", field+"null", 1)
	}
	return row == oldRow
}
