package capture

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/logging"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/monitor"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/snapshot"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stream"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/turns"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// restCheck is how often a poller that polls seldom, or leaves that to a shared one, looks for other work.
const restCheck = 250 * time.Millisecond

var errFinished = errors.New("stop_at is reached")

// poller polls the max LSN and has the tasks for what is new queued. It belongs to the goroutine that calls run.
type poller struct {
	server    resume.Server
	timeline  *timeline.Timeline
	policy    resume.Policy
	facts     *resume.Facts
	plan      *resume.Plan
	pace      *pace
	log       logging.Logger
	changes   stream.Planner
	snapshots *snapshot.Loader
	queue     batch.Queue
	turn      *turns.Turn
	// watchHead is sqlserver.Client.WatchHead, or nil if this poller asks for itself while it is idle.
	watchHead func(seen lsn.LSN, isQuiet func() bool) (moved <-chan struct{}, done func())

	// next is the lowest LSN that no task covers yet.
	next lsn.LSN
	// stopAt becomes an LSN once that is known.
	stopAt         timeline.Bound
	lastStallCheck time.Time
}

// run always ends with an error.
func (p *poller) run(ctx context.Context) error {
	for seen := p.facts.Head.LSN; ; {
		began := time.Now()
		// This is read before the max LSN, so that stop_at: latest lies behind the last chunk.
		loaded := p.snapshots.Loaded()
		head, err := p.look(ctx, seen)
		if err != nil {
			return err
		}
		seen = head.LSN
		if !loaded {
			p.pace.noteActivity()
		} else if err := p.resolveStop(ctx, head); err != nil {
			return err
		}

		from, last := p.next, cmp.Or(p.stopAt.LSN, lsn.Last)
		to := lsn.Min(lsn.Min(head.LSN, p.plan.SwitchAt.Prev()), last)
		if !to.Less(from) || !loaded {
			if err := p.turn.Take(ctx); err != nil {
				return err
			}
		}
		if !to.Less(from) {
			if p.next, err = p.changes.Plan(ctx, from, to, to == last); err != nil {
				return err
			}
		}

		// A table without a start may turn out to have a gap below stop_at.
		allReady := len(p.plan.Unready) == 0
		finished, idle := allReady && last.Less(p.next) && !head.LSN.Less(last), p.next == from
		waitsForCapture := idle && !p.policy.StopAt.IsZero() && (head.LSN.Less(p.next) || !allReady)
		switch {
		case finished:
			return p.finish(ctx)
		case !head.LSN.Less(p.plan.SwitchAt) && !p.next.Less(p.plan.SwitchAt):
			return p.switchOver(ctx)
		case !loaded:
			err = p.snapshots.PlanChunks(ctx, p.queue, p.next, head.LSN, idle, time.After(p.pace.poll))
		case waitsForCapture && time.Since(p.lastStallCheck) >= monitor.Interval:
			err = p.requireCapture(ctx, false)
		default:
			err = p.rest(ctx, head.LSN, began)
		}
		if err != nil {
			return err
		}
	}
}

// rest waits until the next poll is due. The last began at `polled`, and found `head`.
func (p *poller) rest(ctx context.Context, head lsn.LSN, polled time.Time) error {
	if err := p.turn.GiveBack(ctx); err != nil {
		return err
	}
	// A backlog takes longer than this to queue. A few changes at a time must not keep the server busy with polls.
	err := retry.Sleep(ctx, p.pace.poll-time.Since(polled))
	caughtUp := head.Less(p.next)
	if err != nil || !caughtUp {
		return err
	}

	var moved <-chan struct{}
	var due <-chan time.Time
	switch {
	case p.watchHead != nil:
		var done func()
		moved, done = p.watchHead(head, p.pace.isQuiet)
		defer done()
	case p.pace.isQuiet():
		due = time.After(p.pace.quietPoll - time.Since(polled))
	default:
		return nil
	}
	for {
		select {
		case <-due:
			return nil
		case <-moved:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(restCheck):
		}
		// A reload begins without a commit, and a run that is meant to end has to notice a stalled capture job.
		stallCheckDue := !p.policy.StopAt.IsZero() && time.Since(polled) >= monitor.Interval
		if !p.snapshots.Loaded() || stallCheckDue {
			return nil
		}
	}
}

// look returns the newest commit, once it is sure that the session's picture holds up to there.
func (p *poller) look(ctx context.Context, seen lsn.LSN) (sqlserver.Commit, error) {
	head, placeholder, err := p.server.Head(ctx, seen)
	if err == nil {
		err = window.CheckMax(seen, head.LSN)
	}
	// The server adds a placeholder every five minutes while nothing happens.
	if head.LSN != seen && !placeholder {
		p.pace.noteActivity()
	}
	if err == nil && placeholder {
		err = resume.CheckInstances(ctx, p.server, p.facts, p.policy)
	}
	return head, err
}

// resolveStop turns stop_at into an LSN as soon as capture has got far enough to tell.
func (p *poller) resolveStop(ctx context.Context, head sqlserver.Commit) error {
	switch {
	case p.stopAt.Latest && p.reachesAll(head.LSN):
		p.stopAt = timeline.Bound{LSN: head.LSN}
	case !p.stopAt.Time.IsZero():
		newest, err := p.timeline.Point(ctx, head)
		if err != nil || !newest.Time.After(p.stopAt.Time) {
			return err
		}
		beyond, err := p.timeline.FirstFrom(ctx, p.stopAt.Time.Add(time.Nanosecond), head.LSN)
		if err != nil || beyond.LSN.IsZero() {
			return err
		}
		p.stopAt = timeline.Bound{LSN: beyond.LSN.Prev()}
	}
	return nil
}

// reachesAll reports whether capture has got to the start of every instance.
func (p *poller) reachesAll(head lsn.LSN) bool {
	unreached := func(t resume.Table) bool { return head.Less(t.Instance.Start) }
	return !head.IsZero() && len(p.plan.Unready) == 0 && !slices.ContainsFunc(p.plan.Tables, unreached)
}

func (p *poller) finish(ctx context.Context) error {
	switch {
	case len(p.plan.Missing) > 0:
		return stop.Faultf("%s The other tables are delivered up to stop_at.", p.plan.Missing[0])
	case p.policy.StopAt.Latest:
		return p.requireCapture(ctx, true)
	}
	return errFinished
}

// requireCapture keeps a run that is meant to end from waiting for a stalled capture job,
// or, once it has `finished`, from passing off what that has captured as the latest.
func (p *poller) requireCapture(ctx context.Context, finished bool) error {
	p.lastStallCheck = time.Now()
	health, err := p.facts.HealthNow(ctx, p.server, p.timeline)
	switch {
	case err != nil:
		return err
	case health.Silent() && !health.Stalled() && p.policy.StopAt.Latest:
		// Nothing shows that there is anything later, and on a quiet database nothing ever would.
		p.log.Warnf("stop_at: latest is taken to be reached: %s", health.ExplainStall())
		return errFinished
	case health.Silent():
		return stop.Faultf("stop_at cannot be reached: %s", health.ExplainStall())
	case finished:
		return errFinished
	}
	return nil
}

// switchOver brings every table to the newer instance's start, and leaves the rest to the next session.
func (p *poller) switchOver(ctx context.Context) error {
	at := p.plan.SwitchAt
	commits, err := p.timeline.UpTo(ctx, at)
	if err != nil {
		return err
	}
	advance := func(ctx context.Context, batches *batch.Batcher) error {
		return batches.Complete(ctx, at.Prev(), checkpoint.Before(commits.At(at)), true)
	}
	return cmp.Or(p.queue(ctx, advance), resume.ErrInstancesChanged)
}
