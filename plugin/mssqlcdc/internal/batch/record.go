package batch

import (
	"context"
	"errors"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
)

// The methods here record in the checkpoint what messages other than changes have done.

// storeRetry is the pause after something that must precede the next messages could not be stored.
const storeRetry = 2 * time.Second

// Store writes ahead of the acknowledgements. See checkpoint.Keeper.
type Store interface {
	StoreRange(ctx context.Context, state checkpoint.State, bound lsn.LSN, committed time.Time) error
	StoreEpoch(ctx context.Context, state checkpoint.State) error
	Saved() (checkpoint.State, time.Time)
}

// Open starts a session: it sends the notices, and with their batch the checkpoint becomes `state`.
func (b *Batcher) Open(ctx context.Context, state checkpoint.State, notices []format.Message) error {
	saved, _ := b.config.Store.Saved()
	if saved.Epoch < state.Epoch {
		if err := b.storeAhead(ctx, func() error { return b.config.Store.StoreEpoch(ctx, state) }); err != nil {
			return err
		}
	}
	if err := b.Add(ctx, notices...); err != nil {
		return err
	}
	state.Batches = b.state.Batches
	b.state = state.Clone()
	return b.CutNow(ctx)
}

// Entry returns a table's entry as it will be once the pending messages are out.
func (b *Batcher) Entry(t *Table) checkpoint.Table {
	entry := b.state.Tables[t.Entry]
	entry.Advance(b.through)
	return entry
}

// OpenRange stores a net range's upper bound, which must happen before its first message.
func (b *Batcher) OpenRange(ctx context.Context, bound lsn.LSN, committed time.Time) error {
	b.state.OpenRange(bound, committed)
	b.state.RangesOpened++
	return b.storeAhead(ctx, func() error { return b.config.Store.StoreRange(ctx, b.state, bound, committed) })
}

// CompleteTable records that one table's part of a net range has been added.
func (b *Batcher) CompleteTable(t *Table, mark checkpoint.Mark) {
	b.state.Tables[t.Entry].Advance(mark)
}

// SetSnapshot records how far a table's snapshot has been added.
func (b *Batcher) SetSnapshot(t *Table, progress checkpoint.Snapshot) {
	b.state.Tables[t.Entry].Snapshot, b.unrecorded = &progress, false
}

// BeginSnapshot records the start of a snapshot in mid-session. A pass over all rows makes a recount needless.
func (b *Batcher) BeginSnapshot(t *Table, found checkpoint.Snapshot) {
	b.SetSnapshot(t, found)
	b.SetRecounting(t, false)
}

// FinishSnapshot records that all of a snapshot has been added. The rest is as for RecordReads.
func (b *Batcher) FinishSnapshot(t *Table, at lsn.LSN, readUntil time.Time) {
	b.state.Tables[t.Entry].Snapshot = nil
	b.RecordReads(t, at, readUntil)
}

// RecordReads records that rows of the table itself have been added at an LSN, and may be as new as the server's time `readUntil`.
func (b *Batcher) RecordReads(t *Table, at lsn.LSN, readUntil time.Time) {
	entry := &b.state.Tables[t.Entry]
	entry.Loaded, entry.AheadUntil = at, readUntil
	b.unrecorded = false
}

// TakeRequest records that a command's request has been carried out, or is now part of the checkpoint.
func (b *Batcher) TakeRequest(number int) { b.state.Requests = number }

// Heartbeat sends the notice of how far each table has got.
func (b *Batcher) Heartbeat(ctx context.Context) error {
	for _, t := range b.config.Tables {
		entry := b.Entry(t)
		if !entry.Position.Finished() {
			continue
		}
		if err := b.Add(ctx, t.Encoder.Heartbeat(entry.Position.LSN, entry.Committed)); err != nil {
			return err
		}
	}
	return b.CutIfDue(ctx, true)
}

// storeAhead tries until the write has worked, or the checkpoint is another reader's.
func (b *Batcher) storeAhead(ctx context.Context, write func() error) error {
	loop := retry.Loop{First: storeRetry, Longest: storeRetry, Failed: func(err error, _ time.Duration) {
		b.config.Log.Warnf("%v. The next messages wait until it can be written.", err)
	}}
	return loop.Run(ctx, func(func()) error {
		err := write()
		if errors.Is(err, checkpoint.ErrNotHeld) {
			return retry.Final(err)
		}
		return err
	})
}
