package capture

import (
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// Config holds the input's settings, parsed and checked.
type Config struct {
	Server   *sqlserver.Server
	Selector *Selector
	// StartFrom is the zero Bound for earliest, and StopAt for never.
	StartFrom, StopAt Bound
	OnGap             GapPolicy
	Read              sqlserver.ReadOptions
	Encode            format.Options
	// Zone is nil if the server is to be asked.
	Zone         *time.Location
	PollInterval time.Duration
	Batch        BatchLimits
	Connections  int
	// NetInterval is the least time between two net windows.
	NetInterval time.Duration
	// SnapshotRate is in rows per second, and 0 for no limit.
	SnapshotRate int
	// Retention is 0 if the server is to be asked.
	Retention time.Duration
	// Notices are the kinds of notice to send.
	Notices []change.Op
}

// GapPolicy is the value of on_gap.
type GapPolicy string

// The policies.
const (
	Fail   GapPolicy = "fail"
	Skip   GapPolicy = "skip"
	Reload GapPolicy = "snapshot"
)

// BatchLimits say when a batch is full, and how long one that is not may wait.
type BatchLimits struct {
	Rows, Bytes int
	Wait        time.Duration
}

// Logger is the part of the host's logger that the reader uses.
type Logger interface {
	Debugf(format string, args ...any)
	Infof(format string, args ...any)
	Warnf(format string, args ...any)
}

// Metrics is told what an operator would graph.
type Metrics interface {
	CaptureAge(age time.Duration)
	TimeToExpiry(left time.Duration)
	Gap()
	Lag(lag time.Duration)
	SnapshotProgress(table string, fraction float64)
	Reading(reading bool)
	Standby(standby bool)
}
