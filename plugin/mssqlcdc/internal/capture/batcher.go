package capture

import (
	"context"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// backlogWait is how much longer than batch.wait a batch may take to fill while there is more to read.
const backlogWait = time.Second

// batcher cuts the merged changes into batches, and works out the checkpoint that goes with each.
type batcher struct {
	reader  *Reader
	limits  BatchLimits
	entries map[*format.Table]int

	pending []format.Message
	bytes   int
	// whole counts the pending messages whose transactions are complete.
	whole int
	// state holds once those are out, with every table advanced to through.
	state    checkpoint.State
	through  checkpoint.Mark
	deadline time.Time
	// added is the size of all messages so far.
	added int
}

func newBatcher(reader *Reader, tables []*table) *batcher {
	b := &batcher{reader: reader, limits: reader.config.Batch, state: reader.state.Clone(), entries: map[*format.Table]int{}}
	for _, t := range tables {
		b.entries[t.encoder] = t.entry
	}
	return b
}

// add takes the next change. Changes move the checkpoint by themselves.
func (b *batcher) add(ctx context.Context, message format.Message) error {
	if n := len(b.pending); n > b.whole && b.pending[n-1].Position.LSN != message.Position.LSN {
		last := &b.pending[n-1]
		b.whole, b.through = n, checkpoint.Mark{Position: lsn.After(last.Position.LSN), Committed: last.Commit.Time}
	}
	for len(b.pending) >= b.limits.Rows || len(b.pending) > 0 && b.bytes+len(message.Body) > b.limits.Bytes {
		// Only a transaction that is too large for a batch of its own is split.
		count := b.whole
		if count == 0 {
			count = len(b.pending)
		}
		if err := b.cut(ctx, count); err != nil {
			return err
		}
	}
	if len(b.pending) == 0 {
		b.deadline = time.Now().Add(b.limits.Wait)
	}
	b.pending = append(b.pending, message)
	b.bytes += len(message.Body)
	b.added += len(message.Body)
	return nil
}

// addLoose takes messages that belong to no transaction, and that a batch may
// end after. The caller records their effect in b.state once they are all added.
func (b *batcher) addLoose(ctx context.Context, messages ...format.Message) error {
	for _, message := range messages {
		if message.Op.IsNotice() && !slices.Contains(b.reader.config.Notices, message.Op) {
			continue
		}
		if err := b.add(ctx, message); err != nil {
			return err
		}
		b.whole = len(b.pending)
	}
	return nil
}

// entry returns a table's entry as it will be once the pending messages are out.
func (b *batcher) entry(t *table) *checkpoint.Table {
	entry := &b.state.Tables[t.entry]
	entry.Advance(b.through)
	return entry
}

// advance tells that everything up to the mark has been added.
func (b *batcher) advance(ctx context.Context, mark checkpoint.Mark, caughtUp bool) error {
	b.whole = len(b.pending)
	b.through.Advance(mark)
	late := time.Since(b.deadline)
	if b.whole == 0 || b.whole >= b.limits.Rows || late >= backlogWait || late >= 0 && caughtUp {
		return b.cut(ctx, b.whole)
	}
	return nil
}

// due fires when a batch has waited long enough for the next span. It is nil if none waits.
func (b *batcher) due() <-chan time.Time {
	if b.whole == 0 {
		return nil
	}
	wait := time.Until(b.deadline)
	if wait < 0 {
		wait += backlogWait
	}
	return time.After(wait)
}

// flush hands out the complete transactions.
func (b *batcher) flush(ctx context.Context) error {
	if b.whole == 0 {
		return nil
	}
	return b.cut(ctx, b.whole)
}

// cut hands out the first `count` pending messages.
func (b *batcher) cut(ctx context.Context, count int) error {
	messages, rest := b.pending[:count:count], b.pending[count:]
	state := b.state.Clone()
	through := b.through
	for _, message := range messages[b.whole:] {
		through = checkpoint.Mark{Position: lsn.Before(message.Position.LSN), Committed: message.Commit.Time}
		state.Tables[b.entries[message.Table]].Advance(checkpoint.Mark{Position: message.Position, Committed: through.Committed})
	}
	for _, entry := range b.entries {
		state.Tables[entry].Advance(through)
	}
	state.Windows = slices.DeleteFunc(state.Windows, func(bound lsn.LSN) bool { return bound.Less(through.Position.Needs()) })
	if err := b.reader.emit(ctx, Batch{Messages: messages, State: state}); err != nil {
		return err
	}
	b.state = state.Clone()

	b.pending, b.whole, b.bytes = append(make([]format.Message, 0, count+len(rest)), rest...), 0, 0
	for i := range rest {
		b.bytes += len(rest[i].Body)
	}
	b.deadline = time.Now().Add(b.limits.Wait)
	return nil
}
