package engine

import (
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// appLock is one session's hold on a resource, from sp_getapplock.
type appLock struct {
	db                   *database
	resource             string
	exclusive            bool // guarded by db.mu. Once set it stays until the last release, as on the server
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

func isExclusiveMode(mode string) bool {
	if fold(mode) != "exclusive" && fold(mode) != "shared" {
		panic(sqlerr.Unmodelled("the lock mode %s", mode))
	}
	return fold(mode) == "exclusive"
}

func (s *Session) getAppLock(in *invocation) {
	const grantedAfterWait, timedOut, badCall = 1, -1, -999
	exclusive, forTransaction := isExclusiveMode(in.text("@LockMode")), fold(in.text("@LockOwner")) != "session"
	if forTransaction && s.tx == nil {
		in.status = badCall
		return
	}
	wanted := s.heldAppLock(in.text("@Resource"))
	if wanted == nil {
		wanted = &appLock{db: s.db, resource: in.text("@Resource"), untilTransactionEnds: forTransaction, released: make(chan struct{})}
	}
	if timeout := in.value("@LockTimeout"); timeout != sqltype.Null {
		s.options.lockTimeout = time.Duration(timeout.Int()) * time.Millisecond // reverts with the procedure
	}
	deadline := s.lockDeadline()
	for other := s.db.tryAppLock(wanted, exclusive); other != nil; other = s.db.tryAppLock(wanted, exclusive) {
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
	wanted.depth++
	if wanted.depth == 1 {
		s.appLocks = append(s.appLocks, wanted)
	}
}

// blocker finds another session's lock that is in the way of one, or gives nil. It needs mu held.
func (db *database) blocker(resource string, own *appLock, exclusive bool) *appLock {
	for _, other := range db.appLocks[resource] {
		if other != own && (exclusive || other.exclusive) {
			return other
		}
	}
	return nil
}

// tryAppLock takes or strengthens a lock, or returns the one in its way.
func (db *database) tryAppLock(wanted *appLock, exclusive bool) *appLock {
	db.mu.Lock()
	defer db.mu.Unlock()
	if other := db.blocker(wanted.resource, wanted, exclusive); other != nil {
		return other
	}
	if wanted.depth == 0 {
		db.appLocks[wanted.resource] = append(db.appLocks[wanted.resource], wanted)
	}
	wanted.exclusive = wanted.exclusive || exclusive
	return nil
}

// appLockTest is APPLOCK_TEST(principal, resource, mode, owner).
func appLockTest(s *Session, args []sqltype.Value) sqltype.Value {
	resource, exclusive := textOf(args[1]), isExclusiveMode(textOf(args[2]))
	if fold(textOf(args[3])) != "session" && s.tx == nil {
		panic(sqlerr.Statement(3918, "The statement or function must be executed in the context of a user transaction."))
	}
	s.db.mu.Lock()
	defer s.db.mu.Unlock()
	return flag(sqltype.SmallInt, s.db.blocker(resource, s.heldAppLock(resource), exclusive) == nil)
}

// appLockMode is APPLOCK_MODE(principal, resource, owner).
func appLockMode(s *Session, args []sqltype.Value) sqltype.Value {
	switch held := s.heldAppLock(textOf(args[1])); {
	case held == nil:
		return sqltype.FromString("NoLock")
	case held.exclusive:
		return sqltype.FromString("Exclusive")
	}
	return sqltype.FromString("Shared")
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
		l.db.appLocks[l.resource] = slices.DeleteFunc(l.db.appLocks[l.resource], func(other *appLock) bool { return other == l })
		close(l.released)
		return true
	})
}
