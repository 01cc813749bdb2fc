package capture

import (
	"context"
	"fmt"
	"math/big"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// setUp builds the tables and brings their entries up to date. It returns the notices that must precede their changes.
func (s *session) setUp(ctx context.Context, state *checkpoint.State, candidates []*candidate) (notices []format.Message, err error) {
	if slices.ContainsFunc(candidates, (*candidate).reusesLSNs) {
		state.Epoch++
	}
	rewritten, err := s.windowsRewritten(ctx, *state)
	if err != nil {
		return nil, err
	}
	s.switchAt = lsn.Last
	read := map[int]bool{}
	for _, c := range candidates {
		entry := &state.Tables[c.entry]
		if s.update(entry, c, state.Epoch); rewritten {
			entry.AheadUntil = s.db.Now
		}
		t := &table{entry: c.entry, source: c.source, start: entry.Position}
		if t.encoder, err = s.newEncoder(c.source, state.Epoch, entry.Snapshot); err != nil {
			return nil, err
		}
		if c.facts.Judge() != window.Intact {
			notices = append(notices, s.passGap(c, t.encoder))
		}
		if s.described[t.source.QuotedTable()] != describeForNotice(t.encoder) {
			notices = append(notices, t.encoder.Schema(lsn.Before(t.start.LSN)))
		}

		if newest := c.newest(); newest.Name != c.instance.Name {
			s.switchAt = lsn.Min(s.switchAt, newest.Start)
		} else if len(c.instances) > 1 {
			t.older = &c.instances[0]
		}
		s.tables, read[c.entry] = append(s.tables, t), true
		s.introduce(c)
	}
	// Open net windows are kept only for the tables being read, so the others must count as coming from another mode.
	for i := range state.Tables {
		if entry := &state.Tables[i]; !read[i] && entry.Path == string(sqlserver.Net) {
			entry.Path = ""
		}
	}
	if err := s.fingerprint(ctx, *state, candidates); err != nil {
		return nil, err
	}
	s.survey = s.client.Survey(sourcesOf(candidates))
	return notices, s.setUpSnapshots(ctx, state)
}

// switchPaths records how each table is read from now on. That is stored at once, also for a table that waits at a gap.
func (s *session) switchPaths(state *checkpoint.State, candidates []*candidate) {
	positionsFall := false
	for _, c := range candidates {
		entry, path := &state.Tables[c.entry], c.source.Path
		if entry.Path == string(path) {
			continue
		}
		// Places inside a transaction differ between read paths. The function's lie lower, and would pass for repeats.
		positionsFall = positionsFall || entry.Path == string(sqlserver.ChangeTable) && path == sqlserver.Function
		if entry.Position.Inside() {
			entry.Position = lsn.Before(entry.Position.LSN)
		}
		// Unacknowledged changes may have been delivered.
		if path == sqlserver.Net && !c.added {
			entry.AheadUntil = s.db.Now
		}
		entry.Path = string(path)
	}
	if positionsFall {
		state.Epoch++
	}
}

// update moves an entry past its gap, and over to the instance that is read from now on.
func (s *session) update(entry *checkpoint.Table, c *candidate, epoch uint16) {
	gap := c.facts.Judge() != window.Intact
	if gap {
		entry.Mark = c.resume
	}
	if gap && c.source.Path == sqlserver.Net {
		entry.AheadUntil = s.db.Now
	}
	// Places inside a transaction differ between instances too.
	if entry.Position.Inside() && entry.Instance != c.instance.Name {
		entry.Position = lsn.Before(entry.Position.LSN)
	}

	// Old rows have values in a new column that no change carries.
	known, _ := new(big.Int).SetString("0"+entry.Columns, 16)
	columns := columnsOf(c.source)
	grown := known == nil || new(big.Int).AndNot(columns, known).Sign() != 0
	// A snapshot that was under way across a gap has missed changes to the rows that it had read.
	if grown && s.config.StartFrom.Snapshot || gap && (s.config.OnGap == Reload || entry.Snapshot != nil) {
		entry.Snapshot = newSnapshot(epoch, entry.Position, c.source)
	}
	// Ranges of another key mean nothing, and a pass without a key cannot be resumed.
	if key := keyNames(c.source); entry.Snapshot != nil && (key == nil || !slices.Equal(key, entry.Snapshot.Key)) {
		entry.Snapshot = newSnapshot(epoch, entry.Position, c.source)
	}
	entry.Identity, entry.Columns = identityOf(c.instance), columns.Text(16)
}

// columnsOf has a bit set for each column's id.
func columnsOf(source *sqlserver.Source) *big.Int {
	columns := new(big.Int)
	for _, column := range source.Columns {
		columns.SetBit(columns, int(column.ID), 1)
	}
	return columns
}

func (s *session) newEncoder(source *sqlserver.Source, epoch uint16, snapshot *checkpoint.Snapshot) (*format.Table, error) {
	options := s.config.Encode
	options.Stream.FromSnapshot = snapshot != nil && snapshot.Rows == 0
	return format.NewTable(source, epoch, options)
}

func describeForNotice(table *format.Table) string {
	return fmt.Sprint(table.Instance, table.Info.Columns, table.Info.Key)
}
