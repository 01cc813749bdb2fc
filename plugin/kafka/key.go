package kafka

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/javajson"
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
	if event.Table.Stream.Format == change.Debezium {
		return debeziumKey(event.Table, columns), nil
	}
	return encodeKey(columns), nil
}

// debeziumKey is encodeKey with Debezium's spelling, so that a key keeps its partition when we take its place.
func debeziumKey(table *change.Table, columns []keyColumn) []byte {
	if len(columns) == 0 {
		return nil
	}
	key := newKey(columns)
	for _, column := range columns {
		key = append(javajson.AppendString(key, column.name), ':')
		key = append(appendDebeziumValue(key, table, column), ',')
	}
	key[len(key)-1] = '}'
	return key
}

func appendDebeziumValue(dst []byte, table *change.Table, column keyColumn) []byte {
	if column.value.Form() == change.String {
		return javajson.AppendString(dst, column.value.String())
	}
	// A mapping can turn 1.0 into 1. A real has so few digits that 64 bits give the same ones back.
	if isFloat(table, column.name) {
		if number, ok := column.value.Float(64); ok {
			return javajson.AppendFloat(dst, number, 64)
		}
	}
	return column.value.AppendJSON(dst)
}

func isFloat(table *change.Table, name string) bool {
	for i := range table.Columns {
		if table.Columns[i].Name == name {
			kind := table.Columns[i].Kind()
			return kind == change.KindFloat32 || kind == change.KindFloat64
		}
	}
	return false
}

var lsnText = regexp.MustCompile(`^0x[0-9A-F]{20}$`)

// transactionKey is the same for a begin and its commit, which keeps them in order. It is Debezium's: {"id":"0000002a:000001f8:0004"}.
func transactionKey(message *service.Message) ([]byte, error) {
	lsn, _ := message.MetaGet(change.MetaLSN)
	if !lsnText.MatchString(lsn) {
		return nil, fmt.Errorf("a processor has changed the message's %s metadata; leave it as it is", change.MetaLSN)
	}
	lsn = strings.ToLower(lsn)
	return []byte(`{"id":"` + lsn[2:10] + ":" + lsn[10:18] + ":" + lsn[18:] + `"}`), nil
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
	key := newKey(columns)
	for _, column := range columns {
		key = append(change.StringValue(column.name).AppendJSON(key), ':')
		key = append(column.value.AppendJSON(key), ',')
	}
	key[len(key)-1] = '}'
	return key
}

// newKey opens an object with room for the columns.
func newKey(columns []keyColumn) []byte {
	size := 1
	for _, column := range columns {
		size += len(column.name) + len(column.value.String()) + len(`"":"",`)
	}
	return append(make([]byte, 0, size), '{')
}
