package sqlserver

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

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
	// Collation is the source column's, or "" if it has none.
	Collation string

	// wire is the type that the server announces for it, whereas Type is the one that it stores.
	wire      change.Type
	selection selection
	// masked tells that the login gets a mask instead of its values.
	masked bool
}

// Source is a capture instance with all that it takes to read it.
type Source struct {
	Instance
	Database Database
	Path     Path
	Columns  []Column
	// Key names the key: key_columns, else the instance's index, else a unique one from the catalog. Instance.Key is always the instance's.
	Key []string
	// KeyColumns is empty if the table has no key, or one that CDC does not record.
	KeyColumns []Column
	// KeyDeclared tells that the key is from key_columns, and KeyUnproven that no index makes it unique.
	KeyDeclared, KeyUnproven bool
	// Computed names the captured columns that CDC never fills.
	Computed []string
	// Uncaptured names the columns that were added after the instance was made, and so not those that it leaves out on purpose.
	Uncaptured []string
	// Excluded names the columns, captured or not, that are never selected.
	Excluded []string
	// Defaults has the T-SQL of each column's default, if ReadOptions asks for it.
	Defaults map[string]string
	Traits   Traits
	// Filter is a hash of the row filter and of what it depends on, or "" if every row is read.
	Filter string

	options ReadOptions
	// recorded has all the instance's columns, and captured those that are not excluded.
	recorded, captured []capturedColumn
	shape              shape
	indexes            []index
	partitioning       partitioning
	// grantedByColumn tells that the login may select from some columns, and not from the table as a whole.
	grantedByColumn bool
	// keyFromCatalog tells that the key follows the table's indexes. keyIndex is then the one in use, if any.
	keyFromCatalog bool
	keyIndex       *index
	// firstAdded is the lowest id of a column that is newer than the instance.
	firstAdded int64
	described  time.Time
	// nextHistoryAge is how long after described noticeAdded asks again. Nothing else changes once a Source is returned.
	nextHistoryAge *atomic.Int64
	// conditions are what rows must meet, each in parentheses. badCondition tells why Where refused one.
	conditions   []string
	badCondition error
	// filterColumns has the id of each column that the row filter uses.
	filterColumns []int64
	unchanged     unchangedValues

	// incomplete has the columns that completeValues works on, and nullableKey those that requireKey does.
	incomplete, nullableKey []Column
	// statements are built at first use. They take 6 kB, and most of 10,000 tables may never change.
	statements func() readStatements
}

type capturedColumn struct {
	name    string
	id      int64
	ordinal int
	// stored is the type that the instance has on record, which counts once the table has lost the column.
	stored change.Type
}

// ReadOptions say how the config wants instances to be read.
type ReadOptions struct {
	Path Path
	// NetFilter is the net function's row filter option, if Path is Net.
	NetFilter     string
	MaxValueBytes int
	// Defaults asks for Source.Defaults.
	Defaults bool
	// ServerBytes has hierarchyid, geography and geometry values read in the server's binary form, and not as text.
	ServerBytes bool
	// Excludes reports whether a column must not be selected.
	Excludes func(schema, table, column string) bool
	// Key, if set, returns a table's entry in key_columns. An empty one declares that the table has no key.
	Key func(Instance) (columns []string, declared bool)
	// Filter, if set, returns a table's entry in row_filters.
	Filter func(Instance) (condition string, declared bool)
}

// Describe finds out how to read an instance, and so proves that the login may.
func (c *Client) Describe(ctx context.Context, db Database, instance Instance, options ReadOptions) (*Source, error) {
	s := &Source{Instance: instance, Database: db, options: options, firstAdded: noneAdded, described: time.Now(), nextHistoryAge: new(atomic.Int64)}
	if err := c.Gathering().describe(ctx, s); err != nil {
		return nil, s.explain(err)
	}
	return s, nil
}

// Describes reports whether the source is of this very instance. It is false if the table has had a second one, which often comes with a change.
func (s *Source) Describes(instance Instance) bool {
	sameTable := s.TableID == instance.TableID && s.Schema == instance.Schema && s.Table == instance.Table
	sameInstance := s.Name == instance.Name && s.Created.Equal(instance.Created) && slices.Equal(s.Instance.Key, instance.Key)
	return sameTable && sameInstance && s.Sibling == "" && instance.Sibling == ""
}

// Relisted returns the source with what a later listing says of the instance that it Describes, such as its start.
func (s *Source) Relisted(db Database, instance Instance) *Source {
	relisted := *s
	relisted.Database, relisted.Instance = db, instance
	return &relisted
}

func (c *Client) describe(ctx context.Context, s *Source) (err error) {
	if err := ask(ctx, c.readers, selectRecorded, args(arg("instance", s.Name)), s.readRecorded); err != nil {
		return err
	}
	kept := slices.DeleteFunc(slices.Clone(s.recorded), func(column capturedColumn) bool { return s.excludes(column.name) })
	s.captured = shareIfEqual(kept, s.recorded)
	if err := c.choosePath(ctx, s); err != nil {
		return err
	}
	if s.firstAdded, err = c.findFirstAdded(ctx, s); err != nil {
		return err
	}
	s.planColumns()
	s.findUncaptured()
	if err := c.fetchDefaults(ctx, s); err != nil {
		return err
	}
	if err := s.chooseKey(); err != nil {
		return err
	}
	if err := c.applyFilter(ctx, s); err != nil {
		return err
	}
	if s.options.Path == Net && !s.NetChanges {
		return s.explainNoNetChanges()
	}
	return s.finish()
}

// choosePath sets the Path, and fetches the shape through it.
func (c *Client) choosePath(ctx context.Context, s *Source) error {
	path := s.options.Path
	switch {
	case path == Auto:
		if err := c.fetchShape(ctx, s, ChangeTable); !raised(err, errDenied, errColumnDenied) {
			return err
		}
		return c.fetchShape(ctx, s, Function)
	case path == ChangeTable:
		return c.fetchShape(ctx, s, path)
	case !s.NetChanges:
		path = Function // a net mode is refused, but its remedy needs the columns
	}
	if err := c.requireCommandID(ctx, s); err != nil {
		return err
	}
	return c.fetchShape(ctx, s, path)
}

// DescribeTable returns the Source that reads the same columns from the source table.
func (c *Client) DescribeTable(ctx context.Context, changes *Source) (*Source, error) {
	s := &Source{Instance: changes.Instance, Database: changes.Database, options: changes.options, Key: changes.Key, KeyDeclared: changes.KeyDeclared}
	s.Filter, s.conditions, s.Defaults = changes.Filter, changes.conditions, changes.Defaults
	for _, column := range changes.Columns {
		if !column.Dropped {
			s.captured = append(s.captured, changes.recorded[column.Ordinal-1])
		}
	}
	s.captured = shareIfEqual(s.captured, changes.captured)
	c = c.Gathering()
	err := c.fetchShape(ctx, s, SourceTable)
	if err == nil {
		s.shape = shape{types: shareIfEqual(s.shape.types, changes.shape.types), live: shareIfEqual(s.shape.live, changes.shape.live)}
		s.planColumns()
		s.KeyColumns = s.columnsNamed(namesOf(changes.KeyColumns))
		err = cmp.Or(s.finish(), c.fetchPartitioning(ctx, s))
	}
	if err != nil {
		return nil, s.explain(err)
	}
	if len(s.KeyColumns) != len(changes.KeyColumns) {
		return nil, s.named(ErrSchemaChanged)
	}
	return s, nil
}

// shareIfEqual returns the list that is kept anyway, if it says the same. With 10,000 tables, each copy would take megabytes.
func shareIfEqual[T comparable](fresh, kept []T) []T {
	if slices.Equal(fresh, kept) {
		return kept
	}
	return fresh
}

func (c *Client) fetchShape(ctx context.Context, s *Source, path Path) error {
	s.Path = path
	return ask(ctx, c.readers, s.selectColumns()+selectIndexes+s.selectTraits(), s.args(lsn.Before(s.Start), s.Start), func(r *reply) error {
		s.shape = s.readColumns(r)
		r.needSet()
		s.indexes = readIndexes(r)
		r.needSet()
		s.readTraits(r)
		return nil
	})
}

// explain adds the remedy to an error that kept a Source from being described.
func (s *Source) explain(err error) error {
	switch {
	case lacksCommandID(err):
		return s.explainNoCommandID()
	case !raised(err, errDenied, errColumnDenied):
		return s.named(err)
	}
	object := s.object()
	if s.Path == SourceTable {
		// A grant on the whole table would also open the columns that are left out.
		var names []string
		for _, column := range s.captured {
			names = append(names, column.name)
		}
		object += " (" + quoteNames(names) + ")"
	}
	return stop.Faultf("%s: the login may not read %s. Run: %s", s.Name, s.object(), s.Database.Grant(object))
}

func (s *Source) explainNoNetChanges() error {
	needsKey := ""
	if s.instanceIndex() == nil && s.keyIndex == nil {
		needsKey = "give the table a primary key, "
	}
	return stop.Faultf("%s does not support net changes, and that cannot be switched on later. Use mode: all, or %sname the table in capture_instances, "+
		"exclude this instance, and create another: %s", s.Name, needsKey, s.secondInstance(true, ""))
}

// finish completes a Source that has its columns and its key.
func (s *Source) finish() error {
	if len(s.Columns) == 0 {
		return stop.Faultf("%s.%s has no column left to read. Add the table to exclude, or take a column out of exclude_columns.", s.Schema, s.Table)
	}
	s.unchanged = s.planUnchangedValues()
	s.statements = sync.OnceValue(s.buildStatements)
	return s.checkKey()
}

func (s *Source) excludes(column string) bool {
	excluded := s.options.Excludes(s.Schema, s.Table, column)
	if excluded && !slices.Contains(s.Excluded, column) {
		s.Excluded = append(s.Excluded, column)
	}
	return excluded
}

const selectRecorded = `EXEC sys.sp_cdc_get_captured_columns @capture_instance = @instance;`

func (s *Source) readRecorded(r *reply) error {
	for s.recorded = nil; r.next(); {
		s.recorded = append(s.recorded, capturedColumn{
			name:    field[string](r, 3),
			id:      field[int64](r, 4),
			ordinal: int(field[int64](r, 5)),
			stored:  change.Type{Base: field[string](r, 6), Length: int(field[int64](r, 7))},
		})
	}
	slices.SortFunc(s.recorded, func(a, b capturedColumn) int { return a.ordinal - b.ordinal })
	for i, column := range s.recorded {
		r.need(column.ordinal == i+1)
	}
	r.need(len(s.recorded) > 0)
	return nil
}

// planColumns decides what to select.
func (s *Source) planColumns() {
	// Columns are matched by id: one that was dropped and added again is not captured.
	live := map[int64]liveColumn{}
	for _, column := range s.shape.live {
		live[column.id] = column
	}
	index := len(s.headColumns())
	s.Columns = make([]Column, 0, len(s.captured))
	for i, captured := range s.captured {
		today, exists := live[captured.id]
		if today.computed {
			s.Computed = append(s.Computed, captured.name)
			continue
		}
		wire := s.shape.types[i]
		stored := storedType(wire, today.stored, strings.Contains(today.collation, "_UTF8"))
		if !exists {
			stored = storedType(wire, captured.stored, true)
		}
		column := Column{
			Column:    change.Column{Name: captured.name, Type: stored, Nullable: today.nullable || !exists},
			ID:        captured.id,
			Ordinal:   captured.ordinal,
			Index:     index,
			Dropped:   !exists,
			Collation: today.collation,
			wire:      wire,
			masked:    today.mask == hidingMask,
		}
		column.selection = column.chooseSelection(today)
		if s.options.ServerBytes && (column.selection == asPath || column.selection == asWellKnownText) {
			column.selection = asIs
		}
		s.Columns = append(s.Columns, column)
		if column.selection.needsCompleting() {
			s.incomplete = append(s.incomplete, column)
		}
		if column.masked {
			s.Traits.Masked = append(s.Traits.Masked, column.Name)
		}
		index += len(column.expressions())
	}
}

// findUncaptured also completes Excluded, which has columns whether they are captured or not.
func (s *Source) findUncaptured() {
	for _, column := range s.shape.live {
		excluded := s.excludes(column.name)
		if column.id >= s.firstAdded && !excluded && !column.computed {
			s.Uncaptured = append(s.Uncaptured, column.name)
		}
	}
}

// HasLargeColumns reports whether a row can have any size.
func (s *Source) HasLargeColumns() bool {
	return slices.ContainsFunc(s.Columns, func(c Column) bool { return keptOnlyIfChanged(c.Type) || c.IsLegacyLOB() })
}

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
