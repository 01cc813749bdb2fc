package engine

import (
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// scope is the FROM clause that names are looked up in.
type scope struct {
	outer   *scope
	sources []*source
	// reach is the position of the last source that the expression being compiled has used.
	reach int
	// group is set while compiling the clauses that come after grouping.
	group *grouping
	// maskedReads is the compiler's count.
	maskedReads *int
}

// source is one table of a FROM clause, and the row that a running query is at.
type source struct {
	name     string
	columns  []column
	position int
	optional bool // the inner side of an outer join

	// A source is stored, with its row packed, or derived, with its row in values.
	stored  *storedRows
	row     sqltype.Row
	derived *query
	values  []sqltype.Value

	// mayRead notes a refusal if the session may not select a column. It is nil if all are allowed.
	mayRead func(*column)
	// matching decides which rows join. filter comes after an outer join has added its NULLs.
	matching, filter []conjunct
}

func (c *compiler) enterScope() *scope {
	c.scope = &scope{outer: c.scope, maskedReads: &c.maskedReads}
	return c.scope
}

func (sc *scope) add(src *source) {
	if slices.ContainsFunc(sc.sources, func(other *source) bool { return src.name != "" && strings.EqualFold(other.name, src.name) }) {
		panic(sqlerr.Batch(1013, "The name \"%s\" is exposed twice in the FROM clause. Use correlation names to distinguish them.", src.name))
	}
	src.position = len(sc.sources)
	sc.sources = append(sc.sources, src)
}

func (sc *scope) read(src *source, col *column) expr {
	if src.mayRead != nil {
		src.mayRead(col)
	}
	sc.reach = max(sc.reach, src.position)
	slot := col.slot
	e := expr{typ: col.typ, notNull: col.notNull && !src.optional, origin: origin{src, slot}, mask: col.mask}
	if col.mask != nil {
		*sc.maskedReads++
	}
	if src.stored != nil {
		e.eval = func() sqltype.Value { return src.row.At(slot) }
	} else {
		e.eval = func() sqltype.Value { return src.values[slot] }
	}
	if sc.group != nil {
		return sc.group.column(e, col.name)
	}
	return e
}

// findColumn resolves a name of one or more parts, from the innermost scope outwards.
func (c *compiler) findColumn(parts []string) (expr, bool) {
	name, qualifier := parts[len(parts)-1], ""
	if len(parts) > 1 {
		qualifier = parts[len(parts)-2]
	}
	for sc := c.scope; sc != nil; sc = sc.outer {
		var found *column
		var in *source
		for _, src := range sc.sources {
			if qualifier != "" && !c.names().same(src.name, qualifier) {
				continue
			}
			switch col := c.names().findColumn(src.columns, name); {
			case col != nil && found != nil:
				panic(sqlerr.Batch(209, "Ambiguous column name '%s'.", name))
			case col != nil:
				found, in = col, src
			case qualifier != "":
				panic(invalidColumn(name))
			}
		}
		if found != nil {
			return sc.read(in, found), true
		}
	}
	return expr{}, false
}

// columnOrProperty resolves a.b, which is either a table's column or a column's property.
func (c *compiler) columnOrProperty(parts []string) expr {
	if e, ok := c.findColumn(parts); ok {
		return e
	}
	last := len(parts) - 1
	if last == 0 {
		panic(invalidColumn(parts[0]))
	}
	if e, ok := c.findColumn(parts[:last]); ok {
		return property(e, parts[last])
	}
	panic(sqlerr.Batch(4104, "The multi-part identifier \"%s\" could not be bound.", strings.Join(parts, ".")))
}
