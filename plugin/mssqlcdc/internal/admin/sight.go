package admin

import (
	"cmp"
	"context"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

// Sight is how the server and the checkpoint stand, for a command that has a package of its own.
type Sight struct {
	Facts    resume.Facts
	Timeline *timeline.Timeline
	// Plan has its tables in the order of their names.
	Plan  resume.Plan
	Owner link.Owner
}

// Look fails on a fault of the set-up. It takes no lock, and leaves the checkpoint as it is.
func (in Inspector) Look(ctx context.Context, client *sqlserver.Client) (Sight, error) {
	stored, err := in.load(ctx)
	if err != nil {
		return Sight{}, err
	}
	// Where a new checkpoint would start does not matter here.
	in.Policy.StartFrom = timeline.Bound{Snapshot: in.Policy.StartFrom.Snapshot}
	v, err := lookSoundly(ctx, client, stored, in.Policy)
	if err := cmp.Or(err, v.plan.ColumnsErr); err != nil {
		return Sight{}, err
	}
	owner, err := in.owner(ctx, v.facts.Database.Name)
	return Sight{Facts: v.facts, Timeline: v.timeline, Plan: v.plan, Owner: owner}, err
}
