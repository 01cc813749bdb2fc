package sqltype

import (
	"cmp"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
)

// Comparison orders two values. NULL comes first and equals itself, as in an index.
type Comparison func(a, b Value) int

// Order returns the comparison of a type's values with each other.
func (t Type) Order() Comparison { return Compare(t, t) }

// Compare returns the comparison of values of type a with values of type b.
func Compare(a, b Type) Comparison {
	if !a.Kind.IsOrdered() || !b.Kind.IsOrdered() {
		panic(sqlerr.Batch(402, "The data types %s and %s cannot be compared or sorted.", a.Kind, b.Kind))
	}
	compare := compareValues(a, b)
	return func(x, y Value) int {
		if x == Null || y == Null {
			return cmp.Compare(len(x), len(y))
		}
		return compare(x, y)
	}
}

// AppendIdentity appends bytes that two values of the type share exactly if they are equal.
func (t Type) AppendIdentity(dst []byte, v Value) []byte {
	if v == Null {
		return dst
	}
	dst = append(dst, marker...)
	switch k := t.Kind; {
	case k.IsString():
		return t.Collation.appendIdentity(dst, t.decode(v))
	case k.IsBinary():
		return append(dst, strings.TrimRight(v.Bytes(), "\x00")...)
	case k == DateTimeOffset:
		return append(dst, v[1:len(v)-2]...) // UTC, without the offset
	case k.IsFloat() && t.Float(v) == 0:
		return dst // of either sign
	case k == Variant:
		return appendVariantIdentity(dst, v)
	}
	return append(dst, v.Bytes()...)
}

func appendVariantIdentity(dst []byte, v Value) []byte {
	base, v := Unwrap(v)
	dst = append(dst, byte(variantFamily(base.Kind)))
	switch {
	case base.Kind.IsNumber():
		return append(dst, base.Decimal(v).String()...)
	case base.Kind.IsTemporal():
		return base.Time(v).UTC().AppendFormat(dst, time.RFC3339Nano)
	}
	return base.AppendIdentity(dst, v)
}

// KeepsOrder tells whether an index on a column can be searched for a value of another type.
func KeepsOrder(column, other Type) bool {
	c, o := column.Kind, other.Kind
	if c.IsString() && o.IsString() {
		return (c.IsUnicode() || !o.IsUnicode()) && Common(column, other).Collation == column.Collation
	}
	return c >= o || c.IsNumber() && o.IsNumber() || c.IsBinary() && o.IsBinary() || c.IsTemporal() && o.IsTemporal()
}

func compareValues(a, b Type) Comparison {
	common := Common(a, b)
	switch j, k := a.Kind, b.Kind; {
	case j.IsBinary() && k.IsBinary():
		return compareBytes
	case j.IsInteger() && k.IsInteger():
		return func(x, y Value) int { return cmp.Compare(x.Int(), y.Int()) }
	case j.IsNumber() && k.IsNumber() && common.Kind.IsFloat():
		return func(x, y Value) int { return cmp.Compare(a.Float(x), b.Float(y)) }
	case j.IsNumber() && k.IsNumber():
		return func(x, y Value) int { return a.Decimal(x).Cmp(b.Decimal(y)) }
	case j.IsString() && k.IsString():
		return func(x, y Value) int { return common.Collation.Compare(a.decode(x), b.decode(y)) }
	case j.IsTemporal() && k.IsTemporal():
		if (j == Time) != (k == Time) {
			panic(sqlerr.Batch(402, "The data types %s and %s are incompatible in a comparison.", j, k))
		}
		return func(x, y Value) int { return a.Time(x).Compare(b.Time(y)) }
	case j != k:
		left, right, compare := Implicit(a, common), Implicit(b, common), compareValues(common, common)
		return func(x, y Value) int { return compare(left(x), right(y)) }
	case j == GUID:
		return compareGUIDs
	case j == Variant:
		return compareVariants
	}
	return cmp.Compare[Value]
}

// compareBytes ignores trailing zeros, as the server does.
func compareBytes(x, y Value) int {
	if len(x) == len(y) {
		return strings.Compare(string(x), string(y))
	}
	return strings.Compare(strings.TrimRight(string(x), "\x00"), strings.TrimRight(string(y), "\x00"))
}

func compareGUIDs(x, y Value) int {
	for _, i := range [...]int{10, 11, 12, 13, 14, 15, 8, 9, 6, 7, 4, 5, 0, 1, 2, 3} {
		if order := cmp.Compare(x.Bytes()[i], y.Bytes()[i]); order != 0 {
			return order
		}
	}
	return 0
}

func compareVariants(x, y Value) int {
	a, x := Unwrap(x)
	b, y := Unwrap(y)
	if order := cmp.Compare(variantFamily(a.Kind), variantFamily(b.Kind)); order != 0 {
		return order
	}
	return compareValues(a, b)(x, y)
}

// variantFamily ranks the groups of types whose values can be compared inside a sql_variant.
func variantFamily(k Kind) int {
	for rank, member := range []bool{k == GUID, k.IsBinary(), k.IsString(), k.IsNumber() && !k.IsFloat(), k.IsFloat(), k == Time} {
		if member {
			return rank
		}
	}
	return 6
}
