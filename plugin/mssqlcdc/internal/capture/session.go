package capture

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/monitor"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/snapshot"
)

const (
	// lastFlushTime is how long a failing session waits to hand out the whole transactions that it holds.
	lastFlushTime = 2 * time.Second

	firstHeartbeat    = time.Second
	heartbeatInterval = 10 * time.Second
)

// session follows one plan. Its poller starts reads and queues a task for each, the tasks run
// one by one and feed the batcher, and its monitor keeps an eye on the server while the others wait.
type session struct {
	tables []*batch.Table
	// opening is the checkpoint once the notices are delivered. announced tells that they have been handed out.
	opening    checkpoint.State
	notices    []format.Message
	announced  bool
	heartbeats bool

	batches   *batch.Batcher
	snapshots *snapshot.Loader
	poller    *poller
	monitor   *monitor.Monitor
	tasks     chan batch.Task
	workers   sync.WaitGroup
}

// run always ends with an error. It calls hangUp to end the reads that are under way, which heed no context.
func (s *session) run(ctx context.Context, hangUp func()) error {
	ctx, end := context.WithCancelCause(ctx)
	s.snapshots.Start(ctx, s.batches)
	s.workers.Go(func() {
		// The poller's error is its last task, so that the earlier ones are delivered first.
		err := s.poller.run(ctx)
		_ = s.queue(ctx, func(context.Context, *batch.Batcher) error { return err })
	})
	s.workers.Go(func() { end(s.monitor.Run(ctx)) })
	context.AfterFunc(ctx, hangUp)

	err := s.batches.Open(ctx, s.opening, s.notices)
	if err == nil {
		s.announced, s.opening, s.notices = true, checkpoint.State{}, nil
		err = s.follow(ctx)
	}
	if errors.Is(err, errFinished) {
		err = cmp.Or(s.finish(ctx), err)
	} else {
		limited, cancel := context.WithTimeout(ctx, lastFlushTime)
		_ = s.batches.FlushAfterFailure(limited) // what stays behind is read again
		cancel()
	}
	end(err)
	s.workers.Wait()
	return context.Cause(ctx)
}

func (s *session) queue(ctx context.Context, task batch.Task) error {
	select {
	case s.tasks <- task:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// follow runs the tasks until one fails.
func (s *session) follow(ctx context.Context) (err error) {
	var heartbeat <-chan time.Time
	if s.heartbeats {
		heartbeat = time.After(firstHeartbeat)
	}
	for err == nil {
		select {
		case task := <-s.tasks:
			err = task(ctx, s.batches)
		case task := <-s.snapshots.Tasks():
			err = task(ctx, s.batches)
		case <-s.batches.Due():
			err = s.batches.Flush(ctx)
		case <-heartbeat:
			err, heartbeat = s.batches.Heartbeat(ctx), time.After(heartbeatInterval)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// finish hands out what is left once every change up to stop_at has been added.
func (s *session) finish(ctx context.Context) error {
	s.snapshots.Hurry()
	for !s.snapshots.Counted() {
		select {
		case task := <-s.snapshots.Tasks():
			if err := task(ctx, s.batches); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return s.batches.Flush(ctx)
}
