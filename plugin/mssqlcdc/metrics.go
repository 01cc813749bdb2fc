package mssqlcdc

import (
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// metrics reports through Benthos's exporter.
type metrics struct {
	captureAge, timeToExpiry *service.MetricGauge
	gaps                     *service.MetricCounter
}

func newMetrics(exporter *service.Metrics) metrics {
	return metrics{
		captureAge:   exporter.NewGauge("mssql_cdc_capture_age_seconds"),
		timeToExpiry: exporter.NewGauge("mssql_cdc_time_to_expiry_seconds", "table"),
		gaps:         exporter.NewCounter("mssql_cdc_gaps", "table"),
	}
}

func (m metrics) CaptureAge(age time.Duration) { m.captureAge.Set(int64(age.Seconds())) }
func (m metrics) Gap(table string)             { m.gaps.Incr(1, table) }

func (m metrics) TimeToExpiry(table string, left time.Duration) {
	m.timeToExpiry.Set(int64(left.Seconds()), table)
}
