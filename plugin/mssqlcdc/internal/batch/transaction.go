package batch

import (
	"context"
	"maps"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// resume takes up the transactions that the tables are inside of, with the counts that the checkpoint has.
func (b *Batcher) resume() {
	inside := map[lsn.LSN][]*Table{}
	for _, t := range b.config.Tables {
		if t.Encoder.Info.Stream.Transactions && b.open == nil {
			b.open = new(format.Transaction)
		}
		if t.Start.Inside() {
			inside[t.Start.LSN] = append(inside[t.Start.LSN], t)
		}
		if t.Start.Inside() && b.previous.Less(t.Start) {
			b.previous = t.Start
		}
	}
	if b.open == nil {
		return
	}
	for _, at := range slices.SortedFunc(maps.Keys(inside), lsn.LSN.Compare) {
		b.resumeAt(at, inside[at])
	}
}

func (b *Batcher) resumeAt(at lsn.LSN, tables []*Table) {
	// A reader without these notices has sent no begin, and counted nothing. So the transaction comes again, whole.
	if slices.ContainsFunc(tables, func(t *Table) bool { return b.state.Tables[t.Entry].Sent == 0 }) {
		for _, t := range tables {
			t.Start = lsn.Before(at)
		}
		b.previous = lsn.Position{}
		return
	}
	transaction := tables[0].Encoder.ResumeTransaction(at, b.state.Tables[tables[0].Entry].Committed)
	for _, t := range tables {
		transaction.Add(t.Encoder, b.state.Tables[t.Entry].Sent)
	}
	b.resumed = append(b.resumed, transaction)
}

// enter goes on to a change's transaction, unless that is being added already.
func (b *Batcher) enter(ctx context.Context, first *format.Message) error {
	at := first.Position.LSN
	if len(b.pending) > b.whole && at == b.previous.LSN {
		return nil
	}
	if err := b.endTransactions(ctx, at.Prev()); err != nil || b.open == nil {
		return err
	}
	if len(b.resumed) > 0 && b.resumed[0].LSN == at {
		b.open, b.resumed = b.resumed[0], b.resumed[1:]
		return nil
	}
	b.open.Start(first)
	return b.add(ctx, b.open.Begin())
}

// endTransactions records that all changes up to an LSN have been added.
func (b *Batcher) endTransactions(ctx context.Context, through lsn.LSN) error {
	if len(b.pending) > b.whole {
		if err := b.commit(ctx, b.open); err != nil {
			return err
		}
	}
	// The rest of one can be missing, as when its table has been taken out of the config.
	for len(b.resumed) > 0 && !through.Less(b.resumed[0].LSN) {
		if err := b.commit(ctx, b.resumed[0]); err != nil {
			return err
		}
		b.resumed = b.resumed[1:]
	}
	return nil
}

// commit ends the pending transaction. It is given nil if transactions have no notices.
func (b *Batcher) commit(ctx context.Context, transaction *format.Transaction) error {
	if transaction != nil {
		if err := b.add(ctx, transaction.Commit()); err != nil {
			return err
		}
	}
	last := &b.pending[len(b.pending)-1]
	b.whole, b.through = len(b.pending), checkpoint.Mark{Position: lsn.After(last.Position.LSN), Committed: last.Commit.Time}
	return nil
}
