// Package turns keeps the readers of many databases from all reading at once.
package turns

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
)

const (
	// busyReaders is how many readers of one input read at once. Each has some batches in memory, and some connections.
	busyReaders = 8
	// shortestTurn is how long a reader goes on although others wait.
	shortestTurn = time.Second
	// longestTurn takes the turn from a reader that is stuck, as when the output refuses its batch.
	longestTurn = 10 * time.Second
	drainPoll   = 5 * time.Millisecond
)

// Turns is shared by the readers of one input. They get their turns in the order of asking.
type Turns struct {
	taken   chan struct{}
	waiting atomic.Int64
}

// New returns the Turns of one input.
func New() *Turns { return &Turns{taken: make(chan struct{}, busyReaders)} }

// Turn is one session's use of Turns, and does nothing without them. It belongs to the poller's goroutine.
type Turn struct {
	turns *Turns
	queue batch.Queue
	// unsent are the batches that wait for the output.
	unsent <-chan batch.Batch

	// release is nil between turns.
	release func()
	began   time.Time
	expiry  *time.Timer
}

// For returns a session's Turn, given its queue and the batches that wait for the output. t may be nil.
func (t *Turns) For(queue batch.Queue, unsent <-chan batch.Batch) *Turn {
	return &Turn{turns: t, queue: queue, unsent: unsent}
}

// Take returns once the session may start more reads.
func (t *Turn) Take(ctx context.Context) error {
	switch {
	case t.turns == nil:
		return nil
	case t.release == nil:
	case time.Since(t.began) < shortestTurn:
		return nil
	case t.turns.waiting.Load() == 0 && t.expiry.Stop():
		t.began = time.Now()
		t.expiry.Reset(longestTurn)
		return nil
	}
	if err := t.GiveBack(ctx); err != nil {
		return err
	}

	t.turns.waiting.Add(1)
	defer t.turns.waiting.Add(-1)
	select {
	case t.turns.taken <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	free := sync.OnceFunc(func() { <-t.turns.taken })
	expiry, forget := time.AfterFunc(longestTurn, free), context.AfterFunc(ctx, free)
	t.began, t.expiry = time.Now(), expiry
	t.release = func() {
		expiry.Stop()
		forget()
		free()
	}
	return nil
}

// GiveBack ends the turn once what was read in it is on its way out.
func (t *Turn) GiveBack(ctx context.Context) error {
	release := t.release
	if release == nil {
		return nil
	}
	t.release = nil
	return t.queue(ctx, func(ctx context.Context, _ *batch.Batcher) error {
		defer release()
		for len(t.unsent) > 0 {
			if err := retry.Sleep(ctx, drainPoll); err != nil {
				return err
			}
		}
		return nil
	})
}

// QueueAndTake is a batch.Queue that lets others in between two parts of a long backlog.
func (t *Turn) QueueAndTake(ctx context.Context, task batch.Task) error {
	if err := t.queue(ctx, task); err != nil {
		return err
	}
	return t.Take(ctx)
}
