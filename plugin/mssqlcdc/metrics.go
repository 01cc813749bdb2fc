package mssqlcdc

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
)

// metrics reports through whichever exporter the config has.
type metrics struct {
	// database labels every series.
	database string
	// working tells that the database is read, or that another reader has it.
	working *atomic.Bool

	failed                                       *service.MetricGauge
	changes, gaps                                *service.MetricCounter
	lag, checkpointAge, captureAge, timeToExpiry *service.MetricGauge
	snapshotProgress, reading, standby           *service.MetricGauge
	blocked, checkpointInfo, tableLag            *service.MetricGauge
	queries                                      *service.MetricTimer
}

func newMetrics(exporter *service.Metrics) *metrics {
	return &metrics{
		failed:           exporter.NewGauge("mssql_cdc_database_failed", "database"),
		changes:          exporter.NewCounter("mssql_cdc_changes_total", "database", "table", "operation"),
		gaps:             exporter.NewCounter("mssql_cdc_gaps_total", "database"),
		lag:              exporter.NewGauge("mssql_cdc_lag_seconds", "database"),
		tableLag:         exporter.NewGauge("mssql_cdc_table_lag_seconds", "database", "table"),
		checkpointAge:    exporter.NewGauge("mssql_cdc_checkpoint_age_seconds", "database"),
		captureAge:       exporter.NewGauge("mssql_cdc_capture_age_seconds", "database"),
		timeToExpiry:     exporter.NewGauge("mssql_cdc_time_to_expiry_seconds", "database"),
		snapshotProgress: exporter.NewGauge("mssql_cdc_snapshot_percent", "database", "table"),
		reading:          exporter.NewGauge("mssql_cdc_reading", "database"),
		standby:          exporter.NewGauge("mssql_cdc_standby", "database"),
		blocked:          exporter.NewGauge("mssql_cdc_blocked", "database"),
		checkpointInfo:   exporter.NewGauge("mssql_cdc_checkpoint_info", "database", "checkpoint"),
		queries:          exporter.NewTimer("mssql_cdc_query_ns", "database", "kind"),
	}
}

// of returns the metrics of one database.
func (m *metrics) of(database string) *metrics {
	labelled := *m
	labelled.database, labelled.working = database, new(atomic.Bool)
	// An alert on a rise needs the series to exist before it.
	labelled.gaps.Incr(0, database)
	labelled.Reading(false)
	labelled.Blocked(false)
	return &labelled
}

func (m *metrics) Gap()                         { m.gaps.Incr(1, m.database) }
func (m *metrics) Lag(lag time.Duration)        { m.lag.Set(int64(lag.Seconds()), m.database) }
func (m *metrics) CaptureAge(age time.Duration) { m.captureAge.Set(int64(age.Seconds()), m.database) }
func (m *metrics) TimeToExpiry(left time.Duration) {
	m.timeToExpiry.Set(int64(left.Seconds()), m.database)
}
func (m *metrics) Blocked(blocked bool) { m.blocked.Set(oneIf(blocked), m.database) }
func (m *metrics) Failed(failed bool)   { m.failed.Set(oneIf(failed), m.database) }

func (m *metrics) Reading(reading bool) {
	m.working.Store(reading)
	m.reading.Set(oneIf(reading), m.database)
}

func (m *metrics) Standby(standby bool) {
	m.working.Store(standby)
	m.standby.Set(oneIf(standby), m.database)
}

func (m *metrics) TableLag(table string, lag time.Duration) {
	m.tableLag.Set(int64(lag.Seconds()), m.database, table)
}

func (m *metrics) SnapshotProgress(table string, fraction float64) {
	m.snapshotProgress.Set(int64(100*fraction), m.database, table)
}

func (m *metrics) query(kind string, took time.Duration) {
	m.queries.Timing(int64(took), m.database, kind)
}

func (m *metrics) delivered(messages []format.Message) {
	type series struct {
		table *format.Table
		op    change.Op
	}
	counts := map[series]int64{}
	for start, end := 0, 0; start < len(messages); start = end {
		first := &messages[start]
		for end < len(messages) && messages[end].Table == first.Table && messages[end].Op == first.Op {
			end++
		}
		counts[series{first.Table, first.Op}] += int64(end - start)
	}
	for each, count := range counts {
		if !each.op.IsNotice() {
			m.changes.Incr(count, m.database, each.table.Info.String(), string(each.op))
		}
	}
}

// followCheckpoint keeps the checkpoint's id and age current, whatever else is stuck.
func (m *metrics) followCheckpoint(ctx context.Context, keeper *checkpoint.Keeper) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	shown := ""
	for {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
		if _, at := keeper.Saved(); !at.IsZero() {
			m.checkpointAge.Set(int64(time.Since(at).Seconds()), m.database)
		}
		if id := keeper.ID(); id != shown {
			if shown != "" {
				m.checkpointInfo.Set(0, m.database, shown) // a series cannot be taken away
			}
			m.checkpointInfo.Set(1, m.database, id)
			shown = id
		}
	}
}

func oneIf(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}
