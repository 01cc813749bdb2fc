package s3

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/parquet-go/parquet-go"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// columnType is a Parquet type and the way to it from a value.
type columnType struct {
	node parquet.Node
	// spark names the type as which Spark reads it.
	spark string
	// convert takes a value that is set, and reports whether the type holds it.
	convert func(change.Value) (parquet.Value, bool)
}

func (t columnType) holds(cells []change.Value) bool {
	return t.node == text.node || !slices.ContainsFunc(cells, func(cell change.Value) bool {
		if !cell.IsSet() {
			return false
		}
		_, fits := t.convert(cell)
		return !fits
	})
}

var (
	text = columnType{parquet.String(), "string", func(v change.Value) (parquet.Value, bool) {
		return parquet.ValueOf(v.String()), true
	}}
	boolean = columnType{parquet.Leaf(parquet.BooleanType), "boolean", func(v change.Value) (parquet.Value, bool) {
		b, ok := v.Bool()
		return parquet.BooleanValue(b), ok
	}}
	bigint = columnType{parquet.Int(64), "long", func(v change.Value) (parquet.Value, bool) {
		n, ok := v.Int(64)
		return parquet.Int64Value(n), ok
	}}
	float = columnType{parquet.Leaf(parquet.FloatType), "float", func(v change.Value) (parquet.Value, bool) {
		f, ok := v.Float(32)
		return parquet.FloatValue(float32(f)), ok
	}}
	double = columnType{parquet.Leaf(parquet.DoubleType), "double", func(v change.Value) (parquet.Value, bool) {
		f, ok := v.Float(64)
		return parquet.DoubleValue(f), ok
	}}
	blob = columnType{parquet.Leaf(parquet.ByteArrayType), "binary", func(v change.Value) (parquet.Value, bool) {
		raw, ok := v.Bytes()
		return parquet.ByteArrayValue(raw), ok
	}}
	guid = columnType{parquet.UUID(), "binary", func(v change.Value) (parquet.Value, bool) {
		// Parse would also take the 32 digits of a hash.
		id, err := uuid.Parse(v.String())
		return parquet.FixedLenByteArrayValue(id[:]), err == nil && len(v.String()) == len("00112233-4455-6677-8899-aabbccddeeff")
	}}
	date = temporal(parquet.Date(), "date", change.KindDate, func(t time.Time) parquet.Value {
		return parquet.Int32Value(int32(t.Unix() / (24 * 60 * 60)))
	})
	timeMicros = temporal(parquet.TimeAdjusted(parquet.Microsecond, false), "long", change.KindTime, micros)
	timeNanos  = temporal(parquet.TimeAdjusted(parquet.Nanosecond, false), "long", change.KindTime, func(t time.Time) parquet.Value {
		return parquet.Int64Value(t.UnixNano())
	})
	// Nanoseconds would keep the seventh digit, but end in 2262, and 9999-12-31 is a common value.
	timestamp = temporal(parquet.TimestampAdjusted(parquet.Microsecond, false), "timestamp_ntz", change.KindDateTime, micros)
	instant   = temporal(parquet.Timestamp(parquet.Microsecond), "timestamp", change.KindDateTimeOffset, micros)
)

// typeOf returns the Parquet type of a SQL type. A key with a seventh digit of seconds stays
// text, since two rows would merge if we or a reader cut that.
func typeOf(t change.Type, inKey bool) columnType {
	kind := t.Kind()
	hasSeventhDigit := kind != change.KindDecimal && t.FractionDigits() > 6
	if inKey && hasSeventhDigit {
		return text
	}
	switch kind {
	case change.KindBool:
		return boolean
	case change.KindInt16:
		return integer(16, "short")
	case change.KindInt32:
		return integer(32, "integer")
	case change.KindInt64:
		return bigint
	case change.KindFloat32:
		return float
	case change.KindFloat64:
		return double
	case change.KindDecimal:
		return decimal(t.Digits())
	case change.KindBinary:
		return blob
	case change.KindGUID:
		return guid
	case change.KindDate:
		return date
	case change.KindTime:
		if hasSeventhDigit {
			return timeNanos
		}
		return timeMicros
	case change.KindDateTimeOffset:
		return instant
	case change.KindDateTime:
		return timestamp
	}
	return text
}

func integer(size int, spark string) columnType {
	return columnType{parquet.Int(size), spark, func(v change.Value) (parquet.Value, bool) {
		n, ok := v.Int(size)
		return parquet.Int32Value(int32(n)), ok
	}}
}

func temporal(node parquet.Node, spark string, kind change.Kind, value func(time.Time) parquet.Value) columnType {
	return columnType{node, spark, func(v change.Value) (parquet.Value, bool) {
		t, ok := v.Time(kind)
		return value(t), ok
	}}
}

func micros(t time.Time) parquet.Value { return parquet.Int64Value(t.UnixMicro()) }

func decimal(precision, scale int) columnType {
	if precision < 1 || precision > 38 {
		return text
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
	return columnType{parquet.Decimal(scale, precision, physical), spark, func(v change.Value) (parquet.Value, bool) {
		high, low, fits := v.Unscaled(precision, scale)
		return value(high, low), fits
	}}
}
