package sqlserver

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"strings"
	"sync"
	"time"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

const (
	sharedControlConnections = 8
	sharedSideConnections    = 8
	// keptConnections is how many side connections stay open while idle, and how many for reads.
	keptConnections = 4
)

// Shared is one set of connections for many databases of a server. A request borrows
// one and enters its database with USE. All locks share one session, and all idle polls one request.
type Shared struct {
	server                 *Server
	control, side, readers *sql.DB
	locks                  *sharedLocks
	polls                  *sharedPolls
	hangUp                 context.CancelFunc
	workers                sync.WaitGroup
}

// Share returns connections that last until Close. pollInterval is the time between two polls of the idle databases,
// and quietInterval that for those of them that have been idle for long.
func (s *Server) Share(pollInterval, quietInterval time.Duration) *Shared {
	ctx, hangUp := context.WithCancel(context.Background())
	own := s.Client(ctx, 1)
	shared := &Shared{
		server: s, hangUp: hangUp, locks: newSharedLocks(own.side), polls: newSharedPolls(own.readers, pollInterval, quietInterval),
		control: s.open(ctx, sharedControlConnections, sharedControlConnections),
		side:    s.open(ctx, sharedSideConnections, keptConnections),
		// A read can wait for the output. With a limit here, a few databases whose delivery is blocked would halt the others.
		readers: s.open(ctx, 0, keptConnections),
	}
	context.AfterFunc(ctx, own.Close)
	shared.workers.Go(func() { shared.locks.run(ctx) })
	shared.workers.Go(func() { shared.polls.run(ctx) })
	return shared
}

// In is Server.In on the shared connections.
func (s *Shared) In(database string) *Server {
	other := s.server.In(database)
	other.shared = s
	return other
}

// Close gives up the locks and the connections.
func (s *Shared) Close() {
	s.hangUp()
	s.workers.Wait()
	_, _, _ = s.control.Close(), s.side.Close(), s.readers.Close()
}

// loan is how much of a shared pool one client may use, and for how long.
type loan struct {
	lifetime context.Context
	slots    chan struct{}
}

// lend returns one client's pools.
func (s *Shared) lend(ctx context.Context, server *Server, readerCount int) (control, side, readers pool) {
	borrow := func(db *sql.DB, size int) pool {
		return pool{db: db, server: server, loan: &loan{ctx, make(chan struct{}, size)}}
	}
	return borrow(s.control, controlConnections), borrow(s.side, sideConnections), borrow(s.readers, readerCount)
}

// lendShared lends a connection that is in the client's database, and cuts it if the client ends meanwhile.
func (p pool) lendShared(ctx context.Context, use func(connection) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.loan.lifetime, cancel)()
	select {
	case p.loan.slots <- struct{}{}:
		defer func() { <-p.loan.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}

	// An idle connection is killed along with the last database that it was in, which is no fault of this one.
	for tries := 0; ; tries++ {
		wasDead := false
		err := p.lendAny(ctx, func(conn connection) error {
			defer context.AfterFunc(p.loan.lifetime, conn.hangUp)()
			if err := p.server.enter(ctx, conn.Conn); err != nil {
				wasDead = IsUnavailable(err)
				return err
			}
			return use(conn)
		})
		if !wasDead || tries == sharedControlConnections || ctx.Err() != nil {
			return err
		}
	}
}

// enter is a request of its own, so that the next is compiled and cached just as on a connection to that database.
func (s *Server) enter(ctx context.Context, conn *mssql.Conn) error {
	err := query(ctx, conn, "USE "+QuoteName(s.config.Database)+";", nil, func(*reply) error { return nil })
	if wasAnswered(err) {
		return s.cannotEnter(err)
	}
	return err
}

func (s *Server) cannotEnter(cause error) error {
	return stop.Faultf("cannot open the database %q: %v. Check that it is online, and that the login has a user there: CREATE USER %[3]s FOR LOGIN %[3]s;",
		s.config.Database, cause, QuoteName(s.config.User))
}

// wasAnswered tells an error that the server has sent from a failure of the connection.
func wasAnswered(err error) bool {
	if unavailable, ok := errors.AsType[*Unavailable](err); ok {
		return unavailable.answered
	}
	_, refused := errors.AsType[statementError](err)
	return refused
}

// question is T-SQL for one database, which returns one row and can safely be repeated.
type question struct {
	database, text string
	// One of these is called, unless the connection fails.
	answer  func(*reply)
	refused func(error)
}

// askAll asks in one request. If the server refuses that, it asks in halves to find whose fault it is.
// It returns an error only if the connection has failed.
func askAll(ctx context.Context, conn *mssql.Conn, questions []question) error {
	if len(questions) == 0 {
		return nil
	}
	var text strings.Builder
	// One database's locks must not hold up the rest.
	text.WriteString("SET NOCOUNT ON; SET LOCK_TIMEOUT 0;\n")
	for _, q := range questions {
		text.WriteString("EXEC " + QuoteName(q.database) + ".sys.sp_executesql " + QuoteText(q.text) + ";\n")
	}
	// After an error the rows may be out of step with the questions, so none is believed before the end.
	var rows [][]driver.Value
	err := query(ctx, conn, text.String(), nil, func(r *reply) error {
		for i := range questions {
			if i > 0 {
				r.needSet()
			}
			r.needRow()
			rows = append(rows, append([]driver.Value(nil), r.values...))
		}
		return nil
	})
	switch {
	case err == nil:
		for i, q := range questions {
			q.answer(&reply{values: rows[i]})
		}
		return nil
	case !wasAnswered(err):
		return err
	case len(questions) == 1:
		questions[0].refused(err)
		return nil
	}
	half := len(questions) / 2
	if err := askAll(ctx, conn, questions[:half]); err != nil {
		return err
	}
	return askAll(ctx, conn, questions[half:])
}
