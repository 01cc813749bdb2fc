package monitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// warnInterval spaces the repeats of a warning that still holds.
const warnInterval = 5 * time.Minute

func (m *Monitor) report(ctx context.Context, health window.Health, tableLags bool) error {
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
		if stillThere && entry.Instance == t.Instance.Name && !t.Managed {
			m.config.Once.Infof("%s: this pipeline now reads %s and no longer needs %s. If nothing else does, drop it: %s", t.Name(), t.Instance.Name, older.Name, older.Drop())
		}
		if oldest == nil || entry.Position.Less(oldest.Position) {
			oldest = entry
		}
	}
	if oldest == nil {
		return nil
	}
	lag, err := m.reportAge(ctx, oldest, health)
	if err != nil || !tableLags {
		return err
	}
	return m.reportTableLags(ctx, saved, health, lag)
}

func (m *Monitor) reportAge(ctx context.Context, oldest *checkpoint.Table, health window.Health) (lag time.Duration, err error) {
	age, err := m.config.Timeline.Age(ctx, oldest.Mark, health, m.retention)
	if err != nil {
		return 0, err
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
	return age.Lag, nil
}

// noticeableLag is above what a checkpoint trails by when only other tables change, since that is stored every 2 s.
const noticeableLag = 3 * time.Second

// reportTableLags gives each table that has changes waiting the lag of its position. While the worst lag is small, it spares the server the question.
func (m *Monitor) reportTableLags(ctx context.Context, saved checkpoint.State, health window.Health, worst time.Duration) error {
	tables := m.config.Plan.Tables
	waiting := make([]bool, len(tables))
	if worst >= noticeableLag {
		from := slices.Repeat([]lsn.LSN{lsn.Last}, len(tables))
		for i := range tables {
			if tables[i].Entry < len(saved.Tables) {
				from[i] = saved.Tables[tables[i].Entry].Position.Needs()
			}
		}
		var err error
		waiting, err = m.config.Survey.Busy(ctx, from, health.Newest.LSN)
		if errors.Is(err, window.ErrMoved) {
			return nil // cleanup has passed what is stored, which does no harm while reading is ahead of it
		}
		if err != nil {
			return err
		}
	}

	lags := map[lsn.Position]time.Duration{}
	for i := range tables {
		if !waiting[i] {
			m.config.Metrics.TableLag(tables[i].Name(), 0)
			continue
		}
		mark := saved.Tables[tables[i].Entry].Mark
		if _, known := lags[mark.Position]; !known {
			age, err := m.config.Timeline.Age(ctx, mark, health, m.retention)
			if err != nil {
				return err
			}
			lags[mark.Position] = age.Lag
		}
		m.config.Metrics.TableLag(tables[i].Name(), lags[mark.Position])
	}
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
