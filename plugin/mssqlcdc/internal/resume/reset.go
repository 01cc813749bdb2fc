package resume

import (
	"maps"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// reset moves the tables that the command names.
func (d *decision) reset(r Reset) {
	chosen, err := choose(d.tables, r.Tables)
	d.problem("--table", err)
	d.problem("--to", d.requireInside(chosen, r.To))

	reusesLSNs := false
	targets := make([]checkpoint.Mark, len(chosen))
	for i, t := range chosen {
		if t.Window.Judge() == window.ReplicaBehind {
			d.problem(t.Name(), stop.Faultf("%s Wait for it, or connect to the primary.", t.Window.Explain()))
		}
		targets[i] = d.targetOf(t, r)
		reusesLSNs = d.move(t, targets[i]) || reusesLSNs
		d.problem(t.Name(), t.Err)
	}
	if len(d.plan.Problems) > 0 {
		return
	}

	d.raiseEpoch(reusesLSNs)
	d.state.Serials, d.state.Extents = d.state.Serials.Clone(), maps.Clone(d.state.Extents)
	for i, t := range chosen {
		d.resetEntry(t, targets[i], r.To.Snapshot)
	}
	for _, t := range d.tables {
		d.tieToCommit(d.entry(t), t.Instance)
	}
}

func choose(tables []*Table, names []string) (chosen []*Table, err error) {
	var ready selector.Selection
	for _, t := range tables {
		ready.Tables = append(ready.Tables, t.Instances)
	}
	named, err := ready.Choose(names)
	for i := range named {
		if named[i] {
			chosen = append(chosen, tables[i])
		}
	}
	return chosen, err
}

// targetOf returns where a table goes. A reload skips no change that the server still holds: a history would lack it for ever.
func (d *decision) targetOf(t *Table, r Reset) checkpoint.Mark {
	switch {
	case !r.To.Snapshot, t.Added && !r.Damaged:
		return d.markOf(t, r.To)
	case t.HasGap(), r.Damaged:
		return d.markOf(t, timeline.Bound{})
	}
	return t.Was.Mark
}

func (d *decision) resetEntry(t *Table, to checkpoint.Mark, reload bool) {
	entry := d.entry(t)
	if to.Position.Less(t.Was.Position) && !t.Added {
		entry.Replay++
	}
	if to != t.Was.Mark {
		// With no path, a net mode knows that consumers may be ahead of the new position.
		entry.Path = ""
	}
	d.arrive(t, to)
	if !t.HasGap() && !t.Was.Position.Less(to.Position) {
		// Nothing is skipped, so a destination that goes back further is still owed the earlier changes.
		entry.Origin = lsn.Min(entry.Origin, t.Was.Origin)
	}
	if entry.Instance != t.Instance.Name {
		restartTransaction(entry)
	}
	// An unfinished snapshot starts over, since it relies on the changes that follow it.
	if reload || entry.Snapshot != nil || entry.Recounting {
		d.startSnapshot(t)
	}
	// Otherwise the next session is to find what has changed about the table.
	if reload || t.Added || entry.Instance != t.Instance.Name || t.Window.Lineage != window.SameInstance {
		d.recordShape(t)
	}
	entry.WentBack = ""
	// What destinations hold, or have lost, no longer matters: a person has chosen where to go on.
	delete(d.state.Extents, t.Was.Table())
	for _, serials := range d.state.Serials {
		delete(serials, t.Was.Table())
	}
}
