package verify

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

const (
	// clockSlack covers the coarser clock that commits are timed by, which on Windows moves every 16 ms.
	clockSlack = 20 * time.Millisecond
	// readerStall is how long a reader may stand still, beyond the delays that its config asks for.
	readerStall = 30 * time.Second
	// captureStall is how long the capture job may show no scan. It scans every 5 s by default, and every 20 s on Azure SQL Database.
	captureStall = time.Minute
)

// poll calls done, at first often, until it reports true or fails.
func poll(ctx context.Context, done func() (bool, error)) error {
	pauses := retry.Loop{First: 10 * time.Millisecond, Longest: 500 * time.Millisecond}.Pauses()
	for {
		if finished, err := done(); finished || err != nil {
			return err
		}
		if err := retry.Sleep(ctx, pauses.NextBackOff()); err != nil {
			return err
		}
	}
}

// captureWatch finds out when capture has got past the end of a scan. A change shows in the table
// seconds before it is captured, and until then it looks just like damage to the copy.
type captureWatch struct {
	session *session
	// end is the server's time when the scan had ended.
	end time.Time
	// head is the newest commit that has been seen. passed tells that all which were made before end are at or below it.
	head   lsn.LSN
	passed bool
	// hopeless says why waiting is of no use, once that is known.
	hopeless string

	// idle is the capture job's last scan that found nothing, idleAt when that was first seen, and idleScans how many were seen since end.
	idle      sqlserver.IdleScan
	idleAt    time.Time
	idleScans int
	// seesScans tells that the login may ask for those.
	seesScans bool
}

func (w *captureWatch) isAfter(committed time.Time) bool {
	return committed.After(w.end.Add(clockSlack))
}

// look asks the server once. A later commit is proof. On a quiet database, so are the capture job's own scans.
func (w *captureWatch) look(ctx context.Context) error {
	if w.passed {
		return nil
	}
	s := w.session
	idle, visible, err := s.client.LastIdleScan(ctx)
	if err != nil {
		return err
	}
	if w.idleAt.IsZero() {
		w.idle, w.idleAt = idle, time.Now()
	}
	if idle != w.idle {
		w.idle, w.idleAt, w.idleScans = idle, time.Now(), w.idleScans+1
	}
	head, err := s.sight.Timeline.Head(ctx)
	if err != nil {
		return err
	}
	if head.LSN != w.head {
		w.head, w.idleAt = head.LSN, time.Now()
	}
	// The first idle scan may have begun before the end.
	w.passed, w.seesScans = w.isAfter(head.Time) || w.idleScans >= 2, visible && !s.sight.Facts.Database.ReadOnly

	health := s.sight.Facts.Health
	health.Now, health.Newest, health.Since = w.end, head, head.Time
	switch {
	case w.seesScans && time.Since(w.idleAt) > captureStall:
		w.hopeless = fmt.Sprintf("the capture job has finished no scan for %s. See sys.dm_cdc_log_scan_sessions, and start it with EXEC sys.sp_cdc_start_job.", captureStall)
	case !w.seesScans && health.Silent():
		w.hopeless = health.ExplainStall()
	}
	return nil
}

// await looks until capture has passed, or cannot be expected to within the limit.
func (w *captureWatch) await(ctx context.Context, limit time.Duration, waiting func(string)) error {
	began := time.Now()
	return poll(ctx, func() (bool, error) {
		if err := w.look(ctx); err != nil {
			return false, err
		}
		over := w.passed || w.hopeless != "" || time.Since(began) >= limit
		if !over {
			waiting(w.describe())
		}
		return over, nil
	})
}

func (w *captureWatch) describe() string {
	if w.seesScans {
		return "waiting for the capture job, to tell damage from changes that are on their way"
	}
	return "waiting for the capture job, to tell damage from changes that are on their way. On a quiet database that takes up to five minutes, or seconds after " + w.grant()
}

func (w *captureWatch) grant() string {
	return "GRANT VIEW DATABASE STATE TO " + sqlserver.QuoteName(w.session.sight.Facts.Database.User)
}

// explain says why rows have stayed undecided.
func (w *captureWatch) explain() string {
	const cause = "Changes that have not been captured yet may explain the undecided rows: "
	switch {
	case w.hopeless != "":
		return cause + w.hopeless
	case w.seesScans:
		return cause + "the capture job has not caught up within --wait. See sys.dm_cdc_log_scan_sessions."
	}
	return cause + "nothing was captured within --wait. On a quiet database, wait six minutes or run " + w.grant() + "."
}

// awaitReader waits until a table's entry in the checkpoint is `ready`. If the reader does not get there, lag says why.
func (s *session) awaitReader(ctx context.Context, table checkpoint.Identity, ready func(checkpoint.Table) bool, waiting func(string)) (entry storedEntry, lag string, err error) {
	began, moved := time.Now(), time.Now()
	err = poll(ctx, func() (bool, error) {
		// This goes first, since a reader stores its last position before it lets go of the lock.
		reading := true
		if entry.Name != "" {
			if reading, err = s.isReading(ctx); err != nil {
				return false, err
			}
		}
		last := entry
		if entry, err = s.entryOf(ctx, table); err != nil {
			return false, err
		}
		if entry.Position != last.Position || entry.rowsLoaded() != last.rowsLoaded() {
			moved = time.Now()
		}
		switch {
		case ready(entry.Table):
			return true, nil
		case !reading:
			lag = "no reader is running. Start the pipeline."
		case time.Since(moved) > readerStall+s.in.Delay:
			lag = fmt.Sprintf("the reader has not moved for %s. The status command shows what it waits for.", time.Since(moved).Round(time.Second))
		case time.Since(began) >= s.options.Wait:
			lag = fmt.Sprintf("the reader is too far behind, and has not caught up within --wait (%s).", s.options.Wait)
		default:
			waiting("waiting for the reader to catch up")
		}
		return lag != "", nil
	})
	return entry, lag, err
}

// storedEntry is a table's entry in the checkpoint, with the epoch of its positions.
type storedEntry struct {
	checkpoint.Table
	epoch uint16
}

func (e storedEntry) rowsLoaded() int64 {
	if e.Snapshot == nil {
		return 0
	}
	return e.Snapshot.Rows
}

func isLoaded(entry checkpoint.Table) bool { return entry.Snapshot == nil && !entry.Recounting }

// follows reports whether the reader has done nothing since an earlier entry but send changes.
func (e storedEntry) follows(earlier storedEntry) bool {
	return isLoaded(e.Table) && e.epoch == earlier.epoch && e.Loaded == earlier.Loaded && e.AheadUntil.Equal(earlier.AheadUntil) &&
		e.Identity == earlier.Identity && !e.Position.Less(earlier.Position)
}

func (s *session) entryOf(ctx context.Context, table checkpoint.Identity) (storedEntry, error) {
	state, err := s.in.Store.Load(ctx)
	if err != nil {
		return storedEntry{}, err
	}
	i := slices.IndexFunc(state.Tables, func(entry checkpoint.Table) bool { return entry.Schema == table.Schema && entry.Name == table.Name })
	if i < 0 {
		return storedEntry{}, stop.Faultf("the checkpoint no longer has the table.")
	}
	return storedEntry{state.Tables[i], state.Epoch}, nil
}
