package admin

import (
	"context"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

// Discovery is what a new pipeline needs to know of a server.
type Discovery struct {
	Database sqlserver.Database
	// IsOwner tells that the login has more rights than a pipeline should.
	IsOwner bool
	// NamesZone tells that server_time_zone is not needed.
	NamesZone bool
	// NeedsSetup tells that the pipeline cannot run before the script of the setup command has.
	NeedsSetup bool
	// Tables are in the order of their names.
	Tables []DiscoveredTable
}

// DiscoveredTable is a table for a new pipeline.
type DiscoveredTable struct {
	QuotedName string
	// Source is its newest instance, or nil if it has none that can be read yet.
	Source *sqlserver.Source
}

// Discover lists the tables that match some names. Without names it lists those that are captured, or all if none is.
func (in Inspector) Discover(ctx context.Context, names []string) (Discovery, error) {
	client, done := in.connect(ctx)
	defer done()
	catalog, err := client.Catalog(ctx)
	if err != nil {
		return Discovery{}, err
	}
	selection, err := in.chooseTables(catalog, names)
	if err != nil {
		return Discovery{}, err
	}
	zone, err := client.ZoneName(ctx)
	if err != nil {
		return Discovery{}, err
	}
	found := Discovery{Database: catalog.Database, IsOwner: catalog.IsOwner, NamesZone: zone != ""}

	var v view
	if len(catalog.Instances) > 0 {
		in.Policy.StartFrom = timeline.Bound{Snapshot: true}
		if v, err = look(ctx, client, checkpoint.State{}, in.Policy); err != nil {
			return Discovery{}, err
		}
		found.NamesZone = v.facts.ZoneErr == nil
	}
	for _, instances := range selection.Tables {
		newest := instances[len(instances)-1]
		described := v.facts.Sources[newest.Name]
		if described.Err != nil {
			return Discovery{}, described.Err
		}
		found.NeedsSetup = found.NeedsSetup || slices.ContainsFunc(catalog.Planned, func(i sqlserver.Instance) bool { return i.TableID == newest.TableID })
		found.Tables = append(found.Tables, DiscoveredTable{QuotedName: newest.QuotedTable(), Source: described.Source})
	}
	slices.SortFunc(found.Tables, func(a, b DiscoveredTable) int { return strings.Compare(a.QuotedName, b.QuotedName) })
	return found, nil
}

func (in Inspector) chooseTables(catalog sqlserver.Catalog, names []string) (selector.Selection, error) {
	db, all := catalog.Database, slices.Concat(catalog.Instances, catalog.Planned)
	switch {
	case slices.Contains([]string{"master", "model", "msdb", "tempdb"}, db.Name):
		return selector.Selection{}, stop.Faultf("CDC cannot be enabled in the system database %s. Add database=<name> to the connection string.", db.Name)
	case len(all) == 0:
		return selector.Selection{}, stop.Faultf("%s sees no table in the database %q. Run init with an administrator's login, or run: %s",
			db.User, db.Name, db.Grant("<schema>.<table>"))
	case len(names) == 0 && len(catalog.Instances) > 0:
		return in.Policy.Selector.Pick(catalog.Instances)
	case len(names) == 0:
		return in.Policy.Selector.Pick(all)
	}
	only, err := in.Policy.Selector.Only(names)
	if err != nil {
		return selector.Selection{}, stop.Faultf("--table: %v", err)
	}
	selection, err := only.Pick(all)
	if err == nil && len(selection.Unmatched) > 0 {
		name := selection.Unmatched[0]
		err = stop.Faultf("--table %q matches no table that %s sees (%s).", name, db.User, selector.NearNames(name, all))
	}
	return selection, err
}
