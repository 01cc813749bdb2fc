package timeline

import (
	"cmp"
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// Age is how a table's position stands in time.
type Age struct {
	At window.Point
	// Lag is the age of the first commit that is not delivered, and Left the time until cleanup may pass the position.
	Lag, Left time.Duration
}

// Age measures a mark against the newest commit.
func (t *Timeline) Age(ctx context.Context, mark checkpoint.Mark, health window.Health, retention time.Duration) (Age, error) {
	age := Age{At: mark.Point(), Left: retention}
	if health.Newest.LSN.Less(mark.Position.Needs()) {
		return age, nil
	}
	waiting, err := t.Between(ctx, mark.Position.Needs(), health.Newest.LSN, 1)
	if err != nil || len(waiting) == 0 {
		return age, err
	}
	next := waiting[0]
	if next.LSN == age.At.LSN {
		age.At = next
	}
	age.Lag = max(0, health.Now.Sub(next.Time))
	age.Left = health.TimeToExpiry(cmp.Or(age.At.Time, next.Time), retention)
	return age, nil
}
