package capture

import (
	"context"
	"math"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// trickle passes on, piece by piece, the result of a query that cannot be paged.
type trickle struct {
	session  *session
	table    *table
	from, to lsn.LSN
	writer   *format.Writer
	add      func(context.Context, format.Message) error
}

// releaseIfFull is for a query that is still running, and so checks the window on another connection.
func (t *trickle) releaseIfFull(ctx context.Context) error {
	if t.writer.Bytes < minSpanBytes {
		return nil
	}
	if err := t.session.client.Vouch(ctx, t.table.source, lsn.Before(t.from), t.to); err != nil {
		return err
	}
	return t.release(ctx)
}

func (t *trickle) release(ctx context.Context) error {
	for _, message := range t.table.undelivered(t.writer.Messages) {
		if err := t.add(ctx, message); err != nil {
			return err
		}
	}
	t.writer.Messages, t.writer.Bytes = t.writer.Messages[:0], 0
	return nil
}

// streamLarge reads one table's part of a transaction in a single query, since
// the function can only start at a transaction's beginning.
func (s *session) streamLarge(ctx context.Context, t *table, at lsn.LSN, within *span, batches *batcher) error {
	rows := &trickle{session: s, table: t, from: at, to: at, writer: t.encoder.NewWriter(within.timeOf), add: batches.add}
	mustSettle := t.orderInDoubt()
	err := s.client.Read(ctx, t.source, lsn.Before(at), at, math.MaxInt, func(row *sqlserver.Row) error {
		if err := rows.writer.Add(row); err != nil || mustSettle && rows.writer.Bytes < maxSettleBytes {
			return err
		}
		if mustSettle {
			if inDoubt, err := s.client.InsertsBeforeDelete(ctx, t.source, at); err != nil {
				return err
			} else if inDoubt {
				return t.doubt(at, "at over 32 MiB it is too large to settle")
			}
			mustSettle = false
		}
		return rows.releaseIfFull(ctx)
	})
	if err == nil {
		err = rows.writer.End()
	}
	if err == nil && mustSettle {
		err = s.settle(ctx, t, rows.writer.Messages)
	}
	if err != nil {
		return err
	}
	return rows.release(ctx)
}
