package monitor

import (
	"context"
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// warnInterval spaces the repeats of a warning that still holds.
const warnInterval = 5 * time.Minute

func (m *Monitor) report(ctx context.Context, health window.Health) error {
	for _, problem := range m.config.Plan.Missing {
		m.warn(problem, true, func() string { return problem + " The table waits until then." })
	}
	m.config.Metrics.CaptureAge(health.CaptureAge())
	if health.Silent() && !health.Stalled() {
		m.config.Once.Infof("Nothing has been captured for ten minutes. On this platform a quiet database can look like that.")
	}
	if m.warn("stall", health.Stalled(), health.ExplainStall) {
		m.config.Log.Infof("The capture job is running again.")
	}

	// What counts is where a restart would go on from.
	saved, _ := m.config.Saved()
	var oldest *checkpoint.Table
	for i := range m.config.Plan.Tables {
		t := &m.config.Plan.Tables[i]
		if t.Entry >= len(saved.Tables) {
			continue
		}
		entry := &saved.Tables[t.Entry]
		older, stillThere := t.Older()
		if stillThere && entry.Instance == t.Instance.Name {
			m.config.Once.Infof("%s: this pipeline now reads %s and no longer needs %s. If nothing else does, drop it: %s", t.Name(), t.Instance.Name, older.Name, older.Drop())
		}
		if oldest == nil || entry.Position.Less(oldest.Position) {
			oldest = entry
		}
	}
	if oldest == nil {
		return nil
	}
	return m.reportAge(ctx, oldest, health)
}

func (m *Monitor) reportAge(ctx context.Context, oldest *checkpoint.Table, health window.Health) error {
	age, err := m.config.Timeline.Age(ctx, oldest.Mark, health, m.retention)
	if err != nil {
		return err
	}
	m.config.Metrics.Lag(age.Lag)
	m.config.Metrics.TimeToExpiry(age.Left)
	m.warn("expiry", window.NearsExpiry(age.Left, m.retention), func() string {
		when := "at its next run"
		if age.Left > 0 {
			when = "in " + age.Left.Round(time.Minute).String()
		}
		return fmt.Sprintf("%s: cleanup can remove undelivered changes %s. The checkpoint is at %s and the retention is %s. "+
			"Unblock or speed up the output, or keep changes longer: EXEC sys.sp_cdc_change_job @job_type = N'cleanup', @retention = %d;",
			oldest.Instance, when, age.At, m.retention, int(2*m.retention.Minutes()))
	})
	return nil
}

// warn logs while a condition holds, at a low rate. It reports whether the condition has just ended.
func (m *Monitor) warn(name string, holds bool, explain func() string) (ended bool) {
	last, held := m.warned[name]
	switch {
	case !holds:
		delete(m.warned, name)
	case time.Since(last) >= warnInterval:
		m.warned[name] = time.Now()
		m.config.Log.Warnf("%s", explain())
	}
	return held && !holds
}
