package sqltype

import (
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/shopspring/decimal"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
)

// Conversion turns a value that is not NULL into another type.
type Conversion func(Value) Value

// NoStyle stands for a CONVERT without its third argument.
const NoStyle = 0

// Cast returns the explicit conversion between two types. It cuts strings and bytes to length.
func Cast(from, to Type, style int) Conversion {
	convert := unfitted(from, to, style)
	if !to.Kind.HasLength() || to.Length == Max {
		return convert
	}
	mustFit := from.Kind.IsNumber() && to.Kind.IsString()
	size := to.Length * to.UnitSize()
	return func(v Value) Value {
		v = convert(v)
		if mustFit && len(v.Bytes()) > size {
			panic(Overflow(to.Kind))
		}
		if to.isUTF8() && len(v.Bytes()) > size { // no character is cut in two
			v = FromBytes(strings.ToValidUTF8(v.Bytes()[:size], ""))
		}
		return fit(v, size, paddings[to.Kind])
	}
}

// Implicit is Cast for the pairs of types that the server converts unasked.
func Implicit(from, to Type) Conversion {
	f, t := from.Kind, to.Kind
	if f.IsString() && t.IsBinary() || f != t && (f == Variant || f == XML || f == JSON && t != Vector || f >= HierarchyID) || f.IsTemporal() && t.IsNumber() {
		panic(sqlerr.Batch(257, "Implicit conversion from data type %s to %s is not allowed. Use the CONVERT function to run this query.", f, t).Level(16, 3))
	}
	return Cast(from, to, NoStyle)
}

// Store is Implicit for a value on its way into a column, where losing characters is an error.
func Store(from, to Type) Conversion {
	convert := Implicit(from, to)
	if !to.Kind.HasLength() || to.Length == Max {
		return convert
	}
	whole := unfitted(from, to, NoStyle)
	size, blank := to.Length*to.UnitSize(), to.blank()
	return func(v Value) Value {
		v = whole(v)
		if excess := v.Bytes()[min(size, len(v.Bytes())):]; strings.ReplaceAll(excess, blank, "") != "" {
			panic(sqlerr.Statement(8152, "String or binary data would be truncated."))
		}
		return fit(v, size, paddings[to.Kind])
	}
}

var paddings = [len(kindNames)]string{Binary: "\x00", Char: " ", NChar: " \x00"}

func (t Type) blank() string {
	switch {
	case t.Kind.IsUnicode():
		return paddings[NChar]
	case t.Kind.IsString():
		return paddings[Char]
	}
	return paddings[Binary]
}

func fit(v Value, size int, padding string) Value {
	missing := size - len(v.Bytes())
	if missing <= 0 {
		return v[:1+size]
	}
	if padding == "" {
		return v
	}
	return v + Value(strings.Repeat(padding, missing/len(padding)))
}

func unchanged(v Value) Value { return v }

// unfitted converts without regard to the target's length.
func unfitted(from, to Type, style int) Conversion {
	f, t := from.Kind, to.Kind
	switch {
	case f == Untyped || from == to || f.IsBinary() && t.IsBinary():
		return unchanged
	case f.IsJSON() || t.IsJSON():
		return jsonConversion(from, to)
	case t == Variant && f.ID() != 0 && from.Length != Max:
		return from.Wrap
	case f == Variant:
		return func(v Value) Value {
			base, v := Unwrap(v)
			return Cast(base, to, style)(v)
		}
	case f.IsString() && t.IsString() && f.IsUnicode() == t.IsUnicode() && (f.IsUnicode() || from.Collation == to.Collation):
		return unchanged
	case t.IsString() && (!f.IsLegacyLOB() && !t.IsLegacyLOB() || f.IsString()):
		if f.IsBinary() && style == NoStyle {
			return func(v Value) Value { return v + Value("\x00")[:len(v.Bytes())%to.UnitSize()] }
		}
		return func(v Value) Value { return to.FromString(from.Format(v, style)) }
	case f.IsString() && t.IsBinary():
		if style == NoStyle {
			return unchanged
		}
		return func(v Value) Value { return ParseHex(from.decode(v)) }
	case f.IsString() && t != Variant:
		return func(v Value) Value { return to.parse(from.decode(v)) }
	case f.IsInteger() && t.IsInteger():
		return func(v Value) Value { return FromInt(t, v.Int()) }
	case f.IsFloat() && t.IsFloat():
		return func(v Value) Value { return FromFloat(t, from.Float(v)) }
	case f.IsNumber() && t.IsNumber():
		return func(v Value) Value { return to.FromDecimal(from.Decimal(v)) }
	case f.IsTemporal() && t.IsTemporal() && (f != Time || t != Date) && (f != Date || t != Time):
		return func(v Value) Value { return to.FromTime(from.Time(v)) }
	case f.IsInteger() && t.IsBinary():
		return func(v Value) Value { return integerBytes(v, to) }
	case f.HasTimeScale() && t.IsBinary():
		return func(v Value) Value { return FromBytes([]byte{byte(from.Scale)}) + v[1:] }
	case f.IsBinary() && t.IsInteger():
		return func(v Value) Value { return fit(reversed(v), to.Size(), "\x00") }
	case f.IsBinary() && t == GUID:
		return func(v Value) Value { return fit(v, 16, "\x00") }
	case t.IsBinary() && (f == GUID || f == XML || f >= HierarchyID):
		return unchanged
	}
	panic(sqlerr.Batch(206, "Operand type clash: %s is incompatible with %s", f, t).Level(16, 2))
}

func reversed(v Value) Value {
	wire := []byte(v.Bytes())
	slices.Reverse(wire)
	return FromBytes(wire)
}

// integerBytes gives big-endian bytes, padded or cut on the left.
func integerBytes(v Value, to Type) Value {
	if to.Length > 0 {
		v = fit(v, to.Length, paddings[to.Kind])
	}
	return reversed(v)
}

// ParseHex reads bytes written in hexadecimal, with or without 0x.
func ParseHex(text string) Value {
	digits := strings.TrimPrefix(strings.ToLower(text), "0x")
	wire, err := hex.DecodeString("0"[:len(digits)%2] + digits)
	if err != nil {
		panic(sqlerr.Transaction(8114, "Error converting data type varchar to varbinary."))
	}
	return FromBytes(wire)
}

// Format gives a value's text, as CONVERT to nvarchar(max) does.
func (t Type) Format(v Value, style int) string {
	switch k := t.Kind; {
	case k.IsString() || k == XML:
		return t.decode(v)
	case k == JSON:
		return v.Bytes()
	case k == Vector:
		return formatVector(v)
	case k.IsTemporal():
		return t.formatTime(v, style)
	case k.IsBinary() && style == 2:
		return fmt.Sprintf("%X", v.Bytes())
	case k.IsBinary() && style <= 1:
		return fmt.Sprintf("0x%X", v.Bytes())
	case style != NoStyle:
		panic(sqlerr.Unmodelled("CONVERT style %d for %s", style, k))
	case k.IsInteger():
		return strconv.FormatInt(v.Int(), 10)
	case k.IsDecimal():
		return t.Decimal(v).StringFixed(int32(t.Scale))
	case k.IsFloat():
		return shortExponent.ReplaceAllString(strconv.FormatFloat(t.Float(v), 'g', 6, 64), "${1}0$2")
	case k.IsNumber():
		return t.Decimal(v).StringFixed(2)
	case k == GUID:
		b := swapGUID([]byte(v.Bytes()))
		return fmt.Sprintf("%X-%X-%X-%X-%X", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
	case k == HierarchyID:
		return formatHierarchy(v)
	case k == Variant:
		base, v := Unwrap(v)
		return base.Format(v, style)
	}
	return WKT(v, true)
}

var (
	shortExponent = regexp.MustCompile(`(e[+-])(\d\d)$`)
	guidLiteral   = regexp.MustCompile(`^\{?([[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12})\}?$`)
)

// swapGUID goes between wire order and text order.
func swapGUID(b []byte) []byte {
	slices.Reverse(b[:4])
	slices.Reverse(b[4:6])
	slices.Reverse(b[6:8])
	return b
}

func (t Type) parse(text string) Value {
	switch k := t.Kind; {
	case k.IsTemporal():
		return t.parseTime(text)
	case k.IsNumber():
		return t.parseNumber(strings.TrimSpace(text))
	case k == GUID:
		parts := guidLiteral.FindStringSubmatch(text)
		if parts == nil {
			panic(sqlerr.Transaction(8169, "Conversion failed when converting from a character string to uniqueidentifier."))
		}
		return FromBytes(swapGUID([]byte(ParseHex(strings.ReplaceAll(parts[1], "-", "")).Bytes())))
	case k == XML:
		checkXML(text)
		return FromString(text)
	case k == HierarchyID:
		return parseHierarchy(text)
	case k == Geography:
		return FromWKT(k, text, 4326)
	}
	return FromWKT(Geometry, text, 0)
}

func (t Type) parseNumber(text string) Value {
	switch {
	case t.Kind == Bit && (strings.EqualFold(text, "true") || strings.EqualFold(text, "false")):
		return FromBool(strings.EqualFold(text, "true"))
	case text == "" && !t.Kind.IsDecimal():
		return t.FromDecimal(decimal.Zero)
	case t.Kind.IsInteger():
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			panic(sqlerr.Transaction(245, "Conversion failed when converting the varchar value '%s' to data type %s.", text, t.Kind))
		}
		return FromInt(t.Kind, n)
	case t.Kind.IsFloat():
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return FromFloat(t.Kind, f)
		}
	case !strings.ContainsAny(text, "eE"):
		if d, err := decimal.NewFromString(text); err == nil {
			return t.FromDecimal(d)
		}
	}
	panic(sqlerr.Transaction(8114, "Error converting data type varchar to %s.", t.Kind).Level(16, 5))
}

func checkXML(text string) {
	for decoder := xml.NewDecoder(strings.NewReader(text)); ; {
		if _, err := decoder.Token(); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			panic(sqlerr.Transaction(9400, "XML parsing: %v", err))
		}
	}
}
