package engine

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

type database struct {
	engine *Engine
	name   string
	id     int32
	guid   sqltype.Value

	// writeLock admits one transaction at a time. It is a channel so that the wait can time out.
	writeLock chan struct{}
	writer    atomic.Pointer[transaction] // the holder, if it spans statements
	contents  atomic.Pointer[contents]

	offline, readOnly, singleUser, allowSnapshot atomic.Bool
	rowVersion                                   atomic.Int64
	retention                                    atomic.Int64 // of the cleanup job, in minutes

	// jobMu is held through each of the job's scans, so that none ends after the job was stopped.
	jobMu      sync.Mutex
	jobStopped bool
	// openScan is set while a scan's transaction is held open, and is closed when that ends.
	openScan atomic.Pointer[chan struct{}]

	// mu orders commits and changes of capture state. Capture never waits for an open transaction.
	mu       sync.Mutex
	capture  atomic.Pointer[captureState]
	lastLSN  lsn
	log      []logRecord // committed and not yet captured
	appLocks map[string][]*appLock
	fork     sqltype.Value // recovery_fork_guid
	scans    []scanSession // the newest last
}

// contents is what transactions change.
type contents struct {
	catalog *catalog
	rows    []*tableRows // by table number
}

// catalog is what DDL changes. Its keys are folded names.
type catalog struct {
	collation          *sqltype.Collation
	schemas            map[string]schema
	tables             map[objectName]*table
	tablesByID         map[int32]*table
	aliases            map[objectName]aliasType
	principals         map[string]principal
	grants             map[grant]bool // false denies
	spaces             map[string]*dataSpace
	partitionFunctions map[string]*partitionFunction
	functions          map[objectName]*ast.CreateFunctionStatement
	policies           map[objectName]*policy
}

type schema struct {
	name string
	id   int32
}

type aliasType struct {
	objectName
	id      int32 // 0 for a built-in type
	typ     sqltype.Type
	notNull bool
}

func newDatabase(e *Engine, name string, collation *sqltype.Collation) *database {
	db := &database{engine: e, name: name, id: e.lastID.Add(1), writeLock: make(chan struct{}, 1), appLocks: map[string][]*appLock{}}
	db.guid, db.fork = newGUID(), newGUID()
	db.contents.Store(&contents{catalog: &catalog{
		collation:          collation,
		schemas:            map[string]schema{"dbo": {"dbo", 1}},
		tables:             map[objectName]*table{},
		tablesByID:         map[int32]*table{},
		aliases:            map[objectName]aliasType{},
		principals:         fixedPrincipals(),
		grants:             map[grant]bool{},
		spaces:             map[string]*dataSpace{"primary": primaryFilegroup},
		partitionFunctions: map[string]*partitionFunction{},
		functions:          map[objectName]*ast.CreateFunctionStatement{},
		policies:           map[objectName]*policy{},
	}})
	db.capture.Store(&captureState{captureCatalog: &captureCatalog{}})
	db.rowVersion.Store(2000)
	db.retention.Store(defaultRetention)
	return db
}

func (db *database) nextRowVersion() sqltype.Value {
	return sqltype.FromBytes(binary.BigEndian.AppendUint64(nil, uint64(db.rowVersion.Add(1))))
}

func (c *contents) clone() *contents { return &contents{c.catalog, slices.Clone(c.rows)} }

func (c *catalog) clone() *catalog {
	return &catalog{
		c.collation, maps.Clone(c.schemas), maps.Clone(c.tables), maps.Clone(c.tablesByID), maps.Clone(c.aliases), maps.Clone(c.principals),
		maps.Clone(c.grants), maps.Clone(c.spaces), maps.Clone(c.partitionFunctions), maps.Clone(c.functions), maps.Clone(c.policies),
	}
}

func (d definer) putTable(t *table) {
	t.modified = datetimeType.FromTime(d.engine.now())
	t.created = cmp.Or(t.created, t.modified)
	d.catalog.tables[d.names().key(t.objectName)], d.catalog.tablesByID[t.id] = t, t
}

// objectName is a name in the current database.
type objectName struct{ schema, name string }

func (n objectName) String() string { return n.schema + "." + n.name }

func identifierValues(identifiers []*ast.Identifier) []string {
	values := make([]string, len(identifiers))
	for i, identifier := range identifiers {
		if identifier != nil {
			values[i] = identifier.Value
		}
	}
	return values
}

func (s *Session) nameOf(node *ast.SchemaObjectName) objectName {
	return s.nameFromParts(identifierValues(node.Identifiers))
}

func (s *Session) nameFromParts(parts []string) objectName {
	n := len(parts)
	if n > 3 || n == 3 && fold(parts[0]) != fold(s.db.name) {
		panic(sqlerr.Unmodelled("names in another database (%s)", parts[0]))
	}
	if n == 1 || parts[n-2] == "" {
		return objectName{"dbo", parts[n-1]}
	}
	return objectName{parts[n-2], parts[n-1]}
}

func invalidObject(name objectName) *sqlerr.Error {
	return sqlerr.Batch(208, "Invalid object name '%s'.", name)
}

func (s *Session) mustFindTable(name objectName) *table {
	t := s.contents.catalog.tableNamed(name)
	if t == nil {
		if s.capture.enabled && fold(name.schema) == "cdc" {
			panic(sqlerr.Unmodelled("writing to the cdc schema"))
		}
		panic(invalidObject(name))
	}
	return t
}
