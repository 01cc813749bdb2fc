package capture

import (
	"context"
	"fmt"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/manage"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/monitor"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/snapshot"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stream"
)

// open checks the config and the checkpoint against the server, stores where reading begins, and builds a session from the plan.
func (r *Reader) open(ctx context.Context, client *sqlserver.Client, left handover) (*session, error) {
	policy := r.config.Policy
	policy.Running = r.running
	facts, commits, err := resume.Observe(ctx, recalling{client, left.sources}, r.state, policy)
	if err != nil {
		return nil, err
	}
	// The session asks again, and reports what cannot be read.
	policy.Requests, _ = r.requests(ctx, r.state.Requests)
	plan := resume.Decide(facts, r.state, policy)
	if plan.Refusal != nil {
		return nil, plan.Refusal
	}

	s := &session{opening: plan.State, heartbeats: slices.Contains(r.config.Notices, change.Heartbeat)}
	if s.tables, s.notices, err = r.tablesOf(&plan, left); err != nil {
		return nil, err
	}
	s.snapshots, err = snapshot.New(ctx, snapshot.Config{
		Server: client, Tables: s.tables, State: plan.State, Format: r.config.Format, Head: facts.Head.LSN, Now: facts.Database.Now,
		Newest: commits.Newest, Requests: r.requests, Waiting: r.state.Requests + len(policy.Requests),
		Connections: policy.Connections, RowsPerSecond: r.config.SnapshotRate, Sizes: r.sizes,
		Go: s.workers.Go, Log: r.log, Once: r.once, Progress: r.metrics.SnapshotProgress, OneOfMany: r.config.Turns != nil,
	})
	if err != nil {
		return nil, err
	}
	instances := manage.Session{Server: client, Policy: policy, Facts: &facts, Plan: &plan}
	if !r.running {
		if err := instances.Check(ctx); err != nil {
			return nil, err
		}
	}
	if err := r.begin(ctx, &facts, &plan); err != nil {
		return nil, err
	}
	// A step goes on to its end even if the session ends meanwhile, as it does on seeing the new instance.
	advance := func() error {
		stored, _ := r.keeper.Saved()
		return r.manager.Advance(ctx, instances, stored)
	}
	// A run with stop_at can end before the monitor's first round.
	if err := advance(); err != nil {
		return nil, err
	}

	s.batches = batch.New(batch.Config{
		Limits: r.config.Batch(), Notices: r.config.Notices, Tables: s.tables, Emit: r.emit, Store: r.keeper, Log: r.log,
	}, plan.Begin)
	// With the task that runs and the one being planned, this keeps every connection busy.
	s.tasks = make(chan batch.Task, policy.Connections-1)
	survey := client.Survey(plan.Sources())
	turn := r.config.Turns.For(s.queue, r.batches)
	reads := stream.Config{Server: client, Gathering: client.Gathering(), Survey: survey, Timeline: commits, Tables: s.tables, Queue: turn.QueueAndTake, Go: s.workers.Go}
	var changes stream.Planner = stream.NewSpans(reads, policy.Connections, r.sizes)
	if policy.Read.Path == sqlserver.Net {
		changes = stream.NewNetRanges(reads, r.config.NetInterval, plan.Begin.OpenRanges)
	}
	if !s.snapshots.Loaded() {
		r.stopAt = policy.StopAt // latest lies behind the snapshot
	}
	pace := newPace(r.config)
	s.poller = &poller{
		server: client, timeline: commits, policy: policy, facts: &facts, plan: &plan, pace: pace, log: r.once,
		changes: changes, snapshots: s.snapshots, queue: s.queue, turn: turn, next: s.batches.Next(), stopAt: r.stopAt,
	}
	if client.SharesPolls() {
		s.poller.watchHead = client.WatchHead
	}
	s.monitor = monitor.New(monitor.Config{
		Server: client, Survey: survey, Timeline: commits, Policy: policy, Facts: &facts, Plan: &plan, Retention: r.config.Retention,
		Next: s.batches.Next, Saved: r.keeper.Saved, Manage: advance, Metrics: r.metrics, Log: r.log, Once: r.once, Interval: pace.checkInterval,
		Previous: left.monitor,
	})
	return s, nil
}

// requests leaves them waiting in a run that stops at an LSN or a time, since they ask for today's rows.
func (r *Reader) requests(ctx context.Context, taken int) ([]checkpoint.Request, error) {
	if r.config.Policy.StopAt.IsFixed() {
		return nil, nil
	}
	return r.keeper.Requests(ctx, taken)
}

// tablesOf returns the tables to read, and the notices that must precede their changes.
func (r *Reader) tablesOf(plan *resume.Plan, left handover) (tables []*batch.Table, notices []format.Message, err error) {
	for _, t := range plan.Tables {
		entry, options := plan.State.Tables[t.Entry], r.config.Format
		options.Stream = resume.Stream(options.Stream, entry)
		encoder, err := left.encoder(t.Source, plan.State.Epoch, options)
		if err != nil {
			return nil, nil, err
		}
		start := lsn.Before(entry.Position.LSN)
		if t.Moved {
			notices = append(notices, encoder.Gap(start, t.Window.Judge().String(), t.LostFrom, t.LostTo))
		}
		if r.sendsSchemas() && r.described[t.Source.QuotedTable()] != describeForNotice(encoder) {
			notices = append(notices, encoder.Schema(start))
		}
		tables = append(tables, &batch.Table{Entry: t.Entry, Source: t.Source, Encoder: encoder, Start: entry.Position})
	}
	return tables, notices, nil
}

func (r *Reader) sendsSchemas() bool { return slices.Contains(r.config.Notices, change.Schema) }

func describeForNotice(table *format.Table) string {
	return fmt.Sprint(table.Instance, table.Info.Columns, table.Info.Key)
}

// begin logs the plan, and stores its start if this generation has stored nothing yet.
func (r *Reader) begin(ctx context.Context, facts *resume.Facts, plan *resume.Plan) error {
	r.logPlan(facts, plan)
	if !r.begun {
		if err := r.keeper.Begin(ctx, plan.Begin); err != nil {
			return err
		}
	}
	r.state, r.begun = plan.Begin, true
	if !r.running {
		r.running = true
		close(r.started)
	}
	return nil
}

func (r *Reader) logPlan(facts *resume.Facts, plan *resume.Plan) {
	if !r.running {
		for _, entry := range facts.Selection.UnmatchedExcludes {
			r.once.Warnf("exclude: %q matches no capture instance (%s).", entry, selector.NearNames(entry, facts.All))
		}
	}
	if plan.Fresh {
		r.once.Infof("There is no checkpoint yet in %s, so a new one starts %s.", r.keeper.Place(), plan.DescribeStart(r.config.Policy.StartFrom))
	}
	for _, name := range plan.Unready {
		r.once.Infof("%s: %s", name, resume.WaitingForCapture)
	}
	for i := range plan.Tables {
		t := &plan.Tables[i]
		if t.Moved {
			r.log.Warnf("%s Going on from %s, since on_gap is %s.", t.Window.Explain(), plan.State.Tables[t.Entry].Position.LSN, r.config.Policy.OnGap)
			r.metrics.Gap()
		}
		r.once.Infof("%s: reading the capture instance %s through its %s.", t.Name(), t.Instance.Name, t.PathInWords())
		for _, note := range t.AllNotes(facts.Head.LSN) {
			logf := r.once.Infof
			if note.Warning {
				logf = r.once.Warnf
			}
			logf("%s: %s", note.Subject, note.Detail)
		}
	}
}
