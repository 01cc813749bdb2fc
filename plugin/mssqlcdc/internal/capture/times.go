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
	if s.zone = s.config.Zone; s.zone == nil {
		name, err := s.client.ZoneName(ctx)
		if err != nil {
			return err
		}
		if s.zone, err = zone.Load(name); err != nil || name == "" {
			return stop.Faultf("the server does not name its time zone (versions before 2022 cannot), so commit times cannot be turned into UTC. "+
				"Set server_time_zone to the IANA name of its zone, such as UTC or Europe/Rome. Its clock is now at UTC%s.", s.db.Now.Format("-07:00"))
		}
	}
	return checkOffset(s.db.Now, s.zone)
}

// checkOffset catches a wrong zone, at the latest when its clocks and the server's change on different days.
func checkOffset(now time.Time, in *time.Location) error {
	if offset, expected := now.Format("-07:00"), now.In(in).Format("-07:00"); expected != offset {
		return stop.Faultf("the server's clock is at UTC%s, but %s is at UTC%s now. Set server_time_zone to the IANA name of the zone that the server runs in.",
			offset, in, expected)
	}
	return nil
}

// commits yields the commits from `from` to `to`.
func (s *session) commits(ctx context.Context, from, to lsn.LSN) iter.Seq2[sqlserver.Commit, error] {
	return func(yield func(sqlserver.Commit, error) bool) {
		for !to.Less(from) {
			commits, err := s.client.Commits(ctx, from, to, maxSpanCommits)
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

// timer gives commits their true times. Each goroutine needs its own.
type timer struct {
	session *session
	clock   *zone.Clock
	// repeated is what is known of the last repeated hour that was met.
	repeated repeatedHour
}

// repeatedHour locates, in the order of commits, the moment at which the clocks went back.
type repeatedHour struct {
	// around is a reading inside the hour.
	around time.Time
	// searched is the last commit looked at.
	searched sqlserver.Commit
	// secondPass is the first LSN after the moment, or zero if it lies behind searched.
	secondPass lsn.LSN
}

func (s *session) newTimer() *timer { return &timer{session: s, clock: zone.NewClock(s.zone)} }

func (t *timer) point(ctx context.Context, commit sqlserver.Commit) (window.Point, error) {
	if commit.Clock.IsZero() {
		return window.Point{LSN: commit.LSN}, nil
	}
	instant, second := t.clock.Instants(commit.Clock)
	if !instant.Equal(second) {
		if err := t.findSecondPass(ctx, commit, second.Sub(instant)); err != nil {
			return window.Point{}, err
		}
		if from := t.repeated.secondPass; !from.IsZero() && !commit.LSN.Less(from) {
			instant = second
		}
	}
	return window.Point{LSN: commit.LSN, Time: instant}, nil
}

// findSecondPass looks for the place where readings jump back, at least up to the commit.
func (t *timer) findSecondPass(ctx context.Context, commit sqlserver.Commit, shift time.Duration) (err error) {
	client, hour := t.session.client, &t.repeated
	if commit.Clock.Sub(hour.around).Abs() > shift {
		*hour = repeatedHour{around: commit.Clock}
		if hour.searched.LSN, err = client.LastCommitBefore(ctx, commit.Clock.Add(-shift)); err != nil {
			return err
		}
	}
	if !hour.secondPass.IsZero() || !hour.searched.LSN.Less(commit.LSN) {
		return nil
	}

	nothingEarlier := hour.searched.LSN.IsZero()
	head, _, err := client.Head(ctx, lsn.Last)
	if err != nil {
		return err
	}
	for next, err := range t.session.commits(ctx, hour.searched.LSN.Next(), head.LSN) {
		if err != nil {
			return err
		}
		if next.Clock.Before(hour.searched.Clock.Add(-zone.Jitter)) {
			hour.secondPass = next.LSN
			return nil
		}
		if first, second := t.clock.Instants(next.Clock); first.Equal(second) && next.Clock.Before(commit.Clock) {
			nothingEarlier = false
		}
		if hour.searched = next; next.Clock.Sub(commit.Clock) > shift {
			break
		}
	}
	// The history may begin in the second pass, if that is over.
	if _, second := t.clock.Instants(commit.Clock); nothingEarlier && second.Before(t.session.db.Now) {
		hour.secondPass = lsn.LSN{}.Next()
	}
	return nil
}

func (t *timer) pointAt(ctx context.Context, at lsn.LSN) (window.Point, error) {
	commit, err := t.session.client.CommitAt(ctx, at)
	if err != nil {
		return window.Point{}, err
	}
	return t.point(ctx, commit)
}

// firstFrom returns the first commit up to `to` that is not before the instant, or zero if there is none.
func (t *timer) firstFrom(ctx context.Context, instant time.Time, to lsn.LSN) (window.Point, error) {
	// The server compares clock readings, which can repeat. Start safely below, and compare instants here.
	const clockChange = 3 * time.Hour
	margin, in := zone.Jitter, t.session.zone
	if zone.Reading(instant.Add(clockChange), in).Sub(zone.Reading(instant.Add(-clockChange), in)) != 2*clockChange {
		margin = clockChange
	}
	below, err := t.session.client.LastCommitBefore(ctx, zone.Reading(instant, in).Add(-margin))
	if err != nil {
		return window.Point{}, err
	}
	for commit, err := range t.session.commits(ctx, below, to) {
		if err != nil {
			return window.Point{}, err
		}
		if point, err := t.point(ctx, commit); err != nil || !point.Time.Before(instant) {
			return point, err
		}
	}
	return window.Point{}, nil
}
