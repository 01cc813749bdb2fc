package capture

import (
	"errors"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/logging"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

const (
	// maxRefusals is how often an error that is not known to pass is met before it stops the input.
	maxRefusals = 5
	// maxChanges is the same for a table whose columns seem to have changed. A migration can alter one many times in a row.
	maxChanges = 25
	// healthySession is how long a session must last for the pauses between sessions to start small again.
	healthySession = time.Minute
)

// failures is the retry policy: it decides which errors that end a session stop the input, and how loudly the others are logged.
type failures struct {
	log logging.Logger
	// inARow counts the sessions that have failed since one worked.
	inARow int
	// refusals counts, for each thing that is read, the errors that are not known to pass.
	refusals map[subject]refusals
	// logf is for the last error counted.
	logf func(string, ...any)
}

// subject is a table's changes or its rows. The zero subject is every request that is not about one table.
type subject struct {
	table    string
	snapshot bool
}

type refusals struct {
	count int
	last  time.Time
	// position and rows are how far the table had got by then, and readUntil is when its last finished read of rows had ended.
	position  lsn.Position
	rows      int64
	readUntil time.Time
}

func newFailures(log logging.Logger) *failures {
	return &failures{log: log, refusals: map[subject]refusals{}}
}

func (f *failures) recovered() { f.inARow = 0 }

// count returns the error, or a *stop.Error if it has lasted. state is that of the last batch handed out.
func (f *failures) count(err error, state checkpoint.State) error {
	f.inARow++
	// After one failure that is expected, the next session usually goes on, or finds and says the cause.
	f.logf = f.log.Debugf
	if f.inARow > 1 {
		f.logf = f.log.Warnf
	}
	read, ofATable := errors.AsType[*batch.ReadError](err)
	// Changes can flow between a snapshot's failures, so that each of them counts as the first.
	if ofATable && read.Snapshot && errors.Is(err, window.ErrMoved) {
		f.logf = f.log.Warnf
	}
	limit := maxRefusals
	switch {
	case sqlserver.IsUnavailable(err), errors.Is(err, checkpoint.ErrUnreachable):
		f.logf = f.log.Warnf
		return err
	case errors.Is(err, resume.ErrNotReady):
		f.logf = f.log.Infof
		return err
	case errors.Is(err, resume.ErrInstancesChanged), errors.Is(err, checkpoint.ErrNotHeld), errors.Is(err, window.ErrMoved):
		return err
	case errors.Is(err, sqlserver.ErrSchemaChanged):
		limit = maxChanges
	}

	count := f.countRefusal(err, state)
	if count >= limit {
		return stop.Faultf("%v. It failed %d times in a row; nothing is lost, and a restart goes on from the checkpoint once that is mended.", err, count)
	}
	if count > 1 || limit == maxRefusals {
		f.logf = f.log.Warnf
	}
	return err
}

// countRefusal starts over only if the thing that failed has itself got further since. That other tables have says nothing.
func (f *failures) countRefusal(err error, state checkpoint.State) int {
	var about subject
	now := refusals{last: time.Now()}
	if read, ok := errors.AsType[*batch.ReadError](err); ok {
		about = subject{read.Table.Source.QuotedTable(), read.Snapshot}
		if read.Table.Entry < len(state.Tables) {
			entry := state.Tables[read.Table.Entry]
			now.position = entry.Position
			if entry.Snapshot != nil {
				now.rows, now.readUntil = entry.Snapshot.Rows, entry.AheadUntil
			}
		}
	}
	before := f.refusals[about]
	var passed bool
	switch {
	case about.snapshot:
		// A reload counts its rows from 0, so it must not inherit the failures of a snapshot that got through.
		passed = now.rows > before.rows || now.readUntil.After(before.readUntil)
	case about.table != "":
		passed = before.position.Less(now.position)
	default:
		passed = now.last.Sub(before.last) > healthySession
	}
	if !passed {
		now.count, now.rows, now.readUntil = before.count, max(now.rows, before.rows), before.readUntil
	}
	now.count++
	f.refusals[about] = now
	return now.count
}

func (f *failures) report(err error, pause time.Duration) {
	f.logf("%v. Trying again in %s.", err, pause.Round(time.Millisecond))
}
