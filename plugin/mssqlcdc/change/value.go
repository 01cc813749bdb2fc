package change

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Form is what a Value is in JSON. After a mapping it need not suit the column's Kind.
type Form uint8

// The forms.
const (
	// Absent is a column that the row lacks: the server did not record it, or a mapping took it out.
	Absent Form = iota
	// Null is SQL NULL.
	Null
	Bool
	Number
	String
	// Document is an object or an array.
	Document
)

// Value is one column of a Row: absent, null or set. The zero Value is absent.
// Two values are == if they have the same form and text, however their strings were escaped.
type Value struct {
	text string
	form Form
}

// NullValue returns SQL NULL.
func NullValue() Value { return Value{form: Null} }

// StringValue returns a JSON string with the given text.
func StringValue(text string) Value { return Value{text, String} }

// Value puts a value together again from what its Form and String gave.
func (f Form) Value(text string) Value { return Value{text, f} }

// ParseValue reads the JSON of one value.
func ParseValue(json string) (Value, error) {
	s := scanner{text: json}
	value := s.value()
	return value, s.end()
}

// Form returns what the value is in JSON.
func (v Value) Form() Form { return v.form }

// IsAbsent reports whether the row lacks the column, which says nothing of its value in the source.
func (v Value) IsAbsent() bool { return v.form == Absent }

// IsNull reports whether the value is SQL NULL.
func (v Value) IsNull() bool { return v.form == Null }

// IsSet reports whether the value is neither absent nor null.
func (v Value) IsSet() bool { return v.form > Null }

// String returns a string without its quotes and escapes, the JSON of any other value
// that is set, and otherwise "". A number has every digit that the message gave it.
func (v Value) String() string { return v.text }

// Bool returns a JSON boolean.
func (v Value) Bool() (value, ok bool) { return v.form == Bool && v.text == "true", v.form == Bool }

// Int returns a JSON number that is an integer of that many bits.
func (v Value) Int(bits int) (value int64, ok bool) {
	if v.form != Number {
		return 0, false
	}
	value, err := strconv.ParseInt(v.text, 10, bits)
	return value, err == nil
}

// Float returns a JSON number as the nearest float of 32 or 64 bits.
func (v Value) Float(bits int) (value float64, ok bool) {
	if v.form != Number {
		return 0, false
	}
	value, err := strconv.ParseFloat(v.text, bits)
	return value, err == nil
}

// Bytes returns what a string holds in base64.
func (v Value) Bytes() (value []byte, ok bool) {
	if v.form != String {
		return nil, false
	}
	value, err := base64.StdEncoding.DecodeString(v.text)
	return value, err == nil
}

// Time returns a string that is written as the envelope writes that kind. One
// without an offset is read as UTC, and a KindTime is on 1 January 1970.
func (v Value) Time(kind Kind) (value time.Time, ok bool) {
	// Each is completed to RFC 3339, which Go parses much faster than other layouts.
	var text string
	switch kind {
	case KindDate:
		text = v.text + "T00:00:00Z"
	case KindTime:
		text = "1970-01-01T" + v.text + "Z"
	case KindDateTime:
		text = v.text + "Z"
	case KindDateTimeOffset:
		text = v.text
	}
	value, err := time.Parse(time.RFC3339, text)
	return value, err == nil
}

// AppendJSON appends the value, and null for one that is absent. Equal values give equal bytes.
func (v Value) AppendJSON(dst []byte) []byte {
	switch v.form {
	case Absent, Null:
		return append(dst, "null"...)
	case String:
		return appendString(dst, v.text)
	}
	return append(dst, v.text...)
}

// appendString escapes only what JSON demands; encoding/json would also escape U+2028.
// These bytes are in Kafka keys, where another spelling would be another key.
func appendString(dst []byte, text string) []byte {
	const special, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	dst = append(dst, '"')
	for {
		n := plainLength(text)
		dst = append(dst, text[:n]...)
		if n == len(text) {
			return append(dst, '"')
		}
		if i := strings.IndexByte(special, text[n]); i >= 0 {
			dst = append(dst, '\\', letters[i])
		} else {
			dst = fmt.Appendf(dst, `\u%04X`, text[n])
		}
		text = text[n+1:]
	}
}
