package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// field is a column as messages have it.
type field struct {
	name string
	// declared comes from the source's type. It is unknown for a column that a mapping made.
	declared columnType
	key      bool
	// rank is the column's place in a new table.
	rank int
}

// shape is what rows with the same columns share.
type shape struct {
	source *change.Table
	// fields are the message's columns and then the output's own.
	fields []field
	// key has the places of the fields that identify a row in Postgres.
	key []int
	// keyObject has, for each member of the message's key object, its place in fields. It is nil if their names differ.
	keyObject []int
	// history tells that the rows are appended.
	history bool
}

// newShape describes rows with the given columns, whose key object has the given members.
func newShape(source *change.Table, names, keyNames []string, history bool) (*shape, error) {
	s := &shape{source: source, history: history}
	columns := indexNames(names)
	if len(columns.exact) < len(names) {
		return nil, errors.New("the row has one column name twice; give each its own in the mapping")
	}
	if err := s.findKey(columns, keyNames); err != nil {
		return nil, err
	}

	declared := indexNames(columnNames(source))
	for i, name := range names {
		if err := checkName(name); err != nil {
			return nil, fmt.Errorf("%w; rename the column in a mapping", err)
		}
		if slices.Contains(reservedColumns, name) {
			return nil, fmt.Errorf("the column name %q collides with one of Postgres's or the output's own; rename the column in a mapping", name)
		}
		f := field{name: name, key: slices.Contains(s.key, i), rank: len(source.Columns)}
		if at := declared.find(name); at >= 0 {
			f.declared, f.rank = typeFor(source.Columns[at].Type, f.key), at
		}
		s.fields = append(s.fields, f)
	}

	own := []field{{name: positionColumn, declared: textType, key: history}}
	if history {
		s.key = append(slices.Clip(s.key), len(s.fields))
		own = append(own, field{name: opColumn, declared: textType},
			field{name: commitTimeColumn, declared: columnType{family: instants, scale: 3}}, field{name: beforeColumn, declared: documentType})
	}
	for _, f := range own {
		f.rank = len(source.Columns) + 1
		s.fields = append(s.fields, f)
	}
	return s, nil
}

// declaredShape is for a table that has to be created before any row has shown what a mapping makes of it.
func declaredShape(source *change.Table, history bool) (*shape, error) {
	names := slices.DeleteFunc(columnNames(source), func(name string) bool {
		return !slices.Contains(source.Key, name) && (checkName(name) != nil || slices.Contains(reservedColumns, name))
	})
	return newShape(source, names, source.Key, history)
}

// findKey looks for the key among the row's own columns, since a mask on those may have left the key object as it was.
func (s *shape) findKey(columns nameIndex, keyNames []string) error {
	if len(s.source.Key) == 0 {
		return nil
	}
	if len(keyNames) >= len(s.source.Key) {
		s.keyObject = columns.findAll(keyNames)
	}
	// The source's names come first because they have the index's order, which a mapping does not keep.
	if s.key = columns.findAll(s.source.Key); s.key == nil || len(s.keyObject) > len(s.key) {
		s.key = s.keyObject
	}
	if s.key == nil {
		return fmt.Errorf("the row lacks a column of the key (%s); keep it in the mapping, and if that renames it, rename it alike in key, before and after",
			quoteAll(s.source.Key))
	}
	return nil
}

func (s *shape) keyNames() []string {
	names := make([]string, len(s.key))
	for i, at := range s.key {
		names[i] = s.fields[at].name
	}
	return names
}

// ranked returns the places of the fields, in the source's order.
func (s *shape) ranked() []int {
	places := make([]int, len(s.fields))
	for i := range places {
		places[i] = i
	}
	slices.SortStableFunc(places, func(a, b int) int { return cmp.Compare(s.fields[a].rank, s.fields[b].rank) })
	return places
}

func columnNames(source *change.Table) []string {
	names := make([]string, len(source.Columns))
	for i, column := range source.Columns {
		names[i] = column.Name
	}
	return names
}
