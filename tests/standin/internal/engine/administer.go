package engine

import (
	"slices"
	"strings"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// administer runs a statement about databases or logins, and tells whether node was one.
func (c *compiler) administer(node ast.Statement) bool {
	var run func()
	switch n := node.(type) {
	case *ast.CreateDatabaseStatement:
		run = func() { c.createDatabase(n) }
	case *ast.DropDatabaseStatement:
		run = func() { c.dropDatabases(n) }
	case *ast.AlterDatabaseSetStatement:
		run = func() { c.alterDatabase(n) }
	case *ast.BackupDatabaseStatement:
		run = func() { c.backUp(n) }
	case *ast.RestoreStatement:
		run = func() { c.restore(n) }
	case *ast.CreateLoginStatement:
		run = func() { c.createLogin(n) }
	case *ast.AlterLoginOptionsStatement:
		run = func() { c.alterLogin(n) }
	case *ast.DropLoginStatement:
		run = func() { c.dropLogin(n.Name.Value) }
	default:
		return false
	}
	if c.login != adminLogin {
		panic(noPermission())
	}
	c.refuseInTransaction()
	run()
	return true
}

func noPermission() *sqlerr.Error {
	return sqlerr.Statement(15247, "User does not have permission to perform this action.")
}

func (s *Session) refuseInTransaction() {
	if s.tx != nil {
		panic(sqlerr.Unmodelled("this statement inside a transaction"))
	}
}

func (s *Session) mustEnter(name string) *database {
	db := s.engine.mustFindDatabase(name)
	if db.offline.Load() {
		panic(sqlerr.Batch(942, "Database '%s' cannot be opened because it is offline.", db.name).Level(14, 4))
	}
	if !db.admits(s.login) {
		panic(sqlerr.Batch(916, "The server principal \"%s\" is not able to access the database \"%s\" under the current security context.", s.login, db.name).Level(14, 1))
	}
	return db
}

func (s *Session) use(name string) {
	const azureSQLDatabase = 5
	if s.engine.config.EngineEdition == azureSQLDatabase && fold(name) != fold(s.db.name) {
		panic(sqlerr.Batch(40508, "USE statement is not supported to switch between databases. Use a new connection to connect to a different database."))
	}
	db := s.mustEnter(name)
	if s.nesting == 0 {
		s.out.DatabaseChanged(db.name, s.db.name)
		s.out.Message(sqlerr.Statement(5701, "Changed database context to '%s'.", db.name).Level(0, 1))
	}
	s.enter(db)
}

func (s *Session) createDatabase(node *ast.CreateDatabaseStatement) {
	if len(node.Options) > 0 {
		panic(sqlerr.Unmodelled("the options of CREATE DATABASE"))
	}
	collation := sqltype.DefaultCollation
	if node.Collation != nil {
		collation = sqltype.CollationNamed(node.Collation.Value)
	}
	s.engine.addDatabase(node.DatabaseName.Value, collation)
}

func (e *Engine) addDatabase(name string, collation *sqltype.Collation) *database {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.databases[fold(name)] != nil {
		panic(sqlerr.Statement(1801, "Database '%s' already exists. Choose a different database name.", name).Level(16, 3))
	}
	e.databases[fold(name)] = newDatabase(e, name, collation)
	return e.databases[fold(name)]
}

func (s *Session) dropDatabases(node *ast.DropDatabaseStatement) {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, name := range identifierValues(node.Databases) {
		db := e.databases[fold(name)]
		if db == nil && !node.IsIfExists || fold(name) == "master" {
			panic(sqlerr.Statement(3701, "Cannot drop the database '%s', because it does not exist or you do not have permission.", name).Level(11, 1))
		}
		for other := range e.sessions {
			if other.place.Load() == db {
				panic(sqlerr.Statement(3702, "Cannot drop database \"%s\" because it is currently in use.", name).Level(16, 4))
			}
		}
		delete(e.databases, fold(name))
	}
}

func (s *Session) alterDatabase(node *ast.AlterDatabaseSetStatement) {
	db := s.db
	if !node.UseCurrent {
		db = s.engine.mustFindDatabase(node.DatabaseName.Value)
	}
	for _, option := range node.Options {
		simple, _ := option.(*ast.SimpleDatabaseOption)
		toggle, _ := option.(*ast.OnOffDatabaseOption)
		switch {
		case simple != nil && (simple.OptionKind == "ReadOnly" || simple.OptionKind == "ReadWrite"):
			db.readOnly.Store(simple.OptionKind == "ReadOnly")
		case simple != nil && (simple.OptionKind == "SingleUser" || simple.OptionKind == "MultiUser"):
			db.singleUser.Store(simple.OptionKind == "SingleUser")
		case simple != nil && (simple.OptionKind == "Offline" || simple.OptionKind == "Online"):
			db.offline.Store(simple.OptionKind == "Offline")
		case toggle != nil && toggle.OptionKind == "AllowSnapshotIsolation":
			db.allowSnapshot.Store(toggle.OptionState == "On")
		default:
			panic(sqlerr.Unmodelled("this option of ALTER DATABASE"))
		}
	}
	if node.Termination != nil && node.Termination.ImmediateRollback {
		s.engine.disconnectOthers(db, s)
	}
}

type backup struct {
	databaseName string
	contents     *contents
	capture      *captureState
	lastLSN      lsn
	log          []logRecord
	rowVersion   int64
}

func (c *compiler) devicePath(devices []*ast.DeviceInfo) string {
	if len(devices) != 1 {
		panic(sqlerr.Unmodelled("a backup on other than one device"))
	}
	return c.text(devices[0].PhysicalDevice)
}

func (c *compiler) backUp(node *ast.BackupDatabaseStatement) {
	for _, option := range node.Options {
		plain, ok := option.(*ast.BackupOption)
		if !ok || !slices.Contains([]string{"Init", "Format", "CopyOnly", "Compression", "Checksum", "Stats", "Name"}, plain.OptionKind) {
			panic(sqlerr.Unmodelled("this option of BACKUP"))
		}
	}
	db, path := c.engine.mustFindDatabase(c.nameOrValue(node.DatabaseName)), c.devicePath(node.Devices)
	db.mu.Lock()
	saved := &backup{db.name, db.contents.Load(), db.capture.Load(), db.lastLSN, slices.Clone(db.log), db.rowVersion.Load()}
	db.mu.Unlock()
	c.engine.mu.Lock()
	defer c.engine.mu.Unlock()
	c.engine.backups[path] = saved
}

func keepsCapture(options []ast.RestoreOption) (keep bool) {
	for _, option := range options {
		kind := "Move"
		switch o := option.(type) {
		case *ast.SimpleRestoreOption:
			kind = o.OptionKind
		case *ast.GeneralSetCommandRestoreOption:
			kind = o.OptionKind
		case *ast.MoveRestoreOption:
		default:
			panic(unmodelledNode(option))
		}
		if !slices.Contains([]string{"replace", "recovery", "move", "stats", "keep_cdc"}, fold(kind)) {
			panic(sqlerr.Unmodelled("the RESTORE option %s", kind))
		}
		keep = keep || fold(kind) == "keep_cdc"
	}
	return keep
}

func (c *compiler) restore(node *ast.RestoreStatement) {
	if node.Kind != "Database" {
		panic(sqlerr.Unmodelled("RESTORE %s", node.Kind))
	}
	name, path, keep := c.nameOrValue(node.DatabaseName), c.devicePath(node.Devices), keepsCapture(node.Options)
	c.engine.mu.Lock()
	saved := c.engine.backups[path]
	c.engine.mu.Unlock()
	db := c.engine.findDatabase(name)
	switch {
	case saved == nil:
		panic(sqlerr.Statement(3201, "Cannot open backup device '%s'.", path).Level(16, 2))
	case db == c.db:
		panic(sqlerr.Statement(3102, "RESTORE cannot process database '%s' because it is in use by this session. "+
			"It is recommended that the master database be used when performing this operation.", name))
	case db == nil:
		db = c.engine.addDatabase(name, saved.contents.catalog.collation)
	}

	c.engine.disconnectOthers(db, c.Session)
	c.takeWriteLock(db)
	defer func() { <-db.writeLock }()
	db.mu.Lock()
	defer db.mu.Unlock()
	db.contents.Store(saved.contents)
	db.lastLSN, db.log = saved.lastLSN, slices.Clone(saved.log)
	db.rowVersion.Store(saved.rowVersion)
	db.fork, db.scans = newGUID(), nil
	db.singleUser.Store(false)
	if keep || fold(name) == fold(saved.databaseName) {
		db.capture.Store(saved.capture.restored())
	} else {
		db.disableCapture()
	}
	// A client that came back at once has seen the old history.
	c.engine.disconnectOthers(db, c.Session)
}

func (c *compiler) createLogin(node *ast.CreateLoginStatement) {
	source, ok := node.Source.(*ast.PasswordCreateLoginSource)
	if !ok {
		panic(sqlerr.Unmodelled("logins without a password"))
	}
	for _, option := range source.Options {
		if _, isPolicy := option.(*ast.OnOffPrincipalOption); !isPolicy {
			panic(sqlerr.Unmodelled("this option of CREATE LOGIN"))
		}
	}
	if _, exists := c.engine.findLogin(node.Name.Value); exists {
		panic(sqlerr.Statement(15025, "The server principal '%s' already exists.", node.Name.Value))
	}
	c.engine.setLogin(login{node.Name.Value, c.password(source.Password)})
}

func (c *compiler) alterLogin(node *ast.AlterLoginOptionsStatement) {
	account := c.engine.mustFindLogin(node.Name.Value)
	for _, option := range node.Options {
		password, ok := option.(*ast.PasswordAlterPrincipalOption)
		if !ok {
			panic(sqlerr.Unmodelled("this option of ALTER LOGIN"))
		}
		account.password = c.password(password.Password)
	}
	c.engine.setLogin(account)
}

func (e *Engine) mustFindLogin(name string) login {
	account, exists := e.findLogin(name)
	if !exists {
		panic(sqlerr.Statement(15007, "'%s' is not a valid login or you do not have permission.", name))
	}
	return account
}

func (e *Engine) setLogin(account login) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.logins[fold(account.name)] = account
}

func (s *Session) dropLogin(name string) {
	s.engine.mustFindLogin(name)
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	delete(s.engine.logins, fold(name))
}

// password undoes the doubling of quotes, which teesql leaves in this one kind of literal.
func (c *compiler) password(literal ast.ScalarExpression) string {
	return strings.ReplaceAll(c.text(literal), "''", "'")
}
