package snapshot

import (
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
)

// The Debezium format marks the first and the last row of each table, and of all tables together.

// sortForMarkers has the tables read in Debezium's order, which is by name.
func (s *Loader) sortForMarkers() {
	if s.config.Format.Stream.Format == change.Debezium {
		slices.SortFunc(s.found, func(a, b *load) int {
			return strings.Compare(a.table.Encoder.Info.String(), b.table.Encoder.Info.String())
		})
	}
}

// startsAfresh reports whether no table has sent a row yet. Like Debezium, we mark no row as the first of all if the first table is empty.
func (s *Loader) startsAfresh() bool {
	hasSentRows := func(entry checkpoint.Table) bool {
		return !entry.Loaded.IsZero() || entry.Snapshot != nil && entry.Snapshot.Rows > 0
	}
	return len(s.found) > 0 && s.found[0].total > 0 && !slices.ContainsFunc(s.config.State.Tables, hasSentRows)
}

// markEnds takes rows that are about to be added. The progress counts the rows before them, and has the ranges that remain behind them.
func (s *Loader) markEnds(l *load, rows []format.Message, progress checkpoint.Snapshot) {
	if len(rows) == 0 || progress.Where != "" {
		return
	}
	ends := format.SnapshotEnds{FirstOfAll: s.firstIsDue, FirstOfTable: progress.Rows == 0, LastOfTable: len(progress.Remaining) == 0}
	ends.LastOfAll = ends.LastOfTable && !s.othersHaveRows(l)
	ends.Mark(rows)
	s.firstIsDue = false
}

// othersHaveRows goes by the server's counts, since the last row must be marked before the empty tables behind it have been read.
func (s *Loader) othersHaveRows(than *load) bool {
	for _, l := range s.loading {
		if l != than && l.total > 0 {
			return true
		}
	}
	return false
}
