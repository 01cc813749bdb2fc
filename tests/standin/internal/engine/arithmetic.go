package engine

import (
	"math"
	"strings"

	"github.com/shopspring/decimal"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// combine applies f where neither operand is NULL.
func combine(typ sqltype.Type, a, b expr, f func(x, y sqltype.Value) sqltype.Value) expr {
	return a.then(typ, func(x sqltype.Value) sqltype.Value {
		if y := b.eval(); y != sqltype.Null {
			return f(x, y)
		}
		return sqltype.Null
	})
}

// assigned gives the new value of an assignment such as = or +=.
func assigned(kind string, current, value expr) expr {
	if operator := strings.TrimSuffix(kind, "Equals"); operator != "" {
		return arithmetic(strings.Replace(operator, "Mod", "Modulo", 1), current, value)
	}
	return value
}

func invalidOperand(kind sqltype.Kind, operator string) *sqlerr.Error {
	return sqlerr.Batch(8117, "Operand data type %s is invalid for %s operator.", kind, strings.ToLower(operator))
}

func unary(operator string, e expr) expr {
	switch kind := e.typ.Kind; {
	case operator == "Positive":
		return e
	case operator == "BitwiseNot" && kind.IsInteger():
		ones := int64(-1)
		if kind <= sqltype.TinyInt {
			ones = math.MaxUint8 >> (7 * (sqltype.TinyInt - kind))
		}
		return e.then(e.typ, func(v sqltype.Value) sqltype.Value { return sqltype.FromInt(kind, v.Int()^ones) })
	case operator != "Negative" || !kind.IsNumber() || kind == sqltype.Bit:
		panic(invalidOperand(kind, operator))
	case kind == sqltype.TinyInt:
		e = e.to(sqltype.Of(sqltype.SmallInt))
	}
	return e.then(e.typ, func(v sqltype.Value) sqltype.Value { return e.typ.FromDecimal(e.typ.Decimal(v).Neg()) })
}

func arithmetic(operator string, a, b expr) expr {
	typ := sqltype.Common(a.typ, b.typ)
	switch kind := typ.Kind; {
	case kind == sqltype.Untyped:
		return a
	case kind.HasLength() && operator == "Add":
		return concatenate(typ, a, b)
	case kind.IsInteger() && (kind != sqltype.Bit || strings.HasPrefix(operator, "Bitwise")):
		return combine(typ, a.to(typ), b.to(typ), func(x, y sqltype.Value) sqltype.Value {
			return sqltype.FromInt(kind, integerArithmetic(operator, x.Int(), y.Int()))
		})
	case !kind.IsNumber() || kind == sqltype.Bit || strings.HasPrefix(operator, "Bitwise"):
		panic(invalidOperand(kind, operator))
	}
	if !a.typ.Kind.IsNumber() {
		a = a.to(typ)
	}
	if !b.typ.Kind.IsNumber() {
		b = b.to(typ)
	}
	if typ.Kind.IsFloat() {
		return combine(typ, a, b, func(x, y sqltype.Value) sqltype.Value {
			return sqltype.FromFloat(typ.Kind, floatArithmetic(operator, a.typ.Float(x), b.typ.Float(y)))
		})
	}
	scale := 4
	if typ.Kind.IsDecimal() {
		typ.Precision, typ.Scale = resultDigits(operator, a.typ, b.typ)
		scale = typ.Scale
	}
	return combine(typ, a, b, func(x, y sqltype.Value) sqltype.Value {
		return typ.FromDecimal(decimalArithmetic(operator, a.typ.Decimal(x), b.typ.Decimal(y), scale))
	})
}

func concatenate(typ sqltype.Type, a, b expr) expr {
	typ = varying(typ)
	whole := typ
	whole.Length = sqltype.Max
	if typ.Length != sqltype.Max {
		typ.Length = min(a.typ.Length+b.typ.Length, typ.LongestLength())
	}
	return combine(whole, a.to(whole), b.to(whole), func(x, y sqltype.Value) sqltype.Value {
		return x + sqltype.Value(y.Bytes())
	}).to(typ)
}

// varying gives the type of a piece of a string or of some bytes.
func varying(typ sqltype.Type) sqltype.Type {
	switch kind := typ.Kind; {
	case kind.IsBinary():
		typ.Kind = sqltype.VarBinary
	case kind.IsString() && kind.IsUnicode():
		typ.Kind = sqltype.NVarChar
	case kind.IsString():
		typ.Kind = sqltype.VarChar
	default:
		return sqltype.Sized(sqltype.VarChar, 50)
	}
	if typ.Length == 0 {
		typ.Length = typ.LongestLength()
	}
	return typ
}

func divideByZero() *sqlerr.Error { return sqlerr.Statement(8134, "Divide by zero error encountered.") }

func integerArithmetic(operator string, x, y int64) int64 {
	switch operator {
	case "BitwiseAnd":
		return x & y
	case "BitwiseOr":
		return x | y
	case "BitwiseXor":
		return x ^ y
	}
	// Exact arithmetic finds overflow, which FromDecimal raises.
	return bigintType.FromDecimal(decimalArithmetic(operator, decimal.NewFromInt(x), decimal.NewFromInt(y), 0)).Int()
}

func floatArithmetic(operator string, x, y float64) float64 {
	switch operator {
	case "Add":
		return x + y
	case "Subtract":
		return x - y
	case "Multiply":
		return x * y
	case "Divide":
		if y == 0 {
			panic(divideByZero())
		}
		return x / y
	}
	panic(invalidOperand(sqltype.Float, operator))
}

func decimalArithmetic(operator string, x, y decimal.Decimal, scale int) decimal.Decimal {
	switch operator {
	case "Add":
		return x.Add(y)
	case "Subtract":
		return x.Sub(y)
	case "Multiply":
		return x.Mul(y)
	case "Divide", "Modulo":
		if y.IsZero() {
			panic(divideByZero())
		}
		if operator == "Modulo" {
			return x.Mod(y)
		}
		quotient, _ := x.QuoRem(y, int32(scale))
		return quotient
	}
	panic(sqlerr.Unmodelled("the operator %s", operator))
}

// resultDigits applies the server's rules for the precision and scale of a decimal result.
func resultDigits(operator string, a, b sqltype.Type) (precision, scale int) {
	p1, s1 := a.Digits()
	p2, s2 := b.Digits()
	switch operator {
	case "Multiply":
		precision, scale = p1+p2+1, s1+s2
	case "Divide":
		scale = max(6, s1+p2+1)
		precision = p1 - s1 + s2 + scale
	default:
		whole := max(p1-s1, p2-s2)
		scale = min(max(s1, s2), 38-whole)
		return min(whole+scale+1, 38), scale
	}
	if precision > 38 {
		precision, scale = 38, max(min(scale, 6), scale-(precision-38))
	}
	return precision, scale
}
