package sqlserver

import (
	"context"
	"slices"
	"strings"
)

// This file asks what init and setup need to know of a database, in which CDC may still be off.

// Catalog is a database's tables, as far as the login sees them.
type Catalog struct {
	Database Database
	Hosting  Hosting
	// IsOwner tells that the login is in db_owner, and so sees everything.
	IsOwner bool
	// Instances are those that exist. Planned has one for each table that has none, under the name that it would get.
	Instances, Planned []Instance
}

// Catalog lists the tables and capture instances.
func (c *Client) Catalog(ctx context.Context) (catalog Catalog, err error) {
	const text = `SELECT CAST(SERVERPROPERTY('EngineEdition') AS int), DB_ID(N'rdsadmin'), IS_MEMBER(N'db_owner'),
	(SELECT is_cdc_enabled FROM sys.databases WHERE name = DB_NAME());
SELECT SCHEMA_NAME(schema_id), name, object_id FROM sys.tables
WHERE is_ms_shipped = 0 AND is_tracked_by_cdc = 0 AND SCHEMA_NAME(schema_id) <> N'cdc' ORDER BY 1, 2;`
	if catalog.Database, err = c.Database(ctx); err != nil {
		return catalog, err
	}
	var enabled bool
	var tables []Instance
	err = ask(ctx, c.control, text, nil, func(r *reply) error {
		r.needRow()
		catalog.Hosting = hostingOf(field[int64](r, 0), field[int64](r, 1) != 0)
		catalog.IsOwner, enabled = field[int64](r, 2) == 1 || catalog.Database.User == "dbo", field[bool](r, 3)
		tables = nil
		for r.needSet(); r.next(); {
			tables = append(tables, Instance{Schema: field[string](r, 0), Table: field[string](r, 1), TableID: field[int64](r, 2)})
		}
		return nil
	})
	if err == nil && enabled {
		catalog.Instances, err = c.listInstances(ctx)
	}
	catalog.Planned = PlanInstances(tables, catalog.Instances)
	return catalog, err
}

func hostingOf(engineEdition int64, hasRDSAdmin bool) Hosting {
	const managedInstance = 8
	switch {
	case engineEdition == azureSQLDatabase:
		return AzureSQL
	case engineEdition == managedInstance:
		return ManagedInstance
	case hasRDSAdmin:
		return RDS
	}
	return SelfHosted
}

// PlanInstances gives each table the server's default name for its instance, or a numbered one
// where that is too long or taken, as it is for a_b.c beside a.b_c.
func PlanInstances(tables, existing []Instance) (planned []Instance) {
	taken := map[string]bool{}
	for _, instance := range existing {
		taken[strings.ToLower(instance.Name)] = true
	}
	isTaken := func(name string) bool { return taken[strings.ToLower(name)] }
	for _, table := range tables {
		table.Name = table.Schema + "_" + table.Table
		if isTaken(table.Name) || nameLength(table.Name) > maxInstanceName {
			table.Name = firstFreeName(table.Name, maxInstanceName, 2, isTaken)
		}
		taken[strings.ToLower(table.Name)] = true
		planned = append(planned, table)
	}
	return planned
}

// TableSetup is a table that the set-up script enables and grants.
type TableSetup struct {
	// Instances are those that the pipeline reads. If IsNew, there is one, which is to be created.
	Instances []Instance
	IsNew     bool

	// columns are nil if the server was not asked.
	columns []liveColumn
	indexes []index
	// recorded has the ids of the columns that the Instances capture.
	recorded []int64
}

// Examine asks for the table's columns and indexes.
func (c *Client) Examine(ctx context.Context, t *TableSetup) error {
	const text = `SELECT column_id, name, is_nullable, is_computed, TYPE_NAME(system_type_id), max_length
FROM sys.columns WHERE object_id = @table ORDER BY column_id;
` + selectIndexes
	err := ask(ctx, c.readers, text, args(arg("table", t.Instances[0].TableID)), func(r *reply) error {
		for t.columns = nil; r.next(); {
			column := liveColumn{id: field[int64](r, 0), name: field[string](r, 1), nullable: field[bool](r, 2), computed: field[bool](r, 3)}
			column.stored.Base, column.stored.Length = field[string](r, 4), int(field[int64](r, 5))
			t.columns = append(t.columns, column)
		}
		r.needSet()
		t.indexes = readIndexes(r)
		return nil
	})
	if err != nil || t.IsNew {
		return err
	}
	for _, instance := range t.Instances {
		var source Source
		if err := ask(ctx, c.readers, selectRecorded, args(arg("instance", instance.Name)), source.readRecorded); err != nil {
			return err
		}
		for _, column := range source.recorded {
			t.recorded = append(t.recorded, column.id)
		}
	}
	return nil
}

// mayHaveLargeValues reports whether a write to the table could exceed max text repl size.
func (t *TableSetup) mayHaveLargeValues() bool {
	return t.columns == nil || slices.ContainsFunc(t.columns, func(c liveColumn) bool { return c.stored.Length < 0 || c.stored.IsLegacyLOB() })
}
