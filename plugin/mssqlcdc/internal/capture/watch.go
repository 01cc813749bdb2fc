package capture

import (
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

const (
	watchInterval = 2 * time.Second
	// nagInterval spaces the repeats of a warning that still holds.
	nagInterval = time.Minute
)

// watch checks the windows while nothing is read: when the tables are quiet, and
// when the output is blocked. It returns when the session must end.
func (s *session) watch(ctx context.Context) error {
	var nagged time.Time
	for {
		if time.Since(nagged) >= nagInterval {
			nagged = time.Now()
			for _, problem := range s.missing {
				s.log.Warnf("%s The table waits until then.", problem)
			}
		}
		if err := sleep(ctx, watchInterval); err != nil {
			return err
		}
		if err := s.checkWindows(ctx); err != nil {
			return err
		}
		if len(s.missing) > 0 {
			if _, err := s.checkInstances(ctx); err != nil {
				return err
			}
		}
	}
}

func (s *session) checkWindows(ctx context.Context) error {
	maxLSN, err := s.client.MaxLSN(ctx)
	if err != nil {
		return err
	}
	mins, err := s.survey.MinLSNs(ctx)
	if err != nil {
		return err
	}
	merged := *s.merged.Load()
	for i, t := range s.tables {
		// An instance has no min LSN until capture reaches it.
		if !maxLSN.Less(t.source.Start) {
			if err := window.CheckMin(t.source.Name, lsn.Max(merged, t.start.Needs()), mins[i]); err != nil {
				return err
			}
		}
	}
	return nil
}
