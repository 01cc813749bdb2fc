package format

import (
	"database/sql/driver"
	"encoding/json"
	"math"
	"math/big"
	"strings"
	"testing"
	"time"

	mssql "github.com/microsoft/go-mssqldb"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

func optionsFor(format change.Format) Options {
	return Options{MaxValueBytes: math.MaxInt, Stream: change.Stream{Format: format}}
}

func encoded(t *testing.T, format change.Format, sqlType change.Type, value driver.Value) string {
	text, err := layoutFor(new(change.Table), optionsFor(format)).codec(sqlType).encode(nil, []driver.Value{value})
	require.NoError(t, err)
	require.True(t, json.Valid(text), "%s", text)
	return string(text)
}

func marshalled(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func FuzzTextAndBytes(f *testing.F) {
	// Text is scanned eight bytes at a time, so each character gets each place.
	for _, special := range " !#[]\"\\\x00\x1f\n\r\t\x7fè\u2028😀" {
		for place := range 9 {
			f.Add([]byte(strings.Repeat("a", place) + string(special) + "aaaaaaaa"))
		}
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		text := strings.ToValidUTF8(string(raw), "\uFFFD") // as from the driver
		require.JSONEq(t, marshalled(t, text), encoded(t, change.Envelope, change.Type{Base: "nvarchar"}, text))
		require.Equal(t, marshalled(t, append([]byte{}, raw...)), encoded(t, change.Envelope, change.Type{Base: "varbinary"}, raw))

		wire := append(raw, make([]byte, 16)...)[:16]
		var id mssql.UniqueIdentifier
		require.NoError(t, id.Scan(wire))
		require.Equal(t, marshalled(t, strings.ToLower(id.String())), encoded(t, change.Envelope, change.Type{Base: "uniqueidentifier"}, wire))
		require.Equal(t, marshalled(t, id.String()), encoded(t, change.Debezium, change.Type{Base: "uniqueidentifier"}, wire))
	})
}

func FuzzFloats(f *testing.F) {
	for _, x := range []float64{0, 0.1, -1e-7, 1e-6, 1e21, 1 << 53, math.MaxFloat32, -math.MaxFloat64, math.SmallestNonzeroFloat64} {
		f.Add(math.Float64bits(x), math.Float32bits(float32(x)))
	}
	f.Fuzz(func(t *testing.T, long uint64, short uint32) {
		agree := func(base string, fromDriver float64, value any) {
			if math.IsNaN(fromDriver) || math.IsInf(fromDriver, 0) {
				return // SQL Server has neither
			}
			// The digits must be the same. The exponent may be written another way.
			want, _ := new(big.Rat).SetString(marshalled(t, value))
			got, _ := new(big.Rat).SetString(encoded(t, change.Envelope, change.Type{Base: base}, fromDriver))
			require.Zero(t, want.Cmp(got), "the %s %v", base, value)
		}
		agree("float", math.Float64frombits(long), math.Float64frombits(long))
		agree("real", float64(math.Float32frombits(short)), math.Float32frombits(short))
	})
}

func FuzzDecimals(f *testing.F) {
	limit := new(big.Int).Exp(big.NewInt(10), big.NewInt(38), nil)
	for _, magnitude := range [][]byte{{}, {0x7F}, {0x80}, {0x81}, {1, 8: 0}, new(big.Int).Sub(limit, big.NewInt(1)).Bytes()} {
		f.Add(magnitude, false, uint8(2))
		f.Add(magnitude, true, uint8(38))
	}
	f.Fuzz(func(t *testing.T, magnitude []byte, negative bool, scale uint8) {
		sqlType := change.Type{Base: "decimal", Precision: 38, Scale: int(scale % 39)}
		unscaled := new(big.Int).SetBytes(magnitude)
		if unscaled.Mod(unscaled, limit); negative {
			unscaled.Neg(unscaled)
		}
		digits := new(big.Rat).SetFrac(unscaled, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(sqlType.Scale)), nil)).FloatString(sqlType.Scale)
		require.Equal(t, marshalled(t, digits), encoded(t, change.Envelope, sqlType, []byte(digits)))

		// This is Java's BigInteger.toByteArray.
		size := unscaled.BitLen()/8 + 1
		if unscaled.Sign() < 0 {
			size = new(big.Int).Not(unscaled).BitLen()/8 + 1
			unscaled.Add(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*size)))
		}
		require.Equal(t, marshalled(t, unscaled.FillBytes(make([]byte, size))), encoded(t, change.Debezium, sqlType, []byte(digits)))
	})
}

func FuzzTimes(f *testing.F) {
	const days, ticksInADay = 3_652_059, secondsPerDay * 1e7 // the years 1 to 9999, in steps of 100 ns
	for scale := range uint8(8) {
		f.Add(uint32(0), uint64(1_234_567), int16(0), scale)
		f.Add(uint32(719_161), uint64(ticksInADay-1), int16(-30), scale)
		f.Add(uint32(days-1), uint64(333_001_234_567), int16(14*60), scale)
	}
	f.Fuzz(func(t *testing.T, day uint32, ticks uint64, offsetMinutes int16, digits uint8) {
		scale := int(digits % 8)
		clock := (100 * time.Duration(ticks%ticksInADay)).Truncate(time.Duration(math.Pow10(9 - scale)))
		date := time.Date(1, 1, 1+int(day%days), 0, 0, 0, 0, time.UTC)
		at := date.Add(clock)
		offset := int(offsetMinutes) % (14*60 + 1) * 60
		zoned := at.Add(-time.Duration(offset) * time.Second).In(time.FixedZone("", offset))

		layout := strings.TrimSuffix("15:04:05."+strings.Repeat("0", scale), ".")
		perSecond := []int64{1e3, 1e3, 1e3, 1e3, 1e6, 1e6, 1e6, 1e9}[scale]
		sinceMidnight := big.NewInt(int64(clock) / (1e9 / perSecond))
		sinceEpoch := new(big.Int).Mul(big.NewInt(date.Unix()), big.NewInt(perSecond))
		for base, want := range map[string]struct {
			value    time.Time
			layout   string
			debezium any
		}{
			"date":           {date, time.DateOnly, int(day%days) - 719_162},
			"time":           {at, layout, sinceMidnight},
			"datetime2":      {at, "2006-01-02T" + layout, sinceEpoch.Add(sinceEpoch, sinceMidnight)},
			"datetimeoffset": {zoned, "2006-01-02T" + layout + "-07:00", zoned},
		} {
			sqlType := change.Type{Base: base, Scale: scale}
			require.Equal(t, marshalled(t, want.value.Format(want.layout)), encoded(t, change.Envelope, sqlType, want.value), base)
			require.Equal(t, marshalled(t, want.debezium), encoded(t, change.Debezium, sqlType, want.value), base)
		}
	})
}

func FuzzMessagesKeepTheirNames(f *testing.F) {
	f.Add("t", "v", "old", "new")
	f.Add(`,"position":"`, `a",`, `\`, "},")
	f.Fuzz(func(t *testing.T, name, column, old, fresh string) {
		for _, text := range []*string{&name, &column, &old, &fresh} {
			*text = strings.ToValidUTF8(*text, "\uFFFD")
		}
		source := sourceOf("int", "nvarchar")
		source.Table, source.Columns[0].Name, source.Columns[1].Name = name, column+"_id", column
		options := optionsFor(change.Envelope)
		options.OldRows = true
		table, err := NewTable(source, 0, options)
		require.NoError(t, err)

		w := table.NewWriter(func(*sqlserver.Row) (time.Time, error) { return time.Time{}, nil })
		after := rowOf(sqlserver.OpAfterUpdate, int64(7), fresh)
		after.Mask = []byte{0b10}
		require.NoError(t, w.Add(rowOf(sqlserver.OpBeforeUpdate, int64(7), old)))
		require.NoError(t, w.Add(after))

		require.JSONEq(t, marshalled(t, map[string]any{
			"op": "update", "database": "", "table": "dbo." + name, "lsn": after.Position.LSN, "position": string(after.Position.Append(nil, 0)), "changed": []string{column},
			"key": map[string]any{column + "_id": 7}, "before": map[string]any{column + "_id": 7, column: old}, "after": map[string]any{column + "_id": 7, column: fresh},
		}), string(w.Messages[0].Body))
	})
}
