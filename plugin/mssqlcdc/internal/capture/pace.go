package capture

import (
	"sync/atomic"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/monitor"
)

const (
	// quietAfter is well above the time between two runs of the capture job, which is 5 s by default and 20 s in
	// Azure SQL Database. Steady traffic arrives in such bursts, and must not pass for quiet in between.
	quietAfter = 45 * time.Second
	// quietCheckInterval is the least time between two rounds of the monitor's checks while the database is quiet.
	quietCheckInterval = 5 * time.Second
)

// pace slows a session's requests down while nothing is committed. It is safe for concurrent use.
type pace struct {
	// poll, quietPoll and checks are the Config's intervals.
	poll, quietPoll time.Duration
	checks          func() time.Duration
	// active is when there was last something to read.
	active atomic.Pointer[time.Time]
}

func newPace(config Config) *pace {
	p := &pace{poll: config.PollInterval, quietPoll: config.QuietPollInterval, checks: config.CheckInterval}
	p.noteActivity()
	return p
}

func (p *pace) noteActivity() {
	now := time.Now()
	p.active.Store(&now)
}

// isQuiet is never true under a poll_interval that the user has set.
func (p *pace) isQuiet() bool {
	return p.quietPoll > p.poll && time.Since(*p.active.Load()) >= quietAfter
}

func (p *pace) checkInterval() time.Duration {
	interval := monitor.Interval
	if p.checks != nil {
		interval = p.checks()
	}
	if p.isQuiet() {
		return max(interval, quietCheckInterval)
	}
	return interval
}
