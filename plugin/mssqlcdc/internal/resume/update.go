package resume

import (
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

// switchPaths records how each table is read from now on, which is stored at once, also for a table that waits at a gap.
// It reports whether positions fall: inside a transaction the function's lie below the change table's, and would pass for repeats.
func (d *decision) switchPaths(tables []*Table) (positionsFall bool) {
	for _, t := range tables {
		entry, path := d.entry(t), t.Source.Path
		if entry.Path == string(path) {
			continue
		}
		if entry.Path == string(sqlserver.ChangeTable) && path == sqlserver.Function {
			positionsFall = true
		}
		// Unacknowledged changes may have been delivered.
		if path == sqlserver.Net && !t.Added {
			entry.AheadUntil = d.facts.Database.Now
		}
		entry.Path = string(path)
		restartTransaction(entry)
	}
	return positionsFall
}

// restartTransaction is for a change of read path or instance, since each numbers the places inside a transaction in its own way.
func restartTransaction(entry *checkpoint.Table) {
	if entry.Position.Inside() {
		entry.Position = lsn.Before(entry.Position.LSN)
	}
}

// update moves an entry past its gap, and over to the instance that is read from now on.
func (d *decision) update(t *Table, newEpoch, reloadAsked bool) {
	entry := d.entry(t)
	if t.Moved {
		d.arrive(t, d.markOf(t, timeline.Bound{}))
	}
	if entry.Instance != t.Instance.Name {
		restartTransaction(entry)
	}
	d.tieToCommit(entry, t.Instance)

	wentBack := t.Was.WentBack != ""
	if t.Source.Path == sqlserver.Net && (t.Moved || wentBack) || d.rangesRewritten() {
		entry.AheadUntil = d.facts.Database.Now
	}
	if d.needsReload(t, newEpoch) || reloadAsked {
		d.startSnapshot(t)
	}
	d.recordShape(t)

	newest := t.newest()
	if newest.Name != t.Instance.Name {
		d.plan.SwitchAt = lsn.Min(d.plan.SwitchAt, newest.Start)
	}
}

// rangesRewritten reports whether a restore has changed what the open net ranges hold, so that they cannot be repeated.
func (d *decision) rangesRewritten() bool {
	open := d.state.OpenRanges
	if d.state.LastRangeTime.IsZero() || len(open) == 0 {
		return false
	}
	return !d.facts.Commits[open[len(open)-1]].Time.Equal(d.state.LastRangeTime)
}

// leaveNetRanges has the tables that are not being read count as coming from another mode, since open ranges are not kept for them.
func (d *decision) leaveNetRanges() {
	read := map[int]bool{}
	for _, t := range d.tables {
		read[t.Entry] = true
	}
	for i := range d.state.Tables {
		entry := &d.state.Tables[i]
		if !read[i] && entry.Path == string(sqlserver.Net) {
			entry.Path = ""
		}
	}
}

// needsReload reports whether a snapshot starts, or starts over. It notes on the table what a copy cannot follow without one.
func (d *decision) needsReload(t *Table, newEpoch bool) bool {
	was, keyless := t.Was, len(t.Source.KeyColumns) == 0
	loading := was.Snapshot != nil || was.Recounting

	differences := differences(t)
	reload := len(differences) > 0 && (d.policy.StartFrom.Snapshot || loading)
	for _, difference := range differences {
		t.noteDifference(difference, reload)
	}

	switch {
	case reload:
		return true
	case t.Moved:
		// A snapshot that was under way across a gap has missed changes to the rows that it had read.
		return d.policy.OnGap == Reload || loading
	case was.WentBack != "" && (loading || mayLackRows(was)):
		// The destination has lost rows that no change carries.
		return true
	case loading:
		// A pass without a key cannot be resumed, and ranges of another key mean nothing.
		return keyless || was.Snapshot == nil || !slices.Equal(keyOf(t.Source), was.Snapshot.Key)
	}
	// Changes that were applied but not acknowledged come again, even after a clean stop.
	// At new positions they pass for new, and without a key they would count twice.
	newPositions := newEpoch || was.Path != "" && was.Path != string(t.Source.Path)
	wholeCopy := d.policy.StartFrom.Snapshot || !was.Loaded.IsZero()
	return keyless && newPositions && wholeCopy
}

// mayLackRows reports whether rows read from the table were sent after the last change that an entry counts as delivered.
// They go out behind the changes of their LSN, so a first snapshot's lie just below the table's origin.
func mayLackRows(entry checkpoint.Table) bool {
	return !entry.Loaded.IsZero() && !entry.Loaded.Less(entry.Position.Needs().Prev())
}

// startSnapshot begins behind everything that has been sent or captured, so that its end sweeps all that came before.
func (d *decision) startSnapshot(t *Table) {
	entry := d.entry(t)
	entry.Recounting = false
	entry.Snapshot = NewSnapshot(t.Source, lsn.Max(d.facts.Head.LSN, entry.Position.Needs().Prev()), d.state.Epoch, d.facts.Database.Now)
}

// recordShape stores what the table's messages look like from now on.
func (d *decision) recordShape(t *Table) {
	entry := d.entry(t)
	if entry.Instance != t.Instance.Name {
		entry.Previous = entry.InstanceID()
	}
	entry.Identity, entry.Columns, entry.Key, entry.WentBack = selector.IdentityOf(t.Instance), columnsOf(t.Source), keyOf(t.Source), ""
	entry.Filter = t.Source.Filter
}
