package capture

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/encode"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// salvageTime is how long a failing session waits to hand out the whole transactions that it holds.
const salvageTime = 2 * time.Second

// session reads a fixed set of instances. Its planner cuts the timeline into
// spans and starts their reads, its merger puts them in order, and its watcher
// keeps an eye on the window while the other two wait.
type session struct {
	*Reader
	client *sqlserver.Client

	// These are set by open and then only read.
	db        sqlserver.Database
	zone      *time.Location
	selection selection
	// listedTo is the max LSN that selection is complete for.
	listedTo lsn.LSN
	tables   []*table
	survey   *sqlserver.Survey
	// switchAt is where the first table moves on to its newer instance.
	switchAt lsn.LSN
	// missing names the instances that have vanished and are waited for.
	missing []string

	// merged is the lowest LSN that the merger has not finished.
	merged      atomic.Pointer[lsn.LSN]
	spanCommits atomic.Int64
	workers     sync.WaitGroup
}

// table is one source table, read through one instance.
type table struct {
	// entry is its index in the checkpoint.
	entry   int
	source  *sqlserver.Source
	encoder *encode.Table
	// start is where this session found it.
	start lsn.Position
	// rowBytes estimates what one change row takes once encoded.
	rowBytes atomic.Int64
}

// run always ends with an error. `end` cancels ctx.
func (s *session) run(ctx context.Context, end context.CancelCauseFunc) error {
	first := lsn.Last
	for _, t := range s.tables {
		first = lsn.Min(first, t.start.Needs())
	}
	s.merged.Store(&first)
	s.spanCommits.Store(firstSpanCommits)

	batches := newBatcher(s.Reader, s.tables)
	// With the span being merged and the one being planned, this keeps every connection busy.
	spans := make(chan *span, s.config.Connections-1)
	planner := newPlanner(s, first, spans)
	s.workers.Go(func() { planner.run(ctx) })
	s.workers.Go(func() { end(s.watch(ctx)) })

	err := s.merge(ctx, spans, batches)
	if errors.Is(err, errFinished) {
		err = cmp.Or(batches.flush(ctx), err)
	} else {
		salvage, cancel := context.WithTimeout(ctx, salvageTime)
		_ = batches.flush(salvage) // what stays behind is read again
		cancel()
	}
	end(err)
	s.workers.Wait()
	return context.Cause(ctx)
}
