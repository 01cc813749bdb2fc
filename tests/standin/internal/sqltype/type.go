// Package sqltype models SQL Server's data types: their values, conversions and order.
package sqltype

import (
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
)

// Kind is a data type without its length, precision or scale.
type Kind uint8

// The kinds, in rising order of conversion precedence.
const (
	Untyped Kind = iota // a bare NULL
	Binary
	VarBinary
	Char
	VarChar
	NChar
	NVarChar
	GUID
	RowVersion
	Image
	Text
	NText
	Bit
	TinyInt
	SmallInt
	Int
	BigInt
	SmallMoney
	Money
	Decimal
	Numeric
	Real
	Float
	Time
	Date
	SmallDateTime
	DateTime
	DateTime2
	DateTimeOffset
	XML
	JSON
	Vector
	Variant
	HierarchyID
	Geometry
	Geography
)

var kindNames = [...]string{
	"NULL", "binary", "varbinary", "char", "varchar", "nchar", "nvarchar", "uniqueidentifier", "timestamp",
	"image", "text", "ntext", "bit", "tinyint", "smallint", "int", "bigint", "smallmoney", "money", "decimal",
	"numeric", "real", "float", "time", "date", "smalldatetime", "datetime", "datetime2", "datetimeoffset",
	"xml", "json", "vector", "sql_variant", "hierarchyid", "geometry", "geography",
}

var kindSynonyms = map[string]Kind{"rowversion": RowVersion, "integer": Int, "dec": Decimal, "character": Char}

func (k Kind) String() string { return kindNames[k] }

// KindNamed finds a built-in type.
func KindNamed(name string) (Kind, bool) {
	name = strings.ToLower(name)
	for kind, known := range kindNames {
		if known == name {
			return Kind(kind), true
		}
	}
	kind, ok := kindSynonyms[name]
	return kind, ok
}

// IsInteger includes bit.
func (k Kind) IsInteger() bool { return k >= Bit && k <= BigInt }

// IsNumber covers integers, money, decimals and floats.
func (k Kind) IsNumber() bool { return k >= Bit && k <= Float }

// IsDecimal covers decimal and numeric.
func (k Kind) IsDecimal() bool { return k == Decimal || k == Numeric }

// IsFloat covers real and float.
func (k Kind) IsFloat() bool { return k == Real || k == Float }

// IsTemporal covers the date and time types.
func (k Kind) IsTemporal() bool { return k >= Time && k <= DateTimeOffset }

// HasTimeScale tells whether the type is declared with a number of fractional digits.
func (k Kind) HasTimeScale() bool { return k == Time || k == DateTime2 || k == DateTimeOffset }

// IsString covers the character types, which have a collation.
func (k Kind) IsString() bool { return k >= Char && k <= NVarChar || k == Text || k == NText }

// IsUnicode tells whether values are UTF-16.
func (k Kind) IsUnicode() bool { return k == NChar || k == NVarChar || k == NText || k == XML }

// IsBinary covers the types that hold plain bytes.
func (k Kind) IsBinary() bool { return k == Binary || k == VarBinary || k == RowVersion || k == Image }

// HasLength tells whether the type is declared with a length.
func (k Kind) HasLength() bool { return k >= Binary && k <= NVarChar }

// IsLegacyLOB covers text, ntext and image.
func (k Kind) IsLegacyLOB() bool { return k >= Image && k <= NText }

// IsSpatial covers geometry and geography.
func (k Kind) IsSpatial() bool { return k == Geometry || k == Geography }

// IsJSON covers json and vector, which are written and read as JSON text.
func (k Kind) IsJSON() bool { return k == JSON || k == Vector }

// IsOrdered tells whether values can be compared and sorted.
func (k Kind) IsOrdered() bool { return !k.IsLegacyLOB() && !k.IsSpatial() && k != XML && !k.IsJSON() }

// Max is the length of the (max) types.
const Max = -1

// Type is a complete data type.
type Type struct {
	Kind             Kind
	Length           int // in characters, bytes or dimensions, as declared
	Precision, Scale int
	Collation        *Collation
}

// SysName is the type of object names.
var SysName = Sized(NVarChar, 128)

// Of returns a kind's type with the server's defaults.
func Of(kind Kind) Type {
	t := Type{Kind: kind}
	switch {
	case kind.IsDecimal():
		t.Precision = 18
	case kind.HasTimeScale():
		t.Scale = 7
	case kind.IsString():
		t.Collation = DefaultCollation
	}
	return t
}

// Sized returns a character or binary type. A length too great to declare becomes Max.
func Sized(kind Kind, length int) Type {
	t := Of(kind)
	t.Length = length
	if length > t.LongestLength() {
		t.Length = Max
	}
	return t
}

// Declare builds a type from the numbers written after its name.
func Declare(kind Kind, args []int, defaultLength int) Type {
	t := Of(kind)
	switch {
	case kind == Vector:
		if len(args) != 1 || args[0] < 1 || args[0] > mostDimensions {
			panic(sqlerr.Batch(2717, "A vector needs from 1 to %d dimensions.", mostDimensions).Level(15, 3))
		}
		t.Length = args[0]
	case len(args) == 0:
		if kind.HasLength() {
			t.Length = defaultLength
		}
	case kind.HasLength() && len(args) == 1:
		t.Length = args[0]
		if t.Length == 0 || t.Length > t.LongestLength() || t.Length == Max && t.isPadded() {
			panic(sqlerr.Batch(131, "The size (%d) given to the type '%s' is not allowed.", t.Length, kind).Level(15, 2))
		}
	case kind.IsDecimal() && len(args) <= 2 && args[0] >= 1 && args[0] <= 38 && args[len(args)-1] <= args[0]:
		t.Precision = args[0]
		if len(args) == 2 {
			t.Scale = args[1]
		}
	case kind.HasTimeScale() && len(args) == 1 && args[0] >= 0 && args[0] <= 7:
		t.Scale = args[0]
	case kind == Float && len(args) == 1 && args[0] >= 1 && args[0] <= 53:
		if args[0] <= 24 {
			t.Kind = Real
		}
	default:
		panic(sqlerr.Batch(2716, "Cannot specify the width %v on data type %s.", args, kind))
	}
	return t
}

// UnitSize is the number of bytes in one unit of Length.
func (t Type) UnitSize() int {
	if t.Kind.IsUnicode() {
		return 2
	}
	return 1
}

// LongestLength is the greatest length short of Max.
func (t Type) LongestLength() int { return 8000 / t.UnitSize() }

// IsLOB covers the (max) types, text, ntext and image.
func (t Type) IsLOB() bool { return t.Length == Max || t.Kind.IsLegacyLOB() }

func (t Type) isPadded() bool { return t.Kind == Binary || t.Kind == Char || t.Kind == NChar }

// Size is the number of bytes in a value of a fixed-size type, and otherwise 0.
func (t Type) Size() int {
	switch t.Kind {
	case Bit, TinyInt:
		return 1
	case SmallInt:
		return 2
	case Date:
		return 3
	case Untyped, Int, SmallMoney, Real, SmallDateTime:
		return 4
	case BigInt, Money, Float, DateTime, RowVersion:
		return 8
	case GUID:
		return 16
	case Vector:
		return vectorHeader + 4*t.Length
	case Decimal, Numeric:
		return decimalSize(t.Precision)
	case Time:
		return timeSizes[t.Scale]
	case DateTime2:
		return timeSizes[t.Scale] + 3
	case DateTimeOffset:
		return timeSizes[t.Scale] + 5
	}
	return 0
}

// Digits gives the precision and scale that the catalog reports for a type.
func (t Type) Digits() (precision, scale int) {
	if t.Kind.IsDecimal() {
		return t.Precision, t.Scale
	}
	digits := kindDigits[t.Kind]
	if t.Kind.HasTimeScale() && t.Scale > 0 {
		return digits[0] + 1 + t.Scale, t.Scale
	}
	return digits[0], digits[1]
}

var kindDigits = map[Kind][2]int{
	Bit: {1}, TinyInt: {3}, SmallInt: {5}, Int: {10}, BigInt: {19}, SmallMoney: {10, 4}, Money: {19, 4},
	Real: {24}, Float: {53}, Time: {8}, Date: {10}, SmallDateTime: {16}, DateTime: {23, 3}, DateTime2: {19},
	DateTimeOffset: {26},
}

// Common is the type that two operands, CASE arms or UNION branches are converted to.
func Common(a, b Type) Type {
	if a.Kind < b.Kind {
		a, b = b, a
	}
	if b.Kind.IsString() && a.Collation.givesWayTo(b.Collation) {
		a.Collation = b.Collation
	}
	switch {
	case a.Kind.HasLength() && b.Kind.HasLength():
		if a.Length == Max || b.Length == Max {
			a.Length = Max
		} else {
			a.Length = min(max(a.Length, b.Length), a.LongestLength())
		}
	case a.Kind.IsDecimal() && b.Kind.IsNumber():
		precision, scale := b.Digits()
		whole := max(a.Precision-a.Scale, precision-scale)
		a.Scale = min(max(a.Scale, scale), 38-whole)
		a.Precision = whole + a.Scale
	case a.Kind.HasTimeScale():
		a.Scale = max(a.Scale, b.Scale)
	}
	return a
}

// OnWire is the type that a driver is sent if it has asked for no UTF-8, json or vector support.
func (t Type) OnWire() Type {
	switch {
	case t.Kind == JSON:
		return Sized(NVarChar, Max)
	case t.Kind == Vector:
		return Sized(VarChar, Max)
	case t.isUTF8():
		return Sized(NVarChar, t.Length)
	}
	return t
}

func (t Type) isUTF8() bool { return (t.Kind == Char || t.Kind == VarChar) && t.Collation.isUTF8 }
