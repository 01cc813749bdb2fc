package capture

import (
	"context"
	"fmt"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// planner polls the max LSN and cuts what is new into spans.
type planner struct {
	*session
	spans chan<- *span
	times timer
	// next is the lowest LSN that is in no span yet.
	next lsn.LSN
	// checkedTo is the max LSN up to which no instance has appeared unnoticed.
	checkedTo lsn.LSN
}

func newPlanner(s *session, first lsn.LSN, spans chan<- *span) *planner {
	p := &planner{session: s, spans: spans, times: s.newTimer(), next: first, checkedTo: s.listedTo}
	for _, t := range s.tables {
		mark := s.state.Tables[t.entry].Mark
		if t.start.Needs() == first && !mark.Committed.IsZero() {
			p.times.clock.Last = mark.Committed
		}
		if !s.stopAt.Time.IsZero() && mark.Committed.After(s.stopAt.Time) {
			s.stopAt.LSN = mark.Position.LSN.Prev()
		}
	}
	return p
}

// run ends by passing its error on behind its last span, so that those are delivered first.
func (p *planner) run(ctx context.Context) { _ = p.send(ctx, &span{err: p.poll(ctx)}) }

func (p *planner) send(ctx context.Context, s *span) error {
	select {
	case p.spans <- s:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *planner) poll(ctx context.Context) error {
	for seen := p.listedTo; ; {
		maxLSN, err := p.client.MaxLSN(ctx)
		if err != nil {
			return err
		}
		if err := window.CheckMax(seen, maxLSN); err != nil {
			return err
		}
		seen = maxLSN
		if p.stopAt.Latest && !slices.ContainsFunc(p.tables, func(t *table) bool { return maxLSN.Less(t.source.Start) }) {
			p.stopAt = Bound{LSN: maxLSN}
		}

		to := lsn.Min(lsn.Min(maxLSN, p.switchAt.Prev()), p.lastWanted())
		caughtUp := to.Less(p.next)
		if !caughtUp {
			if err := p.planRound(ctx, to); err != nil {
				return err
			}
		}
		switch last := p.lastWanted(); {
		case last.Less(p.next) && !maxLSN.Less(last):
			return errFinished
		case !maxLSN.Less(p.switchAt) && !p.next.Less(p.switchAt):
			return p.switchOver(ctx)
		case caughtUp:
			if err := sleep(ctx, p.config.PollInterval); err != nil {
				return err
			}
		}
	}
}

func (p *planner) lastWanted() lsn.LSN {
	if p.stopAt.LSN.IsZero() {
		return lsn.Last
	}
	return p.stopAt.LSN
}

// switchOver brings every table to the newer instance's start, and leaves the rest to the next session.
func (p *planner) switchOver(ctx context.Context) error {
	clock, err := p.client.ClockAt(ctx, p.switchAt)
	if err != nil {
		return err
	}
	start, err := p.times.point(ctx, sqlserver.Commit{LSN: p.switchAt, Clock: clock})
	if err != nil {
		return err
	}
	if err := p.send(ctx, &span{to: p.switchAt.Prev(), end: checkpoint.Mark{Position: lsn.Before(start.LSN), Committed: start.Time}}); err != nil {
		return err
	}
	return errInstancesChanged
}

// planRound sends the spans from p.next to `to`.
func (p *planner) planRound(ctx context.Context, to lsn.LSN) (err error) {
	// One table's read says as much about it as a survey would.
	busy := p.tables
	if len(busy) > 1 {
		if busy, err = p.busyAmong(ctx, busy, to); err != nil {
			return err
		}
	}
	for first := true; !lsn.Min(to, p.lastWanted()).Less(p.next); first = false {
		next, err := p.cutSpan(ctx, to)
		if err != nil {
			return err
		}
		tables := busy
		if wholeRound := first && next.caughtUp; len(tables) > p.config.Connections && !wholeRound {
			if tables, err = p.busyAmong(ctx, busy, next.to); err != nil {
				return err
			}
		}
		next.read(ctx, p.session, tables, p.next)
		if err := p.send(ctx, next); err != nil {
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
	next := &span{to: to, commits: make([]window.Point, 0, len(commits))}
	if len(commits) == limit {
		next.to = commits[limit-1].LSN
	}
	for _, commit := range commits {
		if commit.Placeholder && p.checkedTo.Less(commit.LSN) {
			if p.checkedTo, err = p.checkInstances(ctx); err != nil {
				return nil, err
			}
		}
		point, err := p.times.point(ctx, commit)
		if err != nil {
			return nil, err
		}
		if !p.stopAt.Time.IsZero() && point.Time.After(p.stopAt.Time) {
			next.to = commit.LSN.Prev()
			p.stopAt = Bound{LSN: next.to}
			break
		}
		next.commits = append(next.commits, point)
		next.end = checkpoint.Mark{Position: lsn.After(point.LSN), Committed: point.Time}
	}
	next.caughtUp = next.to == to
	return next, nil
}

// checkInstances fails if the config now matches other instances. Otherwise it returns the max LSN that this holds for.
func (s *session) checkInstances(ctx context.Context) (lsn.LSN, error) {
	all, maxLSN, err := s.client.Instances(ctx, s.db)
	if err != nil {
		return maxLSN, fmt.Errorf("listing the capture instances: %w", err)
	}
	now, err := s.config.Selector.pick(all)
	if err == nil && !now.sameInstances(s.selection) {
		err = errInstancesChanged
	}
	return maxLSN, err
}
