package engine

import (
	"cmp"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

const sysnameID = 256

var sysname = aliasType{objectName{"sys", "sysname"}, sysnameID, sqltype.SysName, true}

// userTypeIDs are the built-in types' ids in sys.types.
var userTypeIDs = map[sqltype.Kind]int32{
	sqltype.Image: 34, sqltype.Text: 35, sqltype.GUID: 36, sqltype.Date: 40, sqltype.Time: 41, sqltype.DateTime2: 42, sqltype.DateTimeOffset: 43,
	sqltype.TinyInt: 48, sqltype.SmallInt: 52, sqltype.Int: 56, sqltype.SmallDateTime: 58, sqltype.Real: 59, sqltype.Money: 60, sqltype.DateTime: 61,
	sqltype.Float: 62, sqltype.Variant: 98, sqltype.NText: 99, sqltype.Bit: 104, sqltype.Decimal: 106, sqltype.Numeric: 108, sqltype.SmallMoney: 122,
	sqltype.BigInt: 127, sqltype.HierarchyID: 128, sqltype.Geometry: 129, sqltype.Geography: 130, sqltype.VarBinary: 165, sqltype.VarChar: 167,
	sqltype.Binary: 173, sqltype.Char: 175, sqltype.RowVersion: 189, sqltype.NVarChar: 231, sqltype.NChar: 239, sqltype.XML: 241,
	sqltype.JSON: 244, sqltype.Vector: 255,
}

// systemTypeID does not tell every type: the CLR types share one that has no name, and vector has varbinary's.
func systemTypeID(kind sqltype.Kind) sqltype.Value {
	id := userTypeIDs[kind]
	switch {
	case kind >= sqltype.HierarchyID:
		id = 240
	case kind == sqltype.Vector:
		id = userTypeIDs[sqltype.VarBinary]
	}
	return sqltype.FromInt(sqltype.TinyInt, int64(id))
}

// maxLength is in bytes, and -1 for what has no limit.
func maxLength(typ sqltype.Type) sqltype.Value {
	length := typ.Size()
	switch kind := typ.Kind; {
	case typ.Length == sqltype.Max || kind == sqltype.XML || kind == sqltype.JSON || kind.IsSpatial():
		length = -1
	case kind.HasLength():
		length = typ.Length * typ.UnitSize()
	case kind.IsLegacyLOB():
		length = 16
	case kind == sqltype.Variant:
		length = 8016
	case kind == sqltype.HierarchyID:
		length = 892
	}
	return sqltype.FromInt(sqltype.SmallInt, int64(length))
}

var (
	typeColumns = slices.Concat(columnsOf(tinyintType, "system_type_id"), columnsOf(smallintType, "max_length"),
		columnsOf(tinyintType, "precision", "scale"), columnsOf(sqltype.SysName, "collation_name"))
	typesView = describe("sys", "types", columnsOf(intType, "user_type_id", "schema_id"), columnsOf(sqltype.SysName, "name"), typeColumns,
		columnsOf(bitType, "is_user_defined", "is_assembly_type"))
	columnsView = describe("sys", "columns", columnsOf(intType, "object_id"), columnsOf(sqltype.SysName, "name"), columnsOf(intType, "column_id", "user_type_id"),
		typeColumns, columnsOf(bitType, "is_nullable", "is_identity", "is_computed", "is_masked"))
	maskedColumnsView = describe("sys", "masked_columns", columnsView.columns, columnsOf(sqltype.Sized(sqltype.NVarChar, 4000), "masking_function"))
)

func typeDetails(typ sqltype.Type) []sqltype.Value {
	collation := sqltype.Null
	if typ.Collation != nil {
		collation = sqltype.FromString(typ.Collation.Name)
	}
	precision, scale := typ.Digits()
	return []sqltype.Value{
		systemTypeID(typ.Kind), maxLength(typ), sqltype.FromInt(sqltype.TinyInt, int64(precision)), sqltype.FromInt(sqltype.TinyInt, int64(scale)), collation,
	}
}

var builtInTypes = func() []aliasType {
	types := []aliasType{sysname}
	for kind, id := range userTypeIDs {
		typ := sqltype.Of(kind)
		if kind.HasLength() {
			typ.Length = typ.LongestLength()
		}
		types = append(types, aliasType{objectName: objectName{"sys", kind.String()}, id: id, typ: typ})
	}
	return slices.Clip(types)
}()

// visibleTypes leaves out an alias type that the session has no right to, though it may read columns of that type.
func (s *Session) visibleTypes() []aliasType {
	types := builtInTypes
	for _, alias := range s.contents.catalog.aliases {
		if s.allows("VIEW DEFINITION", &table{objectName: alias.objectName}, 0) {
			types = append(types, alias)
		}
	}
	return types
}

func (s *Session) listTypes() (rows [][]sqltype.Value) {
	for _, typ := range s.visibleTypes() {
		rows = append(rows, slices.Concat([]sqltype.Value{intValue(typ.id), s.schemaID(typ.schema), sqltype.FromString(typ.name)}, typeDetails(typ.typ),
			[]sqltype.Value{sqltype.FromBool(typ.id > sysnameID), sqltype.FromBool(typ.typ.Kind >= sqltype.HierarchyID)}))
	}
	return rows
}

// columnID is the slot in a user table. The objects of the cdc schema store their columns in another order.
func (t *table) columnID(slot int) int {
	if t.id < firstCaptureObjectID {
		return slot
	}
	return 1 + slices.IndexFunc(t.columns, func(col column) bool { return col.slot == slot })
}

func columnRow(t *table, col column, isMasked bool) []sqltype.Value {
	return slices.Concat(
		[]sqltype.Value{intValue(t.id), sqltype.FromString(col.name), intValue(t.columnID(col.slot)), intValue(cmp.Or(col.aliasID, userTypeIDs[col.typ.Kind]))},
		typeDetails(col.typ),
		[]sqltype.Value{sqltype.FromBool(!col.notNull), sqltype.FromBool(col.identity != nil), sqltype.FromBool(col.computed != nil), sqltype.FromBool(isMasked)})
}

// listColumns flags a mask only where it is declared, so not in a query function, whose values are masked all the same.
func (s *Session) listColumns() (rows [][]sqltype.Value) {
	for _, t := range s.visibleObjects() {
		for _, col := range t.columns {
			rows = append(rows, columnRow(t, col, col.mask != nil && !s.isFunction(t)))
		}
	}
	return rows
}

func (s *Session) listMaskedColumns() (rows [][]sqltype.Value) {
	for _, t := range s.visibleTables() {
		for _, col := range t.columns {
			if col.mask != nil {
				rows = append(rows, append(columnRow(t, col, true), sqltype.FromString(col.mask.function)))
			}
		}
	}
	return rows
}
