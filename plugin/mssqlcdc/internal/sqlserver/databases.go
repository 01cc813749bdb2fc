package sqlserver

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/microsoft/go-mssqldb/msdsn"
)

// azureSQLDatabase is the EngineEdition that has no USE.
const azureSQLDatabase = 5

// systemDatabases are those of SQL Server itself, and of RDS.
var systemDatabases = []string{"master", "model", "msdb", "tempdb", "rdsadmin"}

// Listing has the databases that a login can see, whether or not it can open them.
type Listing struct {
	// User has those that a wildcard can match. Other has the system's own, distribution databases and database snapshots.
	User, Other []string
	// CanShare tells that one connection can serve them all.
	CanShare bool
}

// ListDatabases sees all of them on Azure SQL Database only from master.
func (c *Client) ListDatabases(ctx context.Context) (listing Listing, err error) {
	const text = `SELECT name, CASE WHEN is_distributor = 1 OR source_database_id IS NOT NULL THEN 1 ELSE 0 END,
	CAST(SERVERPROPERTY('EngineEdition') AS int) FROM sys.databases;`
	err = ask(ctx, c.control, text, nil, func(r *reply) error {
		for listing = (Listing{}); r.next(); {
			name := field[string](r, 0)
			listing.CanShare = field[int64](r, 2) != azureSQLDatabase
			if field[int64](r, 1) == 1 || slices.Contains(systemDatabases, strings.ToLower(name)) {
				listing.Other = append(listing.Other, name)
			} else {
				listing.User = append(listing.User, name)
			}
		}
		return nil
	})
	return listing, err
}

// DatabaseName returns the database that the connection string names, or "".
func (s *Server) DatabaseName() string { return s.config.Database }

// In returns a Server whose connections open another database.
func (s *Server) In(database string) *Server {
	given := maps.Clone(s.given)
	given[msdsn.Database] = database
	other := &Server{given: given, dsn: formatDSN(withDefaults(given)), config: s.config}
	other.config.Database, other.patience.base = database, s.patience.base
	return other
}
