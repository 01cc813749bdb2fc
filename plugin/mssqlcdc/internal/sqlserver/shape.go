package sqlserver

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// ErrSchemaChanged tells that a Source is out of date.
var ErrSchemaChanged = errors.New("the table's columns or key have changed")

// shape is what a change of the columns alters. Each read fetches it again, behind the rows.
type shape struct {
	// types are those of the captured columns, as the read path announces them.
	types []change.Type
	// live are the source table's columns today.
	live []liveColumn
}

type liveColumn struct {
	id              int64
	name, collation string
	// stored has only the base type's name, and the length in bytes.
	stored             change.Type
	nullable, computed bool
	mask               mask
}

// mask tells whether dynamic data masking applies to a column.
type mask int64

const (
	noMask mask = iota
	// liftedMask is one that the login may see through.
	liftedMask
	hidingMask
)

// selectColumns takes the types from an empty result, where a type change shows exactly when it reaches the change table.
func (s *Source) selectColumns() string {
	list := s.headColumns()
	for _, column := range s.captured {
		list = append(list, "c."+QuoteName(column.name))
	}
	masked := s.changeTable()
	if s.Path == SourceTable {
		masked = s.QuotedTable()
	}
	// Ids above 255 are those of alias types. UNMASK can be granted on a column from SQL Server 2022 on; before, the answer is NULL.
	return fmt.Sprintf(`SELECT TOP (0) %s FROM %s;
SELECT column_id, name, collation_name, is_nullable, is_computed,
	TYPE_NAME(CASE WHEN user_type_id <= 255 THEN user_type_id ELSE system_type_id END), max_length,
	CASE WHEN is_masked = 0 THEN %d WHEN HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 1
		OR HAS_PERMS_BY_NAME(%s, 'OBJECT', 'UNMASK', QUOTENAME(name), 'COLUMN') = 1 THEN %d ELSE %d END
FROM sys.columns WHERE object_id = @table ORDER BY column_id;
`, strings.Join(list, ", "), s.rangeRows(), noMask, QuoteText(masked), liftedMask, hidingMask)
}

func (s *Source) readColumns(r *reply) (found shape) {
	found = shape{types: make([]change.Type, 0, len(s.captured)), live: make([]liveColumn, 0, len(s.captured))}
	for i := len(s.headColumns()); i < len(r.values); i++ {
		found.types = append(found.types, wireType(r.rows, i))
	}
	r.need(len(found.types) == len(s.captured))
	r.needSet()
	for r.next() {
		found.live = append(found.live, liveColumn{
			id:        field[int64](r, 0),
			name:      field[string](r, 1),
			collation: field[string](r, 2),
			nullable:  field[bool](r, 3),
			computed:  field[bool](r, 4),
			stored:    change.Type{Base: field[string](r, 5), Length: int(field[int64](r, 6))},
			mask:      mask(field[int64](r, 7)),
		})
	}
	r.need(len(found.live) > 0)
	return found
}

// selectShape asks for all that a read depends on.
func (s *Source) selectShape() string {
	switch {
	case s.Path == SourceTable:
		return s.selectColumns() + selectRowSecurity
	case s.keyFromCatalog:
		return s.selectColumns() + selectIndexes
	}
	return s.selectColumns()
}

// keptShape checks the reply to selectShape.
func (s *Source) keptShape(r *reply) error {
	found := s.readColumns(r)
	kept := slices.Equal(found.types, s.shape.types) && slices.Equal(found.live, s.shape.live)
	switch {
	case s.Path == SourceTable:
		r.needSet()
		kept = readRowSecurity(r) == s.Traits.RowSecurity && kept
	case s.keyFromCatalog:
		r.needSet()
		_, key := s.findKey(readIndexes(r))
		kept = kept && slices.Equal(key, s.KeyColumns)
	}
	if r.ok() && !kept {
		return ErrSchemaChanged
	}
	return nil
}
