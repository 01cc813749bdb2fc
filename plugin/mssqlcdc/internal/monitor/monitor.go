// Package monitor checks the server while nothing is read: when the tables are
// quiet, and when the output is blocked. It also keeps the metrics current, and warns of what a person should mend.
package monitor

import (
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/logging"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

const (
	// Interval is the usual time between two rounds of checks.
	Interval     = 2 * time.Second
	listInterval = 30 * time.Second
)

// Server has the queries that the checks need. See sqlserver.Client.
type Server interface {
	resume.Server
	resume.RetentionServer
	AlteredSince(ctx context.Context, reading time.Time) (map[int64]time.Time, error)
	CheckShape(ctx context.Context, s *sqlserver.Source) error
}

// Survey has the queries about all tables at once. See sqlserver.Survey.
type Survey interface {
	MinLSNs(ctx context.Context) ([]lsn.LSN, error)
	Busy(ctx context.Context, from []lsn.LSN, to lsn.LSN) ([]bool, error)
}

// Metrics is told what an operator would graph.
type Metrics interface {
	CaptureAge(age time.Duration)
	TimeToExpiry(left time.Duration)
	Lag(lag time.Duration)
	TableLag(table string, lag time.Duration)
}

// Config is what a Monitor works with.
type Config struct {
	Server   Server
	Survey   Survey
	Timeline *timeline.Timeline
	Policy   resume.Policy
	Facts    *resume.Facts
	Plan     *resume.Plan
	// Retention is 0 if the server is to be asked.
	Retention time.Duration
	// Next returns the lowest LSN whose changes have not all been read, and Saved what a restart would go on from.
	Next  func() lsn.LSN
	Saved func() (checkpoint.State, time.Time)
	// Manage takes the steps of manage_instances that are due. It may be nil.
	Manage    func() error
	Metrics   Metrics
	Log, Once logging.Logger
	// Interval returns the time until the next round.
	Interval func() time.Duration
	// Previous is the Monitor of the last session, if this one goes on with its descriptions of the tables.
	Previous *Monitor
}

// Monitor belongs to the goroutine that calls Run.
type Monitor struct {
	config      Config
	retention   time.Duration
	nextListing time.Time
	// warned has when each warning that still holds was last logged.
	warned map[string]time.Time
	// altered is by object id.
	altered map[int64]alteration
	// described is how capture stood when the oldest description was made, and inherited tells that this was in an earlier session.
	described window.Health
	inherited bool
}

// New returns the Monitor of one session.
func New(config Config) *Monitor {
	m := &Monitor{config: config, warned: map[string]time.Time{}, altered: map[int64]alteration{}, described: config.Facts.Health}
	if previous := config.Previous; previous != nil {
		m.altered, m.described, m.inherited = previous.altered, previous.described, true
		m.config.Previous = nil // or no session would ever be freed
	}
	return m
}

// Run returns when the session must end.
func (m *Monitor) Run(ctx context.Context) (err error) {
	if m.retention, err = resume.Retention(ctx, m.config.Server, m.config.Retention); err != nil {
		return err
	}
	for first := true; ; first = false {
		health, err := m.config.Facts.HealthNow(ctx, m.config.Server, m.config.Timeline)
		if err != nil {
			return err
		}
		// After a handover, the tables wait for the first poll. Their lags would take the same long request again beside it.
		if err := m.report(ctx, health, !first || !m.inherited); err != nil {
			return err
		}
		// The session has only just checked everything, but for the tables that it has not described itself.
		switch {
		case !first:
			err = m.check(ctx, health)
		case m.inherited:
			err = m.checkAltered(ctx, health)
		}
		if err != nil {
			return err
		}
		if err := retry.Sleep(ctx, m.config.Interval()); err != nil {
			return err
		}
	}
}

func (m *Monitor) check(ctx context.Context, health window.Health) error {
	if err := m.checkWindows(ctx, health.Newest.LSN); err != nil {
		return err
	}
	if err := m.checkInstances(ctx); err != nil {
		return err
	}
	if err := m.checkAltered(ctx, health); err != nil || m.config.Manage == nil {
		return err
	}
	return m.config.Manage()
}

func (m *Monitor) checkWindows(ctx context.Context, maxLSN lsn.LSN) error {
	mins, err := m.config.Survey.MinLSNs(ctx)
	if err != nil {
		return err
	}
	plan, next := m.config.Plan, m.config.Next()
	for i := range plan.Tables {
		t := &plan.Tables[i]
		if maxLSN.Less(t.Instance.Start) {
			continue // an instance has no min LSN until capture reaches it
		}
		needs := lsn.Max(next, plan.State.Tables[t.Entry].Position.Needs())
		if err := window.CheckMin(t.Instance.Name, needs, mins[i]); err != nil {
			return err
		}
	}
	return nil
}

// checkInstances finds a grant or a rename, which leave no trace in the timeline. Listing many instances is dear, so it gets a hundredth of the time.
func (m *Monitor) checkInstances(ctx context.Context) error {
	began := time.Now()
	waiting := len(m.config.Plan.Missing) > 0 || len(m.config.Plan.Unready) > 0
	if !waiting && began.Before(m.nextListing) {
		return nil
	}
	err := resume.CheckInstances(ctx, m.config.Server, m.config.Facts, m.config.Policy)
	m.nextListing = time.Now().Add(max(listInterval, 100*time.Since(began)))
	return err
}
