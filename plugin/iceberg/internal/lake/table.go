// Package lake reads and changes Iceberg tables of format version 2 that have no partitions.
//
// A change adds Parquet files, and removes rows by position deletes, which every engine reads. A Table keeps in memory
// which files it has and which of their rows are deleted, and finds rows through a keyindex. All of that is read
// again if someone else has committed, and a commit is refused unless the table is as it was read.
package lake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/catalog"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/keyindex"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/storage"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

// Lake is what the tables of one output share.
type Lake struct {
	Catalog *catalog.Client
	Storage *storage.Storage
	Indexes *keyindex.Folder
	// TimeTravel is how long a state of a table stays readable, and MaxSnapshots how many states at most.
	TimeTravel   time.Duration
	MaxSnapshots int
	Infof        func(format string, arguments ...any)
	// PositionColumn names a text column whose values rise as rows are written. MayLoseOldRows tells that others may delete the oldest.
	PositionColumn string
	MayLoseOldRows bool

	// verdicts has the last of each table, and saves reading its rows whenever it is looked at. judging guards it.
	verdicts map[catalog.Name]verdict
	judging  sync.Mutex

	// rewriting lets one table at a time have a large file in memory.
	rewriting sync.Mutex
}

// Column is a field of a table. Its ID is 0 until the table has it.
type Column struct {
	ID   int
	Name string
	Type Type
}

// Table is used by one goroutine at a time.
type Table struct {
	Name catalog.Name

	lake *Lake
	// metadata is nil if the table does not exist.
	metadata *catalog.Metadata
	// files is nil until they are needed.
	files *files
	index *index
}

// Table returns a table that counts as missing until Refresh.
func (l *Lake) Table(name catalog.Name) *Table { return &Table{lake: l, Name: name} }

// Refresh asks the catalog how the table is now.
func (t *Table) Refresh(ctx context.Context) error {
	metadata, err := t.lake.Catalog.Load(ctx, t.Name)
	if err == nil {
		t.adopt(metadata)
	}
	return err
}

func (t *Table) adopt(metadata *catalog.Metadata) {
	if metadata == nil || t.metadata == nil || metadata.UUID != t.metadata.UUID {
		t.files, t.index = nil, nil
	}
	t.metadata = metadata
}

// Exists reports whether the catalog had the table.
func (t *Table) Exists() bool { return t.metadata != nil }

// Location returns the folder of a table that exists.
func (t *Table) Location() string { return t.metadata.Location }

// Property returns "" for one that is not set.
func (t *Table) Property(name string) string {
	if !t.Exists() {
		return ""
	}
	return t.metadata.Properties[name]
}

// HasCommits reports whether the table may have rows.
func (t *Table) HasCommits() bool { return t.Exists() && t.metadata.Current() != nil }

func (t *Table) refuse(format string, arguments ...any) error {
	return sink.Refuse(nil, "", fmt.Errorf(format, arguments...))
}

const ownTable = "drop the table, or choose another name, and the output makes one that fits"

// Columns refuses a table that this package cannot keep. A missing table has none.
func (t *Table) Columns() (columns []Column, _ error) {
	if !t.Exists() {
		return nil, nil
	}
	m := t.metadata
	if m.FormatVersion != 2 {
		return nil, t.refuse("it has Iceberg's format version %d, and the output writes version 2; %s", m.FormatVersion, ownTable)
	}
	if slices.ContainsFunc(m.Specs, func(s catalog.Spec) bool { return s.ID == m.DefaultSpecID && len(s.Fields) > 0 }) {
		return nil, t.refuse("it is partitioned, and the output writes no partitions; %s", ownTable)
	}
	if _, _, err := storage.Split(m.Location); err != nil {
		return nil, t.refuse("its location %w", err)
	}
	for _, field := range m.Schema().Fields() {
		stored, known := typeFrom(field.Type)
		if !known {
			return nil, t.refuse("its column %q has the type %s, which the output cannot carry over when it rewrites a file; drop the column", field.Name, field.Type)
		}
		if field.Required {
			return nil, t.refuse("its column %q is required, and any column can be missing from a message; make it optional (ALTER COLUMN … DROP NOT NULL)", field.Name)
		}
		columns = append(columns, Column{field.ID, field.Name, stored})
	}
	return columns, nil
}

// schemaOf keeps the comments that the columns have in the old schema, which may be nil.
func schemaOf(id int, columns []Column, old *iceberg.Schema) *iceberg.Schema {
	fields := make([]iceberg.NestedField, len(columns))
	for i, c := range columns {
		fields[i] = iceberg.NestedField{ID: c.ID, Name: c.Name, Type: c.Type.iceberg()}
		if old != nil {
			was, _ := old.FindFieldByName(c.Name)
			fields[i].Doc = was.Doc
		}
	}
	return iceberg.NewSchema(id, fields...)
}

// Create makes the table. With no location the catalog chooses one.
func (t *Table) Create(ctx context.Context, location string, columns []Column) error {
	columns = slices.Clone(columns)
	for i := range columns {
		columns[i].ID = i + 1
	}
	metadata, err := t.lake.Catalog.Create(ctx, t.Name, location, schemaOf(0, columns, nil), map[string]string{
		"format-version": "2",
		// The catalog writes a file of metadata for each commit, and would keep them all.
		"write.metadata.delete-after-commit.enabled": "true",
		"write.metadata.previous-versions-max":       "10",
	})
	if errors.Is(err, catalog.ErrNotFound) {
		return t.refuse("cannot create it: %w; check catalog.warehouse and namespace", err)
	}
	if err != nil {
		return err
	}
	t.adopt(metadata)
	t.lake.Infof("%s: created in %s.", t.Name, metadata.Location)
	return nil
}

func (t *Table) commit(ctx context.Context, commit catalog.Commit) error {
	commit.Base = t.metadata
	metadata, err := t.lake.Catalog.Commit(ctx, t.Name, commit)
	if err == nil {
		t.adopt(metadata)
	}
	return err
}
