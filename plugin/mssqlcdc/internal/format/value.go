package format

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// valueEncoder appends values[0], which is not NULL, as JSON. Only sql_variant looks further.
type valueEncoder func(dst []byte, values []driver.Value) ([]byte, error)

var errTooLarge = errors.New("value too large")

// Shape is what a column's values are in JSON.
type Shape uint8

// The shapes.
const (
	Boolean Shape = iota
	Int32
	Int64
	Float32
	Float64
	String
	// Instant is a string in RFC 3339.
	Instant
	// Scalar is a boolean, number or string, as each value of a sql_variant needs.
	Scalar
)

// codec writes the values of one type, and says what they become.
type codec struct {
	shape  Shape
	encode valueEncoder
}

// plainCodec is that of the envelope and row formats. It has no encoder for a type that has no JSON form.
func plainCodec(t change.Type, maxBytes int) codec {
	scale := t.FractionDigits()
	switch t.Kind() {
	case change.KindBool:
		return codec{Boolean, typed(strconv.AppendBool)}
	case change.KindInt16, change.KindInt32:
		return codec{Int32, typed(appendInt)}
	case change.KindInt64:
		return codec{Int64, typed(appendInt)}
	case change.KindDecimal:
		return codec{String, typed(appendQuoted)}
	case change.KindFloat32:
		return codec{Float32, typed(func(dst []byte, f float64) []byte { return appendFloat(dst, f, 32) })}
	case change.KindFloat64:
		return codec{Float64, typed(func(dst []byte, f float64) []byte { return appendFloat(dst, f, 64) })}
	case change.KindDate:
		return codec{String, typed(func(dst []byte, v time.Time) []byte { return append(appendDate(append(dst, '"'), v), '"') })}
	case change.KindTime:
		return codec{String, typed(func(dst []byte, v time.Time) []byte { return append(appendClock(append(dst, '"'), v, scale), '"') })}
	case change.KindDateTime:
		return codec{String, typed(func(dst []byte, v time.Time) []byte { return append(appendDateTime(append(dst, '"'), v, scale), '"') })}
	case change.KindDateTimeOffset:
		return codec{Instant, typed(func(dst []byte, v time.Time) []byte {
			return append(appendOffset(appendDateTime(append(dst, '"'), v, scale), v), '"')
		})}
	case change.KindText, change.KindXML, change.KindJSON, change.KindVector, change.KindHierarchyID, change.KindSpatial:
		return codec{String, limited(appendString, maxBytes)}
	case change.KindBinary:
		return codec{String, limited(appendBase64, maxBytes)}
	case change.KindGUID:
		return codec{String, guidEncoder(lowerHex)}
	case change.KindVariant:
		return variantCodec(func(base change.Type) codec { return plainCodec(base, maxBytes) })
	}
	return codec{}
}

func appendInt(dst []byte, n int64) []byte { return strconv.AppendInt(dst, n, 10) }

// typed fails on another Go type, which arrives when a column is altered under a running read.
func typed[T any](appendValue func([]byte, T) []byte) valueEncoder {
	return func(dst []byte, values []driver.Value) ([]byte, error) {
		value, ok := values[0].(T)
		if !ok {
			return dst, sqlserver.ErrSchemaChanged
		}
		return appendValue(dst, value), nil
	}
}

func limited[T string | []byte](appendValue func([]byte, T) []byte, maxBytes int) valueEncoder {
	return func(dst []byte, values []driver.Value) ([]byte, error) {
		switch value, ok := values[0].(T); {
		case !ok:
			return dst, sqlserver.ErrSchemaChanged
		case len(value) > maxBytes:
			return dst, errTooLarge
		case len(value) > lastChunk:
			return appendLong(dst, value, appendValue), nil
		default:
			return appendValue(dst, value), nil
		}
	}
}

// appendLong makes room once. A buffer that grows as it goes would leave several copies of a 100 MB value to the collector.
func appendLong[T string | []byte](dst []byte, value T, appendValue func([]byte, T) []byte) []byte {
	// laterFields keeps the rest of the message from causing another copy.
	const piece, laterFields = 6 << 10, 32 << 10
	// The size is that of the pieces, each encoded into the same small buffer. A cut can hide the escapes of one character.
	var scratch []byte
	size := len(dst) + laterFields
	for start := 0; start < len(value); start += piece {
		scratch = appendValue(scratch[:0], value[start:min(start+piece, len(value))])
		size += len(scratch) + len(`\uD83D\uDE00`)
	}
	return appendValue(append(make([]byte, 0, size), dst...), value)
}

func guidEncoder(digits *hexDigits) valueEncoder {
	return func(dst []byte, values []driver.Value) ([]byte, error) {
		raw, _ := values[0].([]byte)
		if len(raw) != 16 {
			return dst, sqlserver.ErrSchemaChanged
		}
		return appendGUID(dst, (*[16]byte)(raw), digits), nil
	}
}

// variantCodec chooses by row, from the base type's name and scale that follow the value.
func variantCodec(codecOf func(change.Type) codec) codec {
	return codec{Scalar, func(dst []byte, values []driver.Value) ([]byte, error) {
		base, _ := values[1].(string)
		scale, _ := values[2].(int64)
		encoder := codecOf(change.Type{Base: base, Scale: int(scale)}).encode
		if encoder == nil {
			return dst, fmt.Errorf("a sql_variant holds the unknown type %q", base)
		}
		// Here the driver decodes the code page, and passes on the bytes of one that it does not know.
		if text, ok := values[0].(string); ok {
			values = []driver.Value{strings.ToValidUTF8(text, "\uFFFD")}
		}
		return encoder(dst, values)
	}}
}
