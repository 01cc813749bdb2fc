package lake

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"
	"github.com/parquet-go/parquet-go"
	"github.com/shopspring/decimal"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/columnar"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Cell is a stored value, in the physical type of its column. The zero Cell is NULL.
type Cell = parquet.Value

// Type is one of Iceberg's. The zero Type is none.
type Type struct {
	kind             change.Kind
	precision, scale int
}

// The types that a mapping can make, and those of the output's own columns.
var (
	Boolean = Type{kind: change.KindBool}
	Long    = Type{kind: change.KindInt64}
	Double  = Type{kind: change.KindFloat64}
	String  = Type{kind: change.KindText}
	Instant = Type{kind: change.KindDateTimeOffset}
)

const maxPrecision = 38

// plainTypes has every type but the decimals.
var plainTypes = map[change.Kind]struct {
	iceberg iceberg.Type
	parquet columnar.Type
}{
	change.KindBool:           {iceberg.BooleanType{}, columnar.Boolean},
	change.KindInt32:          {iceberg.Int32Type{}, columnar.Integer(32, "")},
	change.KindInt64:          {iceberg.Int64Type{}, columnar.Bigint},
	change.KindFloat32:        {iceberg.Float32Type{}, columnar.Float},
	change.KindFloat64:        {iceberg.Float64Type{}, columnar.Double},
	change.KindDate:           {iceberg.DateType{}, columnar.Date},
	change.KindTime:           {iceberg.TimeType{}, columnar.TimeMicros},
	change.KindDateTime:       {iceberg.TimestampType{}, columnar.Timestamp},
	change.KindDateTimeOffset: {iceberg.TimestampTzType{}, columnar.Instant},
	change.KindText:           {iceberg.StringType{}, columnar.Text},
	change.KindBinary:         {iceberg.BinaryType{}, columnar.Blob},
	change.KindGUID:           {iceberg.UUIDType{}, columnar.GUID},
}

// TypeOf returns the type for a SQL type. A key stays text where a timestamp would lose its seventh digit or its offset, since two rows could merge.
func TypeOf(sql change.Type, inKey bool) Type {
	kind := sql.Kind()
	precision, scale := sql.Digits()
	switch {
	case kind == change.KindInt16:
		return Type{kind: change.KindInt32}
	case kind == change.KindDecimal && precision >= 1 && precision <= maxPrecision:
		return Type{kind, precision, scale}
	case inKey && (sql.FractionDigits() > 6 || kind == change.KindDateTimeOffset):
		return String
	case plainTypes[kind].iceberg == nil:
		return String
	}
	return Type{kind: kind}
}

func typeFrom(stored iceberg.Type) (_ Type, known bool) {
	if number, ok := stored.(iceberg.DecimalType); ok {
		return Type{change.KindDecimal, number.Precision(), number.Scale()}, true
	}
	for kind, each := range plainTypes {
		if each.iceberg.Equals(stored) {
			return Type{kind: kind}, true
		}
	}
	return Type{}, false
}

func (t Type) iceberg() iceberg.Type {
	if t.kind == change.KindDecimal {
		return iceberg.DecimalTypeOf(t.precision, t.scale)
	}
	return plainTypes[t.kind].iceberg
}

func (t Type) parquet() columnar.Type {
	if t.kind != change.KindDecimal {
		return plainTypes[t.kind].parquet
	}
	stored := columnar.Decimal(t.precision, t.scale)
	if stored.Node.Type().Kind() != parquet.FixedLenByteArray {
		return stored
	}
	// Iceberg demands the fewest bytes that hold the digits and a sign.
	size, convert := int(math.Ceil((float64(t.precision)*math.Log2(10)+1)/8)), stored.Convert
	stored.Node = parquet.Decimal(t.scale, t.precision, parquet.FixedLenByteArrayType(size))
	stored.Convert = func(value change.Value) (Cell, bool) {
		cell, fits := convert(value)
		return lastBytes(cell.ByteArray(), size), fits
	}
	return stored
}

func lastBytes(digits []byte, size int) Cell {
	return parquet.FixedLenByteArrayValue(digits[len(digits)-size:])
}

func (t Type) String() string { return t.iceberg().String() }

// wholeDigits returns how many digits an exact number can have ahead of the point. A bit counts as one.
func (t Type) wholeDigits() (digits int, isExact bool) {
	switch t.kind {
	case change.KindBool:
		return 1, true
	case change.KindInt32:
		return 10, true
	case change.KindInt64:
		return 19, true
	}
	return t.precision - t.scale, t.kind == change.KindDecimal
}

func (t Type) isFloat() bool { return t.kind == change.KindFloat32 || t.kind == change.KindFloat64 }

// Widen returns a type for both the values that a column has and those of the type that it is now given.
func (t Type) Widen(given Type) Type {
	if t == given || t == (Type{}) || given == (Type{}) {
		return cmp.Or(t, given)
	}
	oldDigits, oldIsExact := t.wholeDigits()
	newDigits, newIsExact := given.wholeDigits()
	const digitsOfDouble = 15
	switch {
	case oldIsExact && newIsExact && t.kind != change.KindDecimal && given.kind != change.KindDecimal:
		if oldDigits > newDigits {
			return t
		}
		return given
	case oldIsExact && newIsExact:
		scale := max(t.scale, given.scale)
		if precision := max(oldDigits, newDigits) + scale; precision <= maxPrecision {
			return Type{change.KindDecimal, precision, scale}
		}
	// The source has rounded its own values in the same way.
	case (oldIsExact || t.isFloat()) && given.isFloat():
		return Double
	case t.isFloat() && newIsExact && given.kind != change.KindDecimal && newDigits <= digitsOfDouble:
		return Double
	case min(t.kind, given.kind) == change.KindDate && max(t.kind, given.kind) == change.KindDateTime:
		return Type{kind: change.KindDateTime}
	}
	return String
}

// promotesTo reports whether Iceberg reads the files of one type as the other.
func (t Type) promotesTo(wider Type) bool {
	switch t.kind {
	case change.KindInt32:
		return wider == Long
	case change.KindFloat32:
		return wider == Double
	case change.KindDecimal:
		return wider.kind == t.kind && wider.scale == t.scale && wider.precision > t.precision
	}
	return false
}

// Converter turns a value into a cell, and reports whether the type holds it. What is not set becomes NULL.
type Converter func(change.Value) (Cell, bool)

// Converter also takes the values of the types that Widen turns into this one.
func (t Type) Converter() Converter {
	convert := t.parquet().Convert
	return func(value change.Value) (Cell, bool) {
		if !value.IsSet() {
			return Cell{}, true
		}
		if cell, fits := convert(value); fits {
			return cell, true
		}
		if t.kind == change.KindDateTime {
			return convert(change.StringValue(value.String() + "T00:00:00"))
		}
		if bit, isBit := value.Bool(); isBit && t.kind != change.KindBinary {
			return convert(number(map[bool]string{false: "0", true: "1"}[bit]))
		}
		return Cell{}, false
	}
}

// number returns a string for what JSON has no number for, such as another writer's NaN.
func number(text string) change.Value {
	if value, err := change.ParseValue(text); err == nil {
		return value
	}
	return change.StringValue(text)
}

// Value is the reverse of a Converter. Equal cells give equal values, and different ones different.
func (t Type) Value(cell Cell) change.Value {
	if cell.IsNull() {
		return change.NullValue()
	}
	var text string
	switch t.kind {
	case change.KindBool:
		return number(strconv.FormatBool(cell.Boolean()))
	case change.KindInt32:
		return number(strconv.Itoa(int(cell.Int32())))
	case change.KindInt64:
		return number(strconv.FormatInt(cell.Int64(), 10))
	case change.KindFloat32:
		return number(strconv.FormatFloat(float64(cell.Float()), 'g', -1, 32))
	case change.KindFloat64:
		return number(strconv.FormatFloat(cell.Double(), 'g', -1, 64))
	case change.KindDecimal:
		high, low := unscaled(cell)
		digits := new(big.Int).Lsh(big.NewInt(high), 64)
		return number(decimal.NewFromBigInt(digits.Add(digits, new(big.Int).SetUint64(low)), int32(-t.scale)).StringFixed(int32(t.scale)))
	case change.KindDate:
		text = time.Unix(int64(cell.Int32())*24*60*60, 0).UTC().Format(time.DateOnly)
	case change.KindTime:
		text = time.UnixMicro(cell.Int64()).UTC().Format("15:04:05.999999")
	case change.KindDateTime:
		text = time.UnixMicro(cell.Int64()).UTC().Format("2006-01-02T15:04:05.999999")
	case change.KindDateTimeOffset:
		text = time.UnixMicro(cell.Int64()).UTC().Format("2006-01-02T15:04:05.999999-07:00")
	case change.KindBinary:
		text = base64.StdEncoding.EncodeToString(cell.ByteArray())
	case change.KindGUID:
		var id uuid.UUID
		copy(id[:], cell.ByteArray())
		text = id.String()
	default:
		text = string(cell.ByteArray())
	}
	return change.StringValue(text)
}

// unscaled returns a decimal's digits as a 128-bit integer, from any of the forms that Parquet has for them.
func unscaled(cell Cell) (high int64, low uint64) {
	switch cell.Kind() {
	case parquet.Int32:
		return int64(cell.Int32()) >> 63, uint64(cell.Int32())
	case parquet.Int64:
		return cell.Int64() >> 63, uint64(cell.Int64())
	}
	for i, b := range cell.ByteArray() {
		if i == 0 {
			high, low = int64(int8(b))>>63, uint64(int8(b))
		} else {
			high, low = high<<8|int64(low>>56), low<<8|uint64(b)
		}
	}
	return high, low
}

func bigEndian(high int64, low uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 16), uint64(high)), low)
}

// promoter returns what makes a file's cells those of the type, or nil if they are. The file may be older than a promotion, or another writer's.
func (t Type) promoter(stored parquet.Type) (_ func(Cell) Cell, possible bool) {
	wanted := t.parquet().Node.Type()
	switch {
	case stored.Kind() == wanted.Kind() && (stored.Kind() != parquet.FixedLenByteArray || stored.Length() == wanted.Length()):
		return nil, true
	case t.kind == change.KindDecimal:
		return func(cell Cell) Cell {
			high, low := unscaled(cell)
			switch wanted.Kind() {
			case parquet.Int32:
				return parquet.Int32Value(int32(low))
			case parquet.Int64:
				return parquet.Int64Value(int64(low))
			}
			return lastBytes(bigEndian(high, low), wanted.Length())
		}, true
	case t == Long && stored.Kind() == parquet.Int32:
		return func(cell Cell) Cell { return parquet.Int64Value(int64(cell.Int32())) }, true
	case t == Double && stored.Kind() == parquet.Float:
		return func(cell Cell) Cell { return parquet.DoubleValue(float64(cell.Float())) }, true
	}
	return nil, false
}

// bound returns a cell as a manifest has the least or greatest value of a column.
func (t Type) bound(cell Cell) []byte {
	if t.kind != change.KindDecimal {
		return cell.AppendBytes([]byte{})
	}
	digits := bigEndian(unscaled(cell))
	// A leading byte goes if it only repeats the sign.
	for len(digits) > 1 && int8(digits[0]) == int8(digits[1])>>7 {
		digits = digits[1:]
	}
	return digits
}

// TypeFor returns the type for a value that is set, in a column that the source does not describe.
func TypeFor(value change.Value) Type {
	_, isLong := value.Int(64)
	switch {
	case value.Form() == change.Bool:
		return Boolean
	case isLong:
		return Long
	case value.Form() == change.Number && strings.ContainsAny(value.String(), ".eE"):
		return Double
	}
	return String
}

// KeepsTextAs reports whether the values of a column, once it has the wider type, are spelt as messages spell them.
// A time that becomes text has lost how many digits it had.
func (t Type) KeepsTextAs(wider Type) bool {
	return wider != String || t == String || t == Long || t.kind == change.KindInt32
}
