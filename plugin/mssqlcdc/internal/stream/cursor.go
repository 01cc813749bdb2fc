package stream

import (
	"context"
	"fmt"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

const (
	// minPageRows exceeds the four rows that can share a command and seqval.
	minPageRows = 8
	// A page's last row only shows where the others end, and is read again. Huge rows are tried two at a time.
	hugeRowBytes, hugePageRows = 4 << 20, 2
)

// cursor goes through one table's changes in one span, a page ahead of the merger.
type cursor struct {
	server  Server
	start   func(func())
	span    *span
	table   *batch.Table
	rowSize *batch.RowSize

	page    page
	fetched chan page
}

type page struct {
	messages []format.Message
	// large is set instead of messages for a transaction that the function path cannot page.
	large lsn.LSN
	// next is where the following page starts.
	next lsn.Position
	// reach is how many commits the following page should cover, or 0 for all.
	reach int
	err   error
}

// head is the place of what comes next. A large transaction goes behind the other tables' parts of it.
func (c *cursor) head() lsn.Position {
	if len(c.page.messages) == 0 {
		return lsn.After(c.page.large)
	}
	return c.page.messages[0].Position
}

// fill turns pages until it has something at its head, and reports false at the end of the span.
func (c *cursor) fill(ctx context.Context) (bool, error) {
	for len(c.page.messages) == 0 && c.page.large.IsZero() {
		if c.fetched == nil {
			return false, nil
		}
		c.page, c.fetched = <-c.fetched, nil
		if c.page.err != nil {
			return false, c.table.ChangesError(c.page.err)
		}
		if !c.span.to.Less(c.page.next.Needs()) {
			c.prefetch(ctx, c.page.next, c.page.reach)
		}
	}
	return true, nil
}

func (c *cursor) prefetch(ctx context.Context, from lsn.Position, reach int) {
	fetched := make(chan page, 1)
	c.fetched = fetched
	c.start(func() {
		leastRows := minPageRows
		if c.rowSize.Estimate() > hugeRowBytes {
			leastRows = hugePageRows
		}
		p, err := c.fetch(ctx, from, reach, leastRows)
		p.err = err
		if c.span.to.Less(p.next.Needs()) {
			c.span.unfinished.Add(-1)
		}
		fetched <- p
	})
}

// fetch reads one page. It ends where the next read can start: between
// transactions on the function path, and between changes on the other.
func (c *cursor) fetch(ctx context.Context, from lsn.Position, reach, leastRows int) (page, error) {
	t, byFunction := c.table, c.table.Source.Path == sqlserver.Function
	to, firstCommit := c.span.to, c.span.index(from.Needs())
	if reach > 0 && firstCommit+reach < len(c.span.commits) {
		to = c.span.commits[firstCommit+reach-1].LSN
	}
	budget := c.span.pageBytes()
	limit := max(budget/c.rowSize.Estimate(), leastRows)

	writer := t.NewWriter(c.span.timeOf)
	var rows, kept int
	var resume lsn.Position
	cutShort := false
	err := c.server.Read(ctx, t.Source, from, to, limit, func(row *sqlserver.Row) error {
		group := row.Position
		group.Step = sqlserver.OpDelete
		if byFunction {
			group = lsn.Before(group.LSN)
		}
		if group != resume {
			resume, kept = group, len(writer.Messages)
		}
		// Rows far larger than the estimate must not fill the memory.
		cutShort = writer.Bytes > 2*budget && (kept > 0 || byFunction)
		if cutShort {
			return sqlserver.ErrEnough
		}
		rows++
		return writer.Add(row)
	})
	if err != nil {
		return page{}, err
	}
	c.rowSize.Observe(writer.Bytes, rows)

	p := page{messages: writer.Messages[:kept], next: resume}
	switch full := cutShort || rows == limit; {
	case !full:
		p, err = page{messages: writer.Messages, next: lsn.After(to), reach: 2 * reach}, writer.End()
	case kept > 0 && byFunction:
		// The function sorts its whole range for every page, so ask for no more than fits.
		p.reach = max(1, (c.span.index(resume.LSN)-firstCommit)*3/4)
	case byFunction:
		return page{large: resume.LSN, next: lsn.After(resume.LSN), reach: 1}, nil
	case kept == 0 && limit < minPageRows:
		return c.fetch(ctx, from, reach, minPageRows)
	case kept == 0:
		err = fmt.Errorf("%s: more than %d rows share one place at LSN %s", t.Source.Name, limit, resume.LSN)
	}
	if err == nil {
		err = restoreOrder(ctx, c.server, t, p.messages)
	}
	p.messages = t.Unsent(p.messages)
	return p, err
}
