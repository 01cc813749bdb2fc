package format

import (
	"encoding/binary"
	"math/bits"
	"strconv"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/javajson"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func (d *debezium) codec(t change.Type) codec {
	scale := t.FractionDigits()
	switch t.Kind() {
	case change.KindDecimal:
		if !d.options.DecimalStrings {
			return codec{String, typed(appendUnscaled)}
		}
	case change.KindFloat32:
		return codec{Float32, typed(func(dst []byte, f float64) []byte { return javajson.AppendFloat(dst, f, 32) })}
	case change.KindFloat64:
		return codec{Float64, typed(func(dst []byte, f float64) []byte { return javajson.AppendFloat(dst, f, 64) })}
	case change.KindText, change.KindXML, change.KindJSON, change.KindVector:
		return codec{String, limited(javajson.AppendString, d.options.MaxValueBytes)}
	case change.KindHierarchyID, change.KindSpatial:
		return codec{String, limited(appendBase64, d.options.MaxValueBytes)}
	case change.KindDate:
		return codec{Int32, typed(func(dst []byte, v time.Time) []byte { return appendInt(dst, v.Unix()/secondsPerDay) })}
	case change.KindTime:
		shape := Int64
		if scale <= 3 {
			shape = Int32
		}
		return codec{shape, typed(func(dst []byte, v time.Time) []byte {
			hour, minute, second := v.Clock()
			return appendEpoch(dst, time.Unix(int64(hour*3600+minute*60+second), int64(v.Nanosecond())), scale)
		})}
	case change.KindDateTime:
		return codec{Int64, typed(func(dst []byte, v time.Time) []byte { return appendEpoch(dst, v, scale) })}
	case change.KindDateTimeOffset:
		return codec{Instant, typed(func(dst []byte, v time.Time) []byte {
			return append(v.AppendFormat(append(dst, '"'), time.RFC3339Nano), '"')
		})}
	case change.KindGUID:
		return codec{String, guidEncoder(upperHex)}
	case change.KindVariant:
		return variantCodec(d.codec)
	}
	return plainCodec(t, d.options.MaxValueBytes)
}

const secondsPerDay = 24 * 60 * 60

// appendEpoch counts milliseconds, microseconds or nanoseconds, by the column's scale.
func appendEpoch(dst []byte, t time.Time, scale int) []byte {
	switch {
	case scale <= 3:
		return strconv.AppendInt(dst, t.UnixMilli(), 10)
	case scale <= 6:
		return strconv.AppendInt(dst, t.UnixMicro(), 10)
	case t.Year() > 1677 && t.Year() < 2262:
		return strconv.AppendInt(dst, t.UnixNano(), 10)
	}
	// Debezium fails where the count exceeds 64 bits. JSON does not mind.
	seconds, nanos := t.Unix(), t.Nanosecond()
	if seconds < 0 && nanos > 0 {
		seconds, nanos = seconds+1, int(time.Second)-nanos
	}
	return append(appendTicks(appendInt(dst, seconds), nanos/100), "00"...)
}

// appendUnscaled writes a decimal's digits as one integer, in the fewest big-endian two's complement bytes.
func appendUnscaled(dst, digits []byte) []byte {
	// 38 digits fit 16 bytes with their sign.
	var high, low uint64
	for _, digit := range digits {
		if digit >= '0' {
			carry, product := bits.Mul64(low, 10)
			sum, overflow := bits.Add64(product, uint64(digit-'0'), 0)
			high, low = high*10+carry+overflow, sum
		}
	}
	if len(digits) > 0 && digits[0] == '-' {
		var borrow uint64
		low, borrow = bits.Sub64(0, low, 0)
		high = -high - borrow
	}
	var buffer [16]byte
	binary.BigEndian.PutUint64(buffer[:], high)
	binary.BigEndian.PutUint64(buffer[8:], low)
	raw := buffer[:]
	for len(raw) > 1 && raw[0] == byte(int8(raw[1])>>7) {
		raw = raw[1:]
	}
	return appendBase64(dst, raw)
}
