package stream

import (
	"context"
	"errors"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// cursor goes through one table's changes in one span, a page ahead of the merger.
type cursor struct {
	server  Server
	start   func(func())
	span    *span
	table   *batch.Table
	rowSize *batch.RowSize
	// metUpdate tells that a page of one huge row got only half an update. The rest of the span has pages of two.
	metUpdate bool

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
			c.prefetch(ctx, c.server, c.page.next, c.page.reach)
		}
	}
	return true, nil
}

func (c *cursor) prefetch(ctx context.Context, via Server, from lsn.Position, reach int) {
	fetched := make(chan page, 1)
	c.fetched = fetched
	c.start(func() {
		p, err := c.fetch(ctx, via, from, reach)
		if errors.Is(err, sqlserver.ErrApart) {
			p, err = c.fetch(ctx, c.server, from, reach)
		}
		p.err = err
		if c.span.to.Less(p.next.Needs()) {
			c.span.unfinished.Add(-1)
		}
		fetched <- p
	})
}
