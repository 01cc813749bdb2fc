package capture

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// planner polls the max LSN and queues the steps for what is new.
type planner struct {
	*session
	steps chan<- step
	times *timer
	// next is the lowest LSN that no step covers yet.
	next lsn.LSN

	// windows are the net windows' bounds from earlier sessions.
	windows                    []lsn.LSN
	lastWindow, lastStallCheck time.Time
}

// run ends by passing its error on as a last step, so that the earlier ones are delivered first.
func (p *planner) run(ctx context.Context) {
	err := p.poll(ctx)
	_ = p.queue(ctx, func(context.Context, *batcher) error { return err })
}

func (p *planner) queue(ctx context.Context, next step) error {
	select {
	case p.steps <- next:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *planner) poll(ctx context.Context) error {
	for seen := p.listed.LSN; ; {
		began := time.Now()
		// This is read before the max LSN, so that stop_at: latest lies behind the last chunk.
		loaded := p.snapshots.done()
		head, err := p.look(ctx, seen)
		if err != nil {
			return err
		}
		seen = head.LSN
		if loaded {
			if err := p.resolveStop(ctx, head); err != nil {
				return err
			}
		}

		from, to := p.next, lsn.Min(lsn.Min(head.LSN, p.switchAt.Prev()), p.lastWanted())
		switch {
		case to.Less(from):
		case p.config.Read.Path == sqlserver.Net:
			err = p.planWindows(ctx, to)
		default:
			err = p.planSpans(ctx, to)
		}
		if err != nil {
			return err
		}

		last := p.lastWanted()
		finished, idle := last.Less(p.next) && !head.LSN.Less(last), p.next == from
		switch {
		case finished && len(p.missing) > 0:
			return stop.Faultf("%s The other tables are delivered up to stop_at.", p.missing[0])
		case finished && p.config.StopAt.Latest:
			return cmp.Or(p.requireCapture(ctx), errFinished)
		case finished:
			return errFinished
		case !head.LSN.Less(p.switchAt) && !p.next.Less(p.switchAt):
			return p.switchOver(ctx)
		case !loaded:
			err = p.planChunks(ctx, head.LSN, idle)
		case idle && p.config.StopAt != Bound{} && head.LSN.Less(p.next) && time.Since(p.lastStallCheck) >= watchInterval:
			err = p.requireCapture(ctx)
		default:
			// A backlog takes longer than this to queue. A trickle must not keep the server busy with polls.
			err = sleep(ctx, p.config.PollInterval-time.Since(began))
		}
		if err != nil {
			return err
		}
	}
}

// look returns the newest commit, once it is sure that the session's picture holds up to there.
func (p *planner) look(ctx context.Context, seen lsn.LSN) (sqlserver.Commit, error) {
	head, placeholder, err := p.client.Head(ctx, seen)
	if err == nil {
		err = window.CheckMax(seen, head.LSN)
	}
	if err == nil && placeholder {
		err = p.checkInstances(ctx)
	}
	return head, err
}

// checkInstances fails if the config now matches other instances.
func (s *session) checkInstances(ctx context.Context) error {
	all, _, err := s.client.Instances(ctx, s.db)
	if err != nil {
		return fmt.Errorf("listing the capture instances: %w", err)
	}
	now, err := s.config.Selector.pick(all)
	if err == nil && !now.sameInstances(s.selection) {
		err = errInstancesChanged
	}
	return err
}

// resolveStop turns stop_at into an LSN as soon as capture has got far enough to tell.
func (p *planner) resolveStop(ctx context.Context, head sqlserver.Commit) error {
	switch {
	case p.stopAt.Latest && !head.LSN.IsZero() && !slices.ContainsFunc(p.tables, func(t *table) bool { return head.LSN.Less(t.source.Start) }):
		p.stopAt = Bound{LSN: head.LSN}
	case !p.stopAt.Time.IsZero():
		newest, err := p.times.point(ctx, head)
		if err != nil || !newest.Time.After(p.stopAt.Time) {
			return err
		}
		beyond, err := p.times.firstFrom(ctx, p.stopAt.Time.Add(time.Nanosecond), head.LSN)
		if err != nil || beyond.LSN.IsZero() {
			return err
		}
		p.stopAt = Bound{LSN: beyond.LSN.Prev()}
	}
	return nil
}

func (p *planner) lastWanted() lsn.LSN {
	if p.stopAt.LSN.IsZero() {
		return lsn.Last
	}
	return p.stopAt.LSN
}

// requireCapture keeps a run that is meant to end from waiting for a stalled
// capture job, or from passing off what that has captured as the latest.
func (p *planner) requireCapture(ctx context.Context) error {
	p.lastStallCheck = time.Now()
	health, err := p.captureHealth(ctx, p.times)
	if err == nil && health.Stalled() {
		err = stop.Faultf("stop_at cannot be reached: %s", health.ExplainStall())
	}
	return err
}

// switchOver brings every table to the newer instance's start, and leaves the rest to the next session.
func (p *planner) switchOver(ctx context.Context) error {
	start, err := p.times.pointAt(ctx, p.switchAt)
	if err != nil {
		return err
	}
	if err := p.queue(ctx, func(ctx context.Context, batches *batcher) error { return batches.advance(ctx, before(start), true) }); err != nil {
		return err
	}
	return errInstancesChanged
}

// planSpans queues the spans from p.next to `to`.
func (p *planner) planSpans(ctx context.Context, to lsn.LSN) (err error) {
	// One table's read says as much about it as a survey would.
	busy := p.tables
	if len(busy) > 1 {
		if busy, err = p.busyAmong(ctx, busy, to); err != nil {
			return err
		}
	}
	for first := true; !to.Less(p.next); first = false {
		next, err := p.cutSpan(ctx, to)
		if err != nil {
			return err
		}
		tables := busy
		if onlySpan := first && next.caughtUp; len(tables) > p.config.Connections && !onlySpan {
			if tables, err = p.busyAmong(ctx, busy, next.to); err != nil {
				return err
			}
		}
		next.read(ctx, p.session, tables, p.next)
		if err := p.queue(ctx, func(ctx context.Context, batches *batcher) error { return p.mergeSpan(ctx, next, batches) }); err != nil {
			return err
		}
		p.next = next.to.Next()
	}
	return nil
}

// busyAmong returns those of the tables, given in session order, that change from p.next to `to`.
// The others' positions may move there: their windows have been checked.
func (p *planner) busyAmong(ctx context.Context, tables []*table, to lsn.LSN) (busy []*table, err error) {
	from := make([]lsn.LSN, len(p.tables))
	for i, t := range p.tables {
		if from[i] = lsn.Last; len(tables) > 0 && tables[0] == t {
			from[i], tables = lsn.Max(p.next, t.start.Needs()), tables[1:]
		}
	}
	changed, err := p.survey.Busy(ctx, from, to)
	if err != nil {
		return nil, err
	}
	for i, t := range p.tables {
		if changed[i] {
			busy = append(busy, t)
		}
	}
	return busy, nil
}

// cutSpan takes the next commits off the timeline.
func (p *planner) cutSpan(ctx context.Context, to lsn.LSN) (*span, error) {
	limit := int(p.spanCommits.Load())
	commits, err := p.client.Commits(ctx, p.next, to, limit)
	if err != nil {
		return nil, err
	}
	next := &span{to: to, commits: make([]window.Point, len(commits))}
	for i, commit := range commits {
		if next.commits[i], err = p.times.point(ctx, commit); err != nil {
			return nil, err
		}
		next.end = after(next.commits[i])
	}
	if len(commits) == limit {
		next.to = commits[limit-1].LSN
	}
	next.caughtUp = next.to == to
	return next, nil
}
