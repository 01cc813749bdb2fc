package capture

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

const (
	// salvageTime is how long a failing session waits to hand out the whole transactions that it holds.
	salvageTime = 2 * time.Second
	// promiseRetry is the pause after a promise could not be stored.
	promiseRetry = 2 * time.Second

	firstHeartbeat    = time.Second
	heartbeatInterval = 10 * time.Second
)

// session reads a fixed set of instances. Its planner starts reads and queues a
// step for each, the steps run one by one and feed the batcher, and its watcher
// keeps an eye on the window while the others wait.
type session struct {
	*Reader
	client *sqlserver.Client

	// These are set by open and then only read.
	db        sqlserver.Database
	zone      *time.Location
	selection selection
	// listed is the newest commit that selection is complete for.
	listed window.Point
	tables []*table
	survey *sqlserver.Survey
	// switchAt is where the first table moves on to its newer instance.
	switchAt lsn.LSN
	// missing explains each instance that has vanished and is waited for.
	missing   []string
	snapshots *snapshots

	// completed is the lowest LSN that no step has finished.
	completed   atomic.Pointer[lsn.LSN]
	spanCommits atomic.Int64
	workers     sync.WaitGroup
}

// table is one source table, read through one instance.
type table struct {
	// entry is its index in the checkpoint.
	entry   int
	source  *sqlserver.Source
	encoder *format.Table
	// start is where this session found it.
	start    lsn.Position
	rowBytes rowSize
	// older is the instance that it has moved on from, if that still exists.
	older *sqlserver.Instance
}

// step adds the outcome of some reads to the batcher. The order of steps is the order of messages.
type step func(context.Context, *batcher) error

// run always ends with an error. `end` cancels ctx.
func (s *session) run(ctx context.Context, end context.CancelCauseFunc, announce step) error {
	first := lsn.Last
	for _, t := range s.tables {
		first = lsn.Min(first, t.start.Needs())
	}
	s.completed.Store(&first)
	s.spanCommits.Store(firstSpanCommits)

	batches := newBatcher(s.Reader, s.tables)
	// With the step that runs and the one being planned, this keeps every connection busy.
	steps := make(chan step, s.config.Connections-1)
	planner := &planner{session: s, steps: steps, times: s.newTimer(), next: first, windows: s.state.Windows}
	s.snapshots.start(ctx)
	s.workers.Go(func() { planner.run(ctx) })
	s.workers.Go(func() { end(s.newWatcher().run(ctx)) })

	err := announce(ctx, batches)
	if err == nil {
		err = s.follow(ctx, steps, batches)
	}
	if errors.Is(err, errFinished) {
		err = cmp.Or(batches.flush(ctx), err)
	} else {
		salvage, cancel := context.WithTimeout(ctx, salvageTime)
		_ = batches.flush(salvage) // what stays behind is read again
		cancel()
	}
	end(err)
	s.workers.Wait()
	return context.Cause(ctx)
}

// follow runs the steps until one fails.
func (s *session) follow(ctx context.Context, steps <-chan step, batches *batcher) (err error) {
	var heartbeat <-chan time.Time
	if slices.Contains(s.config.Notices, change.Heartbeat) {
		heartbeat = time.After(firstHeartbeat)
	}
	for err == nil {
		select {
		case next := <-steps:
			err = next(ctx, batches)
		case <-batches.due():
			err = batches.flush(ctx)
		case <-heartbeat:
			err, heartbeat = s.beat(ctx, batches), time.After(heartbeatInterval)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// complete records that every change up to `to` has been added.
func (s *session) complete(ctx context.Context, batches *batcher, to lsn.LSN, mark checkpoint.Mark, caughtUp bool) error {
	next := to.Next()
	s.completed.Store(&next)
	return batches.advance(ctx, mark, caughtUp)
}

// insist takes the outcome of storing a promise, and tries again until that has worked.
func (s *session) insist(ctx context.Context, err error) error {
	for err != nil && ctx.Err() == nil && !errors.Is(err, checkpoint.ErrNotHeld) {
		s.log.Warnf("%v. The next messages wait until it can be written.", err)
		if err = sleep(ctx, promiseRetry); err == nil {
			err = s.keeper.Flush(ctx)
		}
	}
	return err
}

func (s *session) beat(ctx context.Context, batches *batcher) error {
	for _, t := range s.tables {
		if entry := batches.entry(t); entry.Position.Finished() {
			if err := batches.addLoose(ctx, t.encoder.Heartbeat(entry.Position.LSN, entry.Committed)); err != nil {
				return err
			}
		}
	}
	return batches.advance(ctx, checkpoint.Mark{}, true)
}
