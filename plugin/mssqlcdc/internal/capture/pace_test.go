package capture

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/monitor"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/snapshot"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/turns"
)

// polled is a database without tables that counts its polls, and a Planner that reads nothing.
type polled struct {
	resume.Server
	// mu guards the fields below.
	mu          sync.Mutex
	head, polls int
	placeholder bool
}

func (d *polled) Head(_ context.Context, seen lsn.LSN) (sqlserver.Commit, bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.polls++
	return sqlserver.Commit{LSN: fake.LSN(d.head)}, d.placeholder && seen != fake.LSN(d.head), nil
}

func (*polled) Instances(context.Context, sqlserver.Database) ([]sqlserver.Instance, lsn.LSN, error) {
	return nil, lsn.LSN{}, nil
}

func (*polled) Plan(_ context.Context, _, to lsn.LSN, _ bool) (lsn.LSN, error) { return to.Next(), nil }

func (d *polled) commit(placeholder bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.head, d.placeholder = d.head+1, placeholder
}

func (d *polled) pollsIn(period time.Duration) int {
	count := func() int {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.polls
	}
	before := count()
	time.Sleep(period)
	return count() - before
}

// startPoller must run in a bubble of synctest, whose clock only counts.
func startPoller(t *testing.T, quietPoll time.Duration) (*polled, *pace) {
	d, pace := &polled{head: 1}, newPace(Config{PollInterval: 100 * time.Millisecond, QuietPollInterval: quietPoll})
	snapshots, err := snapshot.New(t.Context(), snapshot.Config{Connections: 1})
	require.NoError(t, err)
	all, err := selector.New([]string{"*"}, nil, nil)
	require.NoError(t, err)
	p := &poller{
		server: d, policy: resume.Policy{Selector: all}, facts: &resume.Facts{}, plan: &resume.Plan{SwitchAt: lsn.Last}, pace: pace,
		changes: d, snapshots: snapshots, turn: new(turns.Turn), next: lsn.First,
	}
	go func() { assert.ErrorIs(t, p.run(t.Context()), context.Canceled) }()
	return d, pace
}

func TestPollsSlowDownWhileTheDatabaseIsQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, pace := startPoller(t, time.Second)
		for range 6 {
			assert.InDelta(t, 200, d.pollsIn(20*time.Second), 1, "Azure captures every 20 s")
			d.commit(false)
		}
		time.Sleep(time.Minute)
		assert.InDelta(t, 10, d.pollsIn(10*time.Second), 1)
		assert.Equal(t, quietCheckInterval, pace.checkInterval())

		d.commit(true)
		assert.InDelta(t, 10, d.pollsIn(10*time.Second), 1, "a placeholder is no traffic")

		d.commit(false)
		time.Sleep(time.Second)
		assert.InDelta(t, 10, d.pollsIn(time.Second), 1)
		assert.Equal(t, monitor.Interval, pace.checkInterval())
	})
}

func TestPollIntervalThatIsSetStaysFixed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, pace := startPoller(t, 100*time.Millisecond)
		assert.InDelta(t, 3000, d.pollsIn(5*time.Minute), 1)
		assert.Equal(t, monitor.Interval, pace.checkInterval())
	})
}
