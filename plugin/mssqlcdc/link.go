package mssqlcdc

import (
	"context"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/delivery"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lease"
)

// inputLink is the input as our outputs see it, through the messages of one sender.
type inputLink struct {
	in     *input
	sender delivery.Sender
	owner  link.Owner
}

// Outputs find these by assertion.
var (
	_ link.LogInput         = (*inputLink)(nil)
	_ link.TransactionInput = (*inputLink)(nil)
)

// contextFor returns the context of a sender's messages. Only ReadBatch calls it.
func (in *input) contextFor(sender delivery.Sender, database string) context.Context {
	if in.sender != sender {
		owner := in.receipts.Owner(database)
		owner.Checkpoint = sender.Tenure.Checkpoint
		in.sender = sender
		in.senderContext = link.WithInput(change.WithTenure(context.Background(), sender.Tenure), &inputLink{in, sender, owner})
	}
	return in.senderContext
}

func (l *inputLink) Owner() link.Owner { return l.owner }

func (l *inputLink) Admit(destination string, held []link.Receipt) bool {
	return l.in.receipts.Admit(l.sender.Generation, destination, held)
}

func (l *inputLink) Confirm(destination string, written []link.Receipt) {
	l.in.keeper.Confirm(l.sender.Generation, destination, written)
}

func (l *inputLink) AdmitTo(ctx context.Context, log link.Log) bool {
	return l.in.receipts.AdmitTo(ctx, l.sender.Generation, log)
}

func (l *inputLink) Appended(log link.Log, appends []link.Append) {
	l.in.receipts.Appended(l.sender.Generation, log, appends)
}

func (l *inputLink) Recheck(ctx context.Context, log link.Log, holes []link.Place) {
	l.in.receipts.Recheck(ctx, l.sender.Generation, log, holes)
}

func (l *inputLink) InTransaction(ctx context.Context, write func(link.Producer) error) error {
	return l.in.keeper.InTransaction(ctx, l.sender.Generation, l.sender.Round, write)
}

func (l *inputLink) IsReading(ctx context.Context, checkpoint string) (bool, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	client := l.in.settings.reader.Server.Client(ctx, 1)
	defer client.Close()
	return client.IsLocked(ctx, lease.LockName(checkpoint))
}

func (l *inputLink) Block(destination string, refusal link.Refusal) {
	l.in.watch.Block(destination, refusal)
}

func (l *inputLink) Unblock(destination string) { l.in.watch.Unblock(destination) }
