package sink

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func TestShapeTiesAMappedRowToItsTable(t *testing.T) {
	table := &change.Table{Columns: []change.Column{{Name: "OrderID"}, {Name: "Line"}, {Name: "UnitPrice"}}, Key: []string{"OrderID", "Line"}}
	shape, err := ShapeOf(table, []string{"Line", "OrderID", "added", "unit_price"}, []string{"Line", "OrderID"})
	require.NoError(t, err)
	assert.Equal(t, Shape{Origins: []int{1, 0, -1, 2}, Key: []int{1, 0}, KeyObject: []int{0, 1}}, shape)

	shape, err = ShapeOf(table, []string{"Line", "code"}, []string{"Line", "code"})
	require.NoError(t, err)
	assert.Equal(t, Shape{Origins: []int{1, -1}, Key: []int{0, 1}, KeyObject: []int{0, 1}, KeyIsRenamed: true}, shape)

	_, err = ShapeOf(table, []string{"Line", "code"}, table.Key)
	require.ErrorContains(t, err, "lacks a column of the key")
	_, err = ShapeOf(table, []string{"Line", "Line"}, table.Key)
	require.ErrorContains(t, err, "twice")
}

func TestFoldKeepsADeleteAndTheWritesAroundIt(t *testing.T) {
	var fold Fold[string]
	first, second, removal, last := new("first"), new("second"), new("removal"), new("last")
	fold.Entry("a", true).Write = first
	fold.Entry("b", false).Delete(removal)
	fold.Entry("a", false).Write = second
	fold.Entry("a", false).Delete(removal)
	fold.Entry("a", true).Write = last
	assert.Equal(t, []Folded[string]{{Removed: second, Remove: removal, Write: last, New: true}, {Remove: removal}}, fold.Take())
	assert.Zero(t, fold.Len())
}
