package engine

import (
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// appLock is an exclusive lock from sp_getapplock.
type appLock struct {
	db                   *database
	resource             string
	depth                int
	untilTransactionEnds bool
	released             chan struct{}
}

func (s *Session) heldAppLock(resource string) *appLock {
	for _, l := range s.appLocks {
		if l.db == s.db && l.resource == resource {
			return l
		}
	}
	return nil
}

func (s *Session) getAppLock(in *invocation) {
	const grantedAfterWait, timedOut, badCall = 1, -1, -999
	if fold(in.text("@LockMode")) != "exclusive" {
		panic(sqlerr.Unmodelled("application locks that are not exclusive"))
	}
	wanted := &appLock{s.db, in.text("@Resource"), 1, fold(in.text("@LockOwner")) != "session", make(chan struct{})}
	if wanted.untilTransactionEnds && s.tx == nil {
		in.status = badCall
		return
	}
	if held := s.heldAppLock(wanted.resource); held != nil {
		held.depth++
		return
	}
	if timeout := in.value("@LockTimeout"); timeout != sqltype.Null {
		s.options.lockTimeout = time.Duration(timeout.Int()) * time.Millisecond // reverts with the procedure
	}
	deadline := s.lockDeadline()
	for other := s.db.tryAppLock(wanted); other != nil; other = s.db.tryAppLock(wanted) {
		select {
		case <-other.released:
			in.status = grantedAfterWait
		case <-deadline:
			in.status = timedOut
			return
		case <-s.ctx.Done():
			panic(errCancelled)
		}
	}
	s.appLocks = append(s.appLocks, wanted)
}

// tryAppLock takes a lock, or returns the one in its way.
func (db *database) tryAppLock(wanted *appLock) *appLock {
	db.mu.Lock()
	defer db.mu.Unlock()
	other := db.appLocks[wanted.resource]
	if other == nil {
		db.appLocks[wanted.resource] = wanted
	}
	return other
}

func (s *Session) releaseAppLock(in *invocation) {
	held := s.heldAppLock(in.text("@Resource"))
	if held == nil {
		panic(sqlerr.Statement(1223, "Cannot release the application lock '%s' because it is not currently held.", in.text("@Resource")))
	}
	held.depth--
	s.releaseAppLocks(func(l *appLock) bool { return l.depth == 0 })
}

func (s *Session) releaseAppLocks(matches func(*appLock) bool) {
	s.appLocks = slices.DeleteFunc(s.appLocks, func(l *appLock) bool {
		if !matches(l) {
			return false
		}
		l.db.mu.Lock()
		defer l.db.mu.Unlock()
		delete(l.db.appLocks, l.resource)
		close(l.released)
		return true
	})
}
