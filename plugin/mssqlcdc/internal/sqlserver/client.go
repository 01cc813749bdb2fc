// Package sqlserver holds every T-SQL statement that the input sends, and turns
// the driver's errors into ones that say what to do. The statements only read,
// apart from those in manage.go, and are valid from SQL Server 2016 on.
package sqlserver

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	mssql "github.com/microsoft/go-mssqldb"
	"github.com/microsoft/go-mssqldb/azuread"
	_ "github.com/microsoft/go-mssqldb/integratedauth/krb5" // authenticator=krb5; NTLM is built in
	"github.com/microsoft/go-mssqldb/msdsn"
)

// Polling and checks must not queue behind reads, nor either behind what a
// snapshot may wait on for long: finding a chunk's end, and a keyless table's one pass.
const controlConnections, sideConnections = 2, 2

// Server is where to connect to. It outlives its clients.
type Server struct {
	// given are the user's settings, and dsn and config what they come to with our defaults.
	given           map[string]string
	dsn             string
	config          msdsn.Config
	unknownKeywords int
	// Observe, if set, is told how long each poll, page of changes and chunk took.
	Observe func(kind string, took time.Duration)
	// Warnf, if set, is told of a long wait for a lock. Without it, such a wait ends in an error that is Blocked.
	Warnf func(format string, args ...any)

	// shared is nil if the Server's clients have connections of their own.
	shared   *Shared
	patience patience
	// loggedIn is set by the first login. From then on a refused login is taken for a failover.
	loggedIn atomic.Bool
	// brokenHandshakes counts the TLS handshakes that the server has cut short before the first login.
	brokenHandshakes atomic.Int64
	lastWaitWarning  atomic.Pointer[time.Time]
}

// NewServer parses a connection string: the driver's own, or one of ADO.NET, ODBC, JDBC or SQLAlchemy.
func NewServer(dsn string) (*Server, error) {
	given, unknown, err := parseDSN(dsn)
	if err != nil {
		return nil, err
	}
	asGiven, err := msdsn.Parse(formatDSN(given))
	if err != nil {
		return nil, withoutValues(err)
	}
	server := &Server{given: given, unknownKeywords: unknown, dsn: formatDSN(withDefaults(given))}
	server.patience.base = cmp.Or(asGiven.ConnTimeout, defaultPatience)
	if server.config, err = msdsn.Parse(server.dsn); err != nil {
		return nil, withoutValues(err)
	}
	if _, err := azuread.NewConnector(server.dsn); err != nil {
		return nil, fmt.Errorf("fedauth: %w", err)
	}
	return server, nil
}

// Protection tells whether rows are encrypted on their way, and whether the server's certificate is checked.
func (s *Server) Protection() (encrypted, verified bool) {
	encrypted = s.config.Encryption == msdsn.EncryptionRequired || s.config.Encryption == msdsn.EncryptionStrict
	return encrypted, encrypted && (!s.config.TrustServerCertificate || s.given[msdsn.ServerCertificate] != "")
}

func (s *Server) observe(kind string, began time.Time) {
	if s.Observe != nil {
		s.Observe(kind, time.Since(began))
	}
}

// Client is a set of connections that are opened on demand.
type Client struct {
	server                 *Server
	control, side, readers pool
	// These are used by the Client that Gathering returns.
	readGatherer, sideGatherer *gatherer
}

// pool is some of a Client's connections.
type pool struct {
	db     *sql.DB
	server *Server
	// scan is set by scanning.
	scan *scan
	// loan is nil unless db is shared with other clients.
	loan *loan
	// gatherer is set by Gathering.
	gatherer *gatherer
}

// Client returns a client that reads changes on up to `readers` connections.
// All its connections are cut when ctx ends.
func (s *Server) Client(ctx context.Context, readers int) *Client {
	c := &Client{server: s, readGatherer: newGatherer(readers), sideGatherer: newGatherer(readers)}
	if s.shared != nil {
		c.control, c.side, c.readers = s.shared.lend(ctx, s, readers)
		return c
	}
	open := func(size int) pool { return pool{db: s.open(ctx, size, size), server: s} }
	c.control, c.side, c.readers = open(controlConnections), open(sideConnections), open(readers)
	return c
}

// open returns up to `most` connections, or any number for 0. They are cut when ctx ends.
func (s *Server) open(ctx context.Context, most, mostIdle int) *sql.DB {
	db := sql.OpenDB(connector{server: s, lifetime: ctx})
	db.SetMaxOpenConns(most)
	db.SetMaxIdleConns(mostIdle)
	return db
}

// Close releases the connections.
func (c *Client) Close() {
	if c.server.shared != nil {
		return
	}
	_, _, _ = c.control.db.Close(), c.side.db.Close(), c.readers.db.Close()
}

type connector struct {
	server   *Server
	lifetime context.Context
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	// Without fedauth in the string this is the driver's plain connector.
	inner, err := azuread.NewConnector(c.server.dsn)
	if err != nil {
		return nil, &Unavailable{cause: "connection_string: " + withoutValues(err).Error()}
	}
	lifetime, hangUp := context.WithCancel(c.lifetime)
	sockets := &dialer{Dialer: net.Dialer{KeepAlive: c.server.config.KeepAlive}, lifetime: lifetime, patience: &c.server.patience}
	inner.Dialer = sockets
	conn, err := inner.Connect(ctx)
	if err != nil {
		defer hangUp()
		return nil, c.server.explainLogin(err, sockets.networkWorked())
	}
	c.server.loggedIn.Store(true)
	return connection{conn.(*mssql.Conn), lifetime, hangUp, sockets, map[*repeated]int64{}}, nil
}

// connection closes only its socket. The driver's own Close hands its buffer to
// the next connection, while the goroutine of a cancelled query may still use it.
type connection struct {
	*mssql.Conn
	lifetime context.Context
	hangUp   context.CancelFunc
	sockets  *dialer
	// handles are those of the requests that have been prepared on it.
	handles map[*repeated]int64
}

// ResetSession is called before a connection is used again. The driver's own has the server reset the session, which an audit
// records as a logout and a login, and which drops the handles. No request leaves anything behind that the next does not set itself.
func (c connection) ResetSession(context.Context) error {
	if !c.IsValid() || c.lifetime.Err() != nil {
		return driver.ErrBadConn
	}
	return nil
}

func (c connection) Close() error {
	c.hangUp()
	return nil
}

func (connector) Driver() driver.Driver { return &mssql.Driver{} }

// lend lends one of the driver's connections. database/sql would copy and convert every value.
func (p pool) lend(ctx context.Context, use func(connection) error) error {
	if p.loan != nil {
		return p.lendShared(ctx, use)
	}
	return p.lendAny(ctx, use)
}

// lendAny does not mind which database the connection is in.
func (p pool) lendAny(ctx context.Context, use func(connection) error) error {
	conn, err := p.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	var used error
	err = conn.Raw(func(raw any) error {
		lent := raw.(connection)
		lent.sockets.scan.Store(p.scan)
		used = use(lent)
		_, unavailable := errors.AsType[*Unavailable](used)
		if unavailable && !Blocked(used) || used != nil && lent.lifetime.Err() != nil {
			return driver.ErrBadConn // takes it out of the pool
		}
		return nil
	})
	return cmp.Or(used, err)
}

// withConn is for requests that must share a session.
func withConn(ctx context.Context, p pool, use func(*mssql.Conn) error) error {
	return p.lend(ctx, func(conn connection) error { return use(conn.Conn) })
}

// ask runs a request with a short reply on any connection of the pool. It is repeated while locks
// are in its way, so read must not add to what an earlier call of it has gathered.
func ask(ctx context.Context, p pool, text string, args []driver.NamedValue, read func(*reply) error) error {
	if p.gatherer != nil {
		err := p.gather(ctx, &part{text: text, args: args, read: read}, func(alone pool) error { return ask(ctx, alone, text, args, read) })
		if !errors.Is(err, ErrApart) {
			return err
		}
	}
	return p.server.repeatWhileBlocked(ctx, always, func() error {
		return withConn(ctx, p, func(conn *mssql.Conn) error { return query(ctx, conn, p.server.preamble()+text, args, read) })
	})
}

// giveWay has a statement fail, with an error that is Blocked, sooner than hold up the stream or a writer.
const giveWay = "SET LOCK_TIMEOUT 250; SET DEADLOCK_PRIORITY LOW;\n"

// askOrGiveWay is ask for a snapshot, which has other rows to read while some are locked.
func askOrGiveWay(ctx context.Context, p pool, text string, args []driver.NamedValue, read func(*reply) error) error {
	return withConn(ctx, p, func(conn *mssql.Conn) error { return query(ctx, conn, p.server.preamble()+giveWay+text, args, read) })
}

// drainTime is how long the rest of an abandoned reply may take. A new login would cost about as much.
const drainTime = 100 * time.Millisecond

// askForRows runs a request whose reply may be long, once. After an error from read, it closes the connection unless the rest comes
// quickly. A cancel would be answered only behind all that is under way, which on a thin link takes longer than the driver waits.
func askForRows(ctx context.Context, p pool, text string, args []driver.NamedValue, read func(*reply) error) error {
	if p.gatherer != nil {
		return p.gather(ctx, &part{text: text, args: args, read: read}, func(alone pool) error { return askForRows(ctx, alone, text, args, read) })
	}
	return p.lend(ctx, func(conn connection) error {
		var abandoned error
		var drain *time.Timer
		err := query(ctx, conn.Conn, p.server.preamble()+text, args, func(r *reply) error {
			r.brake = &conn.sockets.brake
			// If the reply itself is at fault, query reports that.
			err := read(r)
			if err != nil && r.ok() {
				abandoned, drain = err, time.AfterFunc(drainTime, conn.hangUp)
				if r.atHugeRow() {
					conn.hangUp()
				}
			}
			return nil
		})
		if abandoned == nil {
			return err
		}
		if inTime := drain.Stop(); !inTime || err != nil {
			conn.hangUp()
		}
		return abandoned
	})
}

// QuoteName makes any text safe as an identifier.
func QuoteName(name string) string { return "[" + strings.ReplaceAll(name, "]", "]]") + "]" }

// QuoteText makes any text safe as a string literal.
func QuoteText(text string) string { return "N'" + strings.ReplaceAll(text, "'", "''") + "'" }
