package engine

import (
	"slices"
	"strings"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/store"
)

// A table's row starts with a hidden row number, so that a column's slot is also its column_id.
const (
	slotRowNumber = 0
	firstTableID  = 245575913
)

type column struct {
	name    string
	typ     sqltype.Type
	notNull bool
	slot    int

	defaultName            string
	defaultFillsRows       bool // WITH VALUES
	defaultValue, computed ast.ScalarExpression
	identity               *identity
	aliasID                int32 // 0 unless it was declared with an alias type
	mask                   *mask
}

type identity struct{ seed, step int64 }

type index struct {
	name            string
	slots           []int
	unique, primary bool
	constraint      bool
	clustered       bool
	id              int // index_id
	included        []int
	filter          ast.BooleanExpression
	disabled        bool
	placement
}

// hasEveryRow tells whether a query can be answered from the index.
func (x index) hasEveryRow() bool { return x.filter == nil && !x.disabled }

type table struct {
	objectName
	id                int32
	created, modified sqltype.Value
	names             naming
	columns           []column
	width             int     // slots in a row, those of dropped columns included
	indexes           []index // the first is by row number, and is placed where the table is
}

// tableRows has all of a table's rows once for each index.
type tableRows struct {
	indexes                []store.Index
	lastRowNumber, counted int64 // counted is how many identity values are used up
}

func (t *table) number() int { return int(t.id - firstTableID) }

func (t *table) clone() *table {
	changed := *t
	changed.columns, changed.indexes = slices.Clone(t.columns), slices.Clone(t.indexes)
	return &changed
}

func invalidColumn(name string) *sqlerr.Error {
	return sqlerr.Batch(207, "Invalid column name '%s'.", name)
}

func (t *table) mustFindColumn(name string) *column {
	c := t.names.findColumn(t.columns, name)
	if c == nil {
		panic(invalidColumn(name))
	}
	return c
}

func (t *table) columnAt(slot int) *column {
	for i := range t.columns {
		if t.columns[i].slot == slot {
			return &t.columns[i]
		}
	}
	return nil
}

func (t *table) findIndex(matches func(index) bool) *index {
	if i := slices.IndexFunc(t.indexes[1:], matches); i >= 0 {
		return &t.indexes[i+1]
	}
	return nil
}

func (t *table) primaryKey() *index { return t.findIndex(func(x index) bool { return x.primary }) }

func (t *table) indexNamed(name string) *index {
	return t.findIndex(func(x index) bool { return t.names.same(x.name, name) })
}

type rowOrder func(a, b sqltype.Row) int

func (t *table) orderBy(slots []int) rowOrder {
	orders := make([]sqltype.Comparison, len(slots))
	for i, slot := range slots {
		typ := bigintType
		if c := t.columnAt(slot); c != nil {
			typ = c.typ
		}
		orders[i] = typ.Order()
	}
	return func(a, b sqltype.Row) int {
		for i, slot := range slots {
			if order := orders[i](a.At(slot), b.At(slot)); order != 0 {
				return order
			}
		}
		return 0
	}
}

// tableEditor changes a copy of a table's rows and enforces its keys.
type tableEditor struct {
	tableRows
	table   *table
	editors []*store.Editor
	orders  []rowOrder
	holds   []func(sqltype.Row) bool // which rows each index has
}

func (s *Session) editTable(t *table, rows *tableRows) *tableEditor {
	e := &tableEditor{tableRows: *rows, table: t}
	for i, x := range t.indexes {
		slots := x.slots
		if !x.unique {
			slots = append(slices.Clone(slots), slotRowNumber)
		}
		e.editors, e.orders = append(e.editors, rows.indexes[i].Edit()), append(e.orders, x.partitionFirst(t.orderBy(slots)))
		e.holds = append(e.holds, s.indexFilter(t, x))
	}
	return e
}

func (e *tableEditor) locate(i int, row sqltype.Row) store.Position {
	return e.editors[i].Search(func(other sqltype.Row) bool { return e.orders[i](other, row) >= 0 })
}

func (e *tableEditor) insert(row sqltype.Row) {
	for i, editor := range e.editors {
		if !e.holds[i](row) {
			continue
		}
		at := e.locate(i, row)
		if other := editor.At(at); other != "" && e.orders[i](other, row) == 0 {
			panic(e.table.duplicateKey(e.table.indexes[i], row))
		}
		editor.Insert(at, row)
	}
}

func (e *tableEditor) delete(row sqltype.Row) {
	for i, editor := range e.editors {
		if e.holds[i](row) {
			editor.Delete(e.locate(i, row))
		}
	}
}

func (e *tableEditor) nextIdentity(col *column) sqltype.Value {
	n := col.identity.seed + e.counted*col.identity.step
	e.counted++
	return sqltype.Cast(bigintType, col.typ, sqltype.NoStyle)(sqltype.FromInt(sqltype.BigInt, n))
}

func (e *tableEditor) finish() *tableRows {
	rows := e.tableRows
	rows.indexes = make([]store.Index, len(e.editors))
	for i, editor := range e.editors {
		rows.indexes[i] = editor.Index
	}
	return &rows
}

func (t *table) duplicateKey(x index, row sqltype.Row) *sqlerr.Error {
	values := make([]string, len(x.slots))
	for i, slot := range x.slots {
		values[i] = "<NULL>"
		if v := row.At(slot); v != sqltype.Null {
			values[i] = t.columnAt(slot).typ.Format(v, sqltype.NoStyle)
		}
	}
	key := strings.Join(values, ", ")
	if !x.constraint {
		return sqlerr.Statement(2601, "Cannot insert duplicate key row in object '%s' with unique index '%s'. The duplicate key value is (%s).",
			t.objectName, x.name, key).Level(14, 1)
	}
	kind := "UNIQUE KEY"
	if x.primary {
		kind = "PRIMARY KEY"
	}
	return sqlerr.Statement(2627, "Violation of %s constraint '%s'. Cannot insert duplicate key in object '%s'. The duplicate key value is (%s).",
		kind, x.name, t.objectName, key).Level(14, 1)
}
