package timeline

import (
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// repeatedHour locates, in the order of commits, the moment at which the clocks went back.
type repeatedHour struct {
	// around is a reading inside the hour.
	around time.Time
	// searched is the last commit looked at.
	searched sqlserver.Commit
	// secondPass is the first LSN after the moment, or zero if it lies behind searched.
	secondPass lsn.LSN
}

func (h repeatedHour) inSecondPass(at lsn.LSN) bool {
	return !h.secondPass.IsZero() && !at.Less(h.secondPass)
}

// findSecondPass looks for the place where readings jump back, at least up to the commit. The caller holds t.mu.
func (t *Timeline) findSecondPass(ctx context.Context, commit sqlserver.Commit, shift time.Duration) error {
	hour := &t.repeated
	if commit.Clock.Sub(hour.around).Abs() > shift {
		before, err := t.server.LastCommitBefore(ctx, commit.Clock.Add(-shift))
		if err != nil {
			return err
		}
		*hour = repeatedHour{around: commit.Clock, searched: sqlserver.Commit{LSN: before}}
	}
	if !hour.secondPass.IsZero() || !hour.searched.LSN.Less(commit.LSN) {
		return nil
	}

	nothingEarlier := hour.searched.LSN.IsZero()
	head, _, err := t.server.Head(ctx, lsn.Last)
	if err != nil {
		return err
	}
	for next, err := range t.walk(ctx, hour.searched.LSN.Next(), head.LSN) {
		if err != nil {
			return err
		}
		if next.Clock.Before(hour.searched.Clock.Add(-jitter)) {
			hour.secondPass = next.LSN
			return nil
		}
		first, second := t.clock.Instants(next.Clock)
		if first.Equal(second) && next.Clock.Before(commit.Clock) {
			nothingEarlier = false
		}
		hour.searched = next
		if next.Clock.Sub(commit.Clock) > shift {
			break
		}
	}
	// The history may begin in the second pass, if that is over.
	_, second := t.clock.Instants(commit.Clock)
	if nothingEarlier && second.Before(t.opened) {
		hour.secondPass = lsn.First
	}
	return nil
}
