package postgres

import (
	"cmp"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// field is a column as messages have it.
type field struct {
	// name is the one in Postgres, and given the one in the message.
	name, given string
	// declared comes from the source's type. It is unknown for a column that a mapping made.
	declared columnType
	key      bool
	// lostWhenOld tells that an old row may lack the column.
	lostWhenOld bool
	// rank is the column's place in a new table.
	rank int
}

// shape is what rows with the same columns share.
type shape struct {
	source *change.Table
	fields []field
	// key, keyObject and keyIsRenamed are those of sink.Shape.
	key, keyObject []int
	keyIsRenamed   bool
}

// newShape describes rows with the given columns, whose key object has the given members.
func newShape(settings *settings, source *change.Table, names, keyNames []string) (*shape, error) {
	tied, err := sink.ShapeOf(source, names, keyNames)
	if err != nil {
		return nil, err
	}
	s := &shape{source: source, key: tied.Key, keyObject: tied.KeyObject, keyIsRenamed: tied.KeyIsRenamed}
	// The source's columns take their names first, so that a name does not depend on which columns a row has.
	var claimants []string
	for at, column := range source.Columns {
		if i := slices.Index(tied.Origins, at); i >= 0 && names[i] != column.Name && !slices.Contains(names, column.Name) {
			column.Name = names[i]
		}
		claimants = append(claimants, column.Name)
	}
	fitted := fitColumnNames(append(claimants, names...), settings.style)
	for i, name := range names {
		f := field{name: fitted[name], given: name, key: slices.Contains(s.key, i), rank: len(source.Columns)}
		if at := tied.Origins[i]; at >= 0 {
			column := source.Columns[at]
			f.declared, f.rank = typeFor(column.Type, f.key), at
			f.lostWhenOld = isLostWhenOld(column)
		}
		s.fields = append(s.fields, f)
	}
	return s, nil
}

// isLostWhenOld holds for the types that the server does not record in old rows, and for the bits that it has been seen to lose there.
func isLostWhenOld(column change.Column) bool {
	return column.IsLegacyLOB() || column.Kind() == change.KindBool && !column.Nullable
}

// declaredShape has the source's columns. It serves where no row shows what a mapping makes of them.
func declaredShape(settings *settings, source *change.Table) (*shape, error) {
	return newShape(settings, source, sink.ColumnNames(source), source.Key)
}

func (s *shape) names() []string {
	names := make([]string, len(s.fields))
	for i := range s.fields {
		names[i] = s.fields[i].name
	}
	return names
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

// group is rows that one statement can take.
type group struct {
	shape *shape
	rows  []*row
	// keyOnly tells that the rows only name what is to be removed.
	keyOnly bool
	// fresh tells that the table lacks the rows, unless this is a replay.
	fresh bool
}

// with returns a like group of other rows.
func (g *group) with(rows ...*row) *group {
	other := *g
	other.rows = rows
	return &other
}

// groups gathers rows, and keeps their order within each group.
type groups struct {
	list    []*group
	keyOnly bool
}

// add passes over nil.
func (gs *groups) add(r *row, fresh bool) {
	if r == nil {
		return
	}
	// There are few, and the last is the likeliest.
	for _, g := range slices.Backward(gs.list) {
		if g.shape == r.shape && g.fresh == fresh {
			g.rows = append(g.rows, r)
			return
		}
	}
	gs.list = append(gs.list, &group{shape: r.shape, rows: []*row{r}, keyOnly: gs.keyOnly, fresh: fresh})
}
