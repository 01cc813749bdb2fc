package resume

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// ErrNotReady tells that there is nothing to read yet, and so nothing to store.
var ErrNotReady = errors.New("the server has not given the capture instances a start yet, which the capture job does when it runs")

// Decide works out the plan. It does no I/O, and changes none of its arguments.
func Decide(facts Facts, stored checkpoint.State, policy Policy) Plan {
	d := &decision{facts: facts, policy: policy, state: stored.Clone(), plan: Plan{SwitchAt: lsn.Last}}
	d.checkSetUp()
	d.noteDatabase()
	d.enter()
	for _, t := range d.tables {
		d.judge(t)
	}
	if policy.Reset != nil {
		d.reset(*policy.Reset)
	} else {
		d.goOn()
	}
	for _, t := range d.tables {
		d.plan.Tables = append(d.plan.Tables, *t)
	}
	d.plan.State, d.plan.Refusal = d.state, d.refusal()
	return d.plan
}

// decision is the work of one call of Decide.
type decision struct {
	facts  Facts
	policy Policy

	state  checkpoint.State
	tables []*Table
	// absent are the tables that are missing or not ready.
	absent []checkpoint.Identity
	plan   Plan
}

func (d *decision) entry(t *Table) *checkpoint.Table { return &d.state.Tables[t.Entry] }

func (d *decision) problem(subject string, err error) {
	if err != nil {
		d.plan.Problems = append(d.plan.Problems, &Problem{subject, err})
	}
}

func (d *decision) checkSetUp() {
	db, selection := d.facts.Database, d.facts.Selection
	if d.state.Tables != nil && !strings.EqualFold(d.state.Database, db.Name) {
		d.problem("checkpoint", stop.Faultf("the checkpoint belongs to the database %q, not %q. "+
			"Correct connection_string, or give this pipeline its own checkpoint_key.", d.state.Database, db.Name))
		d.state = checkpoint.State{}
	}
	if !d.policy.Running {
		for _, entry := range selection.Unmatched {
			d.problem(entry, selector.ExplainUnmatched(entry, d.facts.All, db))
		}
		if len(selection.Unmatched) == 0 && len(selection.Tables) == 0 {
			d.problem("exclude", stop.Faultf("exclude takes out every table that capture_instances matches. Change one of them."))
		}
	}
	d.problem("time zone", d.facts.ZoneErr)
}

// noteDatabase records what holds for all tables. A new recovery fork is a gap for every one, also for those that are not being read now.
func (d *decision) noteDatabase() {
	fork := d.facts.Platform.Fork
	if fork != "" && d.state.Fork != "" && fork != d.state.Fork {
		for i := range d.state.Tables {
			d.state.Tables[i].Restored = true
		}
	}
	d.state.Database, d.state.Fork, d.state.LogZone = d.facts.Database.Name, cmp.Or(fork, d.state.Fork), ""
	if !timeline.SameOffset(d.facts.Database.Now, d.facts.Zone) {
		d.state.LogZone = d.facts.Zone.String()
	}
}

// enter finds each selected table's entry, and adds those that the checkpoint lacks.
func (d *decision) enter() {
	d.plan.Fresh = d.state.Tables == nil
	selected := d.facts.Selection.Tables
	entries := match(d.state.Tables, selected, d.facts.Platform.CaseSensitive)
	d.findMissing(entries)

	// start_from is for a new checkpoint. A table that joins later is read from its beginning, or from its snapshot.
	start := timeline.Bound{Snapshot: d.policy.StartFrom.Snapshot}
	if d.plan.Fresh {
		start = d.policy.StartFrom
	}
	for i, instances := range selected {
		t := &Table{Entry: entries[i], Selected: instances, Instances: started(instances), Managed: d.policy.ManageInstances}
		if len(t.Instances) == 0 {
			d.plan.Unready = append(d.plan.Unready, instances[0].Name)
			d.absent = append(d.absent, selector.IdentityOf(instances[0]))
			continue
		}
		if t.Entry < 0 {
			t.Entry, t.Added = len(d.state.Tables), true
			mark := d.markOf(t, start)
			identity := selector.IdentityOf(t.instanceFor(mark.Position.Needs()))
			d.state.Tables = append(d.state.Tables, checkpoint.Table{Identity: identity, Mark: mark, Origin: mark.Position.Needs()})
		}
		d.tables = append(d.tables, t)
	}
	d.problem("start_from", d.requireInside(d.tables, start))
}

func (d *decision) findMissing(entries []int) {
	selected := map[int]bool{}
	for _, entry := range entries {
		selected[entry] = true
	}
	for i, entry := range d.state.Tables {
		if selected[i] {
			continue
		}
		if why := explainMissing(entry.Identity, &d.facts, d.policy.Selector); why != "" {
			d.plan.Missing, d.absent = append(d.plan.Missing, why), append(d.absent, entry.Identity)
		}
	}
}

// judge finds out how a table's entry stands to the server.
func (d *decision) judge(t *Table) {
	t.Was = *d.entry(t)
	d.readFrom(t, t.Was.Position)
	t.Window = window.Facts{
		Instance:   t.Instance.Name,
		Lineage:    lineageOf(t.Was.Identity, selector.IdentityOf(t.Instance)),
		Checkpoint: t.Was.Position,
		Committed:  t.Was.Committed,
		Mapped:     d.facts.Commits.At(t.Was.Position.LSN).Time,
		Min:        d.facts.Commits.At(t.Instance.Start),
		Max:        d.facts.Head,
		ReadOnly:   d.facts.Database.ReadOnly,
		Restored:   t.Was.Restored,
		WentBack:   t.Was.WentBack,
	}
	if t.Added {
		t.Window.Mapped = t.Was.Committed // it has only just been read
	}
}

// readFrom chooses the instance for a position.
func (d *decision) readFrom(t *Table, position lsn.Position) {
	t.Instance = t.instanceFor(position.Needs())
	described := d.facts.Sources[t.Instance.Name]
	t.Source, t.Err = described.Source, described.Err
	if t.Err == nil {
		t.Err = requireFilterAfterRename(t)
	}
}

// move puts a table at another mark, and reports whether the positions from there on could have been sent for other changes.
func (d *decision) move(t *Table, to checkpoint.Mark) (reusesLSNs bool) {
	t.Moved = true
	d.readFrom(t, to.Position)
	verdict := t.Window.Judge()
	return verdict == window.Rewritten || verdict != window.Intact && to.Position.Less(t.Was.Position)
}

// arrive completes a move in the table's entry.
func (d *decision) arrive(t *Table, at checkpoint.Mark) {
	entry := d.entry(t)
	entry.Mark, entry.Restored, entry.Origin = at, false, at.Position.Needs()
}

// raiseEpoch keeps positions rising where they would otherwise fall.
func (d *decision) raiseEpoch(needed bool) {
	if needed {
		d.state.Epoch++
	}
}

// goOn plans a session.
func (d *decision) goOn() {
	// After a gap every change that the server still holds is delivered, whether or not a reload goes with it.
	reusesLSNs := false
	for _, t := range d.tables {
		if !t.HasGap() {
			continue
		}
		oldest := d.markOf(t, timeline.Bound{})
		t.LostFrom, t.LostTo = t.Was.Position.Needs(), oldest.Position.Needs().Prev()
		if d.move(t, oldest) {
			// Where the histories part is unknown, and may lie below what cleanup has left of the new one.
			reusesLSNs, t.LostFrom, t.LostTo = true, lsn.LSN{}, lsn.Max(t.Was.Position.LSN, t.LostTo)
		}
	}
	readable := slices.DeleteFunc(slices.Clone(d.tables), func(t *Table) bool { return t.Err != nil })
	if len(readable) == len(d.tables) {
		d.plan.ColumnsErr = d.policy.Selector.RequireColumns(sourcesOf(readable), d.absent)
	}

	epoch := d.state.Epoch
	d.raiseEpoch(d.switchPaths(readable))
	waiting := d.state.Clone()
	d.raiseEpoch(reusesLSNs)
	asked := d.takeRequests()
	for _, t := range readable {
		d.update(t, d.state.Epoch != epoch, asked[t.Entry])
	}
	d.leaveNetRanges()

	d.plan.Begin = d.state.Clone()
	for _, t := range d.tables {
		if t.Moved {
			d.plan.Begin.Epoch, d.plan.Begin.Tables[t.Entry] = waiting.Epoch, waiting.Tables[t.Entry]
		}
	}
}

func sourcesOf(tables []*Table) []*sqlserver.Source {
	sources := make([]*sqlserver.Source, len(tables))
	for i, t := range tables {
		sources[i] = t.Source
	}
	return sources
}

// refusal gives the reasons in the order in which a person would mend them.
func (d *decision) refusal() error {
	fails := d.policy.OnGap == Fail
	switch {
	case len(d.plan.Problems) > 0:
		return d.plan.Problems[0].Err
	case len(d.plan.Missing) > 0 && fails:
		return stop.Faultf("%s", d.plan.Missing[0])
	case d.state.Tables == nil && !d.policy.StopAt.IsZero() && d.facts.Health.Silent():
		return stop.Faultf("stop_at cannot be reached: %s", d.facts.Health.ExplainStall())
	case d.state.Tables == nil:
		return ErrNotReady
	}
	for _, t := range d.tables {
		if t.Window.Judge() == window.ReplicaBehind {
			return fmt.Errorf("%s Until it catches up, %w", t.Window.Explain(), window.ErrMoved)
		}
		if t.HasGap() && fails {
			return stop.Lossf("%s %s", t.Window.Explain(), t.Window.Remedy())
		}
	}
	for _, t := range d.tables {
		if t.Err != nil {
			return t.Err
		}
		if d.entry(t).Snapshot != nil && d.policy.StopAt.IsFixed() {
			return stop.Faultf("%s has an unfinished snapshot, whose rows are newer than stop_at. Set stop_at to latest or never until it is loaded.", t.Name())
		}
	}
	return d.plan.ColumnsErr
}
