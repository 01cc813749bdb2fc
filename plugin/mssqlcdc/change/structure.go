package change

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/Jeffail/gabs/v2"
)

var errNoJSONForm = errors.New("a processor has made a value that JSON cannot hold, such as NaN or an infinity; give null or a string in its place")

// structuredMessage is the part of a Benthos message that gives what a mapping has made.
type structuredMessage interface {
	HasBytes() bool
	HasStructured() bool
	AsStructured() (any, error)
}

// structureOf returns nil for a message that has its text.
func structureOf(message Message) *gabs.Container {
	structured, ok := message.(structuredMessage)
	if !ok || structured.HasBytes() || !structured.HasStructured() {
		return nil
	}
	root, err := structured.AsStructured()
	if err != nil {
		return nil
	}
	return gabs.Wrap(root)
}

// structuredRow gives the row that the object's text would give, and so has its columns sorted by name.
// `like` has the columns that the object is likely to have.
func structuredRow(object *gabs.Container, b *rowBuilder, like *columnList) (Row, error) {
	members, isObject := object.Data().(map[string]any)
	if !isObject {
		return Row{}, nil
	}
	columns := like
	if !hasExactly(members, like.names) {
		columns = b.listOf(slices.Sorted(maps.Keys(members)))
	}
	for _, name := range columns.names {
		value, err := valueOf(members[name])
		if err != nil {
			b.finish()
			return Row{}, err
		}
		b.add(value)
	}
	return Row{columns: columns, values: b.finish()}, nil
}

func hasExactly(members map[string]any, names []string) bool {
	if len(members) != len(names) {
		return false
	}
	for _, name := range names {
		if _, found := members[name]; !found {
			return false
		}
	}
	return true
}

// valueOf gives the value that Benthos would write for a part of a structure.
func valueOf(part any) (Value, error) {
	switch part := part.(type) {
	case nil:
		return NullValue(), nil
	case bool:
		return Value{strconv.FormatBool(part), Bool}, nil
	case int64:
		return Value{strconv.FormatInt(part, 10), Number}, nil
	case json.Number:
		return ParseValue(string(part))
	case string:
		if utf8.ValidString(part) {
			return StringValue(part), nil
		}
	}
	// gabs's own encoder would give null for NaN.
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(part); err != nil {
		return Value{}, errNoJSONForm
	}
	return ParseValue(text.String())
}
