package sqltype

import (
	"math"
	"math/big"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
)

// Int reads a value of any integer type.
func (v Value) Int() int64 {
	n := littleEndian(v.Bytes())
	switch len(v) - 1 {
	case 2:
		return int64(int16(n))
	case 4:
		return int64(int32(n))
	}
	return int64(n)
}

// FromInt makes a value of an integer kind.
func FromInt(kind Kind, n int64) Value {
	if kind == Bit {
		return FromBool(n != 0)
	}
	v := fromLittleEndian(uint64(n), Type{Kind: kind}.Size())
	if v.Int() != n {
		panic(Overflow(kind))
	}
	return v
}

// FromBool makes a bit.
func FromBool(b bool) Value {
	if b {
		return marker + "\x01"
	}
	return marker + "\x00"
}

// Overflow is the error for a value outside a type's range.
func Overflow(kind Kind) *sqlerr.Error {
	return sqlerr.Statement(8115, "Arithmetic overflow error converting expression to data type %s.", kind).Level(16, 2)
}

// Float reads a number of any type.
func (t Type) Float(v Value) float64 {
	switch t.Kind {
	case Real:
		return float64(math.Float32frombits(uint32(littleEndian(v.Bytes()))))
	case Float:
		return math.Float64frombits(littleEndian(v.Bytes()))
	}
	return t.Decimal(v).InexactFloat64()
}

// FromFloat makes a real or a float.
func FromFloat(kind Kind, f float64) Value {
	if math.IsNaN(f) || math.IsInf(f, 0) || kind == Real && math.IsInf(float64(float32(f)), 0) {
		panic(Overflow(kind))
	}
	if kind == Real {
		return fromLittleEndian(uint64(math.Float32bits(float32(f))), 4)
	}
	return fromLittleEndian(math.Float64bits(f), 8)
}

// Decimal reads a number of any type.
func (t Type) Decimal(v Value) decimal.Decimal {
	wire := v.Bytes()
	switch t.Kind {
	case Real, Float:
		return decimal.NewFromFloat(t.Float(v))
	case SmallMoney:
		return decimal.New(v.Int(), -4)
	case Money:
		return decimal.New(int64(littleEndian(wire[:4])<<32|littleEndian(wire[4:])), -4)
	case Decimal, Numeric:
		magnitude := []byte(wire[1:])
		slices.Reverse(magnitude)
		n := new(big.Int).SetBytes(magnitude)
		if wire[0] == 0 {
			n.Neg(n)
		}
		return decimal.NewFromBigInt(n, int32(-t.Scale))
	}
	return decimal.NewFromInt(v.Int())
}

// FromDecimal makes a number of any type. It truncates to integers and rounds to the others.
func (t Type) FromDecimal(d decimal.Decimal) Value {
	switch {
	case t.Kind == Bit:
		return FromBool(!d.IsZero())
	case t.Kind.IsFloat():
		return FromFloat(t.Kind, d.InexactFloat64())
	case t.Kind.IsDecimal():
		return t.fromUnscaled(d.Round(int32(t.Scale)).Coefficient())
	}
	if !t.Kind.IsInteger() {
		d = d.Round(4).Shift(4)
	}
	whole := d.BigInt()
	n := whole.Int64()
	switch {
	case !whole.IsInt64() || t.Kind == SmallMoney && n != int64(int32(n)):
		panic(Overflow(t.Kind))
	case t.Kind == Money:
		return fromLittleEndian(uint64(n)<<32|uint64(n)>>32, 8)
	}
	return FromInt(t.Kind, n)
}

var powersOfTen = func() (powers [39]*big.Int) {
	for i := range powers {
		powers[i] = decimal.New(1, int32(i)).BigInt()
	}
	return powers
}()

func (t Type) fromUnscaled(n *big.Int) Value {
	if n.CmpAbs(powersOfTen[t.Precision]) >= 0 {
		panic(Overflow(Numeric))
	}
	wire := make([]byte, t.Size())
	if n.Sign() >= 0 {
		wire[0] = 1
	}
	slices.Reverse(n.FillBytes(wire[1:]))
	return FromBytes(wire)
}

func decimalSize(precision int) int {
	switch {
	case precision <= 9:
		return 5
	case precision <= 19:
		return 9
	case precision <= 28:
		return 13
	}
	return 17
}
