// Package engine executes T-SQL over in-memory tables, and captures their changes.
//
// A database's state is immutable and replaced as a whole, so a statement reads a snapshot with no
// lock held. Statements are compiled to closures that belong to one session.
package engine

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// Config fixes how the server behaves.
type Config struct {
	AdminPassword     string
	TimeZone          *time.Location
	NoTimeZoneID      bool
	NullBitsInDeletes bool
	RowsPerSecond     int
	Collation         *sqltype.Collation // of the first database
	LogTimeZone       *time.Location
	EngineEdition     int
	NullStartLSN      bool
	NoIdleMappingRows bool
	NoCommandID       bool
	KeyUpdateSeqvals  Seqvals
	RecoveryStatus    RecoveryStatus
}

// Subject is what a statement reads: a capture instance's changes, or else a user table.
type Subject struct{ Instance, Table string }

// ReadHook runs before each row of a Subject is sent. It returns the fault to inject, or nil.
type ReadHook func(login string, from Subject, row int) *sqlerr.Error

// Usage counts the work done for one login.
type Usage struct {
	Requests, Statements, RowsExamined int64
	OpenConnections                    int
}

type counters struct{ requests, statements, rowsExamined atomic.Int64 }

type login struct{ name, password string }

const adminLogin = "sa"

// Engine is a server without its sockets.
type Engine struct {
	// rewrite is nil until Rewrite is called.
	rewrite atomic.Pointer[func(string) string]

	config      Config
	clockOffset atomic.Int64
	readHook    atomic.Pointer[ReadHook]
	lastID      atomic.Int32

	mu        sync.Mutex
	databases map[string]*database
	logins    map[string]login
	backups   map[string]*backup
	sessions  map[*Session]struct{}
	counters  map[string]*counters
}

// New makes a server that has master and one empty database.
func New(config Config, databaseName string) *Engine {
	e := &Engine{
		config:    config,
		databases: map[string]*database{},
		logins:    map[string]login{adminLogin: {adminLogin, config.AdminPassword}},
		backups:   map[string]*backup{},
		sessions:  map[*Session]struct{}{},
		counters:  map[string]*counters{},
	}
	for name, collation := range map[string]*sqltype.Collation{"master": sqltype.DefaultCollation, databaseName: config.Collation} {
		e.databases[fold(name)] = newDatabase(e, name, collation)
	}
	return e
}

// fold gives the key under which a name is found.
func fold(name string) string { return strings.ToLower(strings.TrimRight(name, " ")) }

func (e *Engine) now() time.Time {
	return time.Now().Add(time.Duration(e.clockOffset.Load())).In(e.config.TimeZone)
}

// logNow is the time on the clock that dates commits.
func (e *Engine) logNow() time.Time { return e.now().In(e.config.LogTimeZone) }

// SetClock makes the clock run on from t.
func (e *Engine) SetClock(t time.Time) { e.clockOffset.Store(int64(time.Until(t))) }

// AdvanceClock moves the clock.
func (e *Engine) AdvanceClock(d time.Duration) { e.clockOffset.Add(int64(d)) }

// OnRead sets the hook, or removes it.
func (e *Engine) OnRead(hook ReadHook) {
	if hook == nil {
		e.readHook.Store(nil)
		return
	}
	e.readHook.Store(&hook)
}

// SetReadOnly makes a database refuse writes, or accept them again.
func (e *Engine) SetReadOnly(databaseName string, readOnly bool) {
	e.mustFindDatabase(databaseName).readOnly.Store(readOnly)
}

// Usage sums the work of the logins that match.
func (e *Engine) Usage(matches func(login string) bool) Usage {
	e.mu.Lock()
	defer e.mu.Unlock()
	var total Usage
	for name, c := range e.counters {
		if matches(name) {
			total.Requests += c.requests.Load()
			total.Statements += c.statements.Load()
			total.RowsExamined += c.rowsExamined.Load()
		}
	}
	for s := range e.sessions {
		if matches(s.login) {
			total.OpenConnections++
		}
	}
	return total
}

// RunCaptureJobs does one scan in each database whose job is running.
func (e *Engine) RunCaptureJobs() {
	for _, db := range e.allDatabases() {
		db.runJob()
	}
}

func (e *Engine) allDatabases() []*database {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Values(e.databases))
}

func (e *Engine) findDatabase(name string) *database {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.databases[fold(name)]
}

func (e *Engine) mustFindDatabase(name string) *database {
	db := e.findDatabase(name)
	if db == nil {
		panic(sqlerr.Batch(911, "Database '%s' does not exist. Make sure that the name is entered correctly.", name))
	}
	return db
}

func (e *Engine) findLogin(name string) (login, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	l, ok := e.logins[fold(name)]
	return l, ok
}

// disconnectOthers drops every connection to a database except one.
func (e *Engine) disconnectOthers(db *database, keep *Session) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for s := range e.sessions {
		if s != keep && s.place.Load() == db {
			delete(e.sessions, s)
			s.disconnect()
		}
	}
}
