package resume

import (
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

// markOf returns where a bound lies for a table. For earliest that is the table's beginning.
func (d *decision) markOf(t *Table, bound timeline.Bound) checkpoint.Mark {
	mark := checkpoint.Mark{Position: lsn.Before(t.Oldest().Start)}
	first := d.facts.FirstFrom[bound.Time]
	switch {
	case bound.Snapshot:
		// A table's first snapshot makes all earlier changes needless.
		mark.Position = lsn.Before(t.newest().Start)
		mark.Advance(checkpoint.After(d.facts.Head))
	case !bound.LSN.IsZero():
		mark.Advance(checkpoint.Mark{Position: lsn.Before(bound.LSN)})
	case !first.LSN.IsZero():
		mark.Advance(checkpoint.Before(first))
	case bound.Latest, !bound.Time.IsZero():
		mark.Advance(checkpoint.After(d.facts.Head))
	}
	return mark
}

// requireInside refuses an LSN or a time that lies outside any of the tables' windows.
func (d *decision) requireInside(tables []*Table, from timeline.Bound) error {
	if !from.IsFixed() || len(tables) == 0 {
		return nil
	}
	narrowest := slices.MaxFunc(tables, func(a, b *Table) int { return a.Oldest().Start.Compare(b.Oldest().Start) }).Oldest()
	low, high := d.facts.Commits.At(narrowest.Start), d.facts.Head
	empty := high.LSN.Less(low.LSN)

	start, outside := from.LSN.String(), from.LSN.Less(low.LSN) || high.LSN.Next().Less(from.LSN)
	if from.LSN.IsZero() {
		start = from.Time.UTC().Format(time.RFC3339Nano)
		outside = empty || from.Time.Before(low.Time) || from.Time.After(d.facts.Database.Now)
	}
	switch {
	case outside && empty:
		return stop.Faultf("%s: the start %s is outside the window, which is empty until the capture job reaches %s. Choose earliest.",
			narrowest.Name, start, low)
	case outside:
		return stop.Faultf("%s: the start %s is outside the window, which runs from %s to %s. Choose a start inside it, or earliest or latest.",
			narrowest.Name, start, low, high)
	}
	return nil
}

// tieToCommit gives a new position a commit and its time, without which a restore below it could go unnoticed.
func (d *decision) tieToCommit(entry *checkpoint.Table, instance sqlserver.Instance) {
	commit := d.facts.Commits[entry.Position.LSN]
	switch {
	case !entry.Committed.IsZero(), commit.LSN.Less(instance.Start):
	case commit.LSN == entry.Position.LSN:
		entry.Committed = commit.Time
	default:
		entry.Mark = checkpoint.After(commit)
	}
}
