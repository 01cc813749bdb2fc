package postgres

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

// watchInterval is how long a transaction's connection may be quiet before Postgres is asked why.
const watchInterval = 5 * time.Second

var errSilent = errors.New("the connection to Postgres went silent, and is replaced")

// countingConn tells whether any bytes have moved.
type countingConn struct {
	net.Conn
	moves atomic.Int64
}

func (c *countingConn) Read(p []byte) (int, error) {
	defer c.moves.Add(1)
	return c.Conn.Read(p)
}

// Write sends in pieces, so that a large value on a slow link shows its progress.
func (c *countingConn) Write(p []byte) (written int, _ error) {
	const pieceBytes = 256 << 10
	for piece := range slices.Chunk(p, pieceBytes) {
		n, err := c.Conn.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
		c.moves.Add(1)
	}
	return written, nil
}

// watchdog closes a transaction's connection if it goes silent. No deadline would do: a sweep may rightly take an hour.
// TCP's keep-alives would not either, since a proxy or a frozen server still answers them.
type watchdog struct {
	conn     *pgx.Conn
	interval time.Duration
	// token is the key of an advisory lock that the transaction takes. It finds the server's process, also behind a pooler.
	token [2]int32
	// waiting is told when the transaction waits for another session's lock.
	waiting func(error)

	cancel context.CancelFunc
	done   chan struct{}
	// closed is read only after done.
	closed bool
}

func watch(ctx context.Context, conn *pgx.Conn, interval time.Duration, waiting func(error)) *watchdog {
	w := &watchdog{conn: conn, interval: interval, token: [2]int32{rand.Int32(), rand.Int32()}, waiting: waiting, done: make(chan struct{})}
	raw := conn.PgConn().Conn()
	if secured, ok := raw.(*tls.Conn); ok {
		raw = secured.NetConn()
	}
	ctx, w.cancel = context.WithCancel(ctx)
	go w.run(ctx, raw.(*countingConn))
	return w
}

// stop reports whether the watchdog has closed the connection.
func (w *watchdog) stop() (closed bool) {
	w.cancel()
	<-w.done
	return w.closed
}

func (w *watchdog) run(ctx context.Context, socket *countingConn) {
	defer close(w.done)
	// One finding is not enough, since the server's answer may be on its way.
	suspected := false
	for {
		moves := socket.moves.Load()
		select {
		case <-ctx.Done():
			return
		case <-time.After(w.interval):
		}
		if socket.moves.Load() != moves || w.isWorking(ctx, suspected) {
			suspected = false
			continue
		}
		if suspected && ctx.Err() == nil {
			w.closed = true
			_ = socket.Close() // the transaction's own error tells of it
			return
		}
		suspected = true
	}
}

// selectBackend also ends a process that waits for us in vain, if $3. Its locks would hold up the next try.
const selectBackend = `SELECT working, pg_blocking_pids(pid), CASE WHEN $3 AND NOT working THEN pg_terminate_backend(pid) END
FROM (SELECT pid, wait_event_type IS DISTINCT FROM 'Client' AS working FROM pg_locks JOIN pg_stat_activity USING (pid)
	WHERE locktype = 'advisory' AND classid = $1::int4::oid AND objid = $2::int4::oid AND objsubid = 2) backend`

// isWorking asks, over another connection, whether the server is busy with the transaction.
func (w *watchdog) isWorking(ctx context.Context, terminate bool) bool {
	probe, err := pgx.ConnectConfig(ctx, w.conn.Config())
	if err != nil {
		// A server that has no connection to spare is alive.
		return sqlState(err) != ""
	}
	ctx, cancel := context.WithTimeout(ctx, callPatience)
	defer cancel()
	defer probe.Close(ctx)
	var working bool
	var blockers []int32
	if err := probe.QueryRow(ctx, selectBackend, w.token[0], w.token[1], terminate).Scan(&working, &blockers, nil); err != nil {
		return sqlState(err) != ""
	}
	if len(blockers) > 0 {
		w.waiting(fmt.Errorf("the batch waits for a lock that Postgres's process %d holds. End that session's transaction; pg_stat_activity shows whose it is", blockers[0]))
	}
	return working
}
