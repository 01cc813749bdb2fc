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
)

// Column is a captured column that can be read.
type Column struct {
	change.Column
	// Ordinal is its bit in the update mask, from 1.
	Ordinal int
	// Index is its place in Row.Values. A sql_variant is followed by its base type's name and scale.
	Index int
	// Dropped tells that the source table no longer has it, so that new changes hold NULL.
	Dropped bool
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

	captured      []capturedColumn
	shape         shape
	maxValueBytes int
	statements    readStatements
}

type capturedColumn struct {
	name string
	id   int64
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
	name               string
	nullable, computed bool
}

// ErrSchemaChanged tells that a Source is out of date.
var ErrSchemaChanged = errors.New("the table's columns have changed")

// ReadOptions say how the config wants instances to be read.
type ReadOptions struct {
	Path          Path
	MaxValueBytes int
}

// Describe finds out how to read an instance, and so proves that the login may.
func (c *Client) Describe(ctx context.Context, db Database, instance Instance, options ReadOptions) (*Source, error) {
	s := &Source{Instance: instance, Database: db, Path: ChangeTable, maxValueBytes: options.MaxValueBytes}
	err := ask(ctx, c.readers, `EXEC sys.sp_cdc_get_captured_columns @capture_instance = @instance;`, args(arg("instance", s.Name)), s.readCaptured)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Name, err)
	}

	tryPath := func(path Path) error {
		s.Path = path
		return ask(ctx, c.readers, s.selectShape(), s.args(lsn.Before(s.Start), s.Start), func(r *reply) error {
			s.shape = s.readShape(r)
			return nil
		})
	}
	if options.Path != Function {
		err = tryPath(ChangeTable)
	}
	// Builds from before 2017 may lack __$command_id, without which the table has no advantage.
	if options.Path == Function || options.Path == Auto && raised(err, errDenied, errColumnDenied, errInvalidColumn) {
		err = tryPath(Function)
	}
	switch {
	case raised(err, errDenied, errColumnDenied):
		return nil, stop.Faultf("%s: the login may not read %s. Run: %s", s.Name, s.object(), db.Grant(s.object()))
	case err != nil:
		return nil, fmt.Errorf("%s: %w", s.Name, err)
	}
	s.planColumns()
	return s, nil
}

func (s *Source) readCaptured(r *reply) error {
	byOrdinal := map[int64]capturedColumn{}
	for r.next() {
		byOrdinal[field[int64](r, 5)] = capturedColumn{name: field[string](r, 3), id: field[int64](r, 4)}
	}
	for ordinal := range int64(len(byOrdinal)) {
		column, listed := byOrdinal[ordinal+1]
		r.need(listed)
		s.captured = append(s.captured, column)
	}
	r.need(len(s.captured) > 0)
	return nil
}

// selectShape takes the types from an empty result, where alias types are
// resolved and a type change shows exactly when it reaches the change table.
func (s *Source) selectShape() string {
	list := make([]string, len(s.captured))
	for i, column := range s.captured {
		list[i] = "c." + QuoteName(column.name)
	}
	return fmt.Sprintf("SELECT TOP (0) %s, %s FROM %s;\n", s.headColumns(), strings.Join(list, ", "), s.rangeRows()) +
		"SELECT column_id, name, is_nullable, is_computed FROM sys.columns WHERE object_id = @table ORDER BY column_id;\n"
}

func (s *Source) readShape(r *reply) (found shape) {
	for i := headColumns; i < len(r.values); i++ {
		found.types = append(found.types, wireType(r.rows, i))
	}
	r.need(len(found.types) == len(s.captured))
	for r.needSet(); r.next(); {
		found.live = append(found.live, liveColumn{field[int64](r, 0), field[string](r, 1), field[bool](r, 2), field[bool](r, 3)})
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
	index := headColumns
	for i, captured := range s.captured {
		today, exists := live[captured.id]
		delete(live, captured.id)
		if today.computed {
			s.Computed = append(s.Computed, captured.name)
			continue
		}
		column := Column{
			Column:  change.Column{Name: captured.name, Type: s.shape.types[i], Nullable: today.nullable || !exists},
			Ordinal: i + 1,
			Index:   index,
			Dropped: !exists,
		}
		s.Columns = append(s.Columns, column)
		index += len(column.expressions())
	}
	for _, column := range s.shape.live {
		if _, left := live[column.id]; left && !column.computed {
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
	s.statements = s.buildStatements()
}

// ChangeTableGrant returns the statement that opens the change-table path.
func (s *Source) ChangeTableGrant() string { return s.Database.Grant(s.changeTable()) }

func (s *Source) changeTable() string { return "cdc." + QuoteName(s.Name+"_CT") }

func (s *Source) object() string {
	if s.Path == ChangeTable {
		return s.changeTable()
	}
	return "cdc." + QuoteName("fn_cdc_get_all_changes_"+s.Name)
}
