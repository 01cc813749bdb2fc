package sqlserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// Path is the way to an instance's changes.
type Path string

// The paths. Auto is a choice, never the Path of a Source.
const (
	Auto        Path = "auto"
	ChangeTable Path = "change_table"
	Function    Path = "function"
	// Net is the net-changes function.
	Net Path = "net_function"
	// SourceTable is the table itself, for snapshots.
	SourceTable Path = "table"
)

// Column is a captured column that can be read.
type Column struct {
	change.Column
	// ID is its column_id in the source table.
	ID int64
	// Ordinal is its bit in the update mask, from 1.
	Ordinal int
	// Index is its place in Row.Values. A sql_variant is followed by its base type's name and scale.
	Index int
	// Dropped tells that the source table no longer has it, so that new changes hold NULL.
	Dropped bool

	collation string
}

// Source is a capture instance with all that it takes to read it.
type Source struct {
	Instance
	Database Database
	Path     Path
	Columns  []Column
	// KeyColumns is empty if the table has no key, or one that CDC does not record.
	KeyColumns []Column
	// Computed names the captured columns that CDC never fills, and Uncaptured those that the instance lacks.
	Computed, Uncaptured []string
	// Excluded names the columns, captured or not, that are never selected.
	Excluded []string

	// split has the columns that are selected as shortAndLong.
	split      []Column
	captured   []capturedColumn
	shape      shape
	options    ReadOptions
	statements readStatements
}

type capturedColumn struct {
	name    string
	id      int64
	ordinal int
}

// shape is what a schema change alters. Each read fetches it again, behind the rows.
type shape struct {
	// types are those of the captured columns, as the read path serves them.
	types []change.Type
	// live are the source table's columns today.
	live []liveColumn
}

type liveColumn struct {
	id                 int64
	name, collation    string
	nullable, computed bool
}

// ErrSchemaChanged tells that a Source is out of date.
var ErrSchemaChanged = errors.New("the table's columns have changed")

// ReadOptions say how the config wants instances to be read.
type ReadOptions struct {
	Path Path
	// NetFilter is the net function's row filter option, if Path is Net.
	NetFilter     string
	MaxValueBytes int
	// Excludes reports whether a column must not be selected.
	Excludes func(schema, table, column string) bool
}

// Describe finds out how to read an instance, and so proves that the login may.
func (c *Client) Describe(ctx context.Context, db Database, instance Instance, options ReadOptions) (*Source, error) {
	if options.Path == Net && !instance.NetChanges {
		return nil, stop.Faultf("%s does not support net changes, and that cannot be switched on later. Use mode: all, or name the table in capture_instances, "+
			"exclude this instance, and create another (a table without a primary key also needs @index_name): %s",
			instance.Name, instance.SecondInstance(", @supports_net_changes = 1"))
	}
	s := &Source{Instance: instance, Database: db, options: options}
	err := ask(ctx, c.readers, `EXEC sys.sp_cdc_get_captured_columns @capture_instance = @instance;`, args(arg("instance", s.Name)), s.readCaptured)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Name, err)
	}

	if options.Path == Auto {
		// Builds from before 2017 may lack __$command_id, without which the table has no advantage.
		if err = c.fetchShape(ctx, s, ChangeTable); raised(err, errDenied, errColumnDenied, errInvalidColumn) {
			err = c.fetchShape(ctx, s, Function)
		}
	} else {
		err = c.fetchShape(ctx, s, options.Path)
	}
	return s, s.finish(err)
}

// DescribeTable returns the Source that reads the same columns from the source table.
func (c *Client) DescribeTable(ctx context.Context, changes *Source) (*Source, error) {
	s := &Source{Instance: changes.Instance, Database: changes.Database, options: changes.options}
	for _, column := range changes.Columns {
		if !column.Dropped {
			s.captured = append(s.captured, capturedColumn{column.Name, column.ID, column.Ordinal})
		}
	}
	return s, s.finish(c.fetchShape(ctx, s, SourceTable))
}

func (c *Client) fetchShape(ctx context.Context, s *Source, path Path) error {
	s.Path = path
	return ask(ctx, c.readers, s.selectShape(), s.args(lsn.Before(s.Start), s.Start), func(r *reply) error {
		s.shape = s.readShape(r)
		return nil
	})
}

// finish completes a Source, given the outcome of fetchShape.
func (s *Source) finish(err error) error {
	switch {
	case raised(err, errDenied, errColumnDenied):
		return stop.Faultf("%s: the login may not read %s. Run: %s", s.Name, s.object(), s.Database.Grant(s.object()))
	case err != nil:
		return fmt.Errorf("%s: %w", s.Name, err)
	}
	s.planColumns()
	for _, name := range s.Key {
		if slices.Contains(s.Excluded, name) {
			return stop.Faultf("exclude_columns: %s is part of the key of %s.%s, which every message needs. Take it out of exclude_columns.", name, s.Schema, s.Table)
		}
	}
	if len(s.Columns) == 0 {
		return stop.Faultf("%s.%s has no column left to read. Add the table to exclude, or take a column out of exclude_columns.", s.Schema, s.Table)
	}
	s.statements = s.buildStatements()
	return nil
}

func (s *Source) excludes(column string) bool {
	excluded := s.options.Excludes(s.Schema, s.Table, column)
	if excluded {
		s.Excluded = append(s.Excluded, column)
	}
	return excluded
}

func (s *Source) readCaptured(r *reply) error {
	byOrdinal := map[int64]capturedColumn{}
	for r.next() {
		byOrdinal[field[int64](r, 5)] = capturedColumn{name: field[string](r, 3), id: field[int64](r, 4)}
	}
	for ordinal := range int64(len(byOrdinal)) {
		column, listed := byOrdinal[ordinal+1]
		r.need(listed)
		if column.ordinal = int(ordinal + 1); !s.excludes(column.name) {
			s.captured = append(s.captured, column)
		}
	}
	r.need(len(byOrdinal) > 0)
	return nil
}

// selectShape takes the types from an empty result, where alias types are
// resolved and a type change shows exactly when it reaches the change table.
func (s *Source) selectShape() string {
	list := s.headColumns()
	for _, column := range s.captured {
		list = append(list, "c."+QuoteName(column.name))
	}
	return fmt.Sprintf("SELECT TOP (0) %s FROM %s;\n", strings.Join(list, ", "), s.rangeRows()) +
		"SELECT column_id, name, collation_name, is_nullable, is_computed FROM sys.columns WHERE object_id = @table ORDER BY column_id;\n"
}

func (s *Source) readShape(r *reply) (found shape) {
	for i := len(s.headColumns()); i < len(r.values); i++ {
		found.types = append(found.types, wireType(r.rows, i))
	}
	r.need(len(found.types) == len(s.captured))
	for r.needSet(); r.next(); {
		found.live = append(found.live, liveColumn{field[int64](r, 0), field[string](r, 1), field[string](r, 2), field[bool](r, 3), field[bool](r, 4)})
	}
	r.need(len(found.live) > 0)
	return found
}

func (a shape) equal(b shape) bool {
	return slices.Equal(a.types, b.types) && slices.Equal(a.live, b.live)
}

// planColumns decides what to select.
func (s *Source) planColumns() {
	// Columns are matched by id: one that was dropped and added again is not captured.
	live := map[int64]liveColumn{}
	for _, column := range s.shape.live {
		live[column.id] = column
	}
	index := len(s.headColumns())
	for i, captured := range s.captured {
		today, exists := live[captured.id]
		delete(live, captured.id)
		if today.computed {
			s.Computed = append(s.Computed, captured.name)
			continue
		}
		column := Column{
			Column:    change.Column{Name: captured.name, Type: s.shape.types[i], Nullable: today.nullable || !exists},
			ID:        captured.id,
			Ordinal:   captured.ordinal,
			Index:     index,
			Dropped:   !exists,
			collation: today.collation,
		}
		s.Columns = append(s.Columns, column)
		if column.Length == change.Max {
			s.split = append(s.split, column)
		}
		index += len(column.expressions())
	}
	for _, column := range s.shape.live {
		if _, left := live[column.id]; left && !slices.Contains(s.Excluded, column.name) && !s.excludes(column.name) && !column.computed {
			s.Uncaptured = append(s.Uncaptured, column.name)
		}
	}
	for _, name := range s.Key {
		i := slices.IndexFunc(s.Columns, func(column Column) bool { return column.Name == name && !column.Dropped })
		if i < 0 {
			s.KeyColumns = nil
			break
		}
		s.KeyColumns = append(s.KeyColumns, s.Columns[i])
	}
}

// ChangeTableGrant returns the statement that opens the change-table path.
func (s *Source) ChangeTableGrant() string { return s.Database.Grant(s.changeTable()) }

func (s *Source) changeTable() string { return "cdc." + QuoteName(s.Name+"_CT") }

func (s *Source) object() string {
	switch s.Path {
	case ChangeTable:
		return s.changeTable()
	case Net:
		return s.netFunction()
	case SourceTable:
		return s.QuotedTable()
	}
	return s.allFunction()
}

func (s *Source) allFunction() string { return "cdc." + QuoteName("fn_cdc_get_all_changes_"+s.Name) }
func (s *Source) netFunction() string { return "cdc." + QuoteName("fn_cdc_get_net_changes_"+s.Name) }
