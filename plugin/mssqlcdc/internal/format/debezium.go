package format

import (
	"database/sql/driver"
	"encoding/binary"
	"encoding/hex"
	"math/big"
	"math/bits"
	"slices"
	"strconv"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// debezium follows what Debezium's SQL Server connector and JSON converter give by default, with schemas off.
type debezium struct{ options Options }

// unavailable stands for a (max) value that the server left out of an old row.
const unavailable = "__debezium_unavailable_value"

var debeziumOps = map[change.Op]string{change.Read: "r", change.Insert: "c", change.Update: "u", change.Delete: "d"}

func (debezium) splitsUpdates() bool { return false }

func (d debezium) codec(t change.Type) codec {
	scale := t.FractionDigits()
	switch t.Kind() {
	case change.KindDecimal:
		if !d.options.DecimalStrings {
			return codec{String, typed(appendUnscaled)}
		}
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
		return codec{String, guidEncoder(true)}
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
	count := new(big.Int).Mul(big.NewInt(t.Unix()), big.NewInt(int64(time.Second)))
	return count.Add(count, big.NewInt(int64(t.Nanosecond()))).Append(dst, 10)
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

func (debezium) appendChange(dst []byte, t *Table, c *Change, _ []byte) (_ []byte, err error) {
	if dst, err = t.appendRowOrNull(append(dst, `{"before":`...), t.recordedBefore(c), c.Position.LSN); err != nil {
		return dst, err
	}
	if dst, err = t.appendRowOrNull(append(dst, `,"after":`...), c.after, c.Position.LSN); err != nil {
		return dst, err
	}
	now := time.Now()
	dst = t.appendSource(append(dst, `,"source":`...), c, now)
	dst = append(append(dst, `,"op":"`...), debeziumOps[c.Op]...)
	dst = strconv.AppendInt(append(dst, `","ts_ms":`...), now.UnixMilli(), 10)
	return append(appendFinerTimes(dst, now), `,"transaction":null}`...), nil
}

// recordedBefore returns the old row with Debezium's placeholder for each (max) value that was filled in.
func (t *Table) recordedBefore(c *Change) []driver.Value {
	if len(c.filled) == 0 {
		return c.before
	}
	before := slices.Clone(c.before)
	for i := range t.columns {
		column := &t.columns[i]
		if column.Length != change.Max || !slices.Contains(c.filled, column.Index) {
			continue
		}
		if _, isBinary := before[column.Index].([]byte); isBinary {
			before[column.Index] = []byte(unavailable)
		} else {
			before[column.Index] = unavailable
		}
	}
	return before
}

// appendRowOrNull writes every column, since Debezium's rows follow a schema.
func (t *Table) appendRowOrNull(dst []byte, values []driver.Value, at lsn.LSN) ([]byte, error) {
	if values == nil {
		return append(dst, "null"...), nil
	}
	return t.appendObject(dst, t.columns, values, keepNulls, at)
}

func (t *Table) appendSource(dst []byte, c *Change, now time.Time) []byte {
	committed := c.Commit.Time
	if committed.IsZero() {
		committed = now
	}
	inSnapshot := c.Op == change.Read
	dst = appendString(append(dst, `{"version":"mssql_cdc","connector":"sqlserver","name":`...), t.Info.Stream.TopicPrefix)
	dst = strconv.AppendInt(append(dst, `,"ts_ms":`...), committed.UnixMilli(), 10)
	dst = strconv.AppendBool(append(dst, `,"snapshot":"`...), inSnapshot)
	dst = appendString(append(dst, `","db":`...), t.Info.Database)
	dst = appendFinerTimes(append(dst, `,"sequence":null`...), committed)
	dst = appendString(append(dst, `,"schema":`...), t.Info.Schema)
	dst = appendString(append(dst, `,"table":`...), t.Info.Name)
	dst = append(dst, `,"change_lsn":`...)
	var serial string
	switch {
	case inSnapshot:
		dst, serial = append(dst, "null"...), "null"
	case c.Position.Step == sqlserver.OpAfterUpdate:
		dst, serial = appendColonLSN(dst, c.Position.Seq), "2"
	default:
		dst, serial = appendColonLSN(dst, c.Position.Seq), "1"
	}
	dst = appendColonLSN(append(dst, `,"commit_lsn":`...), c.Position.LSN)
	return append(append(append(dst, `,"event_serial_no":`...), serial...), '}')
}

func appendFinerTimes(dst []byte, t time.Time) []byte {
	dst = strconv.AppendInt(append(dst, `,"ts_us":`...), t.UnixMicro(), 10)
	return strconv.AppendInt(append(dst, `,"ts_ns":`...), t.UnixNano(), 10)
}

func appendColonLSN(dst []byte, l lsn.LSN) []byte {
	dst = hex.AppendEncode(append(dst, '"'), l[:4])
	dst = hex.AppendEncode(append(dst, ':'), l[4:8])
	return append(hex.AppendEncode(append(dst, ':'), l[8:]), '"')
}
