package sqlserver

import (
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// index is an enabled B-tree index that has every row of the table.
type index struct {
	id              int64
	name            string
	unique, primary bool
	// columns are the ids of its key columns, in order.
	columns []int64
}

// selectIndexes lists them in the order of preference. A new index gets the lowest free id, so as a rule it displaces none.
const selectIndexes = `SELECT i.index_id, i.name, i.is_unique, i.is_primary_key, k.column_id
FROM sys.indexes AS i JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id
WHERE i.object_id = @table AND k.object_id = @table AND k.key_ordinal > 0
	AND i.type IN (1, 2) AND i.has_filter = 0 AND i.is_disabled = 0 AND i.is_hypothetical = 0
ORDER BY i.is_primary_key DESC, i.index_id, k.key_ordinal;
`

func readIndexes(r *reply) (indexes []index) {
	for r.next() {
		id := field[int64](r, 0)
		if len(indexes) == 0 || indexes[len(indexes)-1].id != id {
			indexes = append(indexes, index{id: id, name: field[string](r, 1), unique: field[bool](r, 2), primary: field[bool](r, 3)})
		}
		last := &indexes[len(indexes)-1]
		last.columns = append(last.columns, field[int64](r, 4))
	}
	return indexes
}

// chooseKey takes key_columns, else the instance's index, else the best index in the catalog.
func (s *Source) chooseKey() error {
	if s.options.Key != nil {
		if names, declared := s.options.Key(s.Instance); declared {
			return s.declareKey(names)
		}
	}
	for _, name := range s.Instance.Key {
		if slices.Contains(s.Excluded, name) && slices.ContainsFunc(s.recorded, func(c capturedColumn) bool { return c.name == name }) {
			return stop.Faultf("exclude_columns: %s is part of the key of %s.%s, which every message needs. Take it out of exclude_columns.", name, s.Schema, s.Table)
		}
	}
	s.Key, s.KeyColumns = s.Instance.Key, s.columnsNamed(s.Instance.Key)
	// The net function groups by the instance's index, so no other will do there.
	if len(s.KeyColumns) > 0 || s.Path == Net {
		return nil
	}
	s.keyFromCatalog = true
	if s.keyIndex, s.KeyColumns = s.findKey(s.indexes); len(s.KeyColumns) > 0 {
		s.Key = namesOf(s.KeyColumns)
	}
	return nil
}

// findKey returns the first unique index that can serve. One that cannot is passed over, and not refused:
// a table that was read without a key must not come to a stop because it has such an index.
func (s *Source) findKey(indexes []index) (found *index, key []Column) {
	for n, candidate := range indexes {
		key = nil
		for _, id := range candidate.columns {
			i := slices.IndexFunc(s.Columns, func(c Column) bool { return c.ID == id && !c.Nullable && !c.masked && c.canBeKey() })
			if i >= 0 {
				key = append(key, s.Columns[i])
			}
		}
		if candidate.unique && len(key) == len(candidate.columns) {
			return &indexes[n], key
		}
	}
	return nil, nil
}

// canBeKey reports whether the server can sort by the column, and records it in every old row.
func (c Column) canBeKey() bool {
	switch c.Kind() {
	case change.KindXML, change.KindJSON, change.KindVector, change.KindSpatial, change.KindVariant, change.KindUnknown:
		return false
	}
	return c.Length != change.Max && !c.IsLegacyLOB()
}

func (s *Source) declareKey(names []string) error {
	refuse := func(format string, args ...any) error {
		return stop.Faultf("key_columns: %s.%s: %s", s.Schema, s.Table, fmt.Sprintf(format, args...))
	}
	s.KeyDeclared = true
	for _, name := range names {
		column, found := s.columnLike(name)
		switch {
		case !found && slices.ContainsFunc(s.Excluded, func(excluded string) bool { return strings.EqualFold(excluded, name) }):
			return refuse("%s is also in exclude_columns, and every message needs the key. Take it out of one of them.", name)
		case !found:
			return refuse("%s records no column %q. Choose among: %s.", s.Name, name, strings.Join(namesOf(s.Columns), ", "))
		case !column.canBeKey():
			return refuse("%s has the type %s, which cannot be part of a key. Choose other columns.", column.Name, column.Declaration())
		case slices.Contains(s.KeyColumns, column):
			return refuse("%s is named twice. Take one out.", column.Name)
		}
		s.KeyColumns = append(s.KeyColumns, column)
	}
	s.Key = namesOf(s.KeyColumns)
	// Under another key, a net update that changes it would leave the row behind under the old one.
	if s.Path == Net && !slices.Equal(slices.Sorted(slices.Values(s.Key)), slices.Sorted(slices.Values(s.Instance.Key))) {
		return refuse("the server works out net changes by the instance's key (%s), so no other can be used. Take the entry out, or use mode: all.",
			strings.Join(s.Instance.Key, ", "))
	}
	return nil
}

// columnLike ignores letter case, unless a column has exactly that name.
func (s *Source) columnLike(name string) (Column, bool) {
	if exact := s.columnsNamed([]string{name}); exact != nil {
		return exact[0], true
	}
	i := slices.IndexFunc(s.Columns, func(c Column) bool { return strings.EqualFold(c.Name, name) && !c.Dropped })
	if i < 0 {
		return Column{}, false
	}
	return s.Columns[i], true
}

// columnsNamed returns nil unless all the columns are selected and still exist.
func (s *Source) columnsNamed(names []string) (columns []Column) {
	for _, name := range names {
		i := slices.IndexFunc(s.Columns, func(c Column) bool { return c.Name == name && !c.Dropped })
		if i < 0 {
			return nil
		}
		columns = append(columns, s.Columns[i])
	}
	return columns
}

func namesOf(columns []Column) (names []string) {
	for _, column := range columns {
		names = append(names, column.Name)
	}
	return names
}

// checkKey refuses a masked key, and notes what the catalog does not guarantee of a declared one.
func (s *Source) checkKey() error {
	var ids []int64
	for _, column := range s.KeyColumns {
		if column.masked {
			return stop.Faultf("%s.%s: the key column %s is masked for %s, so different rows would arrive under one key. Choose other key_columns, or lift "+
				"every mask for that user, after putting the columns that must stay hidden in exclude_columns: %s",
				s.Schema, s.Table, column.Name, s.Database.User, s.Database.GrantUnmask())
		}
		if s.KeyDeclared && column.Nullable {
			s.nullableKey = append(s.nullableKey, column)
		}
		ids = append(ids, column.ID)
	}
	s.KeyUnproven = s.KeyDeclared && len(ids) > 0 && !slices.ContainsFunc(s.indexes, func(i index) bool {
		return i.unique && !slices.ContainsFunc(i.columns, func(id int64) bool { return !slices.Contains(ids, id) })
	})
	return nil
}

// seekIndex returns the index that shares the most leading columns with the key, or nil if none starts as the key does.
func (s *Source) seekIndex() (best *index) {
	most := 0
	for i, candidate := range s.indexes {
		shared := 0
		for shared < min(len(candidate.columns), len(s.KeyColumns)) && candidate.columns[shared] == s.KeyColumns[shared].ID {
			shared++
		}
		if shared > most {
			best, most = &s.indexes[i], shared
		}
	}
	return best
}

// KeyWarnings says what the catalog does not guarantee of key_columns, each with its remedy.
func (s *Source) KeyWarnings() (warnings []string) {
	if len(s.nullableKey) > 0 {
		warnings = append(warnings, fmt.Sprintf("key_columns has columns that allow NULL (%s), and a row with a NULL there stops the input. Make them NOT NULL.",
			strings.Join(namesOf(s.nullableKey), ", ")))
	}
	if s.KeyUnproven {
		warnings = append(warnings, fmt.Sprintf("no index makes key_columns (%s) unique. Rows that share a key, even in the middle of a statement, "+
			"become one in a copy. To rule that out, run: %s", strings.Join(s.Key, ", "), s.createKeyIndex()))
	}
	if s.KeyDeclared && len(s.KeyColumns) > 0 && s.seekIndex() == nil {
		warnings = append(warnings, fmt.Sprintf("no index starts with %s, the first of key_columns, so each chunk of a snapshot scans the whole table. "+
			"Put an indexed column first, or create an index.", s.Key[0]))
	}
	return warnings
}

// requireKey refuses a row whose declared key holds a NULL.
func (s *Source) requireKey(values []driver.Value) error {
	for i := range s.nullableKey {
		if column := &s.nullableKey[i]; values[column.Index] == nil {
			return s.nullInKey(column.Name)
		}
	}
	return nil
}

func (s *Source) nullInKey(column string) error {
	return stop.Faultf("key_columns: a row of %s.%s has NULL in %s, so it cannot be told from others. Nothing is lost: give such rows a value "+
		"and make the column NOT NULL, or choose other columns, and start again.", s.Schema, s.Table, column)
}

func (s *Source) duplicateKey() error {
	return stop.Faultf("key_columns: rows of %s.%s share a value of (%s), and would become one in a copy. Nothing is lost: remove the duplicates, "+
		"or choose other columns, and start again.", s.Schema, s.Table, strings.Join(s.Key, ", "))
}
