package resume

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

var dawn = time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC)

// world is a server, a config and a checkpoint. Its commits are at the LSNs 10, 20, 30 and so on, a second apart.
type world struct {
	fake.History
	t         *testing.T
	now       time.Time
	platform  sqlserver.Platform
	readOnly  bool
	zone      string
	instances []sqlserver.Instance
	// reshape changes the description of each instance, or refuses it.
	reshape func(*sqlserver.Source) error

	policy Policy
	state  checkpoint.State
}

// newWorld has the tables a, with a key, and heap, without one. Both have changes from 10 to 50.
func newWorld(t *testing.T) *world {
	w := &world{t: t, now: dawn, zone: "UTC", platform: sqlserver.Platform{Fork: "first"}, reshape: func(*sqlserver.Source) error { return nil }}
	w.policy = Policy{Connections: 2, OnGap: Fail, Read: sqlserver.ReadOptions{Path: sqlserver.ChangeTable}}
	w.selects([]string{"*"}, nil, nil)
	w.enable("a", "dbo_a", 1)
	w.enable("heap", "dbo_heap", 2)
	w.instances[1].Start = fake.LSN(10)
	w.commit(3)
	return w
}

func (w *world) selects(include, exclude, columns []string) {
	var err error
	w.policy.Selector, err = selector.New(include, exclude, columns)
	require.NoError(w.t, err)
}

func (w *world) head() int {
	last := w.History[len(w.History)-1].LSN
	return int(last[8])<<8 | int(last[9])
}

func (w *world) commit(count int) {
	for range count {
		next := 10
		if len(w.History) > 0 {
			next += w.head()
		}
		w.now = w.now.Add(time.Second)
		w.History = append(w.History, sqlserver.Commit{LSN: fake.LSN(next), Clock: w.now})
	}
}

func (w *world) enable(table, instance string, id int64) {
	w.commit(1)
	w.instances = append(w.instances, sqlserver.Instance{Name: instance, Schema: "dbo", Table: table, TableID: id, Start: fake.LSN(w.head()), Created: w.now})
}

func (w *world) disable(instance string) {
	w.instances = slices.DeleteFunc(w.instances, func(i sqlserver.Instance) bool { return i.Name == instance })
}

func (w *world) cleanUp(below int) {
	for i := range w.instances {
		w.instances[i].Start = lsn.Max(w.instances[i].Start, fake.LSN(below))
	}
	w.History = slices.DeleteFunc(w.History, func(commit sqlserver.Commit) bool { return commit.LSN.Less(fake.LSN(below)) })
}

func (w *world) Database(context.Context) (sqlserver.Database, error) {
	return sqlserver.Database{Name: "shop", User: "reader", Now: w.now, ReadOnly: w.readOnly}, nil
}

func (w *world) Platform(context.Context) (sqlserver.Platform, error) { return w.platform, nil }

func (w *world) ZoneName(context.Context) (string, error) { return w.zone, nil }

func (w *world) Instances(ctx context.Context, _ sqlserver.Database) ([]sqlserver.Instance, lsn.LSN, error) {
	head, _, err := w.Head(ctx, lsn.Last)
	return slices.Clone(w.instances), head.LSN, err
}

func (w *world) Describe(_ context.Context, db sqlserver.Database, instance sqlserver.Instance, options sqlserver.ReadOptions) (*sqlserver.Source, error) {
	source := fake.Source(instance.Table, 1)
	if instance.Table == "heap" {
		source = fake.Source(instance.Table, 0)
	}
	source.Instance, source.Database, source.Path = instance, db, options.Path
	source.Instance.Key = source.Key
	if err := w.reshape(source); err != nil {
		return nil, err
	}
	return source, nil
}

// decide also proves that Decide leaves its arguments alone, and gives the same plan twice.
func (w *world) decide() Plan {
	w.t.Helper()
	facts, _, err := Observe(w.t.Context(), w, w.state, w.policy)
	require.NoError(w.t, err)
	arguments := func() string {
		text, err := json.Marshal([]any{w.state.Tables, w.state.OpenRanges, fmt.Sprint(w.state.Serials), facts.All, facts.Selection, facts.Commits, facts.Sources})
		require.NoError(w.t, err)
		return string(text)
	}
	before := arguments()
	plan := Decide(facts, w.state, w.policy)
	require.Equal(w.t, before, arguments())
	require.Equal(w.t, plan, Decide(facts, w.state, w.policy))
	return plan
}

// open starts a session, whose notices are delivered.
func (w *world) open() Plan {
	w.t.Helper()
	plan := w.decide()
	require.NoError(w.t, plan.Refusal)
	w.state = plan.State.Clone()
	return plan
}

// catchUp runs a session until its snapshots are done and it has delivered all that it can.
func (w *world) catchUp() {
	w.t.Helper()
	plan := w.open()
	head := w.History[len(w.History)-1]
	mark := checkpoint.Mark{Position: lsn.After(head.LSN), Committed: head.Clock}
	if !head.LSN.Less(plan.SwitchAt) {
		mark = checkpoint.Mark{Position: lsn.Before(plan.SwitchAt)}
	}
	for _, t := range plan.Tables {
		entry := &w.state.Tables[t.Entry]
		entry.Advance(mark)
		if entry.Snapshot != nil {
			entry.Snapshot, entry.Loaded = nil, head.LSN
		}
	}
}

func (w *world) reset(r Reset) Plan {
	w.t.Helper()
	w.policy.Reset = &r
	defer func() { w.policy.Reset = nil }()
	return w.decide()
}

// reloading names the tables with an unfinished snapshot.
func reloading(state checkpoint.State) (names []string) {
	for _, entry := range state.Tables {
		if entry.Snapshot != nil {
			names = append(names, entry.Name)
		}
	}
	return names
}

func before(n int) lsn.Position { return lsn.Before(fake.LSN(n)) }
func after(n int) lsn.Position  { return lsn.After(fake.LSN(n)) }
func inside(n int) lsn.Position { return lsn.Position{LSN: fake.LSN(n), Command: 2, Step: 2} }
