package manage

import (
	"fmt"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// table is all that decides what is done about one table.
type table struct {
	// reads is the instance that is being read, and selected those that the config matches, the older first.
	reads    sqlserver.Instance
	selected []sqlserver.Instance
	// added names the columns that are newer than reads.
	added []string
	// madeForThese tells that reads was created to capture the columns that the table has now.
	madeForThese bool
	// stored is the entry that a restart would go on from, and zero if there is none yet.
	stored checkpoint.Table
}

// step is what to do next. At most one field is set.
type step struct {
	// create is for the successor of the instance being read, and drop for the one before it.
	create, drop bool
	// obstacle says why the added columns cannot be captured, and what a person can do.
	obstacle string
}

// decide does no I/O, and needs no memory of a switch that is under way: the instances and the stored
// checkpoint tell how far that has got, to whichever reader looks.
func decide(t table) step {
	reads, newest := selector.IdentityOf(t.reads).InstanceID(), t.selected[len(t.selected)-1]
	switch {
	case newest.Name != t.reads.Name:
		return step{} // the reader has yet to reach the newer instance
	case t.stored.InstanceID() != reads, t.stored.WentBack != "", t.stored.Position.Needs().Less(t.reads.Start):
		return step{} // a restart could still need the older
	case len(t.selected) > 1 && t.stored.Previous == selector.IdentityOf(t.selected[0]).InstanceID():
		return step{drop: true}
	case len(t.added) == 0:
		return step{}
	case t.reads.Sibling != "":
		other := sqlserver.Instance{Name: t.reads.Sibling, Schema: t.reads.Schema, Table: t.reads.Table}
		return t.blocked("a table can have only two instances, and this pipeline has not read %s, so it does not drop it. If nothing else does, run: %s",
			other.Name, other.Drop())
	case t.madeForThese:
		return t.blocked("%s was made for them and still lacks them, so another would too. Add them to exclude_columns, or create an instance by hand.", t.reads.Name)
	}
	return step{create: true}
}

func (t table) blocked(format string, args ...any) step {
	return step{obstacle: "the new columns " + strings.Join(t.added, ", ") + " are not captured: " + fmt.Sprintf(format, args...)}
}
