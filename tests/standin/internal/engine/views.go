package engine

import (
	"cmp"
	"maps"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/store"
)

// systemView is a view of the sys schema. Its first column is an int, by which it can be searched.
type systemView struct {
	*table
	list func(*Session) [][]sqltype.Value
	// volatile rows are listed anew for each statement, and others only after DDL.
	volatile bool
}

var systemViews = []systemView{
	{databasesView, (*Session).listDatabases, true},
	{recoveryView, (*Session).listRecoveryStatus, true},
	{scansView, (*Session).listScans, true},
	{partitionsView, (*Session).listPartitions, false},
	{schemasView, (*Session).listSchemas, false},
	{tablesView, (*Session).listTables, false},
	{objectsView, (*Session).listObjects, false},
	{columnsView, (*Session).listColumns, false},
	{maskedColumnsView, (*Session).listMaskedColumns, false},
	{defaultsView, (*Session).listDefaults, false},
	{typesView, (*Session).listTypes, false},
	{indexesView, (*Session).listIndexes, false},
	{indexColumnsView, (*Session).listIndexColumns, false},
	{dataSpacesView, (*Session).listDataSpaces, false},
	{filegroupsView, (*Session).listFilegroups, false},
	{partitionSchemesView, (*Session).listPartitionSchemes, false},
	{partitionFunctionsView, (*Session).listPartitionFunctions, false},
	{policiesView, (*Session).listPolicies, false},
	{predicatesView, (*Session).listPredicates, false},
}

func (c *compiler) systemView(name objectName) *source {
	i := slices.IndexFunc(systemViews, func(v systemView) bool { return v.objectName == c.names().key(name) })
	if i < 0 {
		panic(invalidObject(name))
	}
	v := systemViews[i]
	if v.table == recoveryView && c.engine.config.RecoveryStatus == RecoveryStatusRefused {
		panic(c.denied("SELECT", v.objectName))
	}
	t := v.clone()
	t.indexes = []index{{slots: []int{0}}}
	for i, col := range t.columns {
		if col.typ == sqltype.SysName {
			t.columns[i].typ.Collation = c.contents.catalog.collation
		}
	}
	return storedSource(t, func(int) rowSet { return allOf(c.rowsOf(v)) })
}

// forgetStaleViews drops what was worked out for an older catalog.
func (s *Session) forgetStaleViews() {
	if s.viewsIn != s.catalogs() {
		s.knownViews, s.knownObjects, s.viewsIn = map[*table]store.Index{}, nil, s.catalogs()
	}
}

func (s *Session) rowsOf(v systemView) store.Index {
	s.forgetStaleViews()
	// Row counts change only with the committed state. Listing them for each statement would make describing every table quadratic.
	if v.table == partitionsView && (s.tx != nil || s.countedIn != s.view) {
		delete(s.knownViews, partitionsView)
		s.countedIn = view{}
		if s.tx == nil {
			s.countedIn = s.view
		}
	}
	known := s.knownViews
	if v.volatile {
		known = s.viewRows
	}
	if rows, listed := known[v.table]; listed {
		return rows
	}
	listed, rows := v.list(s), store.Index{}.Edit()
	slices.SortStableFunc(listed, func(a, b []sqltype.Value) int { return cmp.Compare(a[0].Int(), b[0].Int()) })
	for _, row := range listed {
		rows.Append(sqltype.Pack(row...))
	}
	known[v.table] = rows.Index
	return rows.Index
}

// visibleObjects lists, by id, the user tables, change tables and query functions that the session has some right to.
func (s *Session) visibleObjects() []*table {
	s.forgetStaleViews()
	if s.knownObjects != nil {
		return s.knownObjects
	}
	objects := []*table{}
	for _, t := range s.contents.catalog.tables {
		if s.canSee(t) {
			objects = append(objects, t)
		}
	}
	for _, object := range s.capture.objects {
		usable := filterOptions[object.kind] != nil && s.mayUse(s.capture.instances[object.instance])
		if usable || object.kind >= changeTableObject && s.canSee(object.table) {
			objects = append(objects, object.table)
		}
	}
	slices.SortFunc(objects, func(a, b *table) int { return cmp.Compare(a.id, b.id) })
	s.knownObjects = objects
	return objects
}

func (s *Session) visibleObject(id int32) *table {
	objects := s.visibleObjects()
	if i, found := slices.BinarySearchFunc(objects, id, func(t *table, id int32) int { return cmp.Compare(t.id, id) }); found {
		return objects[i]
	}
	return nil
}

func (s *Session) isFunction(t *table) bool {
	return filterOptions[s.capture.objectNamed(t.objectName).kind] != nil
}

func (s *Session) visibleTables() []*table {
	return slices.DeleteFunc(slices.Clone(s.visibleObjects()), s.isFunction)
}

var (
	databasesView = describe("sys", "databases", columnsOf(intType, "database_id"), columnsOf(sqltype.SysName, "name", "collation_name"),
		columnsOf(bitType, "is_cdc_enabled", "is_read_only", "is_read_committed_snapshot_on"), columnsOf(tinyintType, "snapshot_isolation_state"),
		columnsOf(bitType, "is_distributor"), columnsOf(intType, "source_database_id"))
	recoveryView = describe("sys", "database_recovery_status", columnsOf(intType, "database_id"), columnsOf(guidType, "database_guid", "recovery_fork_guid"))
	schemasView  = describe("sys", "schemas", columnsOf(intType, "schema_id"), columnsOf(sqltype.SysName, "name"))

	objectColumns = slices.Concat(columnsOf(intType, "object_id", "schema_id"), columnsOf(sqltype.SysName, "name"), columnsOf(sqltype.Sized(sqltype.Char, 2), "type"),
		columnsOf(datetimeType, "create_date", "modify_date"))
	objectsView  = describe("sys", "objects", objectColumns)
	tablesView   = describe("sys", "tables", objectColumns, columnsOf(bitType, "is_ms_shipped", "is_tracked_by_cdc"))
	policiesView = describe("sys", "security_policies", objectColumns, columnsOf(bitType, "is_enabled"))

	predicatesView = describe("sys", "security_predicates", columnsOf(intType, "object_id", "security_predicate_id", "target_object_id", "predicate_type"),
		columnsOf(sqltype.SysName, "predicate_type_desc"))
)

func (s *Session) listDatabases() (rows [][]sqltype.Value) {
	for _, db := range s.engine.allDatabases() {
		rows = append(rows, []sqltype.Value{
			intValue(db.id), sqltype.FromString(db.name), sqltype.FromString(db.contents.Load().catalog.collation.Name),
			sqltype.FromBool(db.capture.Load().enabled), sqltype.FromBool(db.readOnly.Load()), sqltype.FromBool(false), sqltype.FromBool(db.allowSnapshot.Load()),
			sqltype.FromBool(false), sqltype.Null,
		})
	}
	return rows
}

// RecoveryStatus is how a platform answers a query of sys.database_recovery_status.
type RecoveryStatus uint8

// What hosted platforms do is not known, so each answer can be had.
const (
	RecoveryStatusShown RecoveryStatus = iota
	RecoveryStatusEmpty
	RecoveryStatusRefused
)

func (s *Session) listRecoveryStatus() (rows [][]sqltype.Value) {
	if s.engine.config.RecoveryStatus == RecoveryStatusEmpty {
		return nil
	}
	for _, db := range s.engine.allDatabases() {
		db.mu.Lock()
		rows = append(rows, []sqltype.Value{intValue(db.id), db.guid, db.fork})
		db.mu.Unlock()
	}
	return rows
}

const (
	sysSchemaID = 4
	cdcSchemaID = 5
)

func (s *Session) schemas() []schema {
	schemas := append(slices.Collect(maps.Values(s.contents.catalog.schemas)), schema{"sys", sysSchemaID})
	if s.capture.enabled {
		schemas = append(schemas, schema{"cdc", cdcSchemaID})
	}
	return schemas
}

func (s *Session) schemaID(name string) sqltype.Value {
	schemas := s.schemas()
	return intValue(schemas[slices.IndexFunc(schemas, func(other schema) bool { return other.name == name })].id)
}

func (s *Session) listSchemas() (rows [][]sqltype.Value) {
	for _, schema := range s.schemas() {
		rows = append(rows, []sqltype.Value{intValue(schema.id), sqltype.FromString(schema.name)})
	}
	return rows
}

func (s *Session) objectRow(t *table, kind string) []sqltype.Value {
	return []sqltype.Value{intValue(t.id), s.schemaID(t.schema), sqltype.FromString(t.name), sqltype.FromBytes(kind), t.created, t.modified}
}

func (s *Session) listObjects() (rows [][]sqltype.Value) {
	for _, t := range s.visibleObjects() {
		kind := "U "
		if s.isFunction(t) {
			kind = "IF"
		}
		rows = append(rows, s.objectRow(t, kind))
	}
	for _, p := range s.visiblePolicies() {
		rows = append(rows, s.objectRow(p.object, "SP"))
	}
	return rows
}

func (s *Session) listTables() (rows [][]sqltype.Value) {
	for _, t := range s.visibleTables() {
		rows = append(rows, append(s.objectRow(t, "U "), sqltype.FromBool(t.id >= firstCaptureObjectID), sqltype.FromBool(len(s.capture.byTable[t.id]) > 0)))
	}
	return rows
}

func (s *Session) listPolicies() (rows [][]sqltype.Value) {
	for _, p := range s.visiblePolicies() {
		rows = append(rows, append(s.objectRow(p.object, "SP"), sqltype.FromBool(p.enabled)))
	}
	return rows
}

func (s *Session) listPredicates() (rows [][]sqltype.Value) {
	for _, p := range s.visiblePolicies() {
		for i, filter := range p.filters {
			rows = append(rows, []sqltype.Value{intValue(p.object.id), intValue(i + 1), intValue(filter.table), intValue(0), sqltype.FromString("FILTER")})
		}
	}
	return rows
}
