package engine

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/shopspring/decimal"
	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// mask is a dynamic data mask.
type mask struct {
	function string // as it was declared
	// text rewrites a string. It is nil for default() and random().
	text func([]rune) string
	// lowest is what random() gives here, every time.
	lowest *decimal.Decimal
}

var (
	defaultMask = &mask{function: "default()"}
	partialMask = regexp.MustCompile(`(?i)^partial\(\s*(\d{1,4})\s*,\s*"(.*)"\s*,\s*(\d{1,4})\s*\)$`)
	randomMask  = regexp.MustCompile(`(?i)^random\(\s*(-?\d+(?:\.\d+)?)\s*,\s*-?\d+(?:\.\d+)?\s*\)$`)
)

func (d definer) newMask(node ast.ScalarExpression, typ sqltype.Type) *mask {
	if node == nil {
		return nil
	}
	function := d.compiler(nil).text(node)
	partial, random := partialMask.FindStringSubmatch(function), randomMask.FindStringSubmatch(function)
	switch kind := typ.Kind; {
	case kind == sqltype.Variant || kind.IsJSON() || kind >= sqltype.HierarchyID:
	case fold(function) == "default()":
		return defaultMask
	case fold(function) == "email()" && kind.IsString():
		return &mask{function: function, text: func(text []rune) string { return string(text[:min(1, len(text))]) + "XXX@XXXX.com" }}
	case partial != nil && kind.IsString():
		prefix, _ := strconv.Atoi(partial[1]) // at most four digits
		suffix, _ := strconv.Atoi(partial[3])
		return &mask{function: function, text: func(text []rune) string {
			if len(text) <= prefix+suffix {
				return partial[2]
			}
			return string(text[:prefix]) + partial[2] + string(text[len(text)-suffix:])
		}}
	case random != nil && kind.IsNumber():
		return &mask{function: function, lowest: new(decimal.RequireFromString(random[1]))}
	}
	panic(sqlerr.Unmodelled("the mask %s on %s", function, typ.Kind))
}

// conversion gives what a login without UNMASK sees in place of each value.
func (m *mask) conversion(typ sqltype.Type) sqltype.Conversion {
	if m.text != nil {
		read, write := sqltype.Cast(typ, textType, sqltype.NoStyle), sqltype.Cast(textType, typ, sqltype.NoStyle)
		return func(v sqltype.Value) sqltype.Value { return write(sqltype.FromString(m.text([]rune(textOf(read(v)))))) }
	}
	var fixed sqltype.Value
	switch kind := typ.Kind; {
	case m.lowest != nil:
		fixed = typ.FromDecimal(*m.lowest)
	case kind.IsString():
		fixed = parsedLiteral(typ, "xxxx").eval()
	case kind.IsNumber():
		fixed = typ.FromDecimal(decimal.Zero)
	case kind.IsTemporal():
		fixed = parsedLiteral(typ, "1900-01-01 00:00").eval()
	case kind == sqltype.XML:
		fixed = sqltype.FromString("<masked />")
	case kind == sqltype.GUID || kind == sqltype.RowVersion:
		fixed = sqltype.FromBytes(make([]byte, typ.Size()))
	case kind.IsBinary():
		fixed = constant(sqltype.Sized(sqltype.VarBinary, 1), sqltype.FromBytes("0")).to(typ).eval()
	default:
		panic(sqlerr.Unmodelled("a masked expression of type %s", kind))
	}
	return func(sqltype.Value) sqltype.Value { return fixed }
}

// asSeen takes the masks off the columns that the session may unmask in a table.
func (s *Session) asSeen(t *table, columns []column) []column {
	if !slices.ContainsFunc(columns, func(col column) bool { return col.mask != nil }) {
		return columns
	}
	columns = slices.Clone(columns)
	for i, col := range columns {
		if s.allows("UNMASK", t, col.slot) {
			columns[i].mask = nil
		}
	}
	return columns
}

// output compiles an item of a select list. Any expression over a masked column has the default mask.
func (c *compiler) output(node ast.ScalarExpression) expr {
	before := c.maskedReads
	e := c.scalar(node)
	if e.mask == nil && c.maskedReads > before {
		e.mask = defaultMask
	}
	return e
}

func (q *query) maskOf(column int) *mask { return q.masks[column] }

func (q *query) masked() *query {
	return q.rewritten(func(column int, typ sqltype.Type) (sqltype.Type, sqltype.Conversion) {
		if q.maskOf(column) == nil {
			return typ, nil
		}
		return typ, q.maskOf(column).conversion(typ)
	})
}
