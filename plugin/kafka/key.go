package kafka

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/Jeffail/gabs/v2"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// A key's bytes choose its partition and are its identity in compaction. A mapping
// sorts fields and escapes text its own way, so keys are always written afresh.

// keyColumn is a column's name and its value as JSON.
type keyColumn struct{ name, value string }

// envelopeKey writes the key of an envelope: the table's columns in index order, then renamed ones by name.
func envelopeKey(event change.TextEvent) ([]byte, error) {
	declared := event.Table.Key
	columns := make([]keyColumn, 0, 4)
	for name, value := range event.Key.All() {
		columns = append(columns, keyColumn{name, value.Raw})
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
func rowKey(message *service.Message, body []byte, table *change.Table, op change.Op) ([]byte, error) {
	if len(table.Key) == 0 {
		return nil, nil
	}
	var path []string
	if table.Stream.Format == change.Debezium {
		if path = []string{"after"}; op == change.Delete {
			path = []string{"before"}
		}
	}
	columns := make([]keyColumn, len(table.Key))
	for i, name := range table.Key {
		columns[i].name = name
	}

	var err error
	if message.HasStructured() {
		err = findInStructure(columns, message, path)
	} else {
		err = findInText(columns, body, path)
	}
	if err != nil {
		return nil, err
	}
	for _, column := range columns {
		if column.value == "" {
			return nil, fmt.Errorf("the message lacks the key column %q; keep it, masked if need be, or set the output's %s",
				strings.Join(append(path, column.name), "."), fieldKey)
		}
	}
	return encodeKey(columns), nil
}

// findInStructure spares a message that a processor has parsed from being parsed again.
func findInStructure(columns []keyColumn, message *service.Message, path []string) error {
	structure, err := message.AsStructured()
	if err != nil {
		return errNotJSON
	}
	row := gabs.Wrap(structure).Search(path...)
	if _, isObject := row.Data().(map[string]any); !isObject {
		return nil
	}
	for i := range columns {
		if value := row.Search(columns[i].name); value != nil {
			text, err := json.Marshal(value.Data())
			if err != nil {
				return errNotJSON
			}
			columns[i].value = string(text)
		}
	}
	return nil
}

var errNotJSON = errors.New("the message is no longer JSON, so its key cannot be read; take out the processor that encodes or archives it, or set the output's key")

func findInText(columns []keyColumn, body []byte, path []string) error {
	if !gjson.ValidBytes(body) {
		return errNotJSON
	}
	var row change.TextRow
	if len(path) == 0 {
		row = change.TextRow(body)
	} else {
		row = change.TextRow(gjson.GetBytes(body, path[0]).Raw)
	}
	missing := len(columns)
	for name, value := range row.All() {
		if i := slices.IndexFunc(columns, func(c keyColumn) bool { return c.name == name && c.value == "" }); i >= 0 {
			columns[i].value = value.Raw
			if missing--; missing == 0 {
				break
			}
		}
	}
	return nil
}

// encodeKey returns nil for no columns.
func encodeKey(columns []keyColumn) []byte {
	if len(columns) == 0 {
		return nil
	}
	size := 1
	for _, column := range columns {
		size += len(column.name) + len(column.value) + len(`"":,`)
	}
	key := append(make([]byte, 0, size), '{')
	for _, column := range columns {
		key = append(appendText(key, column.name), ':')
		if value := column.value; value[0] == '"' && strings.Contains(value, `\`) {
			key = appendText(key, gjson.Parse(value).Str)
		} else {
			key = append(key, value...)
		}
		key = append(key, ',')
	}
	key[len(key)-1] = '}'
	return key
}

// appendText escapes only what JSON demands. encoding/json would also escape U+2028.
func appendText(dst []byte, text string) []byte {
	const special, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	dst = append(dst, '"')
	for _, c := range []byte(text) {
		if c >= ' ' && c != '"' && c != '\\' {
			dst = append(dst, c)
		} else if i := strings.IndexByte(special, c); i >= 0 {
			dst = append(dst, '\\', letters[i])
		} else {
			dst = fmt.Appendf(dst, `\u%04X`, c)
		}
	}
	return append(dst, '"')
}
