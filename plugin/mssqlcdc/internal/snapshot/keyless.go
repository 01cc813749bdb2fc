package snapshot

import (
	"cmp"
	"context"
	"database/sql/driver"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
)

// A table without a key is read in one pass, on a connection of its own, while its changes go on.
// Its copy is a count for each distinct row. The pass gets that right for every row that no
// transaction touches meanwhile. The others it may have seen once, twice or not at all, so
// they are counted again: see recount.go.

// lookInterval is how often the goroutine that reads these tables looks whether it has something to do.
const lookInterval = 20 * time.Millisecond

// keylessLoad is the snapshot of a table without a key.
type keylessLoad struct {
	load *load
	// recount is nil in the formats that cannot say "every copy of this row".
	recount *recount
	// number is that of the last position given out. Only tasks use it.
	number uint64
}

func (s *Loader) mayNeedRecount(t *batch.Table, entry checkpoint.Table) bool {
	if len(t.Source.KeyColumns) > 0 || s.config.Format.Stream.Format != change.Envelope {
		return false
	}
	return !entry.AheadUntil.IsZero() && mayPrecede(entry.Committed, entry.AheadUntil)
}

func (s *Loader) newKeylessLoad(l *load) *keylessLoad {
	k := &keylessLoad{load: l, number: uint64(s.config.Now.UnixNano())}
	if s.config.Format.Stream.Format == change.Envelope {
		k.recount = newRecount(l.found != nil, s.config.State.Tables[l.table.Entry].AheadUntil)
	}
	return k
}

// nextPosition lies behind everything that the table has sent, so that a consumer can drop repeats by position alone.
func (k *keylessLoad) nextPosition(batches *batch.Batcher) lsn.Position {
	k.number++
	return lsn.Snapshot(k.load.lsnAt(batches.Next().Prev()), k.number)
}

// Counted reports whether no row waits to be counted again.
func (s *Loader) Counted() bool {
	return !slices.ContainsFunc(s.keyless, func(k *keylessLoad) bool { return k.recount != nil && k.recount.unfinished() })
}

// Hurry tells that no more changes will come, so that a recount has nothing to wait for.
func (s *Loader) Hurry() {
	for _, k := range s.keyless {
		if k.recount != nil {
			k.recount.hurry()
		}
	}
}

// loadKeyless makes the passes one after the other, and then the recounts. `next` is the Batcher's Next.
func (s *Loader) loadKeyless(ctx context.Context, next func() lsn.LSN) error {
	for _, k := range s.keyless {
		if k.load.found == nil {
			continue
		}
		for k.load.lsnAt(next().Prev()).Less(k.load.found.Began) {
			if err := retry.Sleep(ctx, lookInterval); err != nil {
				return err
			}
		}
		if err := s.readInOnePass(ctx, k); err != nil {
			return k.load.table.SnapshotError(err)
		}
	}
	for slices.ContainsFunc(s.keyless, (*keylessLoad).isWatched) {
		for _, k := range s.keyless {
			// An earlier session may have sent changes up to the head, and a recount must lie behind those.
			if !k.isWatched() || !k.recount.due(s.config.Head.Less(next())) {
				continue
			}
			if err := s.countAgain(ctx, k); err != nil {
				return k.load.table.SnapshotError(err)
			}
		}
		if err := retry.Sleep(ctx, lookInterval*5); err != nil {
			return err
		}
	}
	return nil
}

func (k *keylessLoad) isWatched() bool { return k.recount != nil && !k.recount.over() }

func (s *Loader) readInOnePass(ctx context.Context, k *keylessLoad) error {
	l := k.load
	s.announce(l)
	var rows [][]driver.Value
	bytes := 0
	// Rows get their positions, and so their text, only when their turn has come.
	send := func(done *keyrange.Range, then func()) error {
		read := rows
		rows, bytes = make([][]driver.Value, 0, len(read)), 0
		if err := s.limiter.WaitN(ctx, len(read)); err != nil {
			return err
		}
		return s.run(ctx, func(ctx context.Context, batches *batch.Batcher) error {
			writer := l.encoder.NewWriter(nil)
			for _, values := range read {
				if err := writer.AddRead(values, k.nextPosition(batches)); err != nil {
					return l.table.SnapshotError(err)
				}
			}
			then()
			return s.add(ctx, batches, l, writer.Messages, done, nil)
		})
	}

	err := s.config.Server.ReadAll(ctx, l.source, s.config.Head, func(values []driver.Value) error {
		rows, bytes = append(rows, slices.Clone(values)), bytes+sizeOf(values)
		if bytes < chunkBytes && len(rows) < s.mostChunkRows() {
			return nil
		}
		return send(nil, func() {})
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
	size := perMessage + perValue*len(values)
	for _, value := range values {
		switch value := value.(type) {
		case string:
			size += len(value)
		case []byte:
			size += len(value)
		}
	}
	return size
}

// countAgain scans the table for the suspect rows, and sends each as a delete of all its copies and a read for each that there is.
// The rows are compared here, as messages show them: the server takes 'a' and 'A ' for equal, and cannot compare xml at all.
func (s *Loader) countAgain(ctx context.Context, k *keylessLoad) error {
	l := k.load
	suspects := k.recount.beginCount()
	copies := map[string][][]driver.Value{}
	var identity []byte
	err := s.config.Server.ReadAll(ctx, l.source, s.config.Head, func(values []driver.Value) (err error) {
		if identity, err = l.encoder.AppendIdentity(identity[:0], values, s.config.Head); err != nil {
			return err
		}
		if suspects[string(identity)] {
			copies[string(identity)] = append(copies[string(identity)], slices.Clone(values))
		}
		return s.limiter.Wait(ctx)
	})
	if err != nil {
		return err
	}
	db, err := s.config.Server.Database(ctx)
	if err != nil {
		return err
	}

	return s.run(ctx, func(ctx context.Context, batches *batch.Batcher) error {
		writer := l.encoder.NewWriter(nil)
		exact, more := k.recount.endCount(db.Now)
		for _, row := range exact {
			err := writer.AddDeleteAll(row, k.nextPosition(batches))
			for _, values := range copies[row] {
				err = cmp.Or(err, writer.AddRead(values, k.nextPosition(batches)))
			}
			if err != nil {
				return l.table.SnapshotError(err)
			}
			if err := batches.Add(ctx, writer.Messages...); err != nil {
				return err
			}
			writer.Messages = writer.Messages[:0]
		}
		s.config.Log.Debugf("%s: counted %d rows again that changed while the table was read.", l.encoder.Info, len(exact))
		batches.FinishRecount(l.table, l.lsnAt(batches.Next().Prev()), db.Now, more)
		return batches.CutIfDue(ctx, true)
	})
}
