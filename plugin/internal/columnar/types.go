// Package columnar has what the outputs that write Parquet share.
package columnar

import (
	"encoding/binary"
	"fmt"
	"time"
	"unsafe"

	"github.com/google/uuid"
	"github.com/parquet-go/parquet-go"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Type is a Parquet type and the way to it from a value.
type Type struct {
	Node parquet.Node
	// Spark names the type as which Spark reads it.
	Spark string
	// Convert takes a value that is set, and reports whether the type holds it.
	Convert func(change.Value) (parquet.Value, bool)
}

// The types that take no arguments.
var (
	Text = Type{parquet.String(), "string", func(v change.Value) (parquet.Value, bool) {
		// The writer only reads the bytes. ValueOf would allocate for each string.
		return parquet.ByteArrayValue(unsafe.Slice(unsafe.StringData(v.String()), len(v.String()))), true
	}}
	Boolean = Type{parquet.Leaf(parquet.BooleanType), "boolean", func(v change.Value) (parquet.Value, bool) {
		b, ok := v.Bool()
		return parquet.BooleanValue(b), ok
	}}
	Bigint = Type{parquet.Int(64), "long", func(v change.Value) (parquet.Value, bool) {
		n, ok := v.Int(64)
		return parquet.Int64Value(n), ok
	}}
	Float = Type{parquet.Leaf(parquet.FloatType), "float", func(v change.Value) (parquet.Value, bool) {
		f, ok := v.Float(32)
		return parquet.FloatValue(float32(f)), ok
	}}
	Double = Type{parquet.Leaf(parquet.DoubleType), "double", func(v change.Value) (parquet.Value, bool) {
		f, ok := v.Float(64)
		return parquet.DoubleValue(f), ok
	}}
	Blob = Type{parquet.Leaf(parquet.ByteArrayType), "binary", func(v change.Value) (parquet.Value, bool) {
		raw, ok := v.Bytes()
		return parquet.ByteArrayValue(raw), ok
	}}
	GUID = Type{parquet.UUID(), "binary", func(v change.Value) (parquet.Value, bool) {
		// Parse would also take the 32 digits of a hash.
		id, err := uuid.Parse(v.String())
		return parquet.FixedLenByteArrayValue(id[:]), err == nil && len(v.String()) == len("00112233-4455-6677-8899-aabbccddeeff")
	}}
	Date = temporal(parquet.Date(), "date", change.KindDate, func(t time.Time) parquet.Value {
		return parquet.Int32Value(int32(t.Unix() / (24 * 60 * 60)))
	})
	TimeMicros = temporal(parquet.TimeAdjusted(parquet.Microsecond, false), "long", change.KindTime, micros)
	TimeNanos  = temporal(parquet.TimeAdjusted(parquet.Nanosecond, false), "long", change.KindTime, func(t time.Time) parquet.Value {
		return parquet.Int64Value(t.UnixNano())
	})
	// Nanoseconds would keep the seventh digit, but end in 2262, and 9999-12-31 is a common value.
	Timestamp = temporal(parquet.TimestampAdjusted(parquet.Microsecond, false), "timestamp_ntz", change.KindDateTime, micros)
	Instant   = temporal(parquet.Timestamp(parquet.Microsecond), "timestamp", change.KindDateTimeOffset, micros)
)

// Integer returns a type of 16 or 32 bits.
func Integer(size int, spark string) Type {
	return Type{parquet.Int(size), spark, func(v change.Value) (parquet.Value, bool) {
		n, ok := v.Int(size)
		return parquet.Int32Value(int32(n)), ok
	}}
}

func temporal(node parquet.Node, spark string, kind change.Kind, value func(time.Time) parquet.Value) Type {
	return Type{node, spark, func(v change.Value) (parquet.Value, bool) {
		t, ok := v.Time(kind)
		return value(t), ok
	}}
}

func micros(t time.Time) parquet.Value { return parquet.Int64Value(t.UnixMicro()) }

// Decimal returns Text for a precision that Parquet's readers do not take.
func Decimal(precision, scale int) Type {
	if precision < 1 || precision > 38 {
		return Text
	}
	physical, value := parquet.FixedLenByteArrayType(16), func(high, low uint64) parquet.Value {
		return parquet.FixedLenByteArrayValue(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 16), high), low))
	}
	switch {
	case precision <= 9:
		physical, value = parquet.Int32Type, func(_, low uint64) parquet.Value { return parquet.Int32Value(int32(low)) }
	case precision <= 18:
		physical, value = parquet.Int64Type, func(_, low uint64) parquet.Value { return parquet.Int64Value(int64(low)) }
	}
	spark := fmt.Sprintf("decimal(%d,%d)", precision, scale)
	return Type{parquet.Decimal(scale, precision, physical), spark, func(v change.Value) (parquet.Value, bool) {
		high, low, fits := v.Unscaled(precision, scale)
		return value(high, low), fits
	}}
}
