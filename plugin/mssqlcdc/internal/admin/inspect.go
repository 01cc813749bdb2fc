// Package admin has what the commands do. They look at a server and a checkpoint through package resume, as a running input does.
package admin

import (
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

// Inspector is one input of a pipeline.
type Inspector struct {
	Server *sqlserver.Server
	Policy resume.Policy
	Format format.Options
	// Retention is 0 if the server is to be asked.
	Retention time.Duration
	// SnapshotRate is in rows per second, and 0 for no limit. Delay is how long the config lets a reader hold a change back.
	SnapshotRate int
	Delay        time.Duration
	// Key is the checkpoint_key. Store is nil if there is only a server to look at.
	Key   string
	Store *checkpoint.Store
	// Logs are the outputs that Status asks how far they reach.
	Logs []link.Log
}

// view is a plan, with what it was made from.
type view struct {
	client   *sqlserver.Client
	facts    resume.Facts
	timeline *timeline.Timeline
	// plan has its tables in the order of their names.
	plan        resume.Plan
	connections int
}

// connect returns a client that lasts until done is called.
func (in Inspector) connect(ctx context.Context) (client *sqlserver.Client, done func()) {
	ctx, hangUp := context.WithCancel(ctx)
	client = in.Server.Client(ctx, in.Policy.Connections)
	return client, func() {
		hangUp()
		client.Close()
	}
}

// look makes the plan. If that fails, the view has the facts that were found.
func look(ctx context.Context, client *sqlserver.Client, stored checkpoint.State, policy resume.Policy) (v view, err error) {
	v = view{client: client, connections: policy.Connections}
	if v.facts, v.timeline, err = resume.Observe(ctx, client, stored, policy); err != nil {
		return v, err
	}
	v.plan = resume.Decide(v.facts, stored, policy)
	slices.SortFunc(v.plan.Tables, func(a, b resume.Table) int { return strings.Compare(a.Name(), b.Name()) })
	return v, nil
}

// lookSoundly is look for the commands that a fault of the set-up stops.
func lookSoundly(ctx context.Context, client *sqlserver.Client, stored checkpoint.State, policy resume.Policy) (view, error) {
	v, err := look(ctx, client, stored, policy)
	if err == nil && len(v.plan.Problems) > 0 {
		return v, v.plan.Problems[0].Err
	}
	return v, err
}

// forEach visits the tables side by side, since a thousand round trips in a row are slow.
func (v *view) forEach(ctx context.Context, visit func(ctx context.Context, i int, t *resume.Table) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(v.connections)
	for i := range v.plan.Tables {
		group.Go(func() error { return visit(ctx, i, &v.plan.Tables[i]) })
	}
	return group.Wait()
}

// countChanges counts those in a range that an instance still holds.
func (v *view) countChanges(ctx context.Context, instance sqlserver.Instance, from, to lsn.LSN) (int64, error) {
	described := v.facts.Sources[instance.Name]
	if described.Err != nil {
		return 0, described.Err
	}
	return v.client.CountChanges(ctx, described.Source, lsn.Max(from, instance.Start), lsn.Min(to, v.facts.Head.LSN))
}

func (in Inspector) load(ctx context.Context) (checkpoint.State, error) {
	if in.Store == nil {
		return checkpoint.State{}, nil
	}
	return in.Store.Load(ctx)
}

// owner returns whose rows this pipeline's destinations hold.
func (in Inspector) owner(ctx context.Context, database string) (link.Owner, error) {
	id, err := in.Store.Identify(ctx)
	return link.Owner{Checkpoint: id, Key: in.Key, Server: in.Server.Address(), Database: database}, err
}
