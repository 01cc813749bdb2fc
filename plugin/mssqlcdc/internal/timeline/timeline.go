// Package timeline gives the server's commits their true times, and finds commits by time.
// The server records only what its local clock read, and in autumn an hour is read twice.
package timeline

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// pageCommits is how many commits a search fetches at a time.
const pageCommits = 16384

// Server has the queries on cdc.lsn_time_mapping. See sqlserver.Client.
type Server interface {
	Head(ctx context.Context, seen lsn.LSN) (head sqlserver.Commit, placeholder bool, err error)
	Commits(ctx context.Context, from, to lsn.LSN, limit int) ([]sqlserver.Commit, error)
	CommitsUpTo(ctx context.Context, lsns ...lsn.LSN) ([]sqlserver.Commit, error)
	LastCommitBefore(ctx context.Context, clock time.Time) (lsn.LSN, error)
}

// Timeline is one database's commits. It is safe for concurrent use.
type Timeline struct {
	server Server
	zone   *time.Location
	// opened is the server's time when the Timeline was made.
	opened time.Time

	// mu guards the fields below. It is held during the search in a repeated hour, whose result every caller needs.
	mu    sync.Mutex
	clock *clock
	// repeated is what is known of the last repeated hour that was met.
	repeated repeatedHour
}

// New returns the Timeline of a server whose log is in the zone, and whose time is now.
func New(server Server, zone *time.Location, now time.Time) *Timeline {
	return &Timeline{server: server, zone: zone, opened: now, clock: newClock(zone)}
}

// Point gives a commit its true time.
func (t *Timeline) Point(ctx context.Context, commit sqlserver.Commit) (window.Point, error) {
	if commit.Clock.IsZero() {
		return window.Point{LSN: commit.LSN}, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	first, second := t.clock.Instants(commit.Clock)
	if first.Equal(second) {
		return window.Point{LSN: commit.LSN, Time: first}, nil
	}
	if err := t.findSecondPass(ctx, commit, second.Sub(first)); err != nil {
		return window.Point{}, err
	}
	if t.repeated.inSecondPass(commit.LSN) {
		return window.Point{LSN: commit.LSN, Time: second}, nil
	}
	return window.Point{LSN: commit.LSN, Time: first}, nil
}

func (t *Timeline) points(ctx context.Context, commits []sqlserver.Commit) (_ []window.Point, err error) {
	points := make([]window.Point, len(commits))
	for i, commit := range commits {
		if points[i], err = t.Point(ctx, commit); err != nil {
			return nil, err
		}
	}
	return points, nil
}

// Head returns the newest commit, or zero if capture has never run.
func (t *Timeline) Head(ctx context.Context) (window.Point, error) {
	head, _, err := t.server.Head(ctx, lsn.Last)
	if err != nil {
		return window.Point{}, err
	}
	return t.Point(ctx, head)
}

// Newest returns the max LSN.
func (t *Timeline) Newest(ctx context.Context) (lsn.LSN, error) {
	head, _, err := t.server.Head(ctx, lsn.Last)
	return head.LSN, err
}

// Between returns the first `limit` commits from `from` to `to`.
func (t *Timeline) Between(ctx context.Context, from, to lsn.LSN, limit int) ([]window.Point, error) {
	commits, err := t.server.Commits(ctx, from, to, limit)
	if err != nil {
		return nil, err
	}
	return t.points(ctx, commits)
}

// Commits holds, for some LSNs, the last commit at or below each. That is zero if the server has none.
type Commits map[lsn.LSN]window.Point

// At returns an LSN with the time of the commit that it names, or with no time if it names none.
func (c Commits) At(at lsn.LSN) window.Point {
	if c[at].LSN == at {
		return c[at]
	}
	return window.Point{LSN: at}
}

// UpTo looks up the last commit at or below each LSN, in one request.
func (t *Timeline) UpTo(ctx context.Context, lsns ...lsn.LSN) (Commits, error) {
	distinct := slices.Compact(slices.SortedFunc(slices.Values(lsns), lsn.LSN.Compare))
	commits, err := t.server.CommitsUpTo(ctx, distinct...)
	if err != nil {
		return nil, err
	}
	found := make(Commits, len(distinct))
	for i, at := range distinct {
		if found[at], err = t.Point(ctx, commits[i]); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// FirstFrom returns the first commit up to `to` that is not before the instant, or zero if there is none.
func (t *Timeline) FirstFrom(ctx context.Context, instant time.Time, to lsn.LSN) (window.Point, error) {
	// The server compares clock readings, which can repeat. Start safely below, and compare instants here.
	const clockChange = 3 * time.Hour
	margin := jitter
	if ReadingAt(instant.Add(clockChange), t.zone).Sub(ReadingAt(instant.Add(-clockChange), t.zone)) != 2*clockChange {
		margin = clockChange
	}
	below, err := t.server.LastCommitBefore(ctx, ReadingAt(instant, t.zone).Add(-margin))
	if err != nil {
		return window.Point{}, err
	}
	for commit, err := range t.walk(ctx, below, to) {
		if err != nil {
			return window.Point{}, err
		}
		point, err := t.Point(ctx, commit)
		if err != nil || !point.Time.Before(instant) {
			return point, err
		}
	}
	return window.Point{}, nil
}

// walk yields the commits from `from` to `to`.
func (t *Timeline) walk(ctx context.Context, from, to lsn.LSN) iter.Seq2[sqlserver.Commit, error] {
	return func(yield func(sqlserver.Commit, error) bool) {
		for !to.Less(from) {
			commits, err := t.server.Commits(ctx, from, to, pageCommits)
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
			if len(commits) < pageCommits {
				return
			}
		}
	}
}
