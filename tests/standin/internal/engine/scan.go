package engine

import (
	"cmp"
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// HoldScan acts as if a scan's transaction were open, until release is called.
func (e *Engine) HoldScan(databaseName string) (release func()) {
	db, ended := e.mustFindDatabase(databaseName), make(chan struct{})
	db.openScan.Store(&ended)
	return sync.OnceFunc(func() {
		db.openScan.CompareAndSwap(&ended, nil)
		close(ended)
	})
}

// awaitScan waits behind the lock that an open scan holds on the newest mapping row.
func (s *Session) awaitScan() {
	ended := s.db.openScan.Load()
	if ended == nil || s.options.isolation == readUncommitted || s.options.isolation == snapshotIsolation {
		return
	}
	select {
	case <-*ended:
	case <-s.lockDeadline():
		panic(lockTimedOut())
	case <-s.ctx.Done():
		panic(errCancelled)
	}
}

// captureAfterScan is enabledCapture for a function that needs the newest mapping row.
func (s *Session) captureAfterScan() *captureState {
	state := s.enabledCapture()
	s.awaitScan()
	return state
}

const keptScans = 32

// scanSession is a row of sys.dm_cdc_log_scan_sessions. Empty scans in a row share one.
type scanSession struct {
	id                  int
	started, ended      time.Time
	transactions, empty int
	lastCommit          time.Time
}

// noteScan needs mu held.
func (db *database) noteScan(records []logRecord) {
	if len(db.capture.Load().instances) == 0 {
		return
	}
	now := db.engine.logNow()
	scan := scanSession{id: 1, started: now, ended: now}
	for _, record := range records {
		if record.changes != nil {
			scan.transactions++
			scan.lastCommit = record.ended
		}
	}
	if scan.transactions == 0 {
		scan.empty = 1
	}
	if len(db.scans) > 0 {
		last := &db.scans[len(db.scans)-1]
		if scan.empty > 0 && last.empty > 0 {
			last.ended = now
			last.empty++
			return
		}
		scan.id = last.id + 1
	}
	db.scans = append(db.scans[max(0, len(db.scans)+1-keptScans):], scan)
}

var scansView = describe("sys", "dm_cdc_log_scan_sessions", columnsOf(intType, "session_id"), columnsOf(datetimeType, "start_time", "end_time"),
	columnsOf(sqltype.Sized(sqltype.NVarChar, 200), "scan_phase"), columnsOf(intType, "error_count"), columnsOf(bigintType, "tran_count"),
	columnsOf(datetimeType, "last_commit_time"), columnsOf(intType, "empty_scan_count"))

func (scan scanSession) row(phase string) []sqltype.Value {
	lastCommit := sqltype.Null
	if !scan.lastCommit.IsZero() {
		lastCommit = datetimeType.FromTime(scan.lastCommit)
	}
	return []sqltype.Value{
		intValue(scan.id), datetimeType.FromTime(scan.started), datetimeType.FromTime(scan.ended), sqltype.FromString(phase),
		intValue(0), sqltype.FromInt(sqltype.BigInt, int64(scan.transactions)), lastCommit, intValue(scan.empty),
	}
}

// listScans gives the scans that are kept, and their totals as session 0.
func (s *Session) listScans() (rows [][]sqltype.Value) {
	if !s.allowsInDatabase("VIEW DATABASE STATE") && !s.allowsInDatabase("VIEW DATABASE PERFORMANCE STATE") {
		panic(sqlerr.Statement(297, "The user does not have permission to perform this action."))
	}
	s.db.mu.Lock()
	defer s.db.mu.Unlock()
	if len(s.db.scans) == 0 {
		return nil
	}
	total := scanSession{started: s.db.scans[0].started}
	for _, scan := range s.db.scans {
		rows = append(rows, scan.row("Done"))
		total.ended, total.lastCommit = scan.ended, cmp.Or(scan.lastCommit, total.lastCommit)
		total.transactions += scan.transactions
		total.empty += scan.empty
	}
	return append(rows, total.row("Aggregate"))
}
