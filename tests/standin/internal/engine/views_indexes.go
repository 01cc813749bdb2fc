package engine

import (
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/store"
)

var (
	indexesView = describe("sys", "indexes", columnsOf(intType, "object_id"), columnsOf(sqltype.SysName, "name"), columnsOf(intType, "index_id"),
		columnsOf(tinyintType, "type"), columnsOf(sqltype.SysName, "type_desc"), columnsOf(intType, "data_space_id"),
		columnsOf(bitType, "is_unique", "is_primary_key", "is_unique_constraint", "has_filter", "is_disabled", "is_hypothetical"))
	indexColumnsView = describe("sys", "index_columns", columnsOf(intType, "object_id", "index_id", "index_column_id", "column_id"),
		columnsOf(tinyintType, "key_ordinal", "partition_ordinal"), columnsOf(bitType, "is_included_column"))
	partitionsView = describe("sys", "partitions", columnsOf(intType, "object_id", "index_id", "partition_number"), columnsOf(bigintType, "rows"))

	spaceColumns           = slices.Concat(columnsOf(intType, "data_space_id"), columnsOf(sqltype.SysName, "name"), columnsOf(sqltype.Sized(sqltype.Char, 2), "type"))
	dataSpacesView         = describe("sys", "data_spaces", spaceColumns)
	filegroupsView         = describe("sys", "filegroups", spaceColumns)
	partitionSchemesView   = describe("sys", "partition_schemes", spaceColumns, columnsOf(intType, "function_id"))
	partitionFunctionsView = describe("sys", "partition_functions", columnsOf(intType, "function_id"), columnsOf(sqltype.SysName, "name"),
		columnsOf(intType, "fanout"), columnsOf(bitType, "boundary_value_on_right"))
)

var indexTypes = []string{"HEAP", "CLUSTERED", "NONCLUSTERED"}

func (s *Session) listIndexes() (rows [][]sqltype.Value) {
	for _, t := range s.visibleTables() {
		for _, x := range t.listedIndexes() {
			kind := min(x.id, 2)
			rows = append(rows, []sqltype.Value{
				intValue(t.id), textOrNull(x.name), intValue(x.id), sqltype.FromInt(sqltype.TinyInt, int64(kind)), sqltype.FromString(indexTypes[kind]), intValue(x.spaceID()),
				sqltype.FromBool(x.unique), sqltype.FromBool(x.primary), sqltype.FromBool(x.constraint && !x.primary),
				sqltype.FromBool(x.filter != nil), sqltype.FromBool(x.disabled), sqltype.FromBool(false),
			})
		}
	}
	return rows
}

// listIndexColumns also has an index's included columns and its partitioning column, with a key_ordinal of 0.
func (s *Session) listIndexColumns() (rows [][]sqltype.Value) {
	for _, t := range s.visibleTables() {
		for _, x := range t.listedIndexes() {
			slots := slices.Concat(x.slots, x.included)
			if x.isPartitioned() && !slices.Contains(slots, x.partitionSlot) {
				slots = append(slots, x.partitionSlot)
			}
			for i, slot := range slots {
				rows = append(rows, []sqltype.Value{
					intValue(t.id), intValue(x.id), intValue(i + 1), intValue(t.columnID(slot)), sqltype.FromInt(sqltype.TinyInt, int64(slices.Index(x.slots, slot)+1)),
					flag(sqltype.TinyInt, x.isPartitioned() && slot == x.partitionSlot), sqltype.FromBool(slices.Contains(x.included, slot)),
				})
			}
		}
	}
	return rows
}

// listPartitions has rows for each index, so a sum that ignores index_id is too high, as on the server.
func (s *Session) listPartitions() (rows [][]sqltype.Value) {
	for _, t := range s.visibleTables() {
		for _, x := range t.listedIndexes() {
			if x.disabled {
				continue
			}
			stored := s.storedIndex(t, x.id)
			for number := 1; number <= x.partitions(); number++ {
				count := stored.Count(x.partition(stored, number))
				rows = append(rows, []sqltype.Value{intValue(t.id), intValue(x.id), intValue(number), sqltype.FromInt(sqltype.BigInt, int64(count))})
			}
		}
	}
	return rows
}

func (s *Session) storedIndex(t *table, id int) store.Index {
	if t.id >= firstCaptureObjectID {
		return s.capture.changes[s.capture.objectNamed(t.objectName).instance].rows
	}
	return s.contents.rows[t.number()].indexes[slices.IndexFunc(t.indexes, func(x index) bool { return x.id == id })]
}

func (space *dataSpace) row(kind string) []sqltype.Value {
	return []sqltype.Value{intValue(space.id), sqltype.FromString(space.name), sqltype.FromBytes(kind)}
}

func (s *Session) listFilegroups() (rows [][]sqltype.Value) {
	for _, space := range s.contents.catalog.spaces {
		if space.function == nil {
			rows = append(rows, space.row("FG"))
		}
	}
	return rows
}

func (s *Session) listPartitionSchemes() (rows [][]sqltype.Value) {
	for _, space := range s.contents.catalog.spaces {
		if space.function != nil {
			rows = append(rows, append(space.row("PS"), intValue(space.function.id)))
		}
	}
	return rows
}

func (s *Session) listDataSpaces() [][]sqltype.Value {
	rows := s.listFilegroups()
	for _, scheme := range s.listPartitionSchemes() {
		rows = append(rows, scheme[:len(spaceColumns)])
	}
	return rows
}

func (s *Session) listPartitionFunctions() (rows [][]sqltype.Value) {
	for _, f := range s.contents.catalog.partitionFunctions {
		rows = append(rows, []sqltype.Value{intValue(f.id), sqltype.FromString(f.name), intValue(len(f.boundaries) + 1), sqltype.FromBool(f.rangeRight)})
	}
	return rows
}
