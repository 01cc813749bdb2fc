package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lease"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/snapshot"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

const (
	// MaxRepairRows is the most that one call of Repair takes. The stream waits while they are read.
	MaxRepairRows = 2000

	repairPoll = 100 * time.Millisecond
	// repairTime allows for a reader that is behind, or for the scan of a large table without a key.
	repairTime = 30 * time.Minute
)

// Reloading is the outcome of Reload.
type Reloading struct {
	Tables []string `json:"tables"`
	// Running tells that a reader is alive. Otherwise the next one to start takes the request.
	Running bool `json:"reader_running"`
}

// Reload asks the reader to send the named tables again, or those of their rows that meet a T-SQL condition.
func (in Inspector) Reload(ctx context.Context, names []string, where string) (result Reloading, err error) {
	stored, err := in.loadStarted(ctx)
	if err != nil {
		return result, err
	}
	if in.Policy.StopAt.IsFixed() {
		return result, stop.Faultf("a reload reads today's rows, so it cannot stop at an LSN or a time. Set stop_at to latest or never.")
	}
	client, done := in.connect(ctx)
	defer done()
	v, err := lookSoundly(ctx, client, stored, in.Policy)
	if err != nil {
		return result, err
	}
	tables, err := v.plan.Choose(names)
	if err != nil {
		return result, err
	}
	for _, t := range tables {
		if err := in.requireReloadable(ctx, client, t, where); err != nil {
			return result, err
		}
	}

	number := stored.Requests
	for _, t := range tables {
		if number, err = in.addRequest(ctx, number, checkpoint.Request{Schema: t.Instance.Schema, Name: t.Instance.Table, Where: where}); err != nil {
			return result, err
		}
		result.Tables = append(result.Tables, t.Name())
	}
	result.Running, err = in.IsReading(ctx)
	return result, err
}

// requireReloadable tries here what the reader could only log.
func (in Inspector) requireReloadable(ctx context.Context, client *sqlserver.Client, t *resume.Table, where string) error {
	switch {
	case t.HasGap() && in.Policy.OnGap == resume.Fail:
		return stop.Lossf("%s No reader gets past that. To give up those changes and reload the table, use reset --to snapshot.", t.Window.Explain())
	case t.Err != nil:
		return t.Err
	case where != "" && len(t.Source.KeyColumns) == 0 && in.Format.Stream.Format != change.Envelope:
		return stop.Faultf("%s has no key, so only the envelope format can replace some of its rows. Leave out --where.", t.Name())
	}
	source, err := snapshot.Describe(ctx, client, t.Source)
	if err != nil || where == "" {
		return err
	}
	if err := sqlserver.CheckCondition(where); err != nil {
		return stop.Faultf("--where: %v", err)
	}
	return client.TryCondition(ctx, source.Where(where))
}

func (in Inspector) loadStarted(ctx context.Context) (checkpoint.State, error) {
	stored, err := in.Store.Load(ctx)
	if err == nil && stored.Tables == nil {
		return stored, stop.Faultf("this pipeline has not run yet: %s is missing. start_from: snapshot loads every table at the first run.", in.Store)
	}
	return stored, err
}

// addRequest numbers the request behind both `after` and what the checkpoint has taken by now.
func (in Inspector) addRequest(ctx context.Context, after int, request checkpoint.Request) (int, error) {
	stored, err := in.loadStarted(ctx)
	if err != nil {
		return 0, err
	}
	return in.Store.AddRequest(ctx, max(after, stored.Requests), request)
}

// IsReading reports whether a reader holds the checkpoint's lock.
func (in Inspector) IsReading(ctx context.Context) (bool, error) {
	client, done := in.connect(ctx)
	defer done()
	return in.isReading(ctx, client)
}

func (in Inspector) isReading(ctx context.Context, client *sqlserver.Client) (bool, error) {
	id, err := in.Store.Identify(ctx)
	if err != nil {
		return false, err
	}
	return client.IsLocked(ctx, lease.LockName(id))
}

// Repair has the running reader send some rows again, and returns once that is acknowledged.
// Each is a key as the envelope shows it or, in a table without a key, a row's identity.
func (in Inspector) Repair(ctx context.Context, table link.Table, rows []string) error {
	if len(rows) == 0 {
		return nil
	}
	name := table.Schema + "." + table.Name
	client, done := in.connect(ctx)
	defer done()
	switch reading, err := in.isReading(ctx, client); {
	case err != nil:
		return err
	case !reading:
		return stop.Faultf("%s cannot be repaired while no reader is running, since the rows go through the pipeline. Start it first.", name)
	}
	number, err := in.addRequest(ctx, 0, checkpoint.Request{Schema: table.Schema, Name: table.Name, Rows: rows})
	if err != nil {
		return err
	}

	// A takeover leaves the lock free for a few seconds.
	const absence = 15 * time.Second
	lastSeen := time.Now()
	err = retry.Loop{First: repairPoll / 4, Longest: repairPoll, Limit: repairTime}.Run(ctx, func(func()) error {
		stored, err := in.Store.Load(ctx)
		if err != nil {
			return err
		}
		unfinished := func(entry checkpoint.Table) bool { return entry.Table() == table && entry.Recounting }
		if stored.Requests >= number && !slices.ContainsFunc(stored.Tables, unfinished) {
			return nil
		}
		if reading, _ := in.isReading(ctx, client); reading {
			lastSeen = time.Now()
		}
		if time.Since(lastSeen) > absence {
			return stop.Faultf("%s: the reader has stopped before the repair was acknowledged. It is carried out at the next start.", name)
		}
		return fmt.Errorf("%s: the repair has not been acknowledged within %s. The status command shows what the reader waits for", name, repairTime)
	})
	return err
}
