package capture

import (
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/monitor"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/turns"
)

// Config holds the input's settings, parsed and checked.
type Config struct {
	Server *sqlserver.Server
	Policy resume.Policy
	Format format.Options
	// QuietPollInterval takes the place of PollInterval once nothing has been committed for a while. It is not below that.
	PollInterval, QuietPollInterval time.Duration
	// Batch is asked when a session opens. The output, which has a say, is built after the input.
	Batch func() batch.Limits
	// NetInterval is the least time between two net ranges.
	NetInterval time.Duration
	// SnapshotRate is in rows per second, and 0 for no limit.
	SnapshotRate int
	// Retention is 0 if the server is to be asked.
	Retention time.Duration
	// Failed is told of each error that is tried again, apart from those that are expected.
	Failed func(error)
	// Notices are the kinds of notice to send.
	Notices []change.Op
	// Turns and CheckInterval are set only for one of many databases. That is the time until the next round of checks.
	Turns         *turns.Turns
	CheckInterval func() time.Duration
}

// Metrics is told what an operator would graph.
type Metrics interface {
	monitor.Metrics
	Gap()
	SnapshotProgress(table string, fraction float64)
	Reading(reading bool)
}
