package kafka

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// A key's bytes choose its partition and are its identity in compaction. A mapping
// sorts fields and escapes text its own way, so keys are always written afresh.

type keyColumn struct {
	name  string
	value change.Value
}

// envelopeKey writes the key of an envelope: the table's columns in index order, then renamed ones by name.
func envelopeKey(event *change.Event) ([]byte, error) {
	declared := event.Table.Key
	columns := make([]keyColumn, 0, 4)
	for name, value := range event.Key.All() {
		columns = append(columns, keyColumn{name, value})
	}
	if len(columns) < len(declared) {
		return nil, fmt.Errorf(`the message's "key" has lost a column of (%s), so different rows would share a key; keep it, masked if need be`, strings.Join(declared, ", "))
	}
	// As unsigned, the -1 of a renamed column sorts last.
	slices.SortFunc(columns, func(a, b keyColumn) int {
		return cmp.Or(cmp.Compare(uint(slices.Index(declared, a.name)), uint(slices.Index(declared, b.name))), cmp.Compare(a.name, b.name))
	})
	return encodeKey(columns), nil
}

// rowKey takes the key from the row of a `row` or `debezium` message, so that masking applies to it.
func rowKey(event *change.Event) ([]byte, error) {
	row := event.Row()
	columns := make([]keyColumn, 0, 4)
	for _, name := range event.Table.Key {
		value := row.Get(name)
		if value.IsAbsent() {
			return nil, fmt.Errorf("the message lacks the key column %q; keep it, masked if need be, or set the output's %s", pathOf(event, name), fieldKey)
		}
		columns = append(columns, keyColumn{name, value})
	}
	return encodeKey(columns), nil
}

// pathOf returns the place of a column as a mapping names it.
func pathOf(event *change.Event, column string) string {
	switch {
	case event.Table.Stream.Format != change.Debezium:
		return column
	case event.Op == change.Delete:
		return "before." + column
	}
	return "after." + column
}

// noticeKey makes compaction keep the last notice of each kind, so that a heartbeat never replaces a gap.
func noticeKey(event *change.Event) []byte {
	return encodeKey([]keyColumn{
		{"schema", change.StringValue(event.Table.Schema)},
		{"table", change.StringValue(event.Table.Name)},
		{"op", change.StringValue(string(event.Op))},
	})
}

// encodeKey returns nil for no columns.
func encodeKey(columns []keyColumn) []byte {
	if len(columns) == 0 {
		return nil
	}
	size := 1
	for _, column := range columns {
		size += len(column.name) + len(column.value.String()) + len(`"":"",`)
	}
	key := append(make([]byte, 0, size), '{')
	for _, column := range columns {
		key = append(change.StringValue(column.name).AppendJSON(key), ':')
		key = append(column.value.AppendJSON(key), ',')
	}
	key[len(key)-1] = '}'
	return key
}
