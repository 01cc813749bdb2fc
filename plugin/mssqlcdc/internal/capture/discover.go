package capture

import (
	"context"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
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
func (in Inspector) Discover(ctx context.Context) (found Discovery, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := in.session(ctx, checkpoint.State{})
	defer s.client.Close()
	if s.db, err = s.client.Database(ctx); err != nil {
		return found, err
	}
	all, _, err := s.client.Instances(ctx, s.db)
	if err != nil {
		return found, err
	}
	if len(all) == 0 {
		return found, stop.Faultf("%s may read no capture instance in the database %q. Enable a table with sys.sp_cdc_enable_table, and run: %s",
			s.db.User, s.db.Name, s.db.Grant("<schema>.<table>"))
	}
	if s.selection, err = s.config.Selector.pick(all); err != nil {
		return found, err
	}
	candidates := make([]*candidate, len(s.selection.tables))
	for i, instances := range s.selection.tables {
		candidates[i] = &candidate{instance: instances[len(instances)-1]}
	}
	sortByName(candidates)
	err = s.describe(ctx, candidates)
	return Discovery{Database: s.db, NamesZone: s.findZone(ctx) == nil, Sources: sourcesOf(candidates)}, err
}
