package capture

import (
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// startAt moves entries that stand at their tables' beginnings on to a bound.
func (s *session) startAt(ctx context.Context, entries []checkpoint.Table, from Bound) (err error) {
	var start checkpoint.Mark
	switch {
	case from.Latest:
		start = after(s.listed)
	case !from.LSN.IsZero():
		start.Position = lsn.Before(from.LSN)
		err = s.requireInside(ctx, entries, from)
	case !from.Time.IsZero():
		if err = s.requireInside(ctx, entries, from); err == nil {
			start, err = s.markAt(ctx, from.Time)
		}
	}
	for i := range entries {
		entries[i].Advance(start)
	}
	return err
}

// markAt returns the place before the first commit at or after the instant.
func (s *session) markAt(ctx context.Context, instant time.Time) (checkpoint.Mark, error) {
	first, err := s.newTimer().firstFrom(ctx, instant, s.listed.LSN)
	if first.LSN.IsZero() {
		return after(s.listed), err
	}
	return before(first), err
}

func before(commit window.Point) checkpoint.Mark {
	return checkpoint.Mark{Position: lsn.Before(commit.LSN), Committed: commit.Time}
}

func after(commit window.Point) checkpoint.Mark {
	return checkpoint.Mark{Position: lsn.After(commit.LSN), Committed: commit.Time}
}

// requireInside refuses a start that lies outside any table's window.
func (s *session) requireInside(ctx context.Context, entries []checkpoint.Table, from Bound) error {
	narrowest := entries[0]
	for _, entry := range entries {
		if narrowest.Position.Less(entry.Position) {
			narrowest = entry
		}
	}
	high := s.listed
	low, err := s.newTimer().pointAt(ctx, narrowest.Position.LSN)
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
		return stop.Faultf("%s: the start %s is outside the window, which is empty until the capture job reaches %s. Choose earliest.",
			narrowest.Instance, start, low)
	case outside:
		return stop.Faultf("%s: the start %s is outside the window, which runs from %s to %s. Choose a start inside it, or earliest or latest.",
			narrowest.Instance, start, low, high)
	}
	return nil
}
