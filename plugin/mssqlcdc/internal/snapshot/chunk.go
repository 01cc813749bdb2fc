package snapshot

import (
	"context"
	"database/sql/driver"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

const chunkBytes = 1 << 20

var errChunkTooLarge = errors.New("the chunk is too large")

// chunk is the part `own` of the range `whole`, which leaves `rest`.
type chunk struct {
	load       *load
	whole, own *keyrange.Range
	rest       []*keyrange.Range
	// paid is how many rows the rate limit was charged for.
	paid int
	// ended is called once its task has run.
	ended func()
}

// readyChunk starts a chunk's read, and returns the task that adds its rows.
// The tasks before it cover every change up to `at`, and the server has captured `reached`.
type readyChunk func(ctx context.Context, at, reached lsn.LSN) batch.Task

// mostChunkRows keeps chunks small enough for snapshot_rows_per_second to hold over short times too.
func (s *Loader) mostChunkRows() int {
	if s.config.RowsPerSecond == 0 {
		return math.MaxInt
	}
	return max(1, s.config.RowsPerSecond/10)
}

// cutChunks has the server find where each chunk ends, ahead of the reads, so that those can run side by side.
func (s *Loader) cutChunks(ctx context.Context) error {
	var lastChunk batch.LastTask
	var lastLoad *load
	for {
		next, err := s.ranges.take(ctx)
		if err != nil {
			return err
		}
		if next.load.dropped.Load() {
			continue
		}
		// Tables whose size is not known yet may still be read side by side.
		if size := next.load.rowSize; size.Huge() || next.load == lastLoad && size.MayBeHuge(next.load.source) {
			if err := lastChunk.Wait(ctx); err != nil {
				return err
			}
		}
		rows := min(max(1, chunkBytes/next.load.rowSize.Estimate()), s.mostChunkRows())
		own, rest, err := Cut(ctx, s.config.Server, next.load.source, next.rows, rows, next.fromHigh)
		if sqlserver.Blocked(err) {
			next.fromHigh = !next.fromHigh
			s.putOff(next)
			continue
		}
		if err != nil {
			if err := s.run(ctx, s.failed(next.load, err)); err != nil {
				return err
			}
			continue
		}

		c := chunk{load: next.load, whole: next.rows, own: own, rest: rest, paid: rows, ended: lastChunk.Next()}
		lastLoad = next.load
		if len(rest) == 0 {
			c.paid = 1 // a range's last chunk is of unknown size, and is paid for after its read
		}
		if err := s.limiter.WaitN(ctx, c.paid); err != nil {
			return err
		}
		select {
		case s.chunks <- func(ctx context.Context, at, reached lsn.LSN) batch.Task { return s.readChunk(ctx, c, at, reached) }:
		case <-ctx.Done():
			return ctx.Err()
		}
		for _, later := range slices.Backward(rest) {
			s.ranges.putBack(pendingRange{load: next.load, rows: later, fromHigh: next.fromHigh})
		}
	}
}

// Cut divides a range into a chunk of about that many rows, at its low or high end, and the rest.
func Cut(ctx context.Context, server Server, source *sqlserver.Source, whole *keyrange.Range, rows int, fromHigh bool) (own *keyrange.Range, rest []*keyrange.Range, err error) {
	value, found, err := server.Boundary(ctx, source, whole, rows, fromHigh)
	if !found || err != nil {
		return whole, nil, err
	}
	low, high := whole.Split(value)
	switch {
	case fromHigh:
		return high, []*keyrange.Range{low}, nil
	case !whole.StartsAt(value):
		return low, []*keyrange.Range{high}, nil
	case whole.From == nil || whole.Column() == len(source.KeyColumns)-1:
		// The value did not survive the trip, as half a surrogate pair would not. Another will.
		return Cut(ctx, server, source, whole, 2*rows, fromHigh)
	}
	// More than a chunk of rows share this value, so the next column must divide them.
	equal, above := whole.Descend()
	own, rest, err = Cut(ctx, server, source, equal, rows, fromHigh)
	return own, append(rest, above), err
}

// putOff leaves a range that met a writer's lock for later.
func (s *Loader) putOff(r pendingRange) {
	s.config.Once.Infof("%s: a writer's lock is in the snapshot's way. Those rows are read later.", r.load.table.Encoder.Info)
	r.notBefore = time.Now().Add(lockPause)
	s.ranges.putBack(r)
}

func (s *Loader) readChunk(ctx context.Context, c chunk, at, reached lsn.LSN) batch.Task {
	l := c.load
	position := lsn.Snapshot(lsnAt(l.table, at), l.found.Number)
	writer := l.encoder().NewWriter(nil)
	writer.Expect(max(c.paid, l.rowSize.LastRows()))
	read := make(chan error, 1)
	// unread is set, before read is sent, if the chunk has ended early because its rows are far larger than the estimate.
	var unread *keyrange.Range
	s.config.Go(func() {
		err := s.config.Server.ReadRange(ctx, l.source, c.own, reached, func(values []driver.Value) error {
			if writer.Bytes > 4*chunkBytes {
				return errChunkTooLarge
			}
			if err := writer.AddRead(values, position); err != nil {
				return err
			}
			if writer.Bytes <= 4*chunkBytes {
				return nil
			}
			if unread = l.source.RestAfter(c.own, values); unread != nil {
				return sqlserver.ErrEnough
			}
			return nil
		})
		l.rowSize.Observe(writer.Bytes, len(writer.Messages))
		s.limiter.ReserveN(time.Now(), max(0, min(len(writer.Messages)-c.paid, s.mostChunkRows())))
		read <- err
	})

	return func(ctx context.Context, batches *batch.Batcher) error {
		defer c.ended()
		again := pendingRange{load: l, rows: c.own}
		switch err := <-read; {
		case err == nil && unread != nil:
			s.ranges.putBack(pendingRange{load: l, rows: unread})
			return s.add(ctx, batches, l, writer.Messages, c.whole, append([]*keyrange.Range{unread}, c.rest...))
		case err == nil:
			return s.add(ctx, batches, l, writer.Messages, c.whole, c.rest)
		case sqlserver.Blocked(err):
			s.putOff(again)
		case errors.Is(err, errChunkTooLarge):
			s.ranges.putBack(again)
		default:
			return s.failed(l, err)(ctx, batches)
		}
		return s.add(ctx, batches, l, nil, c.whole, append([]*keyrange.Range{c.own}, c.rest...))
	}
}
