package verify

import (
	"context"
	"database/sql/driver"
	"math"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/snapshot"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

const (
	// chunkBytes is about what one request reads, and sliceBytes what goes through the processors at once.
	chunkBytes = 4 << 20
	sliceBytes = 256 << 10
	// maxReaders keeps the rows that are under way within the memory bound.
	maxReaders = 8
)

// scanner reads a source table once, as a snapshot does: in chunks by key, with no lock that outlasts a page.
type scanner struct {
	client  *sqlserver.Client
	source  *sqlserver.Source
	encoder *format.Table
	// head is a commit that every read must have reached.
	head        lsn.LSN
	connections int
	limiter     *rate.Limiter
	// lockPatience is how long a writer's lock may keep some rows from being read.
	lockPatience time.Duration

	rowSize batch.RowSize
	slices  chan []format.Message
}

// newLimiter keeps snapshot_rows_per_second over short times too.
func newLimiter(rowsPerSecond int) *rate.Limiter {
	if rowsPerSecond == 0 {
		return rate.NewLimiter(rate.Inf, math.MaxInt)
	}
	return rate.NewLimiter(rate.Limit(rowsPerSecond), max(1, rowsPerSecond/10))
}

// run calls visit from one goroutine. A row of a table with a key may come twice.
func (s *scanner) run(ctx context.Context, visit func([]format.Message) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.slices = make(chan []format.Message, 2)
	var reading errgroup.Group
	reading.Go(func() error {
		defer close(s.slices)
		if len(s.source.KeyColumns) > 0 {
			return s.readChunks(ctx)
		}
		return s.read(ctx, 0, func(add func([]driver.Value) error) error { return s.client.ReadAll(ctx, s.source, s.head, add) })
	})
	for messages := range s.slices {
		if err := visit(messages); err != nil {
			cancel()
			_ = reading.Wait() // it fails for the cancel
			return err
		}
	}
	return reading.Wait()
}

func (s *scanner) readChunks(ctx context.Context) error {
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(min(s.connections, maxReaders) + 1)
	readers.Go(func() error {
		for pending := []*keyrange.Range{{}}; len(pending) > 0; {
			rows := min(max(1, chunkBytes/s.rowSize.Estimate()), s.limiter.Burst())
			var own *keyrange.Range
			var rest []*keyrange.Range
			err := s.outlastLocks(ctx, func() (err error) {
				own, rest, err = snapshot.Cut(ctx, s.client, s.source, pending[0], rows, false)
				return err
			})
			if err != nil {
				return err
			}
			// A whole chunk is paid for ahead, so that its read does not wait while it holds a page. A range's last is of unknown size.
			if len(rest) == 0 {
				rows = 0
			}
			if err := s.limiter.WaitN(ctx, rows); err != nil {
				return err
			}
			pending = append(rest, pending[1:]...)
			readers.Go(func() error { return s.readChunk(ctx, own, rows) })
		}
		return nil
	})
	return readers.Wait()
}

func (s *scanner) readChunk(ctx context.Context, rows *keyrange.Range, paid int) error {
	return s.outlastLocks(ctx, func() error {
		return s.read(ctx, paid, func(add func([]driver.Value) error) error {
			return s.client.ReadRange(ctx, s.source, rows, s.head, add)
		})
	})
}

func (s *scanner) outlastLocks(ctx context.Context, request func() error) error {
	err := retry.Loop{Longest: time.Second, Limit: s.lockPatience}.Run(ctx, func(func()) error {
		err := request()
		if err != nil && !sqlserver.Blocked(err) {
			return retry.Final(err)
		}
		return err
	})
	if sqlserver.Blocked(err) {
		return stop.Faultf("a writer's lock has kept some rows from being read for %s. End its transaction, or raise --wait.", s.lockPatience)
	}
	return err
}

// read hands on the rows of one request. The rate limit has been charged for `paid` of them.
func (s *scanner) read(ctx context.Context, paid int, request func(add func([]driver.Value) error) error) error {
	writer := s.encoder.NewWriter(nil)
	writer.Identify = len(s.source.KeyColumns) == 0
	send := func() error {
		messages := writer.Messages
		s.rowSize.Observe(writer.Bytes, len(messages))
		writer.Messages, writer.Bytes = make([]format.Message, 0, len(messages)), 0
		owed := max(0, len(messages)-paid)
		paid -= len(messages) - owed
		if err := s.limiter.WaitN(ctx, owed); err != nil {
			return err
		}
		select {
		case s.slices <- messages:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	position := lsn.Snapshot(s.head, 0)
	err := request(func(values []driver.Value) error {
		if err := writer.AddRead(values, position); err != nil {
			return err
		}
		if writer.Bytes < sliceBytes && len(writer.Messages) < s.limiter.Burst() {
			return nil
		}
		return send()
	})
	if err != nil {
		return err
	}
	return send()
}
