// Package format turns change rows into messages, in two steps. An Assembler makes changes of the
// server's rows, and a Writer gives each the layout of the table's format.
// Only what markers.go sets is altered afterwards, before a message is in a batch.
package format

import "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"

// layout is what differs between the formats. Each has a file of its own.
type layout interface {
	// codec says how values of a type are written. It has no encoder if the type has no JSON form.
	codec(t change.Type) codec
	// splitsUpdates reports whether an update's old row is a message of its own.
	splitsUpdates() bool
	// quote returns a column's name as a JSON string.
	quote(name string) []byte
	// appendChange appends a message's body. The key is from Table.AppendKey, or nil.
	appendChange(dst []byte, t *Table, c *Change, key []byte) ([]byte, error)
}

func layoutFor(table *change.Table, options Options) layout {
	switch options.Stream.Format {
	case change.FlatRow:
		return flatRow{options}
	case change.Debezium:
		return newDebezium(table, options)
	}
	return envelope{options}
}
