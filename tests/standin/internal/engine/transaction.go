package engine

import (
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

type transaction struct {
	id    uint64
	name  string
	depth int
	began time.Time
	ended chan struct{}

	// These are set from the first write on, when the transaction holds the database's write lock.
	db            *database
	contents      *contents
	changes       []change
	droppedTables []int32

	// snapshot is what a SNAPSHOT transaction saw first.
	snapshot *view

	mu     sync.Mutex
	locked map[lockedRow]struct{}
}

// lockedRow is a committed row that an open transaction has changed or deleted.
type lockedRow struct {
	table  int32
	number sqltype.Value
}

// view is what one statement reads.
type view struct {
	contents *contents
	capture  *captureState
}

// refreshView moves the session on to the newest committed state, or to its own uncommitted one.
func (s *Session) refreshView() {
	clear(s.windows)
	clear(s.viewRows)
	s.view = view{s.db.contents.Load(), s.db.capture.Load()}
	switch tx := s.tx; {
	case tx == nil:
	case tx.db == s.db:
		s.contents = tx.contents
	case tx.snapshot != nil:
		s.view = *tx.snapshot
	}
}

// noteRead fixes the view of a SNAPSHOT transaction, which happens at its first read and not at BEGIN.
func (s *Session) noteRead() {
	if s.options.isolation != snapshotIsolation {
		return
	}
	if !s.db.allowSnapshot.Load() {
		panic(sqlerr.Transaction(3952, "Snapshot isolation transaction failed accessing database '%s' because snapshot isolation "+
			"is not allowed in this database. Use ALTER DATABASE to allow snapshot isolation.", s.db.name))
	}
	if s.tx != nil && s.tx.snapshot == nil {
		s.tx.snapshot = &view{s.contents, s.capture}
	}
}

func (s *Session) newTransaction() *transaction {
	return &transaction{began: s.engine.logNow(), ended: make(chan struct{})}
}

func (s *Session) begin(name string) {
	if s.tx == nil {
		s.tx = s.newTransaction()
		s.tx.id, s.tx.name = uint64(s.engine.lastID.Add(1)), name
		s.out.TransactionBegan(s.tx.id)
	}
	s.tx.depth++
}

func (s *Session) commit() {
	if s.tx == nil {
		panic(sqlerr.Statement(3902, "The COMMIT TRANSACTION request has no corresponding BEGIN TRANSACTION."))
	}
	if s.tx.depth--; s.tx.depth == 0 {
		s.tx.publish()
		s.endTransaction(true)
	}
}

func (s *Session) rollback(name string) {
	if s.tx == nil {
		panic(sqlerr.Statement(3903, "The ROLLBACK TRANSACTION request has no corresponding BEGIN TRANSACTION."))
	}
	if name != "" && name != s.tx.name {
		panic(sqlerr.Statement(6401, "Cannot roll back %s. No transaction or savepoint of that name was found.", name))
	}
	s.endTransaction(false)
}

func (s *Session) endTransaction(committed bool) {
	if s.tx != nil {
		s.out.TransactionEnded(s.tx.id, committed)
		s.releaseAppLocks(func(l *appLock) bool { return l.untilTransactionEnds })
		s.tx.release()
		s.tx = nil
	}
}

// write runs f as the database's only writer, and commits unless the session has a transaction open.
func (s *Session) write(f func(tx *transaction)) {
	if s.db.readOnly.Load() {
		panic(sqlerr.Batch(3906, "Failed to update database \"%s\" because the database is read-only.", s.db.name))
	}
	tx := s.tx
	if tx == nil {
		tx = s.newTransaction()
		defer tx.release()
	}
	switch tx.db {
	case nil:
		s.takeWriteLock(s.db)
		tx.db, tx.contents = s.db, s.db.contents.Load()
		s.db.writer.Store(s.tx)
	case s.db:
	default:
		panic(sqlerr.Unmodelled("a transaction that writes to two databases"))
	}
	s.view = view{tx.contents, s.db.capture.Load()}
	f(tx)
	if s.tx == nil {
		tx.publish()
	}
}

func (s *Session) takeWriteLock(db *database) {
	select {
	case db.writeLock <- struct{}{}:
		return
	default:
	}
	select {
	case db.writeLock <- struct{}{}:
	case <-s.lockDeadline():
		panic(lockTimedOut())
	case <-s.ctx.Done():
		panic(errCancelled)
	}
}

func (s *Session) lockDeadline() <-chan time.Time {
	if s.options.lockTimeout < 0 {
		return nil
	}
	return time.After(s.options.lockTimeout)
}

func lockTimedOut() *sqlerr.Error {
	return sqlerr.Statement(1222, "Lock request time out period exceeded.").Level(16, 51)
}

// rowLockWaiter makes a reader wait at each row that another session's open transaction has changed.
func (s *Session) rowLockWaiter(t *table) func(sqltype.Row) bool {
	writer := s.db.writer.Load()
	if writer == nil || writer == s.tx || s.options.isolation == readUncommitted || s.options.isolation == snapshotIsolation {
		return nil
	}
	return func(row sqltype.Row) bool {
		if writer.holds(lockedRow{t.id, row.At(slotRowNumber)}) {
			select {
			case <-writer.ended:
			case <-s.lockDeadline():
				panic(lockTimedOut())
			case <-s.ctx.Done():
				panic(errCancelled)
			}
		}
		return true
	}
}

func (tx *transaction) holds(row lockedRow) bool {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	_, held := tx.locked[row]
	return held
}

func (tx *transaction) lock(t *table, rows []sqltype.Row) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.locked == nil {
		tx.locked = map[lockedRow]struct{}{}
	}
	for _, row := range rows {
		tx.locked[lockedRow{t.id, row.At(slotRowNumber)}] = struct{}{}
	}
}

// save ends a statement that changed a table.
func (tx *transaction) save(editor *tableEditor, changes change) {
	tx.contents = tx.contents.clone()
	tx.contents.rows[editor.table.number()] = editor.finish()
	tx.record(editor.table, changes)
}

func (tx *transaction) record(t *table, changes change) {
	if len(tx.db.capture.Load().byTable[t.id]) > 0 {
		changes.table = t.id
		tx.changes = append(tx.changes, changes)
	}
}

func (tx *transaction) publish() {
	db := tx.db
	if db == nil {
		return
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	db.contents.Store(tx.contents)
	db.appendToLog(tx)
	for _, id := range tx.droppedTables {
		db.removeInstances(func(x *instance) bool { return x.sourceID == id })
	}
}

func (tx *transaction) release() {
	tx.mu.Lock()
	tx.locked = nil
	tx.mu.Unlock()
	if tx.db != nil {
		tx.db.writer.Store(nil)
		<-tx.db.writeLock
	}
	close(tx.ended)
}
