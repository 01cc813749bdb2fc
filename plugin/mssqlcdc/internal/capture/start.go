package capture

import (
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/zone"
)

// applyStartFrom moves the tables of a new checkpoint on from their beginnings.
func (s *session) applyStartFrom(ctx context.Context, state *checkpoint.State) (err error) {
	var start checkpoint.Mark
	switch from := s.config.StartFrom; {
	case from.Latest:
		start, err = s.latestMark(ctx)
	case !from.LSN.IsZero():
		start.Position = lsn.Before(from.LSN)
		err = s.requireInside(ctx, *state, from)
	case !from.Time.IsZero():
		if err = s.requireInside(ctx, *state, from); err == nil {
			start, err = s.markAt(ctx, from.Time)
		}
	}
	for i := range state.Tables {
		state.Tables[i].Advance(start)
	}
	return err
}

func (s *session) latestMark(ctx context.Context) (checkpoint.Mark, error) {
	latest, err := s.pointAt(ctx, s.listedTo)
	return checkpoint.Mark{Position: lsn.After(latest.LSN), Committed: latest.Time}, err
}

// markAt returns the place before the first commit at or after the instant.
func (s *session) markAt(ctx context.Context, instant time.Time) (checkpoint.Mark, error) {
	// The server compares clock readings, which can repeat. Start safely below, and compare instants here.
	const clockChange = 3 * time.Hour
	margin := zone.Jitter
	if zone.Reading(instant.Add(clockChange), s.zone).Sub(zone.Reading(instant.Add(-clockChange), s.zone)) != 2*clockChange {
		margin = clockChange
	}
	below, err := s.client.LastCommitBefore(ctx, zone.Reading(instant, s.zone).Add(-margin))
	if err != nil {
		return checkpoint.Mark{}, err
	}
	times := s.newTimer()
	for commit, err := range s.commitsFrom(ctx, below) {
		if err != nil {
			return checkpoint.Mark{}, err
		}
		if point, err := times.point(ctx, commit); err != nil || !point.Time.Before(instant) {
			return checkpoint.Mark{Position: lsn.Before(point.LSN), Committed: point.Time}, err
		}
	}
	return s.latestMark(ctx)
}

// requireInside refuses a start that lies outside any table's window.
func (s *session) requireInside(ctx context.Context, state checkpoint.State, from Bound) error {
	narrowest := state.Tables[0]
	for _, entry := range state.Tables {
		if narrowest.Position.Less(entry.Position) {
			narrowest = entry
		}
	}
	low, high, err := s.windowFrom(ctx, narrowest.Position.LSN)
	if err != nil {
		return err
	}
	start, outside := from.LSN.String(), from.LSN.Less(low.LSN) || high.LSN.Next().Less(from.LSN)
	if from.LSN.IsZero() {
		start = from.Time.UTC().Format(time.RFC3339Nano)
		outside = high.LSN.Less(low.LSN) || from.Time.Before(low.Time) || from.Time.After(s.db.Now)
	}
	switch {
	case outside && high.LSN.Less(low.LSN):
		return stop.Faultf("%s: start_from %s is outside the window, which is empty until the capture job reaches %s. Set start_from: earliest.",
			narrowest.Instance, start, low)
	case outside:
		return stop.Faultf("%s: start_from %s is outside the window, which runs from %s to %s. Choose a start inside it, or earliest or latest.",
			narrowest.Instance, start, low, high)
	}
	return nil
}
