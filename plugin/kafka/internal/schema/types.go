package schema

import (
	"encoding/base64"
	"encoding/binary"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// kind is one of Kafka Connect's types.
type kind uint8

const (
	kindBool kind = iota
	kindInt16
	kindInt32
	kindInt64
	kindFloat32
	kindFloat64
	kindString
	kindBytes
	kindArray
	kindStruct
)

var (
	connectKinds = [...]string{"boolean", "int16", "int32", "int64", "float", "double", "string", "bytes", "array", "struct"}
	avroKinds    = [...]string{"boolean", "int", "int", "long", "float", "double", "string", "bytes", "array", "record"}
)

// dataType is a Kafka Connect schema, and the way to its values from those of a message. Only its record ever changes.
type dataType struct {
	kind       kind
	name       string
	version    int
	parameters []parameter
	// logical is Avro's logical type. A decimal has a precision and a scale.
	logical          string
	precision, scale int
	// mapped tells that the type was chosen for what a mapping made.
	mapped bool

	// The one of these that suits the kind takes a value that is set, and reports whether the type holds it.
	integer func(change.Value) (int64, bool)
	float   func(change.Value) (float64, bool)
	bytes   func(dst []byte, value change.Value) ([]byte, bool)
	// accepts is nil in a string that takes the text of any value.
	accepts func(change.Value) bool

	element *field
	record  *record
}

type parameter struct{ name, value string }

// mappedParameter marks a mapped type in the registry, for the runs that follow.
const mappedParameter = "mssql_cdc_mapped"

var (
	boolType    = &dataType{kind: kindBool}
	int16Type   = integerType(kindInt16, 16)
	int32Type   = integerType(kindInt32, 32)
	int64Type   = integerType(kindInt64, 64)
	float32Type = &dataType{kind: kindFloat32, float: func(v change.Value) (float64, bool) { return v.Float(32) }}
	float64Type = &dataType{kind: kindFloat64, float: func(v change.Value) (float64, bool) { return v.Float(64) }}
	stringType  = &dataType{kind: kindString}
	bytesType   = &dataType{kind: kindBytes, bytes: appendDecoded}
	// Validate would also take the 32 digits of a hash.
	uuidType = &dataType{kind: kindString, logical: "uuid", accepts: func(v change.Value) bool {
		return len(v.String()) == len("00112233-4455-6677-8899-aabbccddeeff") && uuid.Validate(v.String()) == nil
	}}

	mappedBool   = asMapped(*boolType)
	mappedInt    = asMapped(*int64Type)
	mappedFloat  = asMapped(dataType{kind: kindFloat64, float: exactFloat})
	mappedString = asMapped(*stringType)
)

func integerType(k kind, bits int) *dataType {
	return &dataType{kind: k, integer: func(v change.Value) (int64, bool) { return v.Int(bits) }}
}

func arrayOf(element *field) *dataType { return &dataType{kind: kindArray, element: element} }

func asMapped(t dataType) *dataType {
	t.mapped, t.parameters = true, []parameter{{mappedParameter, "true"}}
	return &t
}

// named returns a copy of the type with one of Connect's or Debezium's names, which say what its values mean.
func (t dataType) named(name string) *dataType {
	t.name, t.version = name, 1
	return &t
}

// isPlainInteger reports whether the values are just numbers, and not a count of days, for example.
func (t *dataType) isPlainInteger() bool { return t.integer != nil && t.name == "" && t.logical == "" }

// exactFloat refuses an integer that a float would round.
func exactFloat(v change.Value) (float64, bool) {
	const exactDigits = 15
	number := strings.TrimPrefix(v.String(), "-")
	if len(number) > exactDigits && !strings.ContainsAny(number, ".eE") {
		return 0, false
	}
	return v.Float(64)
}

// typeForMapped returns the narrowest type for a value that no column's type tells about.
func typeForMapped(v change.Value) *dataType {
	if v.Form() == change.Bool {
		return mappedBool
	}
	if _, ok := v.Int(64); ok {
		return mappedInt
	}
	if _, ok := exactFloat(v); ok {
		return mappedFloat
	}
	return mappedString
}

func appendDecoded(dst []byte, v change.Value) ([]byte, bool) {
	dst, err := base64.StdEncoding.AppendDecode(dst, []byte(v.String()))
	return dst, err == nil && v.Form() == change.String
}

// decimalType takes "1.10" and 1.1.
func decimalType(precision, scale int) *dataType {
	return &dataType{
		kind: kindBytes, name: "org.apache.kafka.connect.data.Decimal", version: 1,
		parameters: []parameter{{"scale", strconv.Itoa(scale)}, {"connect.decimal.precision", strconv.Itoa(precision)}},
		logical:    "decimal", precision: precision, scale: scale,
		bytes: func(dst []byte, v change.Value) ([]byte, bool) {
			high, low, fits := v.Unscaled(precision, scale)
			var buffer [16]byte
			binary.BigEndian.PutUint64(buffer[:], high)
			binary.BigEndian.PutUint64(buffer[8:], low)
			// A first byte that only repeats the sign of the second is left out, as Java leaves it out.
			raw := buffer[:]
			for len(raw) > 1 && raw[0] == byte(int8(raw[1])>>7) {
				raw = raw[1:]
			}
			return append(dst, raw...), fits
		},
	}
}

const day = 24 * time.Hour

// countType counts the days, or the parts of a second, from 1970 or from midnight to a time that the envelope has as text.
func countType(k kind, of change.Kind, unit time.Duration, logical string) *dataType {
	return &dataType{kind: k, logical: logical, integer: func(v change.Value) (int64, bool) {
		t, ok := v.Time(of)
		if unit == day {
			return t.Unix() / int64(day/time.Second), ok
		}
		return t.Unix()*int64(time.Second/unit) + int64(t.Nanosecond())/int64(unit), ok
	}}
}
