package snapshot

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// A table without a key is read in one pass, on a connection of its own, while its changes go on.
// Its copy is a count for each distinct row. The pass gets that right for every row that no
// transaction touches meanwhile. The others it may have seen once, twice or not at all, so
// they are counted again: see recount.go.

// lookInterval is how often the goroutine that reads these tables looks whether it has something to do.
const lookInterval = 50 * time.Millisecond

// keylessLoad is the snapshot, or only the recount, of a table without a key.
type keylessLoad struct {
	load *load
	// recount is nil in the formats that cannot say "every copy of this row".
	recount *recount
	// passDue tells that the pass has not begun. Only the goroutine that reads uses it.
	passDue bool
	// number is that of the last position given out. Only tasks use it.
	number uint64
}

// keylessList has the latest keylessLoad of each table. Tasks add to it, and one goroutine reads the tables.
type keylessList struct {
	// mu guards loads.
	mu    sync.Mutex
	loads []*keylessLoad
	added chan struct{}
}

func newKeylessList() *keylessList { return &keylessList{added: make(chan struct{}, 1)} }

func (l *keylessList) all() []*keylessLoad {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.loads)
}

func (l *keylessList) of(t *batch.Table) *keylessLoad {
	for _, k := range l.all() {
		if k.load.table == t {
			return k
		}
	}
	return nil
}

func (l *keylessList) put(k *keylessLoad) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.loads = append(slices.DeleteFunc(l.loads, func(old *keylessLoad) bool { return old.load.table == k.load.table }), k)
	signal(l.added)
}

func (s *Loader) canRecount() bool { return s.config.Format.Stream.Format == change.Envelope }

func (s *Loader) mayNeedRecount(t *batch.Table, entry checkpoint.Table) bool {
	if len(t.Source.KeyColumns) > 0 || !s.canRecount() {
		return false
	}
	return !entry.AheadUntil.IsZero() && mayPrecede(entry.Committed, entry.AheadUntil)
}

func (s *Loader) startKeyless(batches *batch.Batcher, l *load, now time.Time) {
	k := &keylessLoad{load: l, passDue: l.found != nil, number: uint64(now.UnixNano())}
	if l.found != nil {
		k.number = l.found.Number
	}
	if old := s.keyless.of(l.table); old != nil {
		old.load.dropped.Store(true)
	}
	if s.canRecount() {
		k.recount = newRecount(l.found != nil, batches.Entry(l.table).AheadUntil)
		batches.Watch(l.table, func(message *format.Message) batch.Watching {
			return k.recount.see(s.rowsTouched(message), message.Commit.Time)
		})
	}
	s.keyless.put(k)
}

// rowsTouched returns the identities of the rows whose count a change may have altered.
func (s *Loader) rowsTouched(message *format.Message) (rows []string) {
	if message.OldRow != "" {
		rows = message.Table.PossibleRows(message.OldRow)
	}
	if message.OldRow != "" && len(rows) == 0 {
		s.config.Once.Warnf("%s: a row was deleted while the table was read, and the server recorded too few of its bit columns to tell which. "+
			"A copy may hold it still. Reload the table while nothing is deleted from it, or give it a key.", message.Table.Info)
	}
	if message.NewRow != "" {
		rows = append(rows, message.NewRow)
	}
	return rows
}

// nextPosition lies behind everything that the table has sent, so that a consumer can drop repeats by position alone.
func (k *keylessLoad) nextPosition(batches *batch.Batcher) lsn.Position {
	k.number++
	return lsn.Snapshot(lsnAt(k.load.table, batches.Next().Prev()), k.number)
}

func (k *keylessLoad) isWatched() bool { return k.recount != nil && !k.recount.over() }

// Counted reports whether no row waits to be counted again.
func (s *Loader) Counted() bool {
	return !slices.ContainsFunc(s.keyless.all(), func(k *keylessLoad) bool { return k.recount != nil && k.recount.unfinished() })
}

// Hurry tells that no more changes will come, so that a recount has nothing to wait for.
func (s *Loader) Hurry() { s.hurried.Store(true) }

// loadKeyless makes the passes and the recounts, one at a time. `next` is the Batcher's Next.
func (s *Loader) loadKeyless(ctx context.Context, next func() lsn.LSN) error {
	for {
		var lookAgain <-chan time.Time
		for _, k := range s.keyless.all() {
			if err := s.readIfDue(ctx, k, next()); err != nil && !k.load.dropped.Load() {
				return k.load.table.SnapshotError(err)
			}
			if k.passDue || k.isWatched() {
				lookAgain = time.After(lookInterval)
			}
		}
		select {
		case <-lookAgain:
		case <-s.keyless.added:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// readIfDue waits for the changes that an earlier session may have sent, since these rows must lie behind them.
func (s *Loader) readIfDue(ctx context.Context, k *keylessLoad, next lsn.LSN) error {
	// A run whose stop_at lies below the newest commit never gets there.
	hurried := s.hurried.Load()
	caughtUp := hurried || s.config.Head.Less(next)
	switch {
	case k.load.dropped.Load():
	case k.passDue && !lsnAt(k.load.table, next.Prev()).Less(k.load.found.Began):
		k.passDue = false
		return s.readInOnePass(ctx, k, s.reached(next))
	case k.recount != nil && caughtUp && k.recount.due(hurried):
		return s.countAgain(ctx, k, s.reached(next))
	}
	return nil
}

var errDropped = errors.New("the load has been replaced")

func (s *Loader) readInOnePass(ctx context.Context, k *keylessLoad, reached lsn.LSN) error {
	l := k.load
	var rows [][]driver.Value
	bytes := 0
	// Rows get their positions, and so their text, only when their turn has come.
	send := func(done *keyrange.Range, then func()) error {
		if l.dropped.Load() {
			return errDropped
		}
		read := rows
		rows, bytes = make([][]driver.Value, 0, len(read)), 0
		if err := s.limiter.WaitN(ctx, len(read)); err != nil {
			return err
		}
		return s.run(ctx, func(ctx context.Context, batches *batch.Batcher) error {
			writer := l.encoder().NewWriter(nil)
			for _, values := range read {
				if err := writer.AddRead(values, k.nextPosition(batches)); err != nil {
					return l.table.SnapshotError(err)
				}
			}
			then()
			return s.add(ctx, batches, l, writer.Messages, done, nil)
		})
	}

	err := s.config.Server.ReadAll(ctx, l.source, reached, func(values []driver.Value) error {
		// Rows are sent only when another follows, so that the table's last is known to be that.
		if bytes >= chunkBytes || len(rows) >= s.mostChunkRows() {
			if err := send(nil, func() {}); err != nil {
				return err
			}
		}
		rows, bytes = append(rows, slices.Clone(values)), bytes+sizeOf(values)
		return nil
	})
	if err != nil {
		return err
	}
	db, err := s.config.Server.Database(ctx)
	if err != nil {
		return err
	}
	return send(l.found.Remaining[0], func() {
		if k.recount != nil {
			k.recount.endPass(db.Now)
		}
	})
}

// sizeOf is roughly what a row takes as a message.
func sizeOf(values []driver.Value) int {
	const perMessage, perValue = 150, 24
	return perMessage + perValue*len(values) + format.ContentBytes(values)
}
