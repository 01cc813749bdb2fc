package sqlserver

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
)

// sharedPolls asks for the max LSN of all idle databases at once. It only wakes their
// readers: each then polls for itself, and so also meets any error for itself.
type sharedPolls struct {
	pool                    pool
	interval, quietInterval time.Duration
	// askedAll is when the quiet databases were last among those asked. It belongs to the goroutine of run.
	askedAll time.Time

	// mu guards sleepers.
	mu       sync.Mutex
	sleepers map[*sleeper]bool
}

type sleeper struct {
	database string
	seen     lsn.LSN
	isQuiet  func() bool
	woken    chan struct{}
}

func newSharedPolls(p pool, interval, quietInterval time.Duration) *sharedPolls {
	return &sharedPolls{pool: p, interval: interval, quietInterval: quietInterval, sleepers: map[*sleeper]bool{}}
}

// SharesPolls reports whether WatchHead may be called.
func (c *Client) SharesPolls() bool { return c.server.shared != nil }

// WatchHead closes the channel once the max LSN may differ from `seen`. It asks less often while isQuiet says so.
// Call done when the channel is no longer needed.
func (c *Client) WatchHead(seen lsn.LSN, isQuiet func() bool) (moved <-chan struct{}, done func()) {
	polls, s := c.server.shared.polls, &sleeper{c.server.config.Database, seen, isQuiet, make(chan struct{})}
	polls.mu.Lock()
	defer polls.mu.Unlock()
	polls.sleepers[s] = true
	return s.woken, func() { polls.wake(s) }
}

func (p *sharedPolls) wake(s *sleeper) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sleepers[s] {
		delete(p.sleepers, s)
		close(s.woken)
	}
}

func (p *sharedPolls) run(ctx context.Context) {
	for {
		began := time.Now()
		p.poll(ctx)
		// With many databases, the server still gets twice as long to rest as the poll took.
		took := time.Since(began)
		if retry.Sleep(ctx, max(p.interval-took, min(2*took, time.Second))) != nil {
			return
		}
	}
}

func (p *sharedPolls) poll(ctx context.Context) {
	p.mu.Lock()
	sleepers := slices.Collect(maps.Keys(p.sleepers))
	p.mu.Unlock()
	if time.Since(p.askedAll) >= p.quietInterval {
		p.askedAll = time.Now()
	} else {
		sleepers = slices.DeleteFunc(sleepers, func(s *sleeper) bool { return s.isQuiet() })
	}
	if len(sleepers) == 0 {
		return
	}
	// The same text each time lets the server keep its plan.
	slices.SortFunc(sleepers, func(a, b *sleeper) int { return strings.Compare(a.database, b.database) })
	questions := make([]question, len(sleepers))
	for i, s := range sleepers {
		answer := func(r *reply) {
			if r.lsn(0) != s.seen {
				p.wake(s)
			}
		}
		questions[i] = question{s.database, selectMaxLSN, answer, func(error) { p.wake(s) }}
	}
	if withConn(ctx, p.pool, func(conn *mssql.Conn) error { return askAll(ctx, conn, questions) }) != nil {
		for _, s := range sleepers {
			p.wake(s)
		}
	}
}
