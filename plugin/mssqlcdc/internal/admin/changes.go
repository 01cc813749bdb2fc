package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stream"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// changesBatch is how many messages Changes holds before it shows them.
var changesBatch = batch.Limits{Rows: 500, Bytes: 8 << 20}

// Changes shows the named tables' changes between two bounds, both inclusive, in the envelope format and in commit order.
// It neither reads nor writes a checkpoint. A range outside the window is an error of possible loss.
func (in Inspector) Changes(ctx context.Context, tables []string, from, to timeline.Bound, show func([]format.Message) error) (err error) {
	if !to.LSN.IsZero() && to.LSN.Less(from.LSN) || !to.Time.IsZero() && to.Time.Before(from.Time) {
		return errors.New("--to lies before --from; swap them")
	}
	policy := in.Policy
	policy.StartFrom, policy.StopAt, policy.OnGap = from, timeline.Bound{}, resume.Fail
	policy.Read.ServerBytes = false // the envelope has text, whatever the pipeline's format
	if policy.Selector, err = policy.Selector.Only(tables); err != nil {
		return fmt.Errorf("--table: %w", err)
	}
	client, done := in.connect(ctx)
	defer done()
	if err := in.requireExclusions(ctx, client); err != nil {
		return err
	}

	// Each round reads up to where a table moves on to its newer instance.
	var state checkpoint.State
	var last lsn.LSN
	for first := true; ; first = false {
		v, err := look(ctx, client, state, policy)
		if err == nil {
			err = requireChanges(&v.plan)
		}
		if err == nil && first {
			last, err = v.lastLSN(ctx, to)
		}
		if err != nil {
			return err
		}
		if state, err = in.showChanges(ctx, &v, last, show); err != nil {
			return err
		}
		if last.Less(v.plan.SwitchAt) {
			return nil
		}
	}
}

// requireExclusions refuses a misspelt entry of exclude_columns or row_filters, as a run does: what it was meant to
// withhold would be printed. That takes a look at all of the pipeline's tables, since the entry may be about any of them.
func (in Inspector) requireExclusions(ctx context.Context, client *sqlserver.Client) error {
	if !in.Policy.Selector.Withholds() {
		return nil
	}
	in.Policy.StartFrom, in.Policy.StopAt = timeline.Bound{}, timeline.Bound{}
	v, err := look(ctx, client, checkpoint.State{}, in.Policy)
	return cmp.Or(err, v.plan.ColumnsErr)
}

// requireChanges leaves out the plan's refusals that concern the pipeline's other tables.
func requireChanges(plan *resume.Plan) error {
	for _, problem := range plan.Problems {
		if problem.Subject == "start_from" {
			return stop.Lossf("%v", problem.Err)
		}
	}
	switch {
	case len(plan.Problems) > 0:
		return plan.Problems[0].Err
	case len(plan.Unready) > 0:
		return stop.Faultf("%s: %s", plan.Unready[0], resume.WaitingForCapture)
	}
	for _, t := range plan.Tables {
		if t.HasGap() {
			return stop.Lossf("%s: the window has moved while its changes were read. It now starts at %s.", t.Name(), t.Window.Min)
		}
		if t.Err != nil {
			return t.Err
		}
	}
	return nil
}

// lastLSN turns the end of a range into an LSN. A time after the newest commit is no fault, since "until now" usually is.
func (v *view) lastLSN(ctx context.Context, to timeline.Bound) (lsn.LSN, error) {
	head := v.facts.Head
	last := cmp.Or(to.LSN, head.LSN)
	if !to.Time.IsZero() {
		beyond, err := v.timeline.FirstFrom(ctx, to.Time.Add(time.Nanosecond), head.LSN)
		if err != nil {
			return last, err
		}
		if !beyond.LSN.IsZero() {
			last = beyond.LSN.Prev()
		}
	}
	for _, t := range v.plan.Tables {
		oldest := v.facts.Commits.At(t.Oldest().Start)
		if to.IsFixed() && (last.Less(oldest.LSN) || head.LSN.Less(last)) {
			return last, stop.Lossf("%s: the end of the range is outside the window, which runs from %s to %s.", t.Name(), oldest, head)
		}
	}
	return last, nil
}

// showChanges reads as a session does, but runs each task at once, and returns where that leaves the tables.
func (in Inspector) showChanges(ctx context.Context, v *view, last lsn.LSN, show func([]format.Message) error) (checkpoint.State, error) {
	state, options := v.plan.State, in.Format
	options.Stream = change.Stream{Format: change.Envelope}
	tables := make([]*batch.Table, len(v.plan.Tables))
	for i, t := range v.plan.Tables {
		encoder, err := format.NewTable(t.Source, 0, options)
		if err != nil {
			return state, err
		}
		tables[i] = &batch.Table{Entry: t.Entry, Source: t.Source, Encoder: encoder, Start: state.Tables[t.Entry].Position}
	}
	emit := func(_ context.Context, next batch.Batch) error {
		state = next.State
		return show(next.Messages)
	}
	batches := batch.New(batch.Config{Limits: changesBatch, Tables: tables, Emit: emit, Store: noStore{}}, state)

	// Reads that are left over end when the caller hangs up.
	reads := stream.Config{
		Server: v.client, Survey: v.client.Survey(v.plan.Sources()), Timeline: v.timeline, Tables: tables,
		Queue: func(ctx context.Context, task batch.Task) error { return task(ctx, batches) },
		Go:    func(read func()) { go read() },
	}
	var planner stream.Planner = stream.NewSpans(reads, v.connections, batch.RowSizes{})
	if in.Policy.Read.Path == sqlserver.Net {
		planner = stream.NewNetRanges(reads, 0, nil)
	}
	to := lsn.Min(last, v.plan.SwitchAt.Prev())
	if !to.Less(batches.Next()) {
		if _, err := planner.Plan(ctx, batches.Next(), to, true); err != nil {
			return state, explainMoved(err)
		}
	}
	if err := batches.Complete(ctx, to, checkpoint.Mark{Position: lsn.Before(to.Next())}, true); err != nil {
		return state, err
	}
	return state, nil
}

func explainMoved(err error) error {
	if errors.Is(err, window.ErrMoved) {
		return stop.Lossf("cleanup has removed changes of the range while it was read, so those shown are not all: %v", err)
	}
	return err
}

// noStore is the batch.Store of a read that has no checkpoint.
type noStore struct{}

func (noStore) StoreRange(context.Context, checkpoint.State, lsn.LSN, time.Time) error { return nil }
func (noStore) StoreEpoch(context.Context, checkpoint.State) error                     { return nil }
func (noStore) Saved() (checkpoint.State, time.Time)                                   { return checkpoint.State{}, time.Time{} }
