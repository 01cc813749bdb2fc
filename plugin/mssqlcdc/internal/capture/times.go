package capture

import (
	"context"
	"iter"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/zone"
)

// findZone settles which zone the server's commit times are in. Today's offset
// is not enough: a backlog can span a daylight-saving change.
func (s *session) findZone(ctx context.Context) error {
	offset := s.db.Now.Format("-07:00")
	if s.zone = s.config.Zone; s.zone == nil {
		name, err := s.client.ZoneName(ctx)
		if err != nil {
			return err
		}
		if s.zone, err = zone.Load(name); err != nil || name == "" {
			return stop.Faultf("the server does not name its time zone (versions before 2022 cannot), so commit times cannot be turned into UTC. "+
				"Set server_time_zone to the IANA name of its zone, such as UTC or Europe/Rome. Its clock is now at UTC%s.", offset)
		}
	}
	if expected := s.db.Now.In(s.zone).Format("-07:00"); expected != offset {
		return stop.Faultf("the server's clock is at UTC%s, but %s is at UTC%s now. Set server_time_zone to the IANA name of the zone that the server runs in.",
			offset, s.zone, expected)
	}
	return nil
}

// commitsFrom yields the commits from `from` up to the max LSN that was last listed.
func (s *session) commitsFrom(ctx context.Context, from lsn.LSN) iter.Seq2[sqlserver.Commit, error] {
	return func(yield func(sqlserver.Commit, error) bool) {
		for !s.listedTo.Less(from) {
			commits, err := s.client.Commits(ctx, from, s.listedTo, maxSpanCommits)
			if err != nil {
				yield(sqlserver.Commit{}, err)
				return
			}
			for _, commit := range commits {
				if !yield(commit, nil) {
					return
				}
				from = commit.LSN.Next()
			}
			if len(commits) < maxSpanCommits {
				return
			}
		}
	}
}

// instantOf converts a commit's time without knowing the commit before it.
func (s *session) instantOf(ctx context.Context, commit sqlserver.Commit) (time.Time, error) {
	if commit.Clock.IsZero() {
		return commit.Clock, nil
	}
	first, second := zone.NewClock(s.zone).Instants(commit.Clock)
	if first.Equal(second) || second.After(s.db.Now.Add(zone.Jitter)) {
		return first, nil
	}
	// It lies in the hour that was read twice: in the first pass, if the clock goes back after it.
	latest := commit.Clock
	for later, err := range s.commitsFrom(ctx, commit.LSN) {
		if err != nil || later.Clock.Before(latest.Add(-zone.Jitter)) {
			return first, err
		}
		if latest = later.Clock; latest.Sub(commit.Clock) > second.Sub(first) {
			break
		}
	}
	return second, nil
}

func (s *session) pointAt(ctx context.Context, at lsn.LSN) (window.Point, error) {
	clock, err := s.client.ClockAt(ctx, at)
	if err != nil {
		return window.Point{}, err
	}
	instant, err := s.instantOf(ctx, sqlserver.Commit{LSN: at, Clock: clock})
	return window.Point{LSN: at, Time: instant}, err
}

// windowFrom returns both ends of the window that starts at minLSN, with their times.
func (s *session) windowFrom(ctx context.Context, minLSN lsn.LSN) (low, high window.Point, err error) {
	if low, err = s.pointAt(ctx, minLSN); err == nil {
		high, err = s.pointAt(ctx, s.listedTo)
	}
	return low, high, err
}

// timer gives the true times of successive commits.
type timer struct {
	session *session
	clock   *zone.Clock
}

func (s *session) newTimer() timer { return timer{s, zone.NewClock(s.zone)} }

func (t timer) point(ctx context.Context, commit sqlserver.Commit) (point window.Point, err error) {
	if t.clock.Last.IsZero() {
		t.clock.Last, err = t.session.instantOf(ctx, commit)
	}
	return window.Point{LSN: commit.LSN, Time: t.clock.Next(commit.Clock)}, err
}
