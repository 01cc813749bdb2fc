package stream

import (
	"context"
	"math"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// unpagedRead passes on, piece by piece, the result of a query that cannot be paged.
type unpagedRead struct {
	server   Server
	table    *batch.Table
	from, to lsn.LSN
	writer   *format.Writer
	add      func(context.Context, format.Message) error
}

// releaseIfFull is for a query that is still running, and so checks the window on another connection.
func (t *unpagedRead) releaseIfFull(ctx context.Context) error {
	if t.writer.Bytes < minSpanBytes {
		return nil
	}
	if err := t.server.CheckRead(ctx, t.table.Source, lsn.Before(t.from), t.to); err != nil {
		return err
	}
	return t.release(ctx)
}

func (t *unpagedRead) release(ctx context.Context) error {
	for _, message := range t.table.Unsent(t.writer.Messages) {
		if err := t.add(ctx, message); err != nil {
			return err
		}
	}
	t.writer.Messages, t.writer.Bytes = t.writer.Messages[:0], 0
	return nil
}

// readLarge reads one table's part of a transaction in a single query, since
// the function can only start at a transaction's beginning.
func readLarge(ctx context.Context, server Server, t *batch.Table, at lsn.LSN, timeOf format.TimeOf, add func(context.Context, format.Message) error) error {
	writer := newOrderedWriter(t, timeOf)
	// One from the change table has been checked by fetchLarge.
	writer.holds = writer.holds && t.Source.Path == sqlserver.Function
	limit := holdLimit{server: server, writer: writer, at: at, bytes: maxReorderBytes}
	rows := &unpagedRead{server: server, table: t, from: at, to: at, writer: writer.out, add: add}
	err := server.Read(ctx, t.Source, lsn.Before(at), at, math.MaxInt, func(row *sqlserver.Row) error {
		if err := writer.add(row); err != nil {
			return err
		}
		if err := limit.enforce(ctx); err != nil {
			return err
		}
		return rows.releaseIfFull(ctx)
	})
	if err != nil {
		return err
	}
	if err := writer.finish(ctx, server); err != nil {
		return err
	}
	return rows.release(ctx)
}
