package engine

import (
	"slices"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

func (d definer) createIndex(node *ast.CreateIndexStatement) {
	d.alter(node.OnName, func(t *table) {
		x := index{
			name: node.Name.Value, unique: node.Unique, clustered: node.Clustered != nil && *node.Clustered,
			included: t.slotsOf(node.IncludeColumns), filter: node.FilterPredicate,
			placement: d.placement(t, node.OnFileGroupOrPartitionScheme),
		}
		t.addIndex(x, keyNames(node.Columns))
	})
}

func (d definer) addInlineIndex(t *table, node *ast.IndexDefinition, names []string) {
	t.addIndex(index{
		name: node.Name.Value, unique: node.Unique, clustered: node.IndexType != nil && node.IndexType.IndexTypeKind == "Clustered",
		included: t.slotsOf(node.IncludeColumns), filter: node.FilterPredicate, placement: d.placement(t, node.OnFileGroupOrPartitionScheme),
	}, names)
}

func (t *table) slotsOf(columns []*ast.ColumnReferenceExpression) (slots []int) {
	for _, col := range columns {
		slots = append(slots, t.mustFindColumn(lastNamePart(col)).slot)
	}
	return slots
}

func (t *table) addIndex(x index, names []string) {
	if t.indexNamed(x.name) != nil {
		panic(sqlerr.Statement(1913, "The operation failed because an index with name '%s' already exists on table '%s'.", x.name, t.objectName))
	}
	for _, name := range names {
		col := t.mustFindColumn(name)
		if !col.typ.Kind.IsOrdered() || col.typ.IsLOB() {
			panic(sqlerr.Statement(1919, "Column '%s' in table '%s' is of a type that is invalid for use as a key column in an index.", name, t.objectName))
		}
		x.slots = append(x.slots, col.slot)
	}
	if x.unique && x.isPartitioned() && !slices.Contains(x.slots, x.partitionSlot) {
		panic(sqlerr.Statement(1908, "Column '%s' is partitioning column of the index '%s'. "+
			"Partition columns for a unique index must be a subset of the index key.", t.columnAt(x.partitionSlot).name, x.name))
	}
	if x.clustered {
		if t.clusteredIndex() != nil {
			panic(sqlerr.Statement(1902, "Cannot create more than one clustered index on table '%s'.", t.objectName).Level(16, 3))
		}
		x.id, t.indexes[0].placement = 1, x.placement
	} else {
		x.id = 2
		for t.findIndex(func(other index) bool { return other.id == x.id }) != nil {
			x.id++
		}
	}
	t.indexes = append(t.indexes, x)
}

func (t *table) clusteredIndex() *index {
	return t.findIndex(func(x index) bool { return x.clustered })
}

// listedIndexes gives what sys.indexes lists: the heap, unless an index is clustered, and the indexes.
func (t *table) listedIndexes() []index {
	switch {
	case t.id >= firstCaptureObjectID:
		return t.indexes
	case t.clusteredIndex() != nil:
		return t.indexes[1:]
	}
	return append([]index{{placement: t.indexes[0].placement}}, t.indexes[1:]...)
}

// indexFilter tells which rows an index holds, and so among which it enforces uniqueness.
func (s *Session) indexFilter(t *table, x index) func(sqltype.Row) bool {
	if x.filter == nil || x.disabled {
		all := x.hasEveryRow()
		return func(sqltype.Row) bool { return all }
	}
	c, src := s.compiler(nil), storedSource(t, nil)
	c.enterScope().add(src)
	test := c.predicate(x.filter)
	return func(row sqltype.Row) bool {
		src.row = row
		return test() == isTrue
	}
}

func (d definer) alterIndex(node *ast.AlterIndexStatement) {
	if node.All || node.AlterIndexType != "Disable" && node.AlterIndexType != "Rebuild" {
		panic(sqlerr.Unmodelled("this form of ALTER INDEX"))
	}
	d.alter(node.OnName, func(t *table) {
		x := t.indexNamed(node.Name.Value)
		if x == nil {
			panic(sqlerr.Statement(2727, "Cannot find index '%s'.", node.Name.Value).Level(11, 1))
		}
		x.disabled = node.AlterIndexType == "Disable"
		if x.disabled && (x.clustered || d.identifiesChanges(t, x.name)) {
			panic(sqlerr.Unmodelled("disabling a clustered index, or that of a capture instance"))
		}
	})
}

// identifiesChanges tells whether an index is that of one of the table's capture instances.
func (d definer) identifiesChanges(t *table, name string) bool {
	return slices.ContainsFunc(d.capture.byTable[t.id], func(number int) bool { return t.names.same(d.capture.instances[number].indexName, name) })
}

func (d definer) dropIndexes(node *ast.DropIndexStatement) {
	for _, clause := range node.DropIndexClauses {
		if clause.Object == nil {
			panic(sqlerr.Unmodelled("DROP INDEX without ON"))
		}
		name := clause.Index.Value
		d.alter(clause.Object, func(t *table) {
			switch x := t.indexNamed(name); {
			case x == nil && node.IsIfExists:
			case x == nil:
				panic(sqlerr.Statement(3701, "Cannot drop the index '%s.%s', because it does not exist or you do not have permission.", t.name, name).Level(11, 7))
			case x.constraint:
				panic(sqlerr.Statement(3723, "An explicit DROP INDEX is not allowed on index '%s.%s'. It is being used for constraint enforcement.", t.name, name))
			case d.identifiesChanges(t, name):
				panic(sqlerr.Statement(22983, "The unique index '%s' on source table '%s' is used by Change Data Capture.", name, t.objectName))
			default:
				t.dropIndex(name)
			}
		})
	}
}

func (t *table) dropIndex(name string) {
	t.indexes = slices.DeleteFunc(t.indexes, func(x index) bool { return t.names.same(x.name, name) })
}
