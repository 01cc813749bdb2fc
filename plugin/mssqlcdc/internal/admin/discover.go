package admin

import (
	"context"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

// Discovery is what a new pipeline needs to know of a server.
type Discovery struct {
	Database sqlserver.Database
	// NamesZone tells that server_time_zone is not needed.
	NamesZone bool
	// Sources has the newest instance of each table that the login may read.
	Sources []*sqlserver.Source
}

// Discover lists the tables.
func (in Inspector) Discover(ctx context.Context) (Discovery, error) {
	client, done := in.connect(ctx)
	defer done()
	in.Policy.StartFrom = timeline.Bound{Snapshot: true}
	v, err := look(ctx, client, checkpoint.State{}, in.Policy)
	if err != nil {
		return Discovery{}, err
	}
	db := v.facts.Database
	if len(v.facts.All) == 0 {
		return Discovery{}, stop.Faultf("%s may read no capture instance in the database %q. Enable a table with sys.sp_cdc_enable_table, and run: %s",
			db.User, db.Name, db.Grant("<schema>.<table>"))
	}
	if len(v.plan.Unready) > 0 {
		return Discovery{}, stop.Faultf("%s: %s", v.plan.Unready[0], resume.WaitingForCapture)
	}
	for _, t := range v.plan.Tables {
		if t.Err != nil {
			return Discovery{}, t.Err
		}
	}
	return Discovery{Database: db, NamesZone: v.facts.ZoneErr == nil, Sources: v.plan.Sources()}, nil
}
