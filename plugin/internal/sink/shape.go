package sink

import (
	"errors"
	"fmt"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Shape ties the columns that a row has, perhaps after a mapping, to those of its source table.
type Shape struct {
	// Origins has, for each of the row's columns, its place in the table's. It is -1 for one that a mapping made.
	Origins []int
	// Key has the places in the row of the key's columns.
	Key []int
	// KeyObject has the place in the row of each member of the message's key object. It is nil if their names differ.
	KeyObject []int
	// KeyIsRenamed tells that the row has the key under other names than the table.
	KeyIsRenamed bool
}

// ShapeOf describes the rows that have the given columns, and whose key object has the given members.
// A column is still the table's if a mapping has changed only its case, underscores, hyphens or spaces.
func ShapeOf(table *change.Table, names, keyNames []string) (Shape, error) {
	var shape Shape
	inRow := indexNames(names)
	if len(inRow.exact) < len(names) {
		return shape, errors.New("the row has one column name twice; give each its own in the mapping")
	}
	inTable := indexNames(ColumnNames(table))
	for _, name := range names {
		shape.Origins = append(shape.Origins, inTable.find(name))
	}
	if len(table.Key) == 0 {
		return shape, nil
	}

	// The key's values come from the row, since a mask on that may have left the key object as it was.
	if len(keyNames) == len(table.Key) {
		shape.KeyObject = inRow.findAll(keyNames)
	}
	// The table's names come first because they have the index's order, which a mapping does not keep.
	shape.Key = inRow.findAll(table.Key)
	if shape.Key == nil {
		shape.Key = shape.KeyObject
	}
	if shape.Key == nil {
		return shape, fmt.Errorf("the row lacks a column of the key (%s); keep it in the mapping, and if that renames it, rename it alike in key, before and after",
			strings.Join(table.Key, ", "))
	}
	for i, at := range shape.Key {
		shape.KeyIsRenamed = shape.KeyIsRenamed || names[at] != table.Key[i]
	}
	return shape, nil
}

// ColumnNames returns the names of a table's columns, in order.
func ColumnNames(table *change.Table) []string {
	names := make([]string, len(table.Columns))
	for i, column := range table.Columns {
		names[i] = column.Name
	}
	return names
}

// nameIndex finds names, also after a mapping has restyled them: order_id finds OrderID.
type nameIndex struct{ exact, restyled map[string]int }

var wordSeparators = strings.NewReplacer("_", "", " ", "", "-", "")

func withoutStyle(name string) string { return strings.ToLower(wordSeparators.Replace(name)) }

func indexNames(names []string) nameIndex {
	index := nameIndex{map[string]int{}, map[string]int{}}
	for i, name := range names {
		index.exact[name] = i
		if _, ambiguous := index.restyled[withoutStyle(name)]; ambiguous {
			i = -1
		}
		index.restyled[withoutStyle(name)] = i
	}
	return index
}

// find returns -1 if there is no match, or more than one.
func (n nameIndex) find(name string) int {
	if i, found := n.exact[name]; found {
		return i
	}
	if i, found := n.restyled[withoutStyle(name)]; found {
		return i
	}
	return -1
}

// findAll returns nil unless each name finds a place of its own.
func (n nameIndex) findAll(names []string) (places []int) {
	taken := map[int]bool{-1: true}
	for _, name := range names {
		i := n.find(name)
		if taken[i] {
			return nil
		}
		places, taken[i] = append(places, i), true
	}
	return places
}
