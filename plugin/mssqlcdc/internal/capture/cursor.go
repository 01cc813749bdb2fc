package capture

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

const (
	// minPageRows exceeds the four rows that can share a command and seqval.
	minPageRows = 8
	// A page's last row only shows where the others end, and is read again. Huge rows are tried two at a time.
	hugeRowBytes, hugePageRows = 4 << 20, 2
	// firstRowBytes is the guess before a table's first page.
	firstRowBytes = 512
)

// cursor goes through one table's changes in one span, a page ahead of the merger.
type cursor struct {
	session *session
	span    *span
	table   *table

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
		if c.page, c.fetched = <-c.fetched, nil; c.page.err != nil {
			return false, c.page.err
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
	c.session.workers.Go(func() {
		leastRows := minPageRows
		if c.table.rowBytes.estimate() > hugeRowBytes {
			leastRows = hugePageRows
		}
		p, err := c.fetch(ctx, from, reach, leastRows)
		if p.err = err; c.span.to.Less(p.next.Needs()) {
			c.span.unfinished.Add(-1)
		}
		fetched <- p
	})
}

// fetch reads one page. It ends where the next read can start: between
// transactions on the function path, and between changes on the other.
func (c *cursor) fetch(ctx context.Context, from lsn.Position, reach, leastRows int) (page, error) {
	t, byFunction := c.table, c.table.source.Path == sqlserver.Function
	to, firstCommit := c.span.to, c.span.index(from.Needs())
	if reach > 0 && firstCommit+reach < len(c.span.commits) {
		to = c.span.commits[firstCommit+reach-1].LSN
	}
	budget := c.span.pageBytes()
	limit := max(budget/t.rowBytes.estimate(), leastRows)

	writer := t.encoder.NewWriter(c.span.timeOf)
	var rows, kept int
	var resume lsn.Position
	cutShort := false
	err := c.session.client.Read(ctx, t.source, from, to, limit, func(row *sqlserver.Row) error {
		group := row.Position
		if group.Step = sqlserver.OpDelete; byFunction {
			group = lsn.Before(group.LSN)
		}
		if group != resume {
			resume, kept = group, len(writer.Messages)
		}
		// Rows far larger than the estimate must not fill the memory.
		if cutShort = writer.Bytes > 2*budget && (kept > 0 || byFunction); cutShort {
			return sqlserver.ErrEnough
		}
		rows++
		return writer.Add(row)
	})
	if err != nil {
		return page{}, err
	}
	t.rowBytes.observe(writer.Bytes, rows)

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
		err = fmt.Errorf("%s: more than %d rows share one place at LSN %s", t.source.Name, limit, resume.LSN)
	}
	if err == nil {
		err = c.session.settle(ctx, t, p.messages)
	}
	p.messages = t.undelivered(p.messages)
	return p, err
}

// rowSize estimates what one row takes once encoded.
type rowSize struct{ bytes atomic.Int64 }

func (r *rowSize) estimate() int { return int(cmp.Or(r.bytes.Load(), firstRowBytes)) }

func (r *rowSize) observe(bytes, rows int) {
	if rows > 0 {
		r.bytes.Store(int64(bytes / rows))
	}
}

// undelivered drops the messages that a read repeats because it cannot start exactly behind t.start.
func (t *table) undelivered(messages []format.Message) []format.Message {
	for len(messages) > 0 && !t.start.Less(messages[0].Position) {
		messages = messages[1:]
	}
	return messages
}
