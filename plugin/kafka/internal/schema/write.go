package schema

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/javajson"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Writer writes keys and values. The zero Writer is ready for use. It is not safe for concurrent use.
type Writer struct {
	shape *Shape
	event *change.Event
	grown bool

	out, scratch []byte
	// slots is a stack with the values of each record that is being written, in the order of its fields.
	slots []change.Value
	// clamped is that of the last Write.
	clamped []Clamped
}

// Write returns the JSON object of a key or a message in the Shape's encoding, without its schema. The bytes last until the next call.
// If the Shape has had to grow, they are of no use: publish the new schema and write again. Errors quote no values.
func (w *Writer) Write(shape *Shape, object string, event *change.Event) (payload []byte, grown bool, err error) {
	w.shape, w.event, w.grown, w.out, w.slots = shape, event, false, w.out[:0], w.slots[:0]
	w.clamped = w.clamped[:0]
	if err = w.record(shape.root, object); err != nil {
		err = fmt.Errorf("the message does not suit its schema: %w", err)
	}
	return w.out, w.grown, err
}

func (w *Writer) record(f *field, object string) error {
	r, base := f.typ.record, len(w.slots)
	w.slots = slices.Grow(w.slots, len(r.fields))[:base+len(r.fields)]
	slots := w.slots[base:]
	unknown, err := w.fill(slots, f, object)
	if err != nil {
		return err
	}
	if len(unknown) > 0 {
		w.grown, w.slots = true, w.slots[:base]
		if err := w.shape.add(r, unknown); err != nil {
			return err
		}
		return w.record(f, object)
	}
	if r.marksAbsent {
		slots[len(slots)-1] = listAbsent(r.fields, slots[:len(slots)-1])
	}

	isJSON := w.shape.encoding == ConnectJSON
	if isJSON {
		w.out = append(w.out, '{')
	}
	for i, member := range r.fields {
		if member.typ == nil {
			if !slots[i].IsSet() {
				continue
			}
			member.typ, w.grown = typeForMapped(slots[i]), true
		}
		if isJSON {
			w.out = append(appendComma(w.out), member.label...)
		}
		if err := w.member(f, member, slots[i]); err != nil {
			return fmt.Errorf("%s: %w", member.source, err)
		}
	}
	if isJSON {
		w.out = append(w.out, '}')
	}
	w.slots = w.slots[:base]
	return nil
}

// fill puts each member of an object in the slot of its field, and returns the names that have none.
func (w *Writer) fill(slots []change.Value, f *field, object string) (unknown []string, err error) {
	clear(slots)
	r, next := f.typ.record, 0
	fields := r.fields
	if r.marksAbsent {
		fields = fields[:len(fields)-1]
	}
	place := func(name string, value change.Value) {
		// Without a mapping, members come in the order of the fields.
		if next == len(fields) || fields[next].source != name {
			found, known := r.places[name]
			if !known {
				unknown = append(unknown, name)
				return
			}
			next = found
		}
		slots[next] = value
		next++
	}
	var row change.Row
	if f.rowOf != nil {
		row = f.rowOf(w.event)
	}
	if !row.Exists() {
		err = change.EachMember(object, place)
		return unknown, err
	}
	names := row.Names()
	for i, value := range row.Values() {
		place(names[i], value)
	}
	return unknown, nil
}

// listAbsent returns the value of absentField: a JSON array in a string, since few sinks can store an array.
func listAbsent(fields []*field, values []change.Value) change.Value {
	var list []byte
	for i, value := range values {
		if value.IsAbsent() && fields[i].typ != nil {
			list = appendText(append(list, ','), fields[i].name)
		}
	}
	if list == nil {
		return change.NullValue()
	}
	return change.StringValue("[" + string(list[1:]) + "]")
}

func (w *Writer) field(f *field, value change.Value) error {
	isAvro := w.shape.encoding == Avro
	null, set := f.branches()
	switch {
	case !value.IsSet() && !f.optional:
		// A NOT NULL column has no value in some old rows, and in changes from before it was made NOT NULL.
		f.optional, w.grown = true, true
		return nil
	case !value.IsSet() && isAvro:
		w.long(int64(null))
		return nil
	case !value.IsSet():
		w.out = append(w.out, "null"...)
		return nil
	case isAvro && f.isUnion():
		w.long(int64(set))
	}

	switch f.typ.kind {
	case kindStruct:
		if value.Form() != change.Document {
			return errors.New("it is not a JSON object; leave it one in the mapping")
		}
		return w.record(f, value.String())
	case kindArray:
		return w.array(f.typ.element, value)
	}
	if isAvro && w.avroScalar(f.typ, value) || !isAvro && w.jsonScalar(f.typ, value) {
		return nil
	}
	w.grown = true
	f.widen(value)
	return nil
}

// widen gives the field a type that also holds a value which a mapping has made, such as "***" in a number's place.
func (f *field) widen(value change.Value) {
	wider := mappedString
	if f.typ.isPlainInteger() && value.Form() == change.Number {
		wider = typeForMapped(value)
	}
	f.typ, f.fallback = wider, nil
}

func (w *Writer) array(element *field, value change.Value) error {
	if value.Form() != change.Document {
		return errors.New("it is not a JSON array; leave it as it is in the mapping")
	}
	values, err := change.Elements(value.String())
	if err != nil {
		return err
	}
	isJSON := w.shape.encoding == ConnectJSON
	if isJSON {
		w.out = append(w.out, '[')
	} else if len(values) > 0 {
		w.long(int64(len(values)))
	}
	for _, value := range values {
		if isJSON {
			w.out = appendComma(w.out)
		}
		if err := w.field(element, value); err != nil {
			return err
		}
	}
	if isJSON {
		w.out = append(w.out, ']')
	} else {
		w.long(0)
	}
	return nil
}

// long writes an Avro int or long, which are Go's varints.
func (w *Writer) long(n int64) { w.out = binary.AppendVarint(w.out, n) }

func (w *Writer) avroScalar(t *dataType, value change.Value) (fits bool) {
	switch t.kind {
	case kindBool:
		var truth bool
		truth, fits = value.Bool()
		w.out = append(w.out, 0)
		if truth {
			w.out[len(w.out)-1] = 1
		}
	case kindInt16, kindInt32, kindInt64:
		var n int64
		n, fits = t.integer(value)
		w.long(n)
	case kindFloat32:
		var f float64
		f, fits = t.float(value)
		w.out = binary.LittleEndian.AppendUint32(w.out, math.Float32bits(float32(f)))
	case kindFloat64:
		var f float64
		f, fits = t.float(value)
		w.out = binary.LittleEndian.AppendUint64(w.out, math.Float64bits(f))
	case kindBytes:
		w.scratch, fits = t.bytes(w.scratch[:0], value)
		w.long(int64(len(w.scratch)))
		w.out = append(w.out, w.scratch...)
	default:
		fits = t.accepts == nil || t.accepts(value)
		w.long(int64(len(value.String())))
		w.out = append(w.out, value.String()...)
	}
	return fits
}

func (w *Writer) jsonScalar(t *dataType, value change.Value) (fits bool) {
	switch t.kind {
	case kindBool:
		_, fits = value.Bool()
		w.out = value.AppendJSON(w.out)
	case kindInt16, kindInt32, kindInt64:
		var n int64
		n, fits = t.integer(value)
		w.out = strconv.AppendInt(w.out, n, 10)
	case kindFloat32, kindFloat64:
		_, fits = t.float(value)
		w.out = value.AppendJSON(w.out)
	case kindBytes:
		w.scratch, fits = t.bytes(w.scratch[:0], value)
		w.out = append(base64.StdEncoding.AppendEncode(append(w.out, '"'), w.scratch), '"')
	default:
		fits = t.accepts == nil || t.accepts(value)
		w.out = javajson.AppendString(w.out, value.String())
	}
	return fits
}
