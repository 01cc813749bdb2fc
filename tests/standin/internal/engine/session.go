package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/store"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/syntax"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/tds"
)

// errCancelled unwinds a request after an attention. The client is not sent it.
var errCancelled = sqlerr.Batch(0, "cancelled")

// Session is one client's state. It is not safe for concurrent use.
type Session struct {
	view
	engine     *Engine
	id         int32
	login      string
	counters   *counters
	out        *tds.Response
	disconnect func()

	db, home *database
	place    atomic.Pointer[database] // db, for other sessions to read
	tx       *transaction
	options  options
	batches  map[batchKey]*batch
	appLocks []*appLock
	rowDue   time.Time

	// prepared is by handle.
	prepared   map[int64]batchKey
	lastHandle int64

	// These are worked out once for each catalog.
	knownIdentities []string
	identitiesIn    *catalog
	knownViews      map[*table]store.Index
	knownObjects    []*table
	viewsIn         catalogs
	// countedIn is the state whose row counts knownViews has.
	countedIn view

	// These last for one statement.
	viewRows map[*table]store.Index
	windows  map[functionCall]*window

	rowCount     int64
	lastError    int32
	lastIdentity expr

	// These last for one request.
	ctx          context.Context
	nesting      int
	abandoned    bool
	disconnected bool
	examined     int64
}

// Connect logs a client in and writes the reply. It returns nil if the login failed.
// The engine calls disconnect to drop the connection.
func (e *Engine) Connect(request tds.Login, out *tds.Response, disconnect func()) *Session {
	refuse := func() {
		out.Message(sqlerr.Batch(18456, "Login failed for user '%s'.", request.User).Level(14, 1))
		out.Done(tds.Done{Token: tds.DoneInBatch, Status: tds.StatusError})
	}
	account, known := e.findLogin(request.User)
	if !known || account.password != request.Password {
		refuse()
		return nil
	}
	if request.Database == "" {
		request.Database = "master"
	}
	db := e.findDatabase(request.Database)
	if db == nil || !db.admits(account.name) {
		out.Message(sqlerr.Batch(4060, "Cannot open database \"%s\" requested by the login. The login failed.", request.Database).Level(11, 1))
		refuse()
		return nil
	}

	s := e.newSession(db, account.name)
	s.out, s.disconnect = out, disconnect
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.counters[s.login] == nil {
		e.counters[s.login] = &counters{}
	}
	s.counters, e.sessions[s] = e.counters[s.login], struct{}{}
	out.LoginAccepted(db.name)
	return s
}

func (e *Engine) newSession(db *database, login string) *Session {
	s := &Session{
		engine: e, id: 50 + e.lastID.Add(1)%30000, login: login, home: db, options: defaultOptions,
		batches: map[batchKey]*batch{}, windows: map[functionCall]*window{}, viewRows: map[*table]store.Index{},
		ctx: context.Background(), lastIdentity: constant(intType, sqltype.Null),
	}
	s.enter(db)
	return s
}

func (s *Session) enter(db *database) {
	s.db = db
	s.place.Store(db)
	s.refreshView()
}

// Login is the name that the client logged in with.
func (s *Session) Login() string { return s.login }

// Close rolls back and gives up the session's locks.
func (s *Session) Close() {
	s.releaseAll()
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	delete(s.engine.sessions, s)
}

func (s *Session) releaseAll() {
	s.endTransaction(false)
	s.releaseAppLocks(func(*appLock) bool { return true })
}

// Execute runs a request, or fails it with fault if that is not nil. It writes the reply without
// finishing it, and tells whether the connection is to stay open.
func (s *Session) Execute(ctx context.Context, request tds.Request, fault *sqlerr.Error) (stayOpen bool) {
	s.ctx, s.nesting, s.abandoned = ctx, 0, false
	s.counters.requests.Add(1)
	defer clear(s.windows) // an idle connection should not hold a large result
	defer func() {
		// A defect here should fail the test that met it, with a message, and not end the whole process.
		if r := recover(); r != nil {
			s.fail(sqlerr.Transaction(50000, "The stand-in failed: %v", r))
			stayOpen = true
		}
	}()
	if request.Reset {
		s.reset()
	}
	s.attempt(func() {
		if fault != nil {
			panic(fault)
		}
		s.dispatchRequest(request)
	})
	return !s.disconnected
}

// reset keeps the isolation level, as the server does.
func (s *Session) reset() {
	s.releaseAll()
	clear(s.prepared)
	isolation := s.options.isolation
	s.options = defaultOptions
	s.options.isolation = isolation
	s.enter(s.home)
	s.out.ConnectionReset()
}

func (s *Session) dispatchRequest(request tds.Request) {
	s.refreshView()
	switch request.Kind {
	case tds.Batch:
		s.runBatch(request.Text, "", nil)
		return
	case tds.Call:
		s.remoteCall(syntax.NameParts(request.Text), request.Arguments)
		return
	case tds.Commit:
		s.commit()
	case tds.Rollback:
		s.rollback("")
	case tds.Refused:
		panic(sqlerr.Unmodelled("this request: %s", request.Text))
	}
	if request.Kind == tds.Begin || request.BeginNext {
		if request.Isolation != 0 {
			s.options.isolation = isolation(request.Isolation)
		}
		s.begin("")
	}
}

// attempt runs f and reports the error that it raises, if any. It tells whether the batch goes on.
func (s *Session) attempt(f func()) bool {
	if err := sqlerr.Catch(f); err != nil {
		s.fail(err)
		return err.Reach == sqlerr.EndsStatement && !s.abandoned
	}
	return !s.abandoned
}

func (s *Session) fail(err *sqlerr.Error) {
	s.rowCount, s.lastError = 0, err.Number
	if err.Reach == sqlerr.EndsConnection {
		s.abandoned, s.disconnected = true, true
		return
	}
	if err == errCancelled {
		s.abandoned = true
	} else {
		s.out.Message(err)
	}
	if err.Reach == sqlerr.EndsTransaction || s.options.abortOnError {
		s.abandoned = true
		s.endTransaction(false)
	}
	s.sendDone(tds.Done{Status: tds.StatusError})
}

// The command numbers of DONE tokens that clients look at.
const (
	commandOther   = 0
	commandIf      = 0xC0
	commandSelect  = 0xC1
	commandInsert  = 0xC3
	commandDelete  = 0xC4
	commandUpdate  = 0xC5
	commandExecute = 0xE0
)

// done ends a statement that counts no rows.
func (s *Session) done(command uint16) {
	s.rowCount, s.lastError = 0, 0
	if !s.options.noCount || s.nesting == 0 {
		s.sendDone(tds.Done{Command: command})
	}
}

// doneCounting ends a statement that counts rows and has sent none.
func (s *Session) doneCounting(command uint16, rows int) {
	if s.options.noCount {
		s.done(command)
	} else {
		s.sendDone(tds.Done{Command: command, Status: tds.StatusCount, Rows: int64(rows)})
	}
	s.rowCount, s.lastError = int64(rows), 0
}

// doneSending ends a result.
func (s *Session) doneSending(rows int) {
	done := tds.Done{Command: commandSelect, Rows: int64(rows)}
	if !s.options.noCount {
		done.Status = tds.StatusCount
	}
	s.sendDone(done)
	s.rowCount, s.lastError = int64(rows), 0
}

func (s *Session) sendDone(done tds.Done) {
	done.Token = tds.DoneInBatch
	if s.nesting > 0 {
		done.Token = tds.DoneInProc
	}
	s.out.Done(done)
}

// examine counts a row that was read, and now and then looks for an attention.
func (s *Session) examine() {
	if s.examined++; s.examined == 256 {
		s.checkIn()
	}
}

func (s *Session) checkIn() {
	s.reportExamined()
	if s.ctx.Err() != nil {
		panic(errCancelled)
	}
}

func (s *Session) reportExamined() {
	if s.examined > 0 {
		s.counters.rowsExamined.Add(s.examined)
		s.examined = 0
	}
}
