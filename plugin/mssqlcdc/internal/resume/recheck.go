package resume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// The functions here ask again about what can change while a Plan is followed.

// defaultRetention is the server's own.
const defaultRetention = 72 * time.Hour

var errClockMoved = errors.New("the server's clock has left the offset of its zone")

// ErrInstancesChanged tells that the facts are out of date.
var ErrInstancesChanged = errors.New("the capture instances to read have changed")

// CheckInstances returns ErrInstancesChanged if the config now matches other instances than it did.
func CheckInstances(ctx context.Context, server Server, facts *Facts, policy Policy) error {
	all, _, err := server.Instances(ctx, facts.Database)
	if err != nil {
		return fmt.Errorf("listing the capture instances: %w", err)
	}
	now, err := policy.Selector.Pick(all)
	if err == nil && !now.SameInstances(facts.Selection) {
		return ErrInstancesChanged
	}
	return err
}

// HealthNow asks how capture stands.
func (f *Facts) HealthNow(ctx context.Context, server Server, commits *timeline.Timeline) (window.Health, error) {
	db, err := server.Database(ctx)
	if err != nil {
		return window.Health{}, err
	}
	if timeline.SameOffset(f.Database.Now, f.Zone) && !timeline.SameOffset(db.Now, f.Zone) {
		return window.Health{}, errClockMoved // the next session says what to set
	}
	head, err := commits.Head(ctx)
	return f.healthAt(db.Now, head), err
}

// healthAt tells how capture stands at a later time of the server's, given its newest commit then.
func (f *Facts) healthAt(now time.Time, newest window.Point) window.Health {
	health := window.Health{Now: now, Newest: newest, Since: newest.Time, MayBeSilent: f.Platform.MayBeSilent}
	if !newest.LSN.IsZero() {
		return health
	}
	// Until there is a commit, the age of the oldest instance counts.
	health.Since = now
	for _, instances := range f.Selection.Tables {
		created := timeline.LatestInstant(instances[0].Created, f.Zone)
		if created.Before(health.Since) {
			health.Since = created
		}
	}
	return health
}

// RetentionServer has the query for Retention. See sqlserver.Client.
type RetentionServer interface {
	Retention(ctx context.Context) (time.Duration, error)
}

// Retention returns how long cleanup keeps changes: as configured, else as the server tells, else its default.
func Retention(ctx context.Context, server RetentionServer, configured time.Duration) (time.Duration, error) {
	if configured > 0 {
		return configured, nil
	}
	retention, err := server.Retention(ctx)
	return cmp.Or(retention, defaultRetention), err
}
