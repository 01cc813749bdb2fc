package monitor

import (
	"context"
	"time"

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
}

// checkAltered fails with sqlserver.ErrSchemaChanged if a table is no longer as described.
// A new type reaches the change table only when capture does, so an altered table is looked at until capture is past it.
func (m *Monitor) checkAltered(ctx context.Context, health window.Health) error {
	opened := m.config.Facts.Health
	since := timeline.ReadingAt(opened.Since, opened.Now.Location()).Add(-alterMargin)
	altered, err := m.config.Server.AlteredSince(ctx, since)
	if err != nil {
		return err
	}
	for i := range m.config.Plan.Tables {
		source := m.config.Plan.Tables[i].Source
		at, listed := altered[source.TableID]
		if !listed {
			continue
		}
		last, known := m.altered[source.TableID]
		if !known && at.Before(timeline.ReadingAt(opened.Now, opened.Now.Location())) {
			last = alteration{at, opened.Newest} // the session's description is a look
		}
		passed := timeline.ReadingAt(last.reached.Time, health.Now.Location()).After(at.Add(captureMargin))
		if last.at.Equal(at) && (passed || last.reached.LSN == health.Newest.LSN) {
			continue
		}
		if health.Newest.LSN.Less(source.Start) {
			continue // it cannot be asked about yet
		}
		if err := m.config.Server.CheckShape(ctx, source); err != nil {
			return err
		}
		m.altered[source.TableID] = alteration{at, health.Newest}
	}
	return nil
}
