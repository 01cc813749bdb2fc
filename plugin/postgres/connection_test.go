package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

// It only parses.
func TestOtherMachinesGetVerifiedTLSByDefault(t *testing.T) {
	attempts := func(dsn string) string {
		config, err := parseDSN(dsn)
		require.NoError(t, err, dsn)
		var all []string
		for _, attempt := range attemptsOf(&config.ConnConfig.Config) {
			switch {
			case attempt.TLSConfig == nil:
				all = append(all, attempt.Host+" clear")
			case attempt.TLSConfig.InsecureSkipVerify:
				all = append(all, attempt.Host+" unchecked")
			default:
				all = append(all, attempt.Host+" verified")
			}
		}
		return strings.Join(all, ", ")
	}
	t.Setenv("PGSSLMODE", "")
	for dsn, want := range map[string]string{
		"postgres://u:p@db.invalid/x":                         "db.invalid verified",
		"postgres://u:sslmode=disable@db.invalid/x?port=1":    "db.invalid verified",
		"host=db.invalid password=' sslmode=disable'":         "db.invalid verified",
		"postgres://u:p@db.invalid/x?sslmode=prefer":          "db.invalid unchecked, db.invalid clear",
		"host=db.invalid sslmode=disable":                     "db.invalid clear",
		"postgres://u:p@db.invalid/x?sslmode=require":         "db.invalid unchecked",
		"postgres://u:p@[::1]/x":                              "::1 unchecked, ::1 clear",
		"host=/run/none":                                      "/run/none clear",
		"postgres://u:p@a.invalid,localhost,b.invalid:5433/x": "a.invalid verified, localhost unchecked, localhost clear, b.invalid verified",
	} {
		assert.Equal(t, want, attempts(dsn), dsn)
	}
	t.Setenv("PGSSLMODE", "disable")
	assert.Equal(t, "db.invalid clear", attempts("postgres://u:p@db.invalid/x"))
}

// silencer is a proxy whose connections can stay open and pass nothing more.
type silencer struct {
	dsn string
	// generation rises to silence the connections that exist.
	generation atomic.Int32
}

func newSilencer(t *testing.T, dsn string) *silencer {
	address, err := url.Parse(dsn)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	p := &silencer{dsn: strings.Replace(dsn, address.Host, listener.Addr().String(), 1)}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if backend, err := net.Dial("tcp", address.Host); err == nil {
				context.AfterFunc(t.Context(), func() { _ = errors.Join(client.Close(), backend.Close()) })
				go p.pass(backend, client)
				go p.pass(client, backend)
			}
		}
	}()
	return p
}

func (p *silencer) pass(to, from net.Conn) {
	generation, buffer := p.generation.Load(), make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if p.generation.Load() != generation {
			_, _ = io.Copy(io.Discard, from)
			_ = from.Close()
			return
		}
		if _, failed := to.Write(buffer[:n]); errors.Join(err, failed) != nil {
			_ = to.Close()
			return
		}
	}
}

func TestSilentConnectionIsReplacedButAWaitIsReported(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType)
	proxy := newSilencer(t, s.DSN)
	s.restart(proxy.dsn, "")
	s.write(src.row(change.Insert, 1, ""))
	s.output.watchInterval = 200 * time.Millisecond

	release, second, done := s.hold("LOCK dbo.t"), src.row(change.Insert, 2, ""), make(chan error)
	go func() { done <- s.try(second) }()
	// The third report comes after a silent connection would have been closed.
	for range 3 {
		assert.Contains(t, (<-s.input.blocked).Reason, "waits for a lock")
	}
	proxy.generation.Add(1)
	release()
	require.ErrorIs(t, <-done, errSilent)

	s.output.watchInterval = watchInterval
	s.write(second)
	assert.Equal(t, []string{"1", "2"}, s.Rows("SELECT id FROM dbo.t ORDER BY id"))
}

func TestCacheReplacesASilentConnection(t *testing.T) {
	t.Parallel()
	proxy := newSilencer(t, server.Database(t).DSN)
	c := openCache(t, proxy.dsn)
	require.NoError(t, c.Set(t.Context(), "key", []byte("a"), nil))
	proxy.generation.Add(1)
	require.NoError(t, c.Set(t.Context(), "key", []byte("b"), nil))
}

func TestWritesMoveToTheHostThatTakesThem(t *testing.T) {
	s, src := newLinkedRig(t, "mode: history"), newSource("t", intType)
	old, next := servers.NewPostgres(t), servers.NewPostgres(t)
	oldDB, nextDB := old.Database(t), next.Database(t)
	nextAddress, err := url.Parse(nextDB.DSN)
	require.NoError(t, err)
	dsn := strings.Replace(oldDB.DSN, "/test", ","+nextAddress.Host+"/test", 1)
	nextDB.Exec(fmt.Sprintf("ALTER ROLE postgres PASSWORD '%s'", old.Password))
	nextDB.DSN = strings.Replace(nextDB.DSN, next.Password, old.Password, 1)

	s.restart(dsn, "mode: history")
	c := openCache(t, dsn)
	s.write(src.row(change.Insert, 1, ""))
	require.NoError(t, c.Set(t.Context(), "key", nil, nil))
	oldDB.SetForAll("default_transaction_read_only", "on")

	require.NoError(t, c.Set(t.Context(), "key", nil, nil))
	second := src.row(change.Insert, 2, "")
	assert.False(t, s.refuses("read-only", second).Lasting)
	s.write(second)
	assert.Equal(t, []string{"2|key"}, nextDB.Rows(`SELECT id, key FROM dbo.t, "my ""state"""`))

	next.Crash()
	err = c.Add(t.Context(), "other", nil, nil)
	var down interface{ Unreachable() bool }
	require.ErrorAs(t, err, &down)
	assert.True(t, down.Unreachable())
}
