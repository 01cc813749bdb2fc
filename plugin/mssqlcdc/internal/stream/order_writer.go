package stream

import (
	"context"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// orderedWriter makes messages of the rows of one read. Where the server's order may be wrong, it
// holds a transaction's changes until all are there, so that each is formatted at its final position.
type orderedWriter struct {
	table     *batch.Table
	assembler *format.Assembler
	out       *format.Writer

	// holds is false where the rows are known to come in order.
	holds bool
	held  format.Held
	// Once seen has a delete behind an insert, all that follows is held too. Putting it in
	// order may take a query, and a fault counts only if the read has proved to be whole.
	seen opSequence

	// These count what came before the last mark.
	markedMessages, markedChanges int
}

func newOrderedWriter(t *batch.Table, timeOf format.TimeOf) *orderedWriter {
	return &orderedWriter{
		table:     t,
		assembler: t.Encoder.NewAssembler(timeOf),
		out:       t.NewWriter(nil),
		holds:     orderMayBeWrong(t.Source),
	}
}

func (w *orderedWriter) add(row *sqlserver.Row) error {
	changes, err := w.assembler.Add(row)
	if err != nil {
		return err
	}
	if !w.holds {
		return w.out.Write(changes)
	}
	for i := range changes {
		w.seen.add(changes[i].Op)
	}
	w.held.Add(changes)
	return nil
}

// bytes is the memory that the rows so far take.
func (w *orderedWriter) bytes() int { return w.out.Bytes + w.held.Bytes }

// mark notes the start of a transaction, where the read may be cut.
func (w *orderedWriter) mark() error {
	if !w.seen.deleteAfterInsert {
		w.seen = opSequence{}
		if err := w.writeHeld(); err != nil {
			return err
		}
	}
	w.markedMessages, w.markedChanges = len(w.out.Messages), len(w.held.Changes)
	return nil
}

// hasMarked reports whether any change came before the last mark.
func (w *orderedWriter) hasMarked() bool { return w.markedMessages+w.markedChanges > 0 }

// finish completes out.Messages, once the read has ended.
func (w *orderedWriter) finish(ctx context.Context, server Server) error {
	if err := w.assembler.End(); err != nil {
		return err
	}
	return w.orderAndWrite(ctx, server)
}

// finishAtMark is finish for only the rows before the last mark.
func (w *orderedWriter) finishAtMark(ctx context.Context, server Server) error {
	w.out.Messages, w.held.Changes = w.out.Messages[:w.markedMessages], w.held.Changes[:w.markedChanges]
	return w.orderAndWrite(ctx, server)
}

func (w *orderedWriter) orderAndWrite(ctx context.Context, server Server) error {
	if err := restoreOrder(ctx, server, w.table, w.held.Changes); err != nil {
		return err
	}
	return w.writeHeld()
}

// stopHolding is for a transaction that has been found to be in order.
func (w *orderedWriter) stopHolding() error {
	err := w.writeHeld()
	w.holds, w.held = false, format.Held{}
	return err
}

func (w *orderedWriter) writeHeld() error {
	err := w.out.Write(w.held.Changes)
	w.held.Reset()
	return err
}
