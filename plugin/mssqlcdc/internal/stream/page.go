package stream

import (
	"context"
	"math"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

const (
	// updateRows is the least that a page needs to hold one change.
	updateRows = 2
	// leastTransactionRows keeps most transactions from counting as large when a table's share of the span is small.
	leastTransactionRows = 8
	// hugeRowBytes is where reading a row twice, to find the end of its transaction, costs more than another request.
	hugeRowBytes = 1 << 20
)

// pageSize is how much to ask for, and when to stop because the rows are far larger than the estimate.
type pageSize struct{ rows, mostBytes int }

func (c *cursor) pageSize(leastRows int) pageSize {
	budget, rowBytes := c.span.pageBytes(), c.rowSize.Estimate()
	rows := max(budget/rowBytes, leastRows)
	return pageSize{rows: rows, mostBytes: 2 * max(budget, min(rows, updateRows)*rowBytes)}
}

// fetch reads one page, which ends where the next read can start. Its rows come through `via`.
func (c *cursor) fetch(ctx context.Context, via Server, from lsn.Position, reach int) (p page, err error) {
	switch source := c.table.Source; {
	case source.Path == sqlserver.ChangeTable && !source.KeyUnproven:
		p, err = c.fetchChanges(ctx, via, from)
	case source.Path == sqlserver.Function && c.rowSize.Estimate() > hugeRowBytes:
		p, err = c.findLarge(ctx, from)
	default:
		p, err = c.fetchTransactions(ctx, via, lsn.Before(from.Needs()), reach)
	}
	p.messages = c.table.Unsent(p.messages)
	return p, err
}

// fetchChanges ends behind any whole change, since the change table can be read from any row.
func (c *cursor) fetchChanges(ctx context.Context, via Server, from lsn.Position) (page, error) {
	leastRows := updateRows
	if c.rowSize.Huge() && !c.metUpdate {
		leastRows = 1
	}
	size, writer := c.pageSize(leastRows), c.table.NewWriter(c.span.times())
	writer.Expect(min(size.rows, c.rowSize.LastRows()))
	var next lsn.Position
	rows, full := 0, false
	err := via.Read(ctx, c.table.Source, from, c.span.to, size.rows, func(row *sqlserver.Row) error {
		rows++
		full = rows == size.rows
		if err := writer.Add(row); err != nil {
			return err
		}
		if row.Position.Step == sqlserver.OpBeforeUpdate && !row.Alone {
			return nil // a page cannot end between an update's two rows
		}
		next = row.Position
		if row.Alone {
			next.Step = sqlserver.OpAfterUpdate // a read from an update's new row would repeat its old one
		}
		next.Step++
		if writer.Bytes > size.mostBytes && !full {
			full = true
			return sqlserver.ErrEnough
		}
		return nil
	})
	if err != nil {
		return page{}, err
	}
	if full && len(writer.Messages) == 0 && rows == 1 {
		c.metUpdate = true
		return c.fetchChanges(ctx, via, from)
	}
	c.rowSize.Observe(writer.Bytes, rows)
	if full {
		return page{messages: writer.Messages, next: next}, nil
	}
	return page{messages: writer.Messages, next: lsn.After(c.span.to)}, writer.End()
}

// findLarge gives the table's next transaction to readLarge, without reading any of it.
func (c *cursor) findLarge(ctx context.Context, from lsn.Position) (page, error) {
	first, err := c.server.FirstCommit(ctx, c.table.Source, from, c.span.to)
	if first.IsZero() {
		return page{next: lsn.After(c.span.to)}, err
	}
	return page{large: first, next: lsn.After(first)}, err
}

// fetchTransactions ends between two transactions: the function can start nowhere else, and only a whole one can be put in order.
func (c *cursor) fetchTransactions(ctx context.Context, via Server, from lsn.Position, reach int) (page, error) {
	to, firstCommit := c.span.to, c.span.index(from.LSN)
	if reach > 0 && firstCommit+reach < len(c.span.commits) {
		to = c.span.commits[firstCommit+reach-1].LSN
	}
	writer, unfinished, err := c.readTransactions(ctx, via, from, to, c.pageSize(leastTransactionRows))
	switch {
	case err != nil:
		return page{}, err
	case unfinished.IsZero():
		return page{messages: writer.out.Messages, next: lsn.After(to), reach: 2 * reach}, nil
	case writer.hasMarked():
		// The function sorts its whole range for every page, so ask for no more than fits.
		reach = max(1, (c.span.index(unfinished)-firstCommit)*3/4)
		err := writer.finishAtMark(ctx, c.server)
		return page{messages: writer.out.Messages, next: lsn.Before(unfinished), reach: reach}, err
	case c.table.Source.Path == sqlserver.ChangeTable:
		return c.fetchLarge(ctx, unfinished)
	}
	return page{large: unfinished, next: lsn.After(unfinished), reach: 1}, nil
}

// fetchLarge holds one transaction of the change table in memory, if it can, to look for rows that share a key.
func (c *cursor) fetchLarge(ctx context.Context, at lsn.LSN) (page, error) {
	writer, unfinished, err := c.readTransactions(ctx, c.server, lsn.Before(at), at, pageSize{rows: math.MaxInt, mostBytes: maxReorderBytes})
	switch {
	case err != nil:
		return page{}, err
	case unfinished.IsZero():
		return page{messages: writer.out.Messages, next: lsn.After(at)}, nil
	}
	return page{large: at, next: lsn.After(at)}, requireNoDuplicates(c.table, writer.held.Changes)
}

// readTransactions returns a finished writer, unless the read stopped at its size. Then it also returns the transaction that it stopped in.
func (c *cursor) readTransactions(ctx context.Context, via Server, from lsn.Position, to lsn.LSN, size pageSize) (_ *orderedWriter, unfinished lsn.LSN, err error) {
	writer := newOrderedWriter(c.table, c.span.times())
	writer.out.Expect(min(size.rows, c.rowSize.LastRows()))
	var last lsn.LSN
	rows, cutShort := 0, false
	err = via.Read(ctx, c.table.Source, from, to, size.rows, func(row *sqlserver.Row) error {
		if row.Position.LSN != last {
			last = row.Position.LSN
			if err := writer.mark(); err != nil {
				return err
			}
		}
		cutShort = writer.bytes() > size.mostBytes
		if cutShort {
			return sqlserver.ErrEnough
		}
		rows++
		return writer.add(row)
	})
	if err != nil {
		return nil, lsn.LSN{}, err
	}
	if cutShort || rows == size.rows {
		unfinished = last
	} else {
		err = writer.finish(ctx, c.server)
	}
	c.rowSize.Observe(writer.bytes(), rows)
	return writer, unfinished, err
}
