// Package schema gives the JSON of keys and messages a Kafka Connect schema, and writes it as Avro or as Connect's JSON.
//
// A Shape starts from what the table declares, and grows to hold what a mapping has made of the rows.
// It never narrows, so it changes a few times at most, and a schema is worked out only then.
package schema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Encoding is how a schema and its values are written.
type Encoding uint8

// The encodings.
const (
	Avro Encoding = iota
	ConnectJSON
)

// absentField lists the columns that a row lacks, which a schema could not otherwise tell from NULL.
const absentField = "_cdc_absent"

// maxFields is four times the columns of a table. A mapping that makes names from values would add fields without end.
const maxFields = 4096

// Shape is the schema of the keys or the values of one kind of record. It is not safe for concurrent use.
type Shape struct {
	encoding Encoding
	root     *field
	// debezium asks for Debezium's spelling of names and texts.
	debezium bool
	isKey    bool
	// table and row are set in a Shape that has a table's rows.
	table *change.Table
	row   *record
}

// Name returns the schema's full name.
func (s *Shape) Name() string { return s.root.typ.name }

// Text returns the schema as JSON.
func (s *Shape) Text() string {
	if s.encoding == Avro {
		return string(avroPrinter{}.appendType(nil, s.root.typ, nil, ""))
	}
	return string(appendConnectSchema(nil, s.root))
}

// field is a member of a struct, the element of an array, or the whole.
type field struct {
	// source is its name in the message, and name that in the schema.
	source, name string
	// label is `"name":`.
	label []byte
	// rank orders the fields, so that a schema does not depend on which row came first.
	rank int
	// typ is nil while a column that a mapping adds has only been null. The schema leaves it out until then.
	typ      *dataType
	optional bool
	// fallback is the default, as the Shape's encoding spells it.
	fallback json.RawMessage
	// earlier has the Avro types that the subject's last version gives the field, and that typ cannot read.
	earlier []json.RawMessage
	// rowOf is set if the Event has read the field already.
	rowOf func(*change.Event) change.Row
}

func required(name string, t *dataType) *field { return &field{source: name, typ: t} }

func optional(name string, t *dataType) *field { return &field{source: name, typ: t, optional: true} }

// record is the fields of a struct.
type record struct {
	fields []*field
	// places is keyed by each field's source.
	places map[string]int
	// describe, if set, makes the fields for names that a row brings.
	describe func(names []string) []*field
	// marksAbsent tells that the last field is absentField.
	marksAbsent bool
}

// structOf returns a struct with these fields, in this order. A version of 0 is none.
func (s *Shape) structOf(name string, version int, fields ...*field) *dataType {
	for i, f := range fields {
		f.rank = i - len(fields)
	}
	if s.encoding == Avro {
		name = avroFullName(name, s.debezium)
	}
	r := &record{fields: fields}
	s.arrange(r)
	return &dataType{kind: kindStruct, name: name, version: version, record: r}
}

// add gives a record fields for names that it lacks.
func (s *Shape) add(r *record, names []string) error {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(r.fields)+len(names) > maxFields {
		return fmt.Errorf("the messages have brought over %d different names, too many for a schema; make the mapping give every row the same columns", maxFields)
	}
	if r.describe != nil {
		r.fields = append(r.fields, r.describe(names)...)
	} else {
		for _, name := range names {
			r.fields = append(r.fields, optional(name, nil))
		}
	}
	s.arrange(r)
	return nil
}

// arrange sorts and names a record's fields.
func (s *Shape) arrange(r *record) {
	slices.SortFunc(r.fields, func(a, b *field) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.source, b.source)) })
	r.places = make(map[string]int, len(r.fields))
	taken := map[string]bool{}
	data := r.fields
	if r.marksAbsent {
		data, taken[absentField] = data[:len(data)-1], true
	}
	for i, f := range data {
		name := f.source
		if s.encoding == Avro {
			name = avroName(name, s.debezium)
		}
		f.setName(unusedName(name, f.source, taken))
		r.places[f.source], taken[f.name] = i, true
	}
}

func (f *field) setName(name string) {
	f.name, f.label = name, append(appendText(nil, name), ':')
}
