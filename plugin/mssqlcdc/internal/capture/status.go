package capture

import (
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// Status is how a pipeline's tables stand.
type Status struct {
	Database string        `json:"database"`
	Tables   []TableStatus `json:"tables"`
	// Problems concern the capture job, and tables that have vanished.
	Problems []string `json:"problems,omitempty"`
}

// TableStatus is one table's window, and its checkpoint if it has one.
type TableStatus struct {
	Table    string       `json:"table"`
	Instance string       `json:"capture_instance"`
	Min      window.Point `json:"window_from"`
	Max      window.Point `json:"window_to,omitzero"`
	*Progress
}

// Progress is what a checkpoint says about a table.
type Progress struct {
	Checkpoint window.Point `json:"checkpoint"`
	Verdict    string       `json:"verdict"`
	Gap        bool         `json:"gap"`
	// Problem is empty if the verdict is intact. Otherwise the fields below are unset.
	Problem      string            `json:"problem,omitempty"`
	LagSeconds   int64             `json:"lag_seconds"`
	Waiting      int64             `json:"changes_waiting"`
	SecondsLeft  int64             `json:"seconds_to_expiry"`
	SnapshotRows *SnapshotProgress `json:"snapshot,omitempty"`
}

// SnapshotProgress counts an unfinished snapshot's rows. Total is the server's estimate.
type SnapshotProgress struct {
	Rows  int64 `json:"rows"`
	Total int64 `json:"total"`
}

// Status writes nothing, and takes no lock.
func (in Inspector) Status(ctx context.Context) (Status, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stored, err := in.load(ctx)
	if err != nil {
		return Status{}, err
	}
	// Where a new checkpoint would start does not matter here.
	in.Config.StartFrom = Bound{}
	s := in.session(ctx, stored)
	defer s.client.Close()
	state, candidates, err := s.gather(ctx)
	if err != nil {
		return Status{}, err
	}
	if err := s.findRetention(ctx); err != nil {
		return Status{}, err
	}
	health, err := s.captureHealth(ctx, s.newTimer())
	if err != nil {
		return Status{}, err
	}

	sortByName(candidates)
	status := Status{Database: s.db.Name, Tables: make([]TableStatus, len(candidates)), Problems: s.missing}
	if health.Stalled() {
		status.Problems = append(status.Problems, health.ExplainStall())
	}
	return status, s.forEach(ctx, candidates, func(ctx context.Context, i int, c *candidate) (err error) {
		table := &status.Tables[i]
		*table = TableStatus{Table: c.name(), Instance: c.instance.Name, Max: s.listed}
		if table.Min, err = s.newTimer().pointAt(ctx, c.instance.Start); err == nil && !c.added {
			table.Progress, err = s.progressOf(ctx, c, state.Tables[c.entry], health)
		}
		return err
	})
}

func (s *session) progressOf(ctx context.Context, c *candidate, entry checkpoint.Table, health window.Health) (progress *Progress, err error) {
	verdict := c.facts.Judge()
	progress = &Progress{Checkpoint: window.Point{LSN: entry.Position.LSN, Time: entry.Committed}, Verdict: verdict.String()}
	if verdict != window.Intact {
		progress.Gap, progress.Problem = verdict != window.ReplicaBehind, c.facts.Explain()
		return progress, nil
	}

	if c.source, err = s.client.Describe(ctx, s.db, c.instance, s.config.Read); err != nil {
		return nil, err
	}
	standing, err := s.newTimer().standing(ctx, entry.Mark, health, s.retention)
	if err != nil {
		return nil, err
	}
	if progress.Waiting, err = s.countFrom(ctx, c, entry.Position.Needs(), s.listed.LSN); err != nil {
		return nil, err
	}
	progress.Checkpoint, progress.SecondsLeft = standing.at, int64(standing.left/time.Second)
	if progress.Waiting > 0 {
		progress.LagSeconds = int64(standing.lag / time.Second)
	}
	if entry.Snapshot != nil {
		progress.SnapshotRows = &SnapshotProgress{Rows: entry.Snapshot.Rows}
		progress.SnapshotRows.Total, err = s.client.CountRows(ctx, c.source)
	}
	return progress, err
}

// countFrom counts the changes in a range that the table's described instance still holds.
func (s *session) countFrom(ctx context.Context, c *candidate, from, to lsn.LSN) (int64, error) {
	return s.client.CountChanges(ctx, c.source, lsn.Max(from, c.source.Start), lsn.Min(to, s.listed.LSN))
}
