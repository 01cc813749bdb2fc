package engine

import (
	"cmp"
	"slices"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/store"
)

// dataSpace is a filegroup or, with a function, a partition scheme.
type dataSpace struct {
	name     string
	id       int32
	function *partitionFunction
}

var primaryFilegroup = &dataSpace{name: "PRIMARY", id: 1}

const (
	firstPartitionFunctionID = 65536
	firstPartitionSchemeID   = 65601
)

type partitionFunction struct {
	name       string
	id         int32
	typ        sqltype.Type
	order      sqltype.Comparison
	boundaries []sqltype.Value // in order
	rangeRight bool
}

// number gives a value's partition, from 1. NULL is in the first.
func (f *partitionFunction) number(v sqltype.Value) int {
	below, isBoundary := slices.BinarySearchFunc(f.boundaries, v, f.order)
	if isBoundary && f.rangeRight {
		return below + 2
	}
	return below + 1
}

// placement is where an index is stored. The zero value is the primary filegroup.
type placement struct {
	space         *dataSpace
	partitionSlot int // of the partitioning column, or 0
}

func (p placement) isPartitioned() bool { return p.partitionSlot != 0 }
func (p placement) spaceID() int32      { return cmp.Or(p.space, primaryFilegroup).id }

func (p placement) partitions() int {
	if !p.isPartitioned() {
		return 1
	}
	return len(p.space.function.boundaries) + 1
}

func (p placement) partitionOf(row sqltype.Row) int {
	if !p.isPartitioned() {
		return 1
	}
	return p.space.function.number(row.At(p.partitionSlot))
}

// partitionFirst gives the order of a partitioned index, in which each partition is sorted by itself.
func (p placement) partitionFirst(order rowOrder) rowOrder {
	if !p.isPartitioned() {
		return order
	}
	return func(a, b sqltype.Row) int {
		return cmp.Or(cmp.Compare(p.partitionOf(a), p.partitionOf(b)), order(a, b))
	}
}

// numberSlot stands for $PARTITION.f(column) in an origin. No column has a negative slot.
func numberSlot(f *partitionFunction, slot int) int { return -(int(f.id)<<12 | slot) }

func (d definer) addSpace(space *dataSpace) {
	if d.catalog.spaces[fold(space.name)] != nil {
		panic(alreadyExists(space.name))
	}
	d.catalog.spaces[fold(space.name)] = space
}

func (d definer) addFilegroup(node *ast.AlterDatabaseAddFileGroupStatement) {
	if !node.UseCurrent && fold(node.DatabaseName.Value) != fold(d.db.name) {
		panic(sqlerr.Unmodelled("adding a filegroup to another database"))
	}
	d.addSpace(&dataSpace{name: node.FileGroupName.Value, id: int32(len(d.catalog.spaces)) + 1})
}

func (d definer) createPartitionFunction(node *ast.CreatePartitionFunctionStatement) {
	f := &partitionFunction{
		name: node.Name.Value, id: firstPartitionFunctionID + int32(len(d.catalog.partitionFunctions)), rangeRight: fold(node.Range) == "right",
		typ: d.columnType(d.resolveType(node.ParameterType.DataType, 1).typ, node.ParameterType.Collation),
	}
	if d.catalog.partitionFunctions[fold(f.name)] != nil {
		panic(alreadyExists(f.name))
	}
	for _, boundary := range d.compiler(nil).scalars(node.BoundaryValues) {
		f.boundaries = append(f.boundaries, boundary.to(f.typ).eval())
	}
	f.order = f.typ.Order()
	slices.SortFunc(f.boundaries, f.order)
	d.catalog.partitionFunctions[fold(f.name)] = f
}

func (s *Session) mustFindPartitionFunction(name string) *partitionFunction {
	f := s.contents.catalog.partitionFunctions[fold(name)]
	if f == nil {
		panic(sqlerr.Batch(208, "Invalid object name '%s'.", name))
	}
	return f
}

func (s *Session) mustFindSpace(name string) *dataSpace {
	space := s.contents.catalog.spaces[fold(name)]
	if fold(name) == "default" {
		space = primaryFilegroup
	}
	if space == nil {
		panic(sqlerr.Statement(1921, "Invalid filegroup or partition scheme '%s' specified.", name))
	}
	return space
}

func (d definer) createPartitionScheme(node *ast.CreatePartitionSchemeStatement) {
	for _, filegroup := range node.FileGroups {
		d.mustFindSpace(spaceName(filegroup))
	}
	d.addSpace(&dataSpace{node.Name.Value, firstPartitionSchemeID + int32(len(d.catalog.spaces)), d.mustFindPartitionFunction(node.PartitionFunction.Value)})
}

func spaceName(node *ast.IdentifierOrValueExpression) string {
	if node.Identifier != nil {
		return node.Identifier.Value
	}
	return node.Value
}

// placement reads an ON clause. Without one an index is aligned with its table.
func (d definer) placement(t *table, node *ast.FileGroupOrPartitionScheme) placement {
	if node == nil {
		return t.indexes[0].placement
	}
	space := d.mustFindSpace(spaceName(node.Name))
	if space.function == nil {
		return placement{space: space}
	}
	if len(node.PartitionSchemeColumns) != 1 {
		panic(sqlerr.Statement(2726, "Partition function '%s' uses 1 columns which does not match with the number of partition columns used.", space.function.name))
	}
	col := t.mustFindColumn(node.PartitionSchemeColumns[0].Value)
	if col.typ != space.function.typ {
		panic(sqlerr.Statement(7726, "Partition column '%s' has a data type which is different from that of partition function '%s'.", col.name, space.function.name))
	}
	return placement{space, col.slot}
}

// partitionNumber compiles $PARTITION.
func (c *compiler) partitionNumber(node *ast.PartitionFunctionCall) expr {
	if len(node.Parameters) != 1 {
		panic(wrongArgumentCount("$PARTITION"))
	}
	f := c.mustFindPartitionFunction(node.FunctionName.Value)
	value := c.scalar(node.Parameters[0]).to(f.typ)
	e := expr{typ: intType, eval: func() sqltype.Value { return intValue(f.number(value.eval())) }}
	if src := value.origin.source; src != nil && src.stored != nil {
		e.origin = origin{src, numberSlot(f, value.origin.slot)}
	}
	return e
}

// partitionPlan says which partitions of an index a read needs.
type partitionPlan struct {
	placement
	byNumber []*bound // on $PARTITION
	byValue  []*bound // on the partitioning column
}

func planPartitions(src *source, p placement) partitionPlan {
	if !p.isPartitioned() {
		return partitionPlan{}
	}
	return partitionPlan{p, src.boundsOn(numberSlot(p.space.function, p.partitionSlot)), src.boundsOn(p.partitionSlot)}
}

// isSingle tells whether the optimizer knows that one partition at most is read.
func (p partitionPlan) isSingle() bool {
	return !p.isPartitioned() || slices.ContainsFunc(p.byNumber, (*bound).isEquality) || slices.ContainsFunc(p.byValue, (*bound).isEquality)
}

// mayMatch tells whether a partition can hold a row within the bounds.
func (p partitionPlan) mayMatch(number int) bool {
	for _, b := range p.byNumber {
		if b.value != nil && !b.relation.accepts(b.order(intValue(number), b.value())) {
			return false
		}
	}
	f := p.space.function
	for _, b := range p.byValue {
		if b.value == nil || b.typ != f.typ {
			continue
		}
		if at := f.number(b.value()); at != number && !b.relation.accepts(cmp.Compare(number, at)) {
			return false
		}
	}
	return true
}

// partition narrows the rows of an index to those of one partition.
func (p placement) partition(rows store.Index, number int) (from, to store.Position) {
	return rows.Search(func(row sqltype.Row) bool { return p.partitionOf(row) >= number }),
		rows.Search(func(row sqltype.Row) bool { return p.partitionOf(row) > number })
}

// seekPartitions seeks in each partition that the read needs, one after the other.
func (p *seekPlan) seekPartitions(rows store.Index, keys []sqltype.Value) (ranges []store.Range) {
	for number := 1; number <= p.partitions.partitions(); number++ {
		if !p.partitions.mayMatch(number) {
			continue
		}
		side := func(row sqltype.Row) int {
			return cmp.Or(cmp.Compare(p.partitions.partitionOf(row), number), p.side(row, keys))
		}
		ranges = append(ranges, rows.Range(
			rows.Search(func(row sqltype.Row) bool { return side(row) >= 0 }),
			rows.Search(func(row sqltype.Row) bool { return side(row) > 0 })))
	}
	if p.backward {
		slices.Reverse(ranges)
	}
	return ranges
}
