package capture

import (
	"context"
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// judge chooses each table's instance and gathers the facts about its window.
func (s *session) judge(ctx context.Context, state checkpoint.State, candidates []*candidate) error {
	commits, err := s.commitsUpTo(ctx, state, candidates)
	if err != nil {
		return err
	}
	mapped, unmapped := make([]time.Time, len(candidates)), false
	for i, c := range candidates {
		if entry := state.Tables[c.entry]; commits[i].LSN == entry.Position.LSN {
			mapped[i] = commits[i].Clock
		} else if !entry.Committed.IsZero() {
			unmapped = true
		}
	}
	if unmapped {
		if err := s.refreshStarts(ctx, candidates); err != nil {
			return err
		}
	}
	for i, c := range candidates {
		entry := state.Tables[c.entry]
		c.instance = c.instanceFor(entry.Position.Needs())
		c.facts = window.Facts{
			Instance:   c.instance.Name,
			Origin:     originOf(entry.Identity, identityOf(c.instance)),
			Checkpoint: entry.Position,
			Committed:  entry.Committed,
			Mapped:     mapped[i],
			Min:        window.Point{LSN: c.instance.Start},
			Max:        s.listed,
			ReadOnly:   s.db.ReadOnly,
		}
		if c.facts.Judge() == window.Intact {
			continue
		}

		if c.facts.Min, err = s.newTimer().pointAt(ctx, c.instance.Start); err != nil {
			return err
		}
	}
	return nil
}

// refreshStarts reads the min LSNs again. A commit that cleanup has removed since they were listed would look like a restore.
func (s *session) refreshStarts(ctx context.Context, candidates []*candidate) error {
	all, _, err := s.client.Instances(ctx, s.db)
	starts := map[checkpoint.Identity]lsn.LSN{}
	for _, instance := range all {
		starts[identityOf(instance)] = instance.Start
	}
	for _, c := range candidates {
		for i, instance := range c.instances {
			c.instances[i].Start = lsn.Max(instance.Start, starts[identityOf(instance)])
		}
	}
	return err
}

// fingerprint ties each new position to a commit and its time, without which a restore below it would go unnoticed.
func (s *session) fingerprint(ctx context.Context, state checkpoint.State, candidates []*candidate) error {
	commits, err := s.commitsUpTo(ctx, state, candidates)
	if err != nil {
		return err
	}
	times := s.newTimer()
	for i, c := range candidates {
		entry := &state.Tables[c.entry]
		if !entry.Committed.IsZero() || commits[i].LSN.Less(c.instance.Start) {
			continue
		}
		commit, err := times.point(ctx, commits[i])
		if err != nil {
			return err
		}
		if entry.Committed = commit.Time; commit.LSN != entry.Position.LSN {
			entry.Mark = after(commit)
		}
	}
	return nil
}

// commitsUpTo returns the last commit at or below each candidate's position.
func (s *session) commitsUpTo(ctx context.Context, state checkpoint.State, candidates []*candidate) ([]sqlserver.Commit, error) {
	positions := make([]lsn.LSN, len(candidates))
	for i, c := range candidates {
		positions[i] = state.Tables[c.entry].Position.LSN
	}
	return s.client.CommitsUpTo(ctx, positions...)
}

// applyPolicy fails on a verdict that does not let reading go on, and otherwise decides where it does.
func (s *session) applyPolicy(candidates []*candidate) error {
	if len(s.missing) > 0 && s.config.OnGap == Fail {
		return stop.Faultf("%s", s.missing[0])
	}
	for _, c := range candidates {
		switch {
		case c.facts.Judge() == window.Intact:
			continue
		case c.facts.Judge() == window.ReplicaBehind:
			return fmt.Errorf("%s Until it catches up, %w", c.facts.Explain(), window.ErrMoved)
		case s.config.OnGap == Fail:
			return stop.Lossf("%s %s", c.facts.Explain(), c.facts.Remedy())
		}
		if s.config.OnGap == Reload {
			c.instance, c.resume = s.reloadFrom(c)
		} else {
			c.instance = c.instanceFor(lsn.LSN{})
			c.resume = checkpoint.Mark{Position: lsn.Before(c.instance.Start)}
		}
	}
	return nil
}

func originOf(stored, found checkpoint.Identity) window.Origin {
	switch {
	case stored.ObjectID != found.ObjectID, stored.Instance == found.Instance && stored.Created != found.Created:
		return window.Namesake
	case stored.Instance != found.Instance:
		return window.Successor
	}
	return window.SameInstance
}

// reusesLSNs reports whether going on after the table's gap could repeat positions for other changes.
func (c *candidate) reusesLSNs() bool {
	verdict := c.facts.Judge()
	return verdict == window.Rewritten || verdict != window.Intact && c.resume.Position.Less(c.facts.Checkpoint)
}

// reloadFrom returns where a table's stream goes on beside a new snapshot, which makes earlier changes needless.
func (s *session) reloadFrom(c *candidate) (sqlserver.Instance, checkpoint.Mark) {
	newest := c.newest()
	mark := checkpoint.Mark{Position: lsn.Before(newest.Start)}
	mark.Advance(after(s.listed))
	return newest, mark
}

// passGap logs a gap and returns its notice.
func (s *session) passGap(c *candidate, table *format.Table) format.Message {
	s.log.Warnf("%s Going on from %s, since on_gap is %s.", c.facts.Explain(), c.resume.Position.LSN, s.config.OnGap)
	s.metrics.Gap()
	from, to := c.facts.Checkpoint.Needs(), c.resume.Position.Needs().Prev()
	if c.reusesLSNs() {
		// Where the histories part is unknown, and may lie below what cleanup has left of the new one.
		from, to = lsn.LSN{}, lsn.Max(c.facts.Checkpoint.LSN, to)
	}
	return table.Gap(lsn.Before(c.resume.Position.LSN), c.facts.Judge().String(), from, to)
}
