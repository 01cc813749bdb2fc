package engine

import (
	"slices"
	"strings"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// alter changes a copy of a table's definition, and rebuilds its rows to fit. None of that is captured.
func (d definer) alter(name *ast.SchemaObjectName, edit func(*table)) *table {
	old := d.mustFindTable(d.nameOf(name))
	t := old.clone()
	edit(t)

	oldRows, builder := d.contents.rows[t.number()], d.newRowBuilder(t)
	rows := noRows(t)
	rows.lastRowNumber, rows.counted = oldRows.lastRowNumber, oldRows.counted
	editor := d.editTable(t, rows)
	var current sqltype.Row
	fillers := make([]expr, len(t.columns))
	for i, col := range t.columns {
		fillers[i] = constant(col.typ, sqltype.Null)
		switch was := old.columnAt(col.slot); {
		case col.computed != nil:
		case was != nil:
			fillers[i] = storable(expr{typ: was.typ, eval: func() sqltype.Value { return current.At(col.slot) }}, &col)
		case col.identity != nil:
			fillers[i].eval = func() sqltype.Value { return editor.nextIdentity(&col) }
		case col.typ.Kind == sqltype.RowVersion:
			fillers[i].eval = d.db.nextRowVersion
		case col.notNull && col.defaultValue == nil && oldRows.indexes[0].Last() != "":
			panic(sqlerr.Statement(4901, "ALTER TABLE only allows columns to be added that can contain nulls, or have a DEFAULT definition specified. "+
				"Column '%s' cannot be added to non-empty table '%s'.", col.name, t.name))
		case col.notNull || col.defaultFillsRows:
			fillers[i] = builder.generated[col.slot]
		}
	}
	values := make([]sqltype.Value, t.width)
	for current = range oldRows.indexes[0].All() {
		values[slotRowNumber] = current.At(slotRowNumber)
		for i, col := range t.columns {
			values[col.slot] = fillers[i].eval()
		}
		editor.insert(builder.pack(values))
	}
	d.putTable(t)
	d.contents.rows[t.number()] = editor.finish()
	return t
}

func dependedOn(columnName string) *sqlerr.Error {
	return sqlerr.Statement(4922, "ALTER TABLE failed because one or more objects access the column %s.", columnName).Level(16, 9)
}

func (t *table) isIndexed(col *column) bool {
	return slices.ContainsFunc(t.indexes, func(x index) bool {
		return slices.Contains(x.slots, col.slot) || slices.Contains(x.included, col.slot) || x.partitionSlot == col.slot
	})
}

func (d definer) dropElements(t *table, elements []*ast.AlterTableDropTableElement) {
	kind := "Constraint"
	for _, element := range elements {
		if element.TableElementType != "NotSpecified" {
			kind = element.TableElementType
		}
		name := element.Name.Value
		switch {
		case kind == "Column" && t.dropColumn(name), kind == "Constraint" && d.dropConstraint(t, name), element.IsIfExists:
		case kind == "Column":
			panic(sqlerr.Statement(4924, "ALTER TABLE DROP COLUMN failed because column '%s' does not exist in table '%s'.", name, t.name))
		default:
			panic(sqlerr.Statement(3728, "'%s' is not a constraint.", name))
		}
	}
}

func (t *table) dropColumn(name string) bool {
	col := t.names.findColumn(t.columns, name)
	if col == nil {
		return false
	}
	if t.isIndexed(col) || col.defaultValue != nil {
		panic(dependedOn(name))
	}
	slot := col.slot
	t.columns = slices.DeleteFunc(t.columns, func(other column) bool { return other.slot == slot })
	return true
}

func (d definer) dropConstraint(t *table, name string) bool {
	for i, col := range t.columns {
		if strings.EqualFold(col.defaultName, name) {
			t.columns[i].defaultName, t.columns[i].defaultValue = "", nil
			return true
		}
	}
	if x := t.indexNamed(name); x == nil || !x.constraint {
		return false
	}
	if d.identifiesChanges(t, name) {
		panic(sqlerr.Statement(3727, "Could not drop constraint '%s', because Change Data Capture uses it.", name))
	}
	t.dropIndex(name)
	return true
}

// alterTable is alter for the statements that the DDL history records.
func (d definer) alterTable(name *ast.SchemaObjectName, edit func(*table)) {
	d.tx.record(d.alter(name, edit), change{ddl: d.statement})
}

func (d definer) alterColumn(node *ast.AlterTableAlterColumnStatement) {
	made := change{ddl: d.statement}
	t := d.alter(node.SchemaObjectName, func(t *table) {
		col := t.mustFindColumn(node.ColumnIdentifier.Value)
		old := *col
		switch option := node.AlterTableAlterColumnOption; {
		case node.DataType != nil:
			d.retype(t, col, node)
		case option != "AddMaskingFunction" && option != "DropMaskingFunction":
			panic(sqlerr.Unmodelled("ALTER COLUMN %s", option))
		}
		// A column that is declared anew has the mask that is declared with it, or none.
		col.mask = d.newMask(node.MaskingFunction, col.typ)
		if col.typ != old.typ || col.mask != old.mask {
			made.altered = col
		}
	})
	d.tx.record(t, made)
}

func (d definer) retype(t *table, col *column, node *ast.AlterTableAlterColumnStatement) {
	alias := d.resolveType(node.DataType, 1)
	typ, notNull := d.columnType(alias.typ, node.Collation), node.AlterTableAlterColumnOption == "NotNull"
	onlyLonger := typ.Kind == col.typ.Kind && typ.Collation == col.typ.Collation && typ.Length > col.typ.Length && col.typ.Length > 0
	if col.computed != nil || t.isIndexed(col) && (typ != col.typ && !onlyLonger || notNull != col.notNull) {
		panic(dependedOn(col.name))
	}
	col.typ, col.notNull, col.aliasID = typ, notNull, alias.id
}
