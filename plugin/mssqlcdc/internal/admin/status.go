package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/receipts"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// Status is how a pipeline's tables stand.
type Status struct {
	Database string    `json:"database"`
	At       time.Time `json:"at"`
	// Reader is nil if there is only a server to look at.
	Reader *ReaderStatus `json:"reader,omitempty"`
	Tables []TableStatus `json:"tables"`
	// Problems concern the capture job, and tables that have vanished.
	Problems []string `json:"problems,omitempty"`
	// Unreached has the error of each destination that could not be asked for its receipts.
	Unreached []string `json:"unreached_destinations,omitempty"`
	// Blocked is nil unless the reader is blocked, or the last run has ended for that.
	Blocked *checkpoint.Block `json:"blocked,omitempty"`
}

// ReaderStatus tells whether a reader holds the lock, and what it or the last one has said. Host is empty if none has.
type ReaderStatus struct {
	Alive bool `json:"alive"`
	checkpoint.Reader
}

// TableStatus is one table's window, and its checkpoint if it has one.
type TableStatus struct {
	Table    string       `json:"table"`
	Instance string       `json:"capture_instance"`
	Min      window.Point `json:"window_from"`
	Max      window.Point `json:"window_to,omitzero"`
	// NotCaptured names the columns that CDC does not record.
	NotCaptured []string `json:"columns_not_captured,omitempty"`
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
	// Reloads counts the requests to send rows again that no reader has taken yet.
	Reloads int `json:"reloads_waiting,omitempty"`
	// Rate is set by StatusAfter.
	Rate *float64 `json:"rows_per_second,omitempty"`

	// next is the lowest LSN that the checkpoint has not passed.
	next lsn.LSN
}

// SnapshotProgress counts an unfinished snapshot's rows. Total is the server's estimate.
type SnapshotProgress struct {
	Rows  int64 `json:"rows"`
	Total int64 `json:"total"`
}

// Status takes no lock, and leaves the checkpoint as it is. It shows the tables as a run would find them once it has asked the destinations.
func (in Inspector) Status(ctx context.Context, destinations ...link.Destination) (Status, error) {
	return in.status(ctx, Status{}, destinations)
}

func (in Inspector) status(ctx context.Context, earlier Status, destinations []link.Destination) (Status, error) {
	stored, err := in.load(ctx)
	if err != nil {
		return Status{}, err
	}
	status := Status{At: time.Now()}
	stored, err = in.compare(ctx, stored, destinations, &status)
	if err != nil {
		return Status{}, err
	}
	client, done := in.connect(ctx)
	defer done()
	// Where a new checkpoint would start does not matter here.
	in.Policy.StartFrom = timeline.Bound{Snapshot: in.Policy.StartFrom.Snapshot}
	// A table whose reload waits for a reader is not caught up.
	if stored.Tables != nil {
		if in.Policy.Requests, err = in.Store.Requests(ctx, stored.Requests); err != nil {
			return Status{}, fmt.Errorf("cannot read the requests beside %s: %w", in.Store, err)
		}
	}
	v, err := lookSoundly(ctx, client, stored, in.Policy)
	if err != nil {
		return Status{}, err
	}
	retention, err := resume.Retention(ctx, client, in.Retention)
	if err != nil {
		return Status{}, err
	}

	status.Database, status.Tables = v.facts.Database.Name, make([]TableStatus, len(v.plan.Tables))
	status.Problems = slices.Concat(v.plan.Missing, status.Problems)
	if err := in.findReader(ctx, client, stored, &status); err != nil {
		return Status{}, err
	}
	for _, name := range v.plan.Unready {
		status.Problems = append(status.Problems, name+": "+resume.WaitingForCapture)
	}
	if v.facts.Health.Stalled() {
		status.Problems = append(status.Problems, v.facts.Health.ExplainStall())
	}
	before := map[string]*Progress{}
	for _, table := range earlier.Tables {
		before[table.Table] = table.Progress
	}
	return status, v.forEach(ctx, func(ctx context.Context, i int, t *resume.Table) error {
		status.Tables[i] = TableStatus{Table: t.Name(), Instance: t.Window.Instance, Min: t.Window.Min, Max: v.facts.Head}
		if t.Err == nil {
			status.Tables[i].NotCaptured = t.Source.NotCaptured()
		}
		if t.Added {
			return nil
		}
		progress, err := v.progressOf(ctx, t, retention)
		if err != nil {
			return err
		}
		status.Tables[i].Progress = progress
		for _, request := range in.Policy.Requests {
			if request.IsFor(t.Was.Identity) {
				progress.Reloads++
			}
		}
		progress.Rate, err = v.rateOf(ctx, t, progress, before[t.Name()], status.At.Sub(earlier.At))
		return err
	})
}

// askTime bounds the wait for one destination's receipts.
const askTime = 15 * time.Second

// compare takes the stored state back with each destination that has lost changes, and says so in status.
// It goes on past one that is down, since that is when people want to see what blocks the pipeline.
func (in Inspector) compare(ctx context.Context, state checkpoint.State, destinations []link.Destination, status *Status) (checkpoint.State, error) {
	for _, log := range in.Logs {
		asking, cancel := context.WithTimeout(ctx, askTime)
		back, wentBack, err := receipts.FollowLog(asking, log, state)
		cancel()
		state = back
		status.noteAnswer(log.Name(), wentBack, err)
	}
	if len(state.Serials) == 0 {
		return state, nil
	}
	owner, err := in.owner(ctx, state.Database)
	if err != nil {
		return state, err
	}
	for _, destination := range destinations {
		asking, cancel := context.WithTimeout(ctx, askTime)
		lost, err := receipts.Lost(asking, destination, owner, state)
		cancel()
		if len(lost) > 0 {
			state = resume.GoBack(state, destination.Name(), lost, !in.Format.Stream.Unordered)
		}
		status.noteAnswer(destination.Name(), len(lost) > 0, err)
	}
	return state, nil
}

func (s *Status) noteAnswer(destination string, wentBack bool, err error) {
	if err != nil {
		s.Unreached = append(s.Unreached, fmt.Sprintf("%s cannot be asked what it holds: %v", destination, err))
	}
	if wentBack {
		s.Problems = append(s.Problems, fmt.Sprintf("The destination %s has lost changes that it had acknowledged, as after a restore. A running input goes back with it.", destination))
	}
}

// findReader passes over a block that a reader left behind when it was stopped or killed: nobody knows whether that still holds.
func (in Inspector) findReader(ctx context.Context, client *sqlserver.Client, stored checkpoint.State, status *Status) (err error) {
	if in.Store == nil {
		return nil
	}
	status.Reader = &ReaderStatus{}
	if status.Reader.Reader, err = in.Store.LoadReader(ctx); err != nil {
		return err
	}
	// Asking for the lock would make an id for a pipeline that has never run.
	if stored.Tables == nil && status.Reader.Host == "" {
		return nil
	}
	if status.Reader.Alive, err = in.isReading(ctx, client); err != nil {
		return err
	}
	block, err := in.Store.LoadBlock(ctx, stored)
	if block != nil && (block.Final || status.Reader.Alive) {
		status.Blocked = block
	}
	return err
}

func (v *view) progressOf(ctx context.Context, t *resume.Table, retention time.Duration) (*Progress, error) {
	verdict := t.Window.Judge()
	progress := &Progress{Checkpoint: t.Was.Point(), Verdict: verdict.String(), next: t.Was.Position.Needs()}
	if verdict != window.Intact {
		progress.Gap, progress.Problem = t.HasGap(), t.Window.Explain()
		return progress, nil
	}

	age, err := v.timeline.Age(ctx, t.Was.Mark, v.facts.Health, retention)
	if err != nil {
		return nil, err
	}
	if progress.Waiting, err = v.countChanges(ctx, t.Instance, t.Was.Position.Needs(), lsn.Last); err != nil {
		return nil, err
	}
	progress.Checkpoint, progress.SecondsLeft = age.At, int64(age.Left/time.Second)
	if progress.Waiting > 0 {
		progress.LagSeconds = int64(age.Lag / time.Second)
	}
	// The plan has a snapshot also where one is due, as after a change of type. The stored one has the progress.
	if loading := cmp.Or(t.Was.Snapshot, v.plan.State.Tables[t.Entry].Snapshot); loading != nil {
		progress.SnapshotRows = &SnapshotProgress{Rows: loading.Rows}
		progress.SnapshotRows.Total, err = v.client.CountRows(ctx, t.Source)
	}
	return progress, err
}
