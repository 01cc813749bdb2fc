package engine

import (
	"crypto/rand"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

var valueFunctions = map[string]builtin{
	"isnull": {2, 2, func(_ *Session, args []expr) expr {
		typ := args[0].typ
		if typ.Kind == sqltype.Untyped {
			return args[1]
		}
		return firstNotNull(typ, []expr{args[0], args[1].to(typ)})
	}},
	"substring": {3, 3, func(_ *Session, args []expr) expr {
		return piece(args, func(v []sqltype.Value, _ int64) (int64, int64) { return v[1].Int() - 1, v[2].Int() })
	}},
	"left": {2, 2, func(_ *Session, args []expr) expr {
		return piece(args, func(v []sqltype.Value, _ int64) (int64, int64) { return 0, v[1].Int() })
	}},
	"right": {2, 2, func(_ *Session, args []expr) expr {
		return piece(args, func(v []sqltype.Value, length int64) (int64, int64) { return length - v[1].Int(), v[1].Int() })
	}},
	"replicate":  {2, 2, replicate},
	"concat":     {2, 254, concat},
	"len":        {1, 1, length},
	"datalength": {1, 1, dataLength},
	"upper":      rewriting(strings.ToUpper),
	"lower":      rewriting(strings.ToLower),
	"ltrim":      rewriting(func(text string) string { return strings.TrimLeft(text, " ") }),
	"rtrim":      rewriting(func(text string) string { return strings.TrimRight(text, " ") }),
	"quotename":  {1, 2, delimit},
	"char":       strict(sqltype.Sized(sqltype.Char, 1), func(_ *Session, v []sqltype.Value) sqltype.Value { return v[0] }, tinyintType),
	"nchar": strict(sqltype.Sized(sqltype.NChar, 1), func(_ *Session, v []sqltype.Value) sqltype.Value {
		if v[0].Int()>>16 != 0 {
			return sqltype.Null
		}
		return sqltype.FromBytes(v[0].Bytes()[:2])
	}, intType),
	"abs": {1, 1, func(_ *Session, args []expr) expr {
		typ := sqltype.Common(intType, args[0].typ)
		if !typ.Kind.IsNumber() {
			panic(invalidOperand(typ.Kind, "abs"))
		}
		return args[0].to(typ).then(typ, func(v sqltype.Value) sqltype.Value { return typ.FromDecimal(typ.Decimal(v).Abs()) })
	}},
	"newid":                niladic(guidType, func(*Session) sqltype.Value { return newGUID() }),
	"sql_variant_property": strict(variantType, variantProperty, variantType, sqltype.SysName),
}

// asVarying gives a string or bytes unchanged, and any other value as text.
func asVarying(e expr) expr {
	if e.typ.Kind.IsString() || e.typ.Kind.IsBinary() {
		return expr{typ: varying(e.typ), eval: e.eval}
	}
	return e.to(varying(e.typ))
}

// piece cuts a string or bytes where span says, from the arguments and the whole length.
func piece(args []expr, span func(args []sqltype.Value, length int64) (start, count int64)) expr {
	args[0] = asVarying(args[0])
	for i := 1; i < len(args); i++ {
		args[i] = args[i].to(bigintType)
	}
	unit := int64(args[0].typ.UnitSize())
	return overAll(args[0].typ, args, func(v []sqltype.Value) sqltype.Value {
		length := int64(len(v[0].Bytes())) / unit
		start, count := span(v, length)
		if count < 0 {
			panic(sqlerr.Statement(537, "Invalid length parameter passed to the LEFT or SUBSTRING function."))
		}
		clamp := func(n int64) int64 { return unit * min(max(n, 0), length) }
		return sqltype.FromBytes(v[0].Bytes()[clamp(start):clamp(start+min(count, unlimited))])
	})
}

// replicate stops at 8000 bytes unless it is given a (max) type.
func replicate(_ *Session, args []expr) expr {
	e := asVarying(args[0])
	if e.typ.Kind.IsBinary() {
		e = e.to(sqltype.Sized(sqltype.VarChar, e.typ.Length))
	}
	typ := e.typ
	if typ.Length != sqltype.Max {
		typ.Length = typ.LongestLength()
	}
	return combine(typ, e, args[1].to(intType), func(v, times sqltype.Value) sqltype.Value {
		n := int(times.Int())
		if n < 0 {
			return sqltype.Null
		}
		if typ.Length != sqltype.Max {
			n = min(n, 8000/max(1, len(v.Bytes())))
		}
		return sqltype.FromBytes(strings.Repeat(v.Bytes(), n))
	})
}

func concat(_ *Session, args []expr) expr {
	result := constant(sqltype.Sized(sqltype.VarChar, 1), sqltype.FromBytes(""))
	for _, arg := range args {
		arg = asVarying(arg)
		result = arithmetic("Add", result, firstNotNull(arg.typ, []expr{arg, constant(arg.typ, sqltype.FromBytes(""))}))
	}
	return result
}

func lengthType(of sqltype.Type) sqltype.Type {
	if of.Length == sqltype.Max {
		return bigintType
	}
	return intType
}

func length(_ *Session, args []expr) expr {
	if kind := args[0].typ.Kind; kind.IsLegacyLOB() {
		panic(invalidOperand(kind, "len"))
	}
	e, typ := asVarying(args[0]), lengthType(args[0].typ)
	if e.typ.Kind.IsBinary() {
		return dataLength(nil, args)
	}
	return e.to(textType).then(typ, func(v sqltype.Value) sqltype.Value {
		wire := v.Bytes()
		for strings.HasSuffix(wire, " \x00") {
			wire = wire[:len(wire)-2]
		}
		return sqltype.FromInt(typ.Kind, int64(len(wire)/2))
	})
}

func dataLength(_ *Session, args []expr) expr {
	typ := lengthType(args[0].typ)
	return args[0].then(typ, func(v sqltype.Value) sqltype.Value {
		if args[0].typ.Kind == sqltype.Variant {
			_, v = sqltype.Unwrap(v)
		}
		return sqltype.FromInt(typ.Kind, int64(len(v.Bytes())))
	})
}

func rewriting(rewrite func(string) string) builtin {
	return builtin{1, 1, func(_ *Session, args []expr) expr {
		typ := sqltype.Common(sqltype.Sized(sqltype.VarChar, 1), varying(args[0].typ))
		return args[0].to(textType).then(typ, func(v sqltype.Value) sqltype.Value { return typ.FromString(rewrite(textOf(v))) })
	}}
}

func variantProperty(_ *Session, args []sqltype.Value) sqltype.Value {
	typ, _ := sqltype.Unwrap(args[0])
	precision, scale := typ.Digits()
	switch name := textOf(args[1]); fold(name) {
	case "basetype":
		return sqltype.SysName.Wrap(sqltype.FromString(typ.Kind.String()))
	case "precision":
		return intType.Wrap(intValue(precision))
	case "scale":
		return intType.Wrap(intValue(scale))
	case "maxlength":
		return intType.Wrap(intValue(max(typ.Size(), typ.Length*typ.UnitSize())))
	default:
		panic(sqlerr.Unmodelled("the sql_variant property %s", name))
	}
}

func newGUID() sqltype.Value {
	id := make([]byte, 16)
	rand.Read(id)
	id[7], id[8] = id[7]&0x0F|0x40, id[8]&0x3F|0x80
	return sqltype.FromBytes(id)
}

// delimit is QUOTENAME.
func delimit(_ *Session, args []expr) expr {
	for i := range args {
		args[i] = args[i].to(sqltype.SysName)
	}
	return overAll(sqltype.Sized(sqltype.NVarChar, 258), args, func(v []sqltype.Value) sqltype.Value {
		switch {
		case len(v) == 1:
			return sqltype.FromString(quoteName(textOf(v[0])))
		case textOf(v[1]) != "'":
			panic(sqlerr.Unmodelled("this delimiter of QUOTENAME"))
		}
		return sqltype.FromString("'" + strings.ReplaceAll(textOf(v[0]), "'", "''") + "'")
	})
}
