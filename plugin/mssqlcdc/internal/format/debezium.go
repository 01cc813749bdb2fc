package format

import (
	"encoding/binary"
	"encoding/hex"
	"math/big"
	"math/bits"
	"strconv"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// This file follows what Debezium's SQL Server connector and JSON converter give by default, with schemas off.

// unavailable stands for a (max) value that the server left out of an old row.
const unavailable = "__debezium_unavailable_value"

var debeziumOps = map[change.Op]string{change.Read: "r", change.Insert: "c", change.Update: "u", change.Delete: "d"}

// debeziumEncoder returns nil for the types that the envelope writes the same way.
func debeziumEncoder(t change.Type, options Options) valueEncoder {
	switch t.Base {
	case "decimal", "numeric", "money", "smallmoney":
		if !options.DecimalStrings {
			return typed(appendUnscaled)
		}
	case "date":
		return typed(func(dst []byte, v time.Time) []byte { return strconv.AppendInt(dst, v.Unix()/secondsPerDay, 10) })
	case "time":
		return typed(func(dst []byte, v time.Time) []byte {
			hour, minute, second := v.Clock()
			return appendEpoch(dst, time.Unix(int64(hour*3600+minute*60+second), int64(v.Nanosecond())), t.Scale)
		})
	case "smalldatetime", "datetime", "datetime2":
		return typed(func(dst []byte, v time.Time) []byte { return appendEpoch(dst, v, t.Scale) })
	case "datetimeoffset":
		return typed(func(dst []byte, v time.Time) []byte {
			return append(v.AppendFormat(append(dst, '"'), time.RFC3339Nano), '"')
		})
	case "uniqueidentifier":
		return guidEncoder(true)
	}
	return nil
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

func (t *Table) appendDebezium(dst []byte, c *rowChange, commit *Commit) (_ []byte, err error) {
	if dst = append(dst, `{"before":`...); c.before == nil {
		dst = append(dst, "null"...)
	} else if dst, err = t.appendObject(dst, t.columns, c.before, true, c.position.LSN); err != nil {
		return dst, err
	}
	if dst = append(dst, `,"after":`...); c.after == nil {
		dst = append(dst, "null"...)
	} else if dst, err = t.appendObject(dst, t.columns, c.after, false, c.position.LSN); err != nil {
		return dst, err
	}

	now, committed := time.Now(), commit.Time
	if committed.IsZero() {
		committed = now
	}
	dst = appendString(append(dst, `,"source":{"version":"mssql_cdc","connector":"sqlserver","name":`...), t.Info.Stream.TopicPrefix)
	dst = strconv.AppendInt(append(dst, `,"ts_ms":`...), committed.UnixMilli(), 10)
	dst = strconv.AppendBool(append(dst, `,"snapshot":"`...), c.op == change.Read)
	dst = appendString(append(dst, `","db":`...), t.Info.Database)
	dst = appendFinerTimes(append(dst, `,"sequence":null`...), committed)
	dst = appendString(append(dst, `,"schema":`...), t.Info.Schema)
	dst = appendString(append(dst, `,"table":`...), t.Info.Name)
	serial := "1"
	if dst = append(dst, `,"change_lsn":`...); c.op == change.Read {
		dst, serial = append(dst, "null"...), "null"
	} else if dst = appendColonLSN(dst, c.position.Seq); c.position.Step == sqlserver.OpAfterUpdate {
		serial = "2"
	}
	dst = appendColonLSN(append(dst, `,"commit_lsn":`...), c.position.LSN)
	dst = append(append(dst, `,"event_serial_no":`...), serial...)
	dst = append(append(dst, `},"op":"`...), debeziumOps[c.op]...)
	dst = strconv.AppendInt(append(dst, `","ts_ms":`...), now.UnixMilli(), 10)
	return append(appendFinerTimes(dst, now), `,"transaction":null}`...), nil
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
