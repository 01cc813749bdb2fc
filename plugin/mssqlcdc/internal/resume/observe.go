// Package resume works out where each table goes on. Observe asks the server,
// and Decide, which does no I/O, holds every rule. A session and each command use both.
package resume

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// Server has the queries that Observe needs. See sqlserver.Client.
type Server interface {
	timeline.Server
	Database(ctx context.Context) (sqlserver.Database, error)
	Platform(ctx context.Context) (sqlserver.Platform, error)
	ZoneName(ctx context.Context) (string, error)
	Instances(ctx context.Context, db sqlserver.Database) ([]sqlserver.Instance, lsn.LSN, error)
	Describe(ctx context.Context, db sqlserver.Database, instance sqlserver.Instance, options sqlserver.ReadOptions) (*sqlserver.Source, error)
}

// Facts are what the server has said. They never change.
type Facts struct {
	Database sqlserver.Database
	Platform sqlserver.Platform
	// All has every instance that the login may read, and Selection those that the config matches.
	All       []sqlserver.Instance
	Selection selector.Selection
	// Zone is the log's. If ZoneErr says why that is unknown, it is the clock's present offset, which is near enough for `check`.
	Zone    *time.Location
	ZoneErr error
	// Head is the newest commit that Selection is complete for, and zero if capture has never run.
	Head   window.Point
	Health window.Health
	// Commits covers every LSN at which a table stands or may be put, and the last open net range.
	Commits timeline.Commits
	// FirstFrom has the first commit from each time that the policy names, or zero if there is none yet.
	FirstFrom map[time.Time]window.Point
	// Sources describes each selected instance that has a start, by its name.
	Sources map[string]Described
}

// Described is an instance's description, or why it cannot be read. That matters only if it is the one to read.
type Described struct {
	Source *sqlserver.Source
	Err    error
}

// Problem is an error together with the subject under which `check` lists it.
type Problem struct {
	Subject string
	Err     error
}

func (p *Problem) Error() string { return p.Err.Error() }
func (p *Problem) Unwrap() error { return p.Err }

// Observe gathers the facts. If it fails, it returns those that it has got so far, and a *Problem.
func Observe(ctx context.Context, server Server, stored checkpoint.State, policy Policy) (Facts, *timeline.Timeline, error) {
	o := &observer{server: server, stored: stored, policy: policy}
	for _, stage := range []struct {
		subject string
		observe func(context.Context) error
	}{
		{"connection", o.database}, {"CDC", o.instances}, {"capture_instances", o.selection},
		{"capture job", o.head}, {"window", o.commits}, {"tables", o.describe},
	} {
		if err := stage.observe(ctx); err != nil {
			return o.facts, nil, &Problem{Subject: stage.subject, Err: err}
		}
	}
	return o.facts, o.timeline, nil
}

type observer struct {
	server Server
	stored checkpoint.State
	policy Policy

	facts    Facts
	timeline *timeline.Timeline
}

// database reads the recovery fork before anything else, so that a restore in between shows as a new fork next time.
func (o *observer) database(ctx context.Context) (err error) {
	if o.facts.Database, err = o.server.Database(ctx); err != nil {
		return err
	}
	o.facts.Platform, err = o.server.Platform(ctx)
	return err
}

func (o *observer) instances(ctx context.Context) (err error) {
	o.facts.All, o.facts.Head.LSN, err = o.server.Instances(ctx, o.facts.Database)
	return err
}

func (o *observer) selection(context.Context) (err error) {
	o.facts.Selection, err = o.policy.Selector.Pick(o.facts.All)
	return err
}

// head gives the newest commit its time, for which it must know the zone.
func (o *observer) head(ctx context.Context) error {
	f := &o.facts
	commits, err := o.server.CommitsUpTo(ctx, f.Head.LSN)
	if err != nil {
		return err
	}
	head := sqlserver.Commit{LSN: f.Head.LSN}
	if commits[0].LSN == head.LSN {
		head = commits[0]
	}
	clues := timeline.Clues{Configured: o.policy.Zone, Proved: o.stored.LogZone, Now: f.Database.Now, Newest: head.Clock}
	if clues.Configured == nil {
		if clues.Named, err = o.server.ZoneName(ctx); err != nil {
			return err
		}
	}
	f.Zone, f.ZoneErr = timeline.ChooseZone(clues)
	if f.ZoneErr != nil {
		f.Zone = f.Database.Now.Location()
	}
	o.timeline = timeline.New(o.server, f.Zone, f.Database.Now)
	f.Head, err = o.timeline.Point(ctx, head)
	f.Health = f.healthAt(f.Database.Now, f.Head)
	return err
}

func (o *observer) commits(ctx context.Context) error {
	f := &o.facts
	var marks []checkpoint.Mark
	positions := slices.Clone(o.stored.OpenRanges)
	for _, entry := range match(o.stored.Tables, f.Selection.Tables, f.Platform.CaseSensitive) {
		if entry >= 0 {
			marks, positions = append(marks, o.stored.Tables[entry].Mark), append(positions, o.stored.Tables[entry].Position.LSN)
		}
	}
	stored, err := o.timeline.UpTo(ctx, positions...)
	if err != nil {
		return err
	}
	unmapped := func(mark checkpoint.Mark) bool {
		return !mark.Committed.IsZero() && stored.At(mark.Position.LSN).Time.IsZero()
	}
	if slices.ContainsFunc(marks, unmapped) {
		if err := o.refreshStarts(ctx); err != nil {
			return err
		}
	}

	var starts []lsn.LSN
	for _, instance := range slices.Concat(f.Selection.Tables...) {
		starts = append(starts, instance.Start)
	}
	f.FirstFrom = map[time.Time]window.Point{}
	for _, bound := range o.policy.bounds(o.stored) {
		starts = append(starts, bound.LSN)
		if bound.Time.IsZero() {
			continue
		}
		if f.FirstFrom[bound.Time], err = o.timeline.FirstFrom(ctx, bound.Time, f.Head.LSN); err != nil {
			return err
		}
	}
	if f.Commits, err = o.timeline.UpTo(ctx, starts...); err != nil {
		return err
	}
	maps.Copy(f.Commits, stored)
	return nil
}

// refreshStarts reads the min LSNs again. A commit that cleanup has removed since they were listed would look like a restore.
func (o *observer) refreshStarts(ctx context.Context) error {
	all, _, err := o.server.Instances(ctx, o.facts.Database)
	starts := map[checkpoint.Identity]lsn.LSN{}
	for _, instance := range all {
		starts[selector.IdentityOf(instance)] = instance.Start
	}
	for _, instances := range o.facts.Selection.Tables {
		for i, instance := range instances {
			instances[i].Start = lsn.Max(instance.Start, starts[selector.IdentityOf(instance)])
		}
	}
	return err
}

// describe asks about instances side by side, since a thousand round trips in a row are slow.
func (o *observer) describe(ctx context.Context) error {
	instances := started(slices.Concat(o.facts.Selection.Tables...))
	described := make([]Described, len(instances))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(sqlserver.AtOnce(o.policy.Connections, len(instances)))
	for i, instance := range instances {
		group.Go(func() error {
			source, err := o.server.Describe(ctx, o.facts.Database, instance, o.policy.Read)
			if sqlserver.IsUnavailable(err) {
				return err
			}
			described[i] = Described{source, err}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	o.facts.Sources = make(map[string]Described, len(instances))
	for i, instance := range instances {
		o.facts.Sources[instance.Name] = described[i]
	}
	return nil
}

// started leaves out the instances whose low end the server has not established yet.
func started(instances []sqlserver.Instance) []sqlserver.Instance {
	return slices.DeleteFunc(slices.Clone(instances), func(instance sqlserver.Instance) bool { return instance.Start.IsZero() })
}
