package schema

import (
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const (
	maxPrecision = 38
	// The digits behind the point that milliseconds and microseconds hold.
	milliDigits, microDigits = 3, 6

	zonedTimestamp = "io.debezium.time.ZonedTimestamp"
	nanoTimestamp  = "io.debezium.time.NanoTimestamp"
)

// commonType returns the type that a column has in every format, which is a string for most kinds.
func commonType(t change.Type) *dataType {
	switch t.Kind() {
	case change.KindBool:
		return boolType
	case change.KindInt16:
		return int16Type
	case change.KindInt32:
		return int32Type
	case change.KindInt64:
		return int64Type
	case change.KindFloat32:
		return float32Type
	case change.KindFloat64:
		return float64Type
	case change.KindBinary:
		return bytesType
	}
	return stringType
}

// ownType returns a column's type in the envelope and row formats.
func ownType(t change.Type, encoding Encoding) *dataType {
	kind := t.Kind()
	switch kind {
	case change.KindDecimal:
		return decimalType(t.Digits())
	case change.KindDate:
		return countType(kindInt32, kind, day, "date").named("org.apache.kafka.connect.data.Date")
	case change.KindGUID:
		return uuidType
	case change.KindTime, change.KindDateTime, change.KindDateTimeOffset:
		if encoding == Avro {
			return avroTimeType(kind)
		}
		return connectTimeType(kind, t.FractionDigits())
	}
	return commonType(t)
}

// ownKeyType is as wide as the column can become. A key's bytes include its schema, or that one's number,
// so with a new schema a row would move to another partition, and compaction would keep its old record.
func ownKeyType(t change.Type, encoding Encoding) *dataType {
	switch t.Kind() {
	case change.KindInt16, change.KindInt32:
		return int64Type
	case change.KindDecimal:
		return decimalType(maxPrecision, t.FractionDigits())
	}
	// Two keys would become one without their seventh digit.
	if t.FractionDigits() > microDigits {
		return stringType
	}
	return ownType(t, encoding)
}

// avroTimeType has microseconds at any scale. Avro's readers do not convert units, so a column that gained digits would be misread.
// Nanoseconds would keep the seventh digit, but end in 2262, and 9999-12-31 is a common value.
func avroTimeType(kind change.Kind) *dataType {
	switch kind {
	case change.KindTime:
		return countType(kindInt64, kind, time.Microsecond, "time-micros")
	case change.KindDateTime:
		return countType(kindInt64, kind, time.Microsecond, "local-timestamp-micros")
	}
	return countType(kindInt64, kind, time.Microsecond, "timestamp-micros")
}

// connectTimeType uses Connect's own types, which end at milliseconds, and beyond them Debezium's, which many sinks know.
func connectTimeType(kind change.Kind, digits int) *dataType {
	switch {
	case kind == change.KindDateTimeOffset:
		zoned := stringType.named(zonedTimestamp)
		zoned.accepts = func(v change.Value) bool {
			_, ok := v.Time(kind)
			return ok
		}
		return zoned
	case kind == change.KindTime && digits <= milliDigits:
		return countType(kindInt32, kind, time.Millisecond, "").named("org.apache.kafka.connect.data.Time")
	case kind == change.KindTime:
		return debeziumCount(kind, digits)
	case digits <= milliDigits:
		return countType(kindInt64, kind, time.Millisecond, "").named("org.apache.kafka.connect.data.Timestamp")
	}
	return debeziumCount(kind, microDigits)
}

// debeziumCount is Debezium's type for a date or a time without a zone. It reads the envelope's text.
func debeziumCount(kind change.Kind, digits int) *dataType {
	if kind == change.KindDate {
		return countType(kindInt32, kind, day, "").named("io.debezium.time.Date")
	}
	name, size := "Timestamp", kindInt64
	if kind == change.KindTime {
		name, size = "Time", kindInt32
	}
	switch {
	case digits <= milliDigits:
		return countType(size, kind, time.Millisecond, "").named("io.debezium.time." + name)
	case digits <= microDigits:
		return countType(kindInt64, kind, time.Microsecond, "").named("io.debezium.time.Micro" + name)
	}
	return countType(kindInt64, kind, time.Nanosecond, "").named("io.debezium.time.Nano" + name)
}

// debeziumType returns a column's type in the Debezium format, whose messages have counted and encoded the values already.
func debeziumType(t change.Type, stream change.Stream) *dataType {
	switch kind := t.Kind(); kind {
	case change.KindDecimal:
		if !stream.DecimalStrings {
			return debeziumDecimal(t.Digits())
		}
	case change.KindDate, change.KindTime, change.KindDateTime:
		counted := debeziumCount(kind, t.FractionDigits())
		counted.integer = int64Type.integer
		if counted.kind == kindInt32 {
			counted.integer = int32Type.integer
		}
		return counted
	case change.KindDateTimeOffset:
		return connectTimeType(kind, t.FractionDigits())
	case change.KindHierarchyID, change.KindSpatial:
		return bytesType
	}
	return commonType(t)
}

// debeziumDecimal takes base64, and also a number that a mapping has put in its place.
func debeziumDecimal(precision, scale int) *dataType {
	decimal := decimalType(precision, scale)
	// A digit takes under 10/3 bits. A hash in hexadecimal is base64 too, but longer.
	fromDigits, mostBytes := decimal.bytes, precision*10/3/8+1
	decimal.bytes = func(dst []byte, v change.Value) ([]byte, bool) {
		decoded, ok := appendDecoded(dst, v)
		if size := len(decoded) - len(dst); ok && size > 0 && size <= mostBytes {
			return decoded, true
		}
		return fromDigits(dst, v)
	}
	return decimal
}
