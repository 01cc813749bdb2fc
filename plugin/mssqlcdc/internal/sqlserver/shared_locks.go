package sqlserver

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
)

const (
	// lockWait gives the server time to notice that a previous holder has gone.
	lockWait = 2 * time.Second
	// lockGap lets the locks that are wanted at about the same time share a request.
	lockGap = 20 * time.Millisecond
)

// sharedLocks holds the locks of many databases in one session. Each lies in its own database, as an unshared one does.
type sharedLocks struct {
	pool pool
	// changed is signalled when a lock is wanted or given up.
	changed chan struct{}

	// mu guards the following.
	mu              sync.Mutex
	wanted, givenUp []*sharedLock
}

type sharedLock struct {
	Lock
	server *Server
	since  time.Time
	// confirmed holds the newest confirmation, and failed the error that ends the lock.
	confirmed chan Confirmation
	failed    chan error
	// These belong to the goroutine of sharedLocks.run.
	held, others bool
}

func newSharedLocks(p pool) *sharedLocks {
	return &sharedLocks{pool: p, changed: make(chan struct{}, 1)}
}

// with is Client.WithLock.
func (s *sharedLocks) with(ctx context.Context, server *Server, lock Lock, confirmed func(Confirmation) error) error {
	l := &sharedLock{Lock: lock, server: server, since: time.Now(), confirmed: make(chan Confirmation, 1), failed: make(chan error, 1)}
	s.change(func() { s.wanted = append(s.wanted, l) })
	defer s.end(l, nil)
	for {
		select {
		case confirmation := <-l.confirmed:
			if err := confirmed(confirmation); err != nil {
				return err
			}
		case err := <-l.failed:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *sharedLocks) change(apply func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// end has a lock given up, and tells its holder why. Only the first call counts.
func (s *sharedLocks) end(l *sharedLock, why error) {
	s.change(func() {
		if i := slices.Index(s.wanted, l); i >= 0 {
			s.wanted, s.givenUp = slices.Delete(s.wanted, i, i+1), append(s.givenUp, l)
			l.failed <- why
		}
	})
}

// take returns the work for one request.
func (s *sharedLocks) take() (wanted, givenUp []*sharedLock) {
	s.mu.Lock()
	defer s.mu.Unlock()
	givenUp, s.givenUp = s.givenUp, nil
	return slices.Clone(s.wanted), givenUp
}

func (s *sharedLocks) run(ctx context.Context) {
	for ctx.Err() == nil {
		// What has been given up went with the last session.
		if wanted, _ := s.take(); len(wanted) == 0 {
			s.pause(ctx, LockPulse)
			continue
		}
		err := s.pool.lend(ctx, func(conn connection) error {
			defer conn.hangUp() // no lock may outlast this
			return s.keep(ctx, conn.Conn)
		})
		wanted, _ := s.take()
		for _, l := range wanted {
			s.end(l, err)
		}
	}
}

func (s *sharedLocks) pause(ctx context.Context, longest time.Duration) {
	select {
	case <-s.changed:
		_ = retry.Sleep(ctx, lockGap) // the caller sees the end of ctx
	case <-time.After(longest):
	case <-ctx.Done():
	}
}

// keep serves one session, and always returns an error.
func (s *sharedLocks) keep(ctx context.Context, conn *mssql.Conn) error {
	for ctx.Err() == nil {
		asked := time.Now()
		wanted, givenUp := s.take()
		// Releases go first, since a lock of the same name may be wanted again.
		var questions []question
		for _, l := range givenUp {
			if l.held {
				questions = append(questions, l.release())
			}
		}
		for _, l := range wanted {
			questions = append(questions, s.confirm(l, asked))
		}
		if err := askAll(ctx, conn, questions); err != nil {
			return err
		}
		s.pause(ctx, LockPulse-time.Since(asked))
	}
	return ctx.Err()
}

func (l *sharedLock) declare() string {
	return fmt.Sprintf("DECLARE @name nvarchar(255) = %s, @group nvarchar(255) = %s;\n", QuoteText(l.Name), QuoteText(l.Group))
}

// release can be refused only by a database that cannot be entered. Its lock then serves the next reader of this process.
func (l *sharedLock) release() question {
	const text = `IF APPLOCK_MODE('public', @name, 'Session') <> 'NoLock' EXEC sys.sp_releaseapplock @Resource = @name, @LockOwner = 'Session';
IF APPLOCK_MODE('public', @group, 'Session') <> 'NoLock' EXEC sys.sp_releaseapplock @Resource = @group, @LockOwner = 'Session';
SELECT 0;`
	return question{l.server.config.Database, l.declare() + text, func(*reply) {}, func(error) {}}
}

// confirm first tries to take a lock that is not held yet. It never takes one twice, which would need two releases.
func (s *sharedLocks) confirm(l *sharedLock, asked time.Time) question {
	const acquire = `IF APPLOCK_MODE('public', @name, 'Session') = 'NoLock'
	EXEC sys.sp_getapplock @Resource = @name, @LockMode = 'Exclusive', @LockOwner = 'Session', @LockTimeout = 0;
IF APPLOCK_MODE('public', @name, 'Session') = 'Exclusive' AND APPLOCK_MODE('public', @group, 'Session') = 'NoLock'
	EXEC sys.sp_getapplock @Resource = @group, @LockMode = 'Shared', @LockOwner = 'Session', @LockTimeout = 0;
SELECT APPLOCK_MODE('public', @name, 'Session'), SYSDATETIMEOFFSET(), APPLOCK_TEST('public', @group, 'Exclusive', 'Session');`
	text := l.declare() + acquire
	if l.held {
		text = "SELECT APPLOCK_MODE('public', " + QuoteText(l.Name) + ", 'Session'), SYSDATETIMEOFFSET();"
	}
	answer := func(r *reply) {
		switch {
		case field[string](r, 0) == "Exclusive":
			if !l.held {
				l.held, l.others = true, field[int64](r, 2) == 0
			}
			select {
			case <-l.confirmed: // this one is newer
			default:
			}
			l.confirmed <- Confirmation{Asked: asked, Now: field[time.Time](r, 1), Others: l.others}
		case l.held, asked.Sub(l.since) >= lockWait:
			s.end(l, ErrLocked)
		}
	}
	refused := func(err error) {
		// A lock that goes unconfirmed for long stops counting by itself.
		if !Blocked(err) {
			s.end(l, l.server.cannotEnter(err))
		}
	}
	return question{l.server.config.Database, text, answer, refused}
}
