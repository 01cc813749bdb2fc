package stream

import (
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// Spans plans the reading of every change, a span at a time.
type Spans struct {
	config      Config
	connections int
	sizes       map[*batch.Table]*batch.RowSize
	// commits is the length of the next span. The task that merges a span sets it.
	commits atomic.Int64
	// lastMerge is waited for, rather than read ahead of, where rows may be huge.
	lastMerge batch.LastTask
	// ahead is in bytes. Each span has its share from before it is read until it is merged.
	ahead *semaphore.Weighted
	// commitBytes is what a commit gave, on average, in the last span that was merged.
	commitBytes atomic.Int64
}

// NewSpans returns the Planner of the modes all and all_with_old.
func NewSpans(config Config, connections int, sizes batch.RowSizes) *Spans {
	s := &Spans{config: config, connections: connections, sizes: map[*batch.Table]*batch.RowSize{}}
	for _, t := range config.Tables {
		s.sizes[t] = sizes.Of(t.Source)
	}
	s.ahead = semaphore.NewWeighted(int64(max(aheadBytes, (connections+1)*minSpanBytes)))
	s.commits.Store(firstSpanCommits)
	return s
}

// Plan implements Planner. It leaves nothing out.
func (s *Spans) Plan(ctx context.Context, from, to lsn.LSN, _ bool) (_ lsn.LSN, err error) {
	// One table's read says as much about it as a survey would.
	busy := s.config.Tables
	if len(busy) > 1 {
		if busy, err = s.config.busyAmong(ctx, busy, from, to); err != nil {
			return from, err
		}
	}
	for first := true; !to.Less(from); first = false {
		next, err := s.cut(ctx, from, to)
		if err != nil {
			return from, err
		}
		tables, onlySpan := busy, first && next.caughtUp
		if len(tables) > s.connections && !onlySpan {
			if tables, err = s.config.busyAmong(ctx, busy, from, next.to); err != nil {
				return from, err
			}
		}
		if slices.ContainsFunc(tables, func(t *batch.Table) bool { return s.sizes[t].MayBeHuge(t.Source) }) {
			if err := s.lastMerge.Wait(ctx); err != nil {
				return from, err
			}
		}
		share := int64(spanBytes(len(tables)))
		if err := s.ahead.Acquire(ctx, share); err != nil {
			return from, err
		}
		s.read(ctx, next, tables, from)
		merged := s.lastMerge.Next()
		merge := func(ctx context.Context, batches *batch.Batcher) error {
			defer merged()
			defer s.ahead.Release(share)
			return s.merge(ctx, next, batches)
		}
		if err := s.config.Queue(ctx, merge); err != nil {
			return from, err
		}
		from = next.to.Next()
	}
	return from, nil
}

// cut takes the next commits off the timeline.
func (s *Spans) cut(ctx context.Context, from, to lsn.LSN) (*span, error) {
	limit := int(s.commits.Load())
	commits, err := s.config.Timeline.Between(ctx, from, to, limit)
	if err != nil {
		return nil, err
	}
	next := &span{to: to, commits: commits}
	if len(commits) > 0 {
		next.end = checkpoint.After(commits[len(commits)-1])
	}
	if len(commits) == limit {
		next.to = commits[limit-1].LSN
	}
	next.caughtUp = next.to == to
	return next, nil
}

// read starts fetching the tables' changes in a span, from `from` on.
func (s *Spans) read(ctx context.Context, within *span, tables []*batch.Table, from lsn.LSN) {
	for _, t := range tables {
		if !within.to.Less(t.Needs(from)) {
			within.cursors = append(within.cursors, &cursor{server: s.config.Server, start: s.config.Go, span: within, table: t, rowSize: s.sizes[t]})
		}
	}
	within.unfinished.Store(int64(len(within.cursors)))
	first := s.firstServer(within)
	for _, c := range within.cursors {
		start := lsn.Before(from)
		if start.Less(c.table.Start) {
			start = c.table.Start
		}
		c.prefetch(ctx, first, start, 0)
	}
}

// firstServer returns the one for each table's first page. Small pages share requests; large ones are faster on several connections.
func (s *Spans) firstServer(within *span) Server {
	if s.config.Gathering == nil || len(within.cursors) <= s.connections {
		return s.config.Server
	}
	if int(s.commitBytes.Load())*len(within.commits)/len(within.cursors) > smallPageBytes {
		return s.config.Server
	}
	return s.config.Gathering
}
