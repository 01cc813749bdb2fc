package resume

import (
	"fmt"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// GapPolicy is the value of on_gap.
type GapPolicy string

// The policies.
const (
	Fail   GapPolicy = "fail"
	Skip   GapPolicy = "skip"
	Reload GapPolicy = "snapshot"
)

// Policy is what the config, and the command, ask for.
type Policy struct {
	Selector *selector.Selector
	Read     sqlserver.ReadOptions
	// Zone is nil if the server is to be asked.
	Zone *time.Location
	// Connections is how many reads run at once.
	Connections       int
	StartFrom, StopAt timeline.Bound
	OnGap             GapPolicy
	ManageInstances   bool

	// Running tells that the input has started. From then on a name that matches nothing is a table that has vanished, not a typo.
	Running bool
	// Requests are the commands' that wait, in order.
	Requests []checkpoint.Request
	// Reset is set by that command. Its plan moves the tables that it names, and leaves the others as they are.
	Reset *Reset
}

// Reset is where tables are to be moved.
type Reset struct {
	To timeline.Bound
	// Tables is empty for all.
	Tables []string
	// Damaged tells that the checkpoint could not be read, so that it is unknown which changes were delivered.
	Damaged bool
}

// bounds returns those that tables may be put at.
func (p Policy) bounds(stored checkpoint.State) (bounds []timeline.Bound) {
	if stored.Tables == nil {
		bounds = append(bounds, p.StartFrom)
	}
	if p.Reset != nil {
		bounds = append(bounds, p.Reset.To)
	}
	return bounds
}

// Plan says how reading goes on. It never changes.
type Plan struct {
	// Problems are faults of the set-up. Every command fails on them; the rest of the Plan is then only a best guess.
	Problems []*Problem
	// Refusal is why no session can follow the Plan, if there is a reason: the first of the Problems, a gap under on_gap: fail, and so on.
	Refusal error

	// Fresh tells that there was no checkpoint.
	Fresh bool
	// Begin is stored before any message is sent. A gap is passed only together with its notice, so here its table stays where it was.
	Begin checkpoint.State
	// State holds once the notices are delivered.
	State checkpoint.State

	Tables []Table
	// Missing explains each table that was being read and that the server no longer lists.
	Missing []string
	// Unready names the tables whose only instances have no start yet. They join when they have.
	Unready []string
	// ColumnsErr tells that an entry of exclude_columns, key_columns or row_filters has no effect.
	ColumnsErr error
	// SwitchAt is where the first table moves on to its newer instance, and lsn.Last if none does.
	SwitchAt lsn.LSN
}

// Sources returns the tables' sources, in their order.
func (p *Plan) Sources() []*sqlserver.Source {
	sources := make([]*sqlserver.Source, len(p.Tables))
	for i := range p.Tables {
		sources[i] = p.Tables[i].Source
	}
	return sources
}

// Choose returns the tables that one of a command's names matches, or all if it has none.
func (p *Plan) Choose(names []string) ([]*Table, error) {
	tables := make([]*Table, len(p.Tables))
	for i := range p.Tables {
		tables[i] = &p.Tables[i]
	}
	return choose(tables, names)
}

// DescribeStart completes "a new checkpoint starts", for a Fresh plan with this start_from.
func (p *Plan) DescribeStart(from timeline.Bound) string {
	first := slices.MinFunc(p.State.Tables, func(a, b checkpoint.Table) int { return a.Position.Compare(b.Position) }).Point()
	switch {
	case from.Snapshot:
		return fmt.Sprintf("with a snapshot of every table, and the changes after %s", first)
	case from.Latest:
		return fmt.Sprintf("after the newest commit, %s. Earlier changes are not sent", first)
	case from.IsFixed():
		return fmt.Sprintf("at start_from, which is %s", first)
	}
	return fmt.Sprintf("at the oldest change kept, %s", first)
}

// Table is the plan for one selected table.
type Table struct {
	// Entry is its index in the checkpoint, and Was that entry before any gap or reset.
	Entry int
	Was   checkpoint.Table
	// Added tells that the checkpoint had no entry for it.
	Added bool
	// Selected are its matched instances, the older first, Instances those of them that have a start, and Instance is the one to read now.
	Selected, Instances []sqlserver.Instance
	Instance            sqlserver.Instance
	// Source describes Instance, unless Err says why that cannot be read.
	Source *sqlserver.Source
	Err    error

	// Managed tells that its instances are created and dropped without a person.
	Managed bool

	// Window is how Was stands to the server.
	Window window.Facts
	// Moved tells that the table passes a gap, or is reset.
	Moved bool
	// LostFrom and LostTo are the changes that a gap may have cost.
	LostFrom, LostTo lsn.LSN
	// Notes say what has changed about the table since it was last read.
	Notes []Note
}

// Name returns schema.table.
func (t *Table) Name() string { return t.Instance.Schema + "." + t.Instance.Table }

// HasGap reports whether changes may be lost.
func (t *Table) HasGap() bool {
	verdict := t.Window.Judge()
	return verdict != window.Intact && verdict != window.ReplicaBehind
}

// Oldest returns the instance that reaches back furthest.
func (t *Table) Oldest() sqlserver.Instance { return t.instanceFor(lsn.LSN{}) }

// Older returns the instance that the table has moved on from, if that still exists.
func (t *Table) Older() (sqlserver.Instance, bool) {
	return t.Instances[0], len(t.Instances) > 1 && t.newest().Name == t.Instance.Name
}

func (t *Table) newest() sqlserver.Instance { return t.Instances[len(t.Instances)-1] }

// instanceFor returns the newest instance that holds `from`, or else the one that reaches back furthest.
func (t *Table) instanceFor(from lsn.LSN) sqlserver.Instance {
	best := t.Instances[0]
	for _, instance := range t.Instances[1:] {
		if !lsn.Max(from, best.Start).Less(instance.Start) {
			best = instance
		}
	}
	return best
}

// Stream returns what outputs are told about the messages of a table with this entry, given what holds for all tables.
func Stream(all change.Stream, entry checkpoint.Table) change.Stream {
	all.FromSnapshot = entry.Snapshot != nil && entry.Snapshot.Rows == 0 && entry.Snapshot.Where == ""
	all.Replay = entry.Replay
	return all
}
