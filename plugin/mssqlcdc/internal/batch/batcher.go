// Package batch cuts a session's messages into batches, and works out the
// checkpoint that goes with each. Nothing else changes the running checkpoint.
package batch

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/logging"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// backlogWait is how much longer than batch.wait a batch may take to fill while there is more to read.
const backlogWait = time.Second

// Batch is a run of messages, with the checkpoint that holds once they and all
// before them are delivered. It has no messages when only positions have moved.
type Batch struct {
	Messages []format.Message
	State    checkpoint.State
	// Leaving, if set, is closed once the batch no longer waits for its turn.
	Leaving chan<- struct{}
}

// Limits say when a batch is full, and how long one that is not may wait.
type Limits struct {
	Rows, Bytes int
	Wait        time.Duration
	// Exact keeps the messages of Add in one batch with the record of their effect, so that a restart from
	// its checkpoint repeats none. The batch can then exceed Rows and Bytes by all that is added between two records.
	Exact bool
}

func (l *Limits) hold(rows, bytes int) bool { return rows <= l.Rows && bytes <= l.Bytes }

// Config is what a Batcher works with.
type Config struct {
	Limits Limits
	// Notices are the kinds of notice to send.
	Notices []change.Op
	Tables  []*Table
	// Emit hands a batch out. It blocks while the output is behind.
	Emit  func(context.Context, Batch) error
	Store Store
	Log   logging.Logger
}

// Task adds the outcome of some reads to the Batcher. The order of tasks is the order of messages.
type Task func(context.Context, *Batcher) error

// Queue puts a task behind all earlier ones. It blocks while enough are waiting.
type Queue func(context.Context, Task) error

// Batcher belongs to the goroutine that runs the tasks. Others may call only Next.
type Batcher struct {
	config   Config
	entries  map[*format.Table]int
	watchers map[*format.Table]watcher
	next     atomic.Pointer[lsn.LSN]

	pending []format.Message
	bytes   int
	// whole counts the pending messages whose transactions are complete.
	whole int
	// unrecorded tells that Add has taken rows whose effect is not in state yet.
	unrecorded bool
	// state holds once those are out, with every table advanced to through.
	state    checkpoint.State
	through  checkpoint.Mark
	deadline time.Time

	// previous is the position of the last change.
	previous lsn.Position
	// open counts the transaction that is being added. It is nil unless transactions have notices.
	open *format.Transaction
	// resumed are the transactions that earlier sessions have sent in part, by rising LSN.
	resumed []*format.Transaction
}

// New returns a Batcher that goes on from a state.
func New(config Config, state checkpoint.State) *Batcher {
	b := &Batcher{config: config, state: state.Clone(), entries: map[*format.Table]int{}, watchers: map[*format.Table]watcher{}}
	next := lsn.Last
	for _, t := range config.Tables {
		b.entries[t.Encoder] = t.Entry
		next = lsn.Min(next, t.Start.Needs())
	}
	b.next.Store(&next)
	b.resume()
	return b
}

// Next returns the lowest LSN whose changes have not all been added.
func (b *Batcher) Next() lsn.LSN { return *b.next.Load() }

// AddChange takes the next change in commit order. Changes move the checkpoint by themselves.
func (b *Batcher) AddChange(ctx context.Context, message format.Message) error {
	if len(b.watchers) > 0 {
		b.show(message)
	}
	if err := b.enter(ctx, &message); err != nil {
		return err
	}
	if b.open != nil {
		message.Number(b.open.Total+1, b.open.Count(message.Table)+1)
	}
	message.Follow(&b.previous)
	if err := b.makeRoom(ctx, &message); err != nil {
		return err
	}
	if b.outgrowsBatch(&message) {
		if err := b.cut(ctx, len(b.pending)); err != nil {
			return err
		}
	}
	if b.open != nil {
		b.open.Add(message.Table, 1)
	}
	b.previous = message.Position
	b.append(&message)
	return nil
}

// makeRoom hands out the complete transactions, if the batch is full without a message.
func (b *Batcher) makeRoom(ctx context.Context, message *format.Message) error {
	if b.whole == 0 || b.config.Limits.hold(len(b.pending)+1, b.bytes+len(message.Body)) {
		return nil
	}
	return b.cut(ctx, b.whole)
}

// outgrowsBatch reports whether a change makes its transaction too large for a batch of its own. Only such a one is split.
// Its notices do not count, so that a begin is never cut off from the first change, nor a commit from the last.
func (b *Batcher) outgrowsBatch(message *format.Message) bool {
	if b.whole > 0 || len(b.pending) == 0 {
		return false
	}
	rows, bytes := len(b.pending), b.bytes
	if first := &b.pending[0]; first.Op == change.Begin {
		rows, bytes = rows-1, bytes-len(first.Body)
	}
	return rows > 0 && !b.config.Limits.hold(rows+1, bytes+len(message.Body))
}

func (b *Batcher) add(ctx context.Context, message format.Message) error {
	if err := b.makeRoom(ctx, &message); err != nil {
		return err
	}
	b.append(&message)
	return nil
}

func (b *Batcher) append(message *format.Message) {
	if len(b.pending) == 0 {
		b.deadline = time.Now().Add(b.config.Limits.Wait)
	}
	b.pending = append(b.pending, *message)
	b.bytes += len(message.Body)
}

// Add takes messages that belong to no transaction, and that a batch may end after.
// They do not move the checkpoint: the caller records their effect once they are all added.
func (b *Batcher) Add(ctx context.Context, messages ...format.Message) error {
	for i := range messages {
		message := &messages[i]
		if message.Op.IsNotice() && !slices.Contains(b.config.Notices, message.Op) {
			continue
		}
		if !b.config.Limits.Exact {
			if err := b.makeRoom(ctx, message); err != nil {
				return err
			}
		}
		b.append(message)
		b.whole, b.unrecorded = len(b.pending), b.unrecorded || !message.Op.IsNotice()
	}
	return nil
}

// Complete records that every change up to `to` has been added. The mark is where that leaves the tables.
func (b *Batcher) Complete(ctx context.Context, to lsn.LSN, mark checkpoint.Mark, caughtUp bool) error {
	if err := b.endTransactions(ctx, to); err != nil {
		return err
	}
	next := to.Next()
	b.next.Store(&next)
	b.through.Advance(mark)
	return b.CutIfDue(ctx, caughtUp)
}

// CutIfDue hands out a batch that is full or has waited long enough. No transaction may be half added.
// With nothing pending it hands out the checkpoint alone.
func (b *Batcher) CutIfDue(ctx context.Context, caughtUp bool) error {
	patience := backlogWait
	if caughtUp {
		patience = 0
	}
	full := !b.config.Limits.hold(b.whole+1, b.bytes)
	if b.whole == 0 || full || time.Since(b.deadline) >= patience {
		return b.cut(ctx, b.whole)
	}
	return nil
}

// CutNow is CutIfDue without the waiting.
func (b *Batcher) CutNow(ctx context.Context) error { return b.cut(ctx, b.whole) }

// Due fires when a batch has waited long enough for the next task. It is nil if none waits.
func (b *Batcher) Due() <-chan time.Time {
	if b.whole == 0 {
		return nil
	}
	wait := time.Until(b.deadline)
	if wait < 0 {
		wait += backlogWait
	}
	return time.After(wait)
}

// Flush hands out the complete transactions.
func (b *Batcher) Flush(ctx context.Context) error {
	if b.whole == 0 {
		return nil
	}
	return b.cut(ctx, b.whole)
}

// FlushAfterFailure is Flush for a session that ends early. An exact batch stays behind if the
// failure came between a chunk and the record of it, since the next session reads that chunk again.
func (b *Batcher) FlushAfterFailure(ctx context.Context) error {
	if b.config.Limits.Exact && b.unrecorded {
		return nil
	}
	return b.Flush(ctx)
}

// cut hands out the first `count` pending messages.
func (b *Batcher) cut(ctx context.Context, count int) error {
	messages, rest := b.pending[:count:count], b.pending[count:]
	state := b.state.Clone()
	through := b.through
	for i := b.whole; i < count; i++ {
		message := &messages[i]
		through = checkpoint.Mark{Position: lsn.Before(message.Position.LSN), Committed: message.Commit.Time}
		mark := checkpoint.Mark{Position: message.Position, Committed: through.Committed}
		if b.open != nil {
			mark.Sent = b.open.Count(message.Table)
		}
		state.Tables[b.entries[message.Table]].Advance(mark)
	}
	for _, t := range b.config.Tables {
		state.Tables[t.Entry].Advance(through)
	}
	state.OpenRanges = slices.DeleteFunc(state.OpenRanges, func(bound lsn.LSN) bool { return bound.Less(through.Position.Needs()) })
	state.Batches++
	if err := b.config.Emit(ctx, Batch{Messages: messages, State: state}); err != nil {
		return err
	}
	b.state = state.Clone()

	b.pending, b.whole, b.bytes = append(make([]format.Message, 0, count+len(rest)), rest...), 0, 0
	for i := range rest {
		b.bytes += len(rest[i].Body)
	}
	b.deadline = time.Now().Add(b.config.Limits.Wait)
	return nil
}
