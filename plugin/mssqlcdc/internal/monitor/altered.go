package monitor

import (
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// Each read checks its table's columns. But ALTER TABLE can rewrite every value without
// capturing a change, and then a quiet table is never read. So the monitor looks for those.

const (
	// alterMargin covers the clocks going back, and an ALTER TABLE that commits long after it began.
	alterMargin = 2 * time.Hour
	// captureMargin is how long after an ALTER TABLE began a commit must lie to make it likely that capture has passed it.
	captureMargin = time.Second
)

// alteration is the last one of a table that has been looked into.
type alteration struct {
	// at is a reading of the session's clock.
	at time.Time
	// reached is how far capture had got by the last look.
	reached window.Point
	// committedBy is the server's time in the round after it was first listed, and zero until then.
	committedBy time.Time
}

// isCaptured is false for as long as there is no proof: an ALTER TABLE that rewrites a large table commits long after `at`.
func (a alteration) isCaptured() bool {
	return !a.committedBy.IsZero() && a.reached.Time.After(a.committedBy)
}

// checkAltered fails with sqlserver.ErrSchemaChanged if a table is no longer as described.
// A new type reaches the change table only when capture does, so an altered table is looked at until capture is past it.
func (m *Monitor) checkAltered(ctx context.Context, health window.Health) error {
	opened := m.described
	since := timeline.ReadingAt(opened.Since, opened.Now.Location()).Add(-alterMargin)
	altered, err := m.config.Server.AlteredSince(ctx, since)
	if err != nil {
		return err
	}
	// Of the alterations that are only likely to be captured, each round looks at the latest, since a migration can leave thousands.
	var latest *sqlserver.Source
	for i := range m.config.Plan.Tables {
		source := m.config.Plan.Tables[i].Source
		at, listed := altered[source.TableID]
		if !listed || health.Newest.LSN.Less(source.Start) {
			continue // an instance cannot be asked about until capture reaches it
		}
		last := m.noteAlteration(source, at, health.Now)
		likelyCaptured := timeline.ReadingAt(last.reached.Time, health.Now.Location()).After(at.Add(captureMargin))
		switch {
		case last.reached.LSN == health.Newest.LSN, last.isCaptured():
		case !likelyCaptured:
			if err := m.lookAt(ctx, source, health); err != nil {
				return err
			}
		case latest == nil || at.After(m.altered[latest.TableID].at):
			latest = source
		}
	}
	if latest == nil {
		return nil
	}
	return m.lookAt(ctx, latest, health)
}

// noteAlteration records that a table was last altered at a time, and returns what is known of that.
func (m *Monitor) noteAlteration(source *sqlserver.Source, at, now time.Time) alteration {
	opened := m.described
	last, known := m.altered[source.TableID]
	switch {
	case !known && at.Before(timeline.ReadingAt(opened.Now, opened.Now.Location())):
		last = alteration{at: at, reached: opened.Newest} // the session's description is a look
	case !last.at.Equal(at):
		last = alteration{at: at}
	case last.committedBy.IsZero():
		last.committedBy = now
	}
	m.altered[source.TableID] = last
	return last
}

func (m *Monitor) lookAt(ctx context.Context, source *sqlserver.Source, health window.Health) error {
	// A look that the end of the session cuts short must not count for the next.
	if err := m.config.Server.CheckShape(ctx, source); err != nil {
		return err
	}
	last := m.altered[source.TableID]
	last.reached = health.Newest
	m.altered[source.TableID] = last
	return nil
}
