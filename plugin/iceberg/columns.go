package iceberg

import (
	"cmp"
	"errors"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/keyindex"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/lake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// The output's own columns.
const (
	ownPrefix        = "_cdc_"
	positionColumn   = "_cdc_position"
	opColumn         = "_cdc_op"
	commitTimeColumn = "_cdc_commit_time"
	beforeColumn     = "_cdc_before"
	passColumn       = "_cdc_pass"

	// deleteAllCopies is the op in a history of a delete that removes every copy of a row.
	deleteAllCopies = "delete_all"
)

// ownColumn is NULL where its text is empty.
type ownColumn struct {
	name   string
	stored lake.Type
	text   func(*row) string
}

var ownPosition = ownColumn{positionColumn, lake.String, func(r *row) string { return r.position }}

// ownColumns has those of each mode.
var ownColumns = map[string][]ownColumn{
	modeReplica: {ownPosition},
	modeHistory: {
		ownPosition,
		{opColumn, lake.String, func(r *row) string {
			if r.allCopies {
				return deleteAllCopies
			}
			return string(r.op)
		}},
		{commitTimeColumn, lake.Instant, func(r *row) string { return r.commitTime }},
		{beforeColumn, lake.String, func(r *row) string { return r.before }},
		{passColumn, lake.String, func(r *row) string { return r.shape.source.Stream.Pass }},
	},
}

func named(name string) func(lake.Column) bool {
	return func(c lake.Column) bool { return c.Name == name }
}

// byShape groups rows and their old rows, in the order in which the shapes come.
func byShape(rows []*row) (order []*shape, groups map[*shape][]*row) {
	groups = map[*shape][]*row{}
	add := func(r *row) {
		if groups[r.shape] == nil {
			order = append(order, r.shape)
		}
		groups[r.shape] = append(groups[r.shape], r)
	}
	for _, r := range rows {
		if add(r); r.old != nil {
			add(r.old)
		}
	}
	return order, groups
}

// fitColumns returns the columns that a table needs for some rows: those that it has, perhaps wider, and then new ones.
// Unless it is thorough, it takes the source's word for the types of values, which is right unless a mapping has changed them.
func fitColumns(stored []lake.Column, rows []*row, mode string, thorough bool) []lake.Column {
	columns := slices.Clone(stored)
	order, groups := byShape(rows)
	for _, s := range order {
		for _, i := range s.inSourceOrder() {
			name := s.names()[i]
			at := slices.IndexFunc(columns, named(name))
			// An old row is compared by its key, or else by the columns that the table has.
			if s.isOld && !slices.Contains(s.Key, i) && (len(s.Key) > 0 || at < 0) {
				continue
			}
			needed := s.declared[i]
			if at >= 0 {
				needed = columns[at].Type.Widen(needed)
			}
			if thorough || s.declared[i] == (lake.Type{}) {
				needed = widenForValues(needed, s.declared[i], groups[s], i)
			}
			switch {
			case at >= 0:
				columns[at].Type = needed
			case needed != (lake.Type{}):
				columns = append(columns, lake.Column{Name: name, Type: needed})
			}
		}
	}
	for _, own := range ownColumns[mode] {
		if at := slices.IndexFunc(columns, named(own.name)); at >= 0 {
			columns[at].Type = columns[at].Type.Widen(own.stored)
		} else {
			columns = append(columns, lake.Column{Name: own.name, Type: own.stored})
		}
	}
	return columns
}

// inSourceOrder returns the places of the row's columns, with those from a mapping last. A mapping sorts them by name.
func (s *shape) inSourceOrder() []int {
	places := make([]int, len(s.Origins))
	for i := range places {
		places[i] = i
	}
	slices.SortStableFunc(places, func(a, b int) int { return cmp.Compare(uint(s.Origins[a]), uint(s.Origins[b])) })
	return places
}

// widenForValues returns the zero Type for a new column that has only nulls, since a guess could be wrong for good.
func widenForValues(needed, declared lake.Type, rows []*row, at int) lake.Type {
	var convert lake.Converter
	for _, r := range rows {
		if r.op == change.SnapshotEnd || !r.values[at].IsSet() {
			continue
		}
		value := r.values[at]
		needed = cmp.Or(needed, lake.TypeFor(value))
		if convert == nil {
			convert = needed.Converter()
		}
		if _, fits := convert(value); fits {
			continue
		}
		// The next batch will widen by the declared type in any case.
		needed = needed.Widen(lake.TypeFor(value)).Widen(declared)
		if _, fits := needed.Converter()(value); !fits {
			return lake.String
		}
		convert = nil
	}
	return needed
}

// errMisfit tells that a mapping has made a value that its column does not hold.
var errMisfit = errors.New("a value does not fit its column")

// layout turns rows into the cells of one table.
type layout struct {
	columns  []lake.Column
	converts []lake.Converter
	// own has nil for each column that is not the output's.
	own []*ownColumn
}

// newLayout also ties the rows' shapes to the columns.
func newLayout(columns []lake.Column, mode string, known shapes) *layout {
	l := &layout{columns: columns, converts: make([]lake.Converter, len(columns)), own: make([]*ownColumn, len(columns))}
	for i, c := range columns {
		l.converts[i] = c.Type.Converter()
	}
	for i, own := range ownColumns[mode] {
		l.own[l.placeOf(own.name)] = &ownColumns[mode][i]
	}
	for _, s := range known {
		s.places = make([]int, len(columns))
		for i, c := range columns {
			s.places[i] = slices.Index(s.names(), c.Name)
		}
	}
	return l
}

func (l *layout) placeOf(name string) int { return slices.IndexFunc(l.columns, named(name)) }

// placesOf passes over the names that the table lacks.
func (l *layout) placesOf(names []string) (places []int) {
	for _, name := range names {
		if at := l.placeOf(name); at >= 0 {
			places = append(places, at)
		}
	}
	return places
}

func (l *layout) columnsAt(places []int) []lake.Column {
	columns := make([]lake.Column, len(places))
	for i, at := range places {
		columns[i] = l.columns[at]
	}
	return columns
}

// cell gives NULL for a value that is absent.
func (l *layout) cell(r *row, column int) (lake.Cell, error) {
	value := r.value(column)
	if own := l.own[column]; own != nil {
		if text := own.text(r); text != "" {
			value = change.StringValue(text)
		}
	}
	cell, fits := l.converts[column](value)
	if !fits {
		return cell, errMisfit
	}
	return cell, nil
}

// keysOf returns each row's key by the given columns.
func (l *layout) keysOf(rows []*row, columns []int) ([]keyindex.Key, error) {
	keys, cells := make([]keyindex.Key, len(rows)), make([]lake.Cell, len(columns))
	for n, r := range rows {
		for i, column := range columns {
			var err error
			if cells[i], err = l.cell(r, column); err != nil {
				return nil, err
			}
		}
		keys[n] = lake.KeyOf(cells)
	}
	return keys, nil
}

// lacks reports whether a row has no value for one of the source's columns in the table.
func (l *layout) lacks(r *row, column int) bool {
	return l.own[column] == nil && r.value(column).IsAbsent()
}

// produce is for lake.Change.Append. kept has, for some columns, the cell to use in each row that lacks the value.
func (l *layout) produce(rows []*row, kept map[int][]lake.Cell) lake.Produce {
	return func(column int, emit func(lake.Cell)) error {
		older := kept[column]
		for i, r := range rows {
			cell, err := l.cell(r, column)
			if err != nil {
				return err
			}
			if older != nil && l.lacks(r, column) {
				cell = older[i]
			}
			emit(cell)
		}
		return nil
	}
}
