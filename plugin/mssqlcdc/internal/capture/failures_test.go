package capture

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

func TestErrorStopsTheInputOnlyIfWhatFailedGetsNoFurther(t *testing.T) {
	bad := &batch.Table{Source: fake.Source("bad", 1)}
	refused := errors.New("divide by zero")
	move := func(table int) func(checkpoint.State) {
		return func(s checkpoint.State) { s.Tables[table].Position.LSN = s.Tables[table].Position.LSN.Next() }
	}
	finishSnapshot := func(s checkpoint.State) { s.Tables[0].AheadUntil = s.Tables[0].AheadUntil.Add(time.Hour) }
	const never = 0
	for name, c := range map[string]struct {
		err     error
		between func(checkpoint.State)
		stopsAt int
	}{
		"changes, while another table moves": {bad.ChangesError(refused), move(1), maxRefusals},
		"changes, with hours in between":     {bad.ChangesError(refused), func(checkpoint.State) { time.Sleep(time.Hour) }, maxRefusals},
		"changes, which get further":         {bad.ChangesError(refused), move(0), never},
		"rows, while the changes move":       {bad.SnapshotError(refused), move(0), maxRefusals},
		"rows, which get further":            {bad.SnapshotError(refused), func(s checkpoint.State) { s.Tables[0].Snapshot.Rows++ }, never},
		"rows, once in each reload":          {bad.SnapshotError(refused), finishSnapshot, never},
		"no table, at once":                  {refused, move(0), maxRefusals},
		"no table, now and then":             {refused, func(checkpoint.State) { time.Sleep(2 * healthySession) }, never},
		"a migration":                        {bad.ChangesError(sqlserver.ErrSchemaChanged), move(1), maxChanges},
		"the server is down":                 {bad.ChangesError(&sqlserver.Unavailable{}), move(1), never},
		"the cache is down":                  {checkpoint.ErrUnreachable, move(1), never},
		"the window has moved":               {bad.ChangesError(window.ErrMoved), move(1), never},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var log fake.Log
				f, stoppedAt := newFailures(&log), never
				state := checkpoint.State{Tables: []checkpoint.Table{{Snapshot: &checkpoint.Snapshot{}}, {}}}
				for try := 1; try <= 2*maxChanges; try++ {
					c.between(state)
					if stop.Is(f.count(c.err, state)) {
						stoppedAt = try
						break
					}
					f.report(c.err, time.Second)
					line := log.Take()
					assert.True(t, try == 1 || strings.HasPrefix(line, "warn: "), "an error that comes again is never quiet: %s", line)
				}
				assert.Equal(t, c.stopsAt, stoppedAt)
			})
		})
	}
}

func TestKeylessPassThatAlwaysFailsAtTheSameRowStopsTheInput(t *testing.T) {
	err := (&batch.Table{Source: fake.Source("heap", 0)}).SnapshotError(errors.New("damaged page"))
	f := newFailures(&fake.Log{})
	var last error
	// Each pass starts over, and a different number of its rows has been handed out when it fails.
	for _, rows := range []int64{900, 400, 800, 500, 900} {
		last = f.count(err, checkpoint.State{Tables: []checkpoint.Table{{Snapshot: &checkpoint.Snapshot{Rows: rows}}}})
	}
	assert.True(t, stop.Is(last))
}

func TestSnapshotOnAServerThatIsBehindIsNeverQuiet(t *testing.T) {
	var log fake.Log
	f, err := newFailures(&log), (&batch.Table{Source: fake.Source("t", 1)}).SnapshotError(window.ErrMoved)
	assert.False(t, stop.Is(f.count(err, checkpoint.State{})))
	f.report(err, time.Second)
	assert.Contains(t, log.Take(), "warn: ")
}
