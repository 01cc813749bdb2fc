package capture

import (
	"context"
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/encode"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// judge chooses each table's instance and gathers the facts about its window.
// It fails on a verdict that does not let reading go on.
func (s *session) judge(ctx context.Context, state checkpoint.State, candidates []*candidate) (err error) {
	mapped := map[lsn.LSN]time.Time{} // most tables share one position
	for _, c := range candidates {
		entry := state.Tables[c.entry]
		at := entry.Position.LSN
		if _, known := mapped[at]; !known && !entry.Committed.IsZero() {
			if mapped[at], err = s.client.ClockAt(ctx, at); err != nil {
				return err
			}
		}
		c.instance = c.instanceFor(entry.Position.Needs())
		c.facts = window.Facts{
			Instance:   c.instance.Name,
			Origin:     originOf(entry.Identity, identityOf(c.instance)),
			Checkpoint: entry.Position,
			Committed:  entry.Committed,
			Mapped:     mapped[at],
			Min:        window.Point{LSN: c.instance.Start},
			Max:        window.Point{LSN: s.listedTo},
			ReadOnly:   s.db.ReadOnly,
		}
		if c.facts.Judge() == window.Intact {
			continue
		}

		if c.facts.Min, c.facts.Max, err = s.windowFrom(ctx, c.instance.Start); err != nil {
			return err
		}
		switch {
		case c.facts.Judge() == window.ReplicaBehind:
			return fmt.Errorf("%s Until it catches up, %w", c.facts.Explain(), window.ErrMoved)
		case s.config.OnGap == Fail:
			return stop.Lossf("%s %s", c.facts.Explain(), c.facts.Remedy())
		}
		// Of what is left, skip as little as possible.
		c.instance = c.instanceFor(lsn.LSN{})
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
	return verdict == window.Rewritten || verdict != window.Intact && c.instance.Start.Less(c.facts.Checkpoint.Needs())
}

// skipGap logs a gap and returns its notice.
func (s *session) skipGap(c *candidate, table *encode.Table) encode.Message {
	s.log.Warnf("%s Going on from %s, since on_gap is skip.", c.facts.Explain(), c.instance.Start)
	from, to := c.facts.Checkpoint.Needs(), c.instance.Start.Prev()
	if to.Less(from) {
		// Where the histories part is unknown, so all that was sent from this window is in doubt.
		from, to = c.instance.Start, c.facts.Checkpoint.LSN
	}
	return table.Gap(lsn.Before(c.instance.Start), c.facts.Judge().String(), from, to)
}
