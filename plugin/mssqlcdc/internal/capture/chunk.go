package capture

import (
	"context"
	"database/sql/driver"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

const (
	chunkBytes = 1 << 20
	// lockPause is how long a range that met a writer's lock is left alone.
	lockPause = time.Second
)

// pendingRange is a range that is still to be cut into chunks.
type pendingRange struct {
	load      *load
	rows      *keyrange.Range
	notBefore time.Time
	// fromHigh has it cut from its high end, since a lock was in the way at the low one.
	fromHigh bool
}

// mostChunkRows keeps chunks small enough for snapshot_rows_per_second to hold over short times too.
func (s *snapshots) mostChunkRows() int {
	if s.config.SnapshotRate == 0 {
		return math.MaxInt
	}
	return max(1, s.config.SnapshotRate/10)
}

func (s *snapshots) chunkRows(l *load) int {
	return min(max(1, chunkBytes/l.rowBytes.estimate()), s.mostChunkRows())
}

// cutChunks has the server find where each chunk ends, ahead of the reads, so that those can run side by side.
func (s *snapshots) cutChunks(ctx context.Context) error {
	for {
		next, err := s.takeRange(ctx)
		if err != nil {
			return err
		}
		rows := s.chunkRows(next.load)
		own, rest, err := s.cut(ctx, next, next.rows, rows)
		if sqlserver.Blocked(err) {
			next.fromHigh = !next.fromHigh
			s.putBack(next, lockPause)
			continue
		}
		// A range's last chunk is of unknown size, and is paid for after its read.
		paid := rows
		if len(rest) == 0 {
			paid = 1
		}
		if err == nil {
			err = s.limiter.WaitN(ctx, paid)
		}
		if err == nil {
			err = s.offer(ctx, func(ctx context.Context, at, reached lsn.LSN) step {
				return s.readChunk(ctx, chunk{next.load, next.rows, own, rest, paid}, at, reached)
			})
		}
		if err != nil {
			return err
		}
		for _, later := range slices.Backward(rest) {
			s.putBack(pendingRange{load: next.load, rows: later, fromHigh: next.fromHigh}, 0)
		}
	}
}

// cut divides a range into a chunk of about that many rows and the rest.
func (s *snapshots) cut(ctx context.Context, next pendingRange, whole *keyrange.Range, rows int) (own *keyrange.Range, rest []*keyrange.Range, err error) {
	source := next.load.source
	value, found, err := s.client.Boundary(ctx, source, whole, rows, next.fromHigh)
	if !found || err != nil {
		return whole, nil, err
	}
	low, high := whole.Split(value)
	switch {
	case next.fromHigh:
		return high, []*keyrange.Range{low}, nil
	case !whole.StartsAt(value):
		return low, []*keyrange.Range{high}, nil
	case whole.From == nil || whole.Column() == len(source.KeyColumns)-1:
		// The value did not survive the trip, as half a surrogate pair would not. Another will.
		return s.cut(ctx, next, whole, 2*rows)
	}
	// More than a chunk of rows share this value, so the next column must divide them.
	equal, above := whole.Descend()
	own, rest, err = s.cut(ctx, next, equal, rows)
	return own, append(rest, above), err
}

func (s *snapshots) takeRange(ctx context.Context) (pendingRange, error) {
	for {
		s.mu.Lock()
		i := slices.IndexFunc(s.todo, func(r pendingRange) bool { return time.Now().After(r.notBefore) })
		if i >= 0 {
			next := s.todo[i]
			s.todo = slices.Delete(s.todo, i, i+1)
			s.mu.Unlock()
			return next, nil
		}
		var retry <-chan time.Time
		if len(s.todo) > 0 {
			retry = time.After(lockPause / 10)
		}
		s.mu.Unlock()

		select {
		case <-retry:
		case <-s.wake:
		case <-ctx.Done():
			return pendingRange{}, ctx.Err()
		}
	}
}

func (s *snapshots) putBack(r pendingRange, pause time.Duration) {
	if pause > 0 {
		r.notBefore = time.Now().Add(pause)
		s.sayOnce(s.log.Infof, "%s: a writer's lock is in the snapshot's way. Those rows are read later.", r.load.encoder.Info)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.todo = slices.Insert(s.todo, 0, r)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// chunk is the part `own` of the range `whole`, which leaves `rest`.
type chunk struct {
	load       *load
	whole, own *keyrange.Range
	rest       []*keyrange.Range
	// paid is how many rows the rate limit was charged for.
	paid int
}

var errChunkTooLarge = errors.New("the chunk is too large")

func (s *snapshots) readChunk(ctx context.Context, c chunk, at, reached lsn.LSN) step {
	l, position := c.load, lsn.Snapshot(c.load.lsnAt(at), 0)
	writer := l.encoder.NewWriter(nil)
	read := make(chan error, 1)
	s.workers.Go(func() {
		err := s.client.ReadRange(ctx, l.source, c.own, reached, func(values []driver.Value) error {
			if writer.Bytes > 4*chunkBytes {
				return errChunkTooLarge
			}
			return writer.AddRead(values, position)
		})
		l.rowBytes.observe(writer.Bytes, len(writer.Messages))
		s.limiter.ReserveN(time.Now(), max(0, min(len(writer.Messages)-c.paid, s.mostChunkRows())))
		read <- err
	})

	return func(ctx context.Context, batches *batcher) error {
		var pause time.Duration
		switch err := <-read; {
		case err == nil:
			return s.deliver(ctx, batches, l, writer.Messages, c.whole, c.rest)
		case sqlserver.Blocked(err):
			pause = lockPause
		case !errors.Is(err, errChunkTooLarge):
			return err
		}
		s.putBack(pendingRange{load: l, rows: c.own}, pause)
		return s.deliver(ctx, batches, l, nil, c.whole, append([]*keyrange.Range{c.own}, c.rest...))
	}
}

// readInOnePass loads a table without a key, on a connection of its own so that the stream goes on.
func (s *snapshots) readInOnePass(ctx context.Context, l *load) error {
	writer := l.encoder.NewWriter(nil)
	offer := func(done *keyrange.Range) error {
		messages := writer.Messages
		writer.Messages, writer.Bytes = make([]format.Message, 0, len(messages)), 0
		if err := s.limiter.WaitN(ctx, len(messages)); err != nil {
			return err
		}
		return s.offer(ctx, func(context.Context, lsn.LSN, lsn.LSN) step {
			return func(ctx context.Context, batches *batcher) error {
				return s.deliver(ctx, batches, l, messages, done, nil)
			}
		})
	}

	var number uint64
	err := s.client.ReadAll(ctx, l.source, s.listed.LSN, func(values []driver.Value) error {
		number++
		err := writer.AddRead(values, lsn.Snapshot(l.found.Began, number))
		if err != nil || writer.Bytes < chunkBytes && len(writer.Messages) < s.mostChunkRows() {
			return err
		}
		return offer(nil)
	})
	if err != nil {
		return err
	}
	return offer(l.found.Remaining[0])
}
