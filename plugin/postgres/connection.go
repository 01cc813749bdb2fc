package postgres

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

const (
	fieldDSN       = "dsn"
	connectTimeout = 10 * time.Second
	// answerTimeout is how long a connection may take over a ping, or the first try of a short call, before it is replaced.
	answerTimeout = 4 * time.Second
	// callPatience carries a short call over a restart of the server.
	callPatience = 10 * time.Second
)

func dsnField() *service.ConfigField {
	return service.NewStringField(fieldDSN).Secret().
		Description("The database, as a URL or in libpq's `keyword=value` form. Unless the host is this machine, `sslmode` defaults to `verify-full`. " +
			"Of several hosts, the one that takes writes is used.").
		Example("postgres://writer:password@warehouse:5432/shop")
}

// newPool does not connect yet.
func newPool(dsn string) (*pgxpool.Pool, error) {
	config, err := parseDSN(dsn)
	if err != nil {
		return nil, err
	}
	conn := config.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	conn.RuntimeParams["client_encoding"] = "UTF8"
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "mssql_cdc")
	// A statement is prepared only where that is safe: see prepared.
	conn.DefaultQueryExecMode = pgx.QueryExecModeExec
	dial := conn.DialFunc
	conn.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		raw, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &countingConn{Conn: raw}, nil
	}
	config.PingTimeout = cmp.Or(config.PingTimeout, answerTimeout)
	return pgxpool.NewWithConfig(context.Background(), config)
}

// errBadDSN stands for the parser's errors, which may quote the password.
var errBadDSN = errors.New("dsn is not valid: write postgres://user:password@host:5432/database, percent-encode the password, " +
	"and check the parameters and any files that they name")

// parseDSN differs from libpq in two defaults: it wants a host that takes writes, and verified TLS to another machine.
func parseDSN(dsn string) (*pgxpool.Config, error) {
	// The parser takes an empty string for the local server.
	if strings.TrimSpace(dsn) == "" || sink.HasStrayAt(dsn) {
		return nil, errBadDSN
	}
	if os.Getenv("PGTARGETSESSIONATTRS") == "" {
		dsn = withDefault(dsn, "target_session_attrs=read-write")
	}
	config, err := pgxpool.ParseConfig(dsn)
	if err != nil {
		return nil, errBadDSN
	}
	given := attemptsOf(&config.ConnConfig.Config)
	if os.Getenv("PGSSLMODE") != "" || !prefersTLS(given) {
		return config, nil
	}
	verified, err := pgconn.ParseConfig(withDefault(dsn, "sslmode=verify-full"))
	if err != nil {
		return nil, errBadDSN
	}
	attempts := attemptsOf(verified)
	for _, attempt := range attempts {
		if isLocal(attempt.Host) {
			attempts = replaceHost(attempts, given, attempt)
		}
	}
	conn := config.ConnConfig
	conn.Host, conn.Port, conn.TLSConfig, conn.Fallbacks = attempts[0].Host, attempts[0].Port, attempts[0].TLSConfig, attempts[1:]
	return config, nil
}

// urlBeforeQuery matches a URL up to its parameters. As in libpq, a ? in the login does not start them.
var urlBeforeQuery = regexp.MustCompile(`^postgres(?:ql)?://(?:[^@/]*@)?[^?]*`)

// withDefault puts a setting ahead of those in the DSN, where the last of a name counts.
func withDefault(dsn, setting string) string {
	address := urlBeforeQuery.FindString(dsn)
	if address == "" {
		return setting + " " + dsn
	}
	query := strings.TrimPrefix(dsn[len(address):], "?")
	if query == "" {
		return address + "?" + setting
	}
	return address + "?" + setting + "&" + query
}

// attemptsOf lists the ways to connect, in the order in which they are tried.
func attemptsOf(config *pgconn.Config) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
}

func sameHost(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port }

// prefersTLS reports whether the attempts are those of libpq's default: TLS, and then none. A service file may have chosen others.
func prefersTLS(attempts []*pgconn.FallbackConfig) bool {
	for i, plain := range attempts[1:] {
		if sameHost(attempts[i], plain) && attempts[i].TLSConfig != nil && plain.TLSConfig == nil {
			return true
		}
	}
	return false
}

// replaceHost returns the attempts, with those of one host taken from another list.
func replaceHost(attempts, from []*pgconn.FallbackConfig, host *pgconn.FallbackConfig) []*pgconn.FallbackConfig {
	matches := func(attempt *pgconn.FallbackConfig) bool { return sameHost(attempt, host) }
	others := slices.DeleteFunc(slices.Clone(attempts), matches)
	own := slices.DeleteFunc(slices.Clone(from), func(attempt *pgconn.FallbackConfig) bool { return !matches(attempt) })
	return slices.Insert(others, slices.IndexFunc(attempts, matches), own...)
}

func isLocal(host string) bool {
	if network, _ := pgconn.NetworkAddress(host, 0); network == "unix" {
		return true
	}
	if address, err := netip.ParseAddr(host); err == nil {
		return address.IsLoopback()
	}
	return strings.EqualFold(host, "localhost")
}

// callOnce makes a short call. If the server is gone, silent or read-only, the next call gets a new connection.
func callOnce(ctx context.Context, pool *pgxpool.Pool, timeout time.Duration, call func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := call(bounded)
	if isUnreachable(err) && ctx.Err() == nil {
		pool.Reset()
	}
	return err
}

// callPatiently repeats a short call while the server is unreachable, stopping or starting.
func callPatiently(ctx context.Context, pool *pgxpool.Pool, call func(context.Context) error) error {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, Multiplier: 2, MaxInterval: time.Second}
	timeout := answerTimeout
	var last error
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		last = callOnce(ctx, pool, timeout, call)
		// The server may be slow rather than silent.
		timeout = callPatience
		if isUnreachable(last) {
			return struct{}{}, last
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(callPatience)) // its error is `last`, or a bare deadline that says less
	return last
}
