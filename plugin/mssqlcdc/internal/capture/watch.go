package capture

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

const (
	watchInterval = 2 * time.Second
	listInterval  = 30 * time.Second
	// nagInterval spaces the repeats of a warning that still holds.
	nagInterval = 5 * time.Minute
	// defaultRetention is the server's own.
	defaultRetention = 72 * time.Hour
)

// watcher checks the server while nothing is read: when the tables are quiet, and when the output is blocked.
type watcher struct {
	*session
	times       *timer
	nextListing time.Time
	// warned has when each warning that still holds was last logged.
	warned map[string]time.Time
}

func (s *session) newWatcher() *watcher {
	return &watcher{session: s, times: s.newTimer(), warned: map[string]time.Time{}}
}

// run returns when the session must end.
func (w *watcher) run(ctx context.Context) error {
	if err := w.findRetention(ctx); err != nil {
		return err
	}
	for first := true; ; first = false {
		health, err := w.captureHealth(ctx, w.times)
		if err != nil {
			return err
		}
		if err := w.report(ctx, health); err != nil {
			return err
		}
		if !first {
			if err := w.checkWindows(ctx, health.Newest.LSN); err != nil {
				return err
			}
		}
		if err := sleep(ctx, watchInterval); err != nil {
			return err
		}
	}
}

func (s *session) findRetention(ctx context.Context) error {
	if s.retention > 0 {
		return nil
	}
	retention, err := s.client.Retention(ctx)
	if err == nil {
		s.retention = cmp.Or(retention, defaultRetention)
	}
	return err
}

func (s *session) captureHealth(ctx context.Context, times *timer) (health window.Health, err error) {
	db, err := s.client.Database(ctx)
	if err != nil {
		return health, err
	}
	if err := checkOffset(db.Now, s.zone); err != nil {
		return health, err
	}
	head, _, err := s.client.Head(ctx, lsn.Last)
	if err != nil {
		return health, err
	}
	health.Now = db.Now
	health.Newest, err = times.point(ctx, head)
	if health.Since = health.Newest.Time; head.LSN.IsZero() {
		health.Since = db.Now
		for _, instances := range s.selection.tables {
			if _, created := times.clock.Instants(instances[0].Created); created.Before(health.Since) {
				health.Since = created
			}
		}
	}
	return health, err
}

func (w *watcher) checkWindows(ctx context.Context, maxLSN lsn.LSN) error {
	mins, err := w.survey.MinLSNs(ctx)
	if err != nil {
		return err
	}
	completed := *w.completed.Load()
	for i, t := range w.tables {
		// An instance has no min LSN until capture reaches it.
		if !maxLSN.Less(t.source.Start) {
			if err := window.CheckMin(t.source.Name, lsn.Max(completed, t.start.Needs()), mins[i]); err != nil {
				return err
			}
		}
	}
	// A grant or a rename leaves no trace in the timeline. Listing many instances is dear, so it gets a hundredth of the time.
	if began := time.Now(); len(w.missing) > 0 || began.After(w.nextListing) {
		err = w.checkInstances(ctx)
		w.nextListing = time.Now().Add(max(listInterval, 100*time.Since(began)))
	}
	return err
}

// report keeps the metrics current, and warns of what a person should mend.
func (w *watcher) report(ctx context.Context, health window.Health) error {
	for _, problem := range w.missing {
		w.warn(problem, true, func() string { return problem + " The table waits until then." })
	}
	w.metrics.CaptureAge(health.CaptureAge())
	if w.warn("stall", health.Stalled(), health.ExplainStall) {
		w.log.Infof("The capture job is running again.")
	}

	// What counts is where a restart would go on from.
	saved, _ := w.keeper.Saved()
	var oldest *checkpoint.Table
	for _, t := range w.tables {
		if t.entry >= len(saved.Tables) {
			continue
		}
		entry := &saved.Tables[t.entry]
		if t.older != nil && entry.Instance == t.source.Name {
			w.sayOnce(w.log.Infof, "%s: this pipeline now reads %s and no longer needs %s. If nothing else does, drop it: %s",
				t.encoder.Info, t.source.Name, t.older.Name, t.older.Drop())
		}
		if oldest == nil || entry.Position.Less(oldest.Position) {
			oldest = entry
		}
	}
	if oldest == nil {
		return nil
	}
	standing, err := w.times.standing(ctx, oldest.Mark, health, w.retention)
	if err != nil {
		return err
	}
	w.metrics.Lag(standing.lag)
	w.metrics.TimeToExpiry(standing.left)
	w.warn("expiry", window.NearsExpiry(standing.left, w.retention), func() string {
		when := "at its next run"
		if standing.left > 0 {
			when = "in " + standing.left.Round(time.Minute).String()
		}
		return fmt.Sprintf("%s: cleanup can remove undelivered changes %s. The checkpoint is at %s and the retention is %s. "+
			"Unblock or speed up the output, or keep changes longer: EXEC sys.sp_cdc_change_job @job_type = N'cleanup', @retention = %d;",
			oldest.Instance, when, standing.at, w.retention, int(2*w.retention.Minutes()))
	})
	return nil
}

// standing is how a position stands in time.
type standing struct {
	at window.Point
	// lag is the age of the first commit that is not delivered, and left the time until cleanup may pass the position.
	lag, left time.Duration
}

func (t *timer) standing(ctx context.Context, mark checkpoint.Mark, health window.Health, retention time.Duration) (standing, error) {
	result := standing{at: window.Point{LSN: mark.Position.LSN, Time: mark.Committed}, left: retention}
	if health.Newest.LSN.Less(mark.Position.Needs()) {
		return result, nil
	}
	waiting, err := t.session.client.Commits(ctx, mark.Position.Needs(), health.Newest.LSN, 1)
	if err != nil || len(waiting) == 0 {
		return result, err
	}
	next, err := t.point(ctx, waiting[0])
	if next.LSN == result.at.LSN {
		result.at = next
	}
	result.lag = max(0, health.Now.Sub(next.Time))
	result.left = health.TimeToExpiry(cmp.Or(result.at.Time, next.Time), retention)
	return result, err
}

// warn logs while a condition holds, at a low rate. It reports whether the condition has just ended.
func (w *watcher) warn(name string, holds bool, explain func() string) (ended bool) {
	last, held := w.warned[name]
	switch {
	case !holds:
		delete(w.warned, name)
	case time.Since(last) >= nagInterval:
		w.warned[name] = time.Now()
		w.log.Warnf("%s", explain())
	}
	return held && !holds
}
