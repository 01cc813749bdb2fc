package sqlserver

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// Database is what the server says about the connection.
type Database struct {
	Name, User string
	ReadOnly   bool
	// Now is the server's clock, with its offset.
	Now time.Time
}

// Database asks where and as whom we are connected. It refuses a build that records changes out of order.
func (c *Client) Database(ctx context.Context) (db Database, err error) {
	const text = `SELECT DB_NAME(), USER_NAME(), CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128)), SYSDATETIMEOFFSET(),
	CAST(SERVERPROPERTY('EngineEdition') AS int), CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(128));`
	err = ask(ctx, c.control, text, nil, func(r *reply) error {
		r.needRow()
		db = Database{
			Name:     field[string](r, 0),
			User:     field[string](r, 1),
			ReadOnly: field[string](r, 2) == "READ_ONLY",
			Now:      field[time.Time](r, 3),
		}
		return requireBuild(field[int64](r, 4), field[string](r, 5))
	})
	return db, err
}

// ZoneName returns the name of the server's time zone, or "" before SQL Server 2022.
func (c *Client) ZoneName(ctx context.Context) (name string, err error) {
	err = ask(ctx, c.control, `SELECT CURRENT_TIMEZONE_ID();`, nil, func(r *reply) error {
		r.needRow()
		name = field[string](r, 0)
		return nil
	})
	if Refused(err) { // the function is unknown
		return "", nil
	}
	return name, err
}

// Retention returns how long cleanup keeps changes, or 0 if the server does not tell this login.
func (c *Client) Retention(ctx context.Context) (retention time.Duration, err error) {
	err = ask(ctx, c.control, `EXEC sys.sp_cdc_help_jobs;`, nil, func(r *reply) error {
		// The documented and the observed columns differ, so these are found by name.
		kind, minutes := slices.Index(r.rows.Columns(), "job_type"), slices.Index(r.rows.Columns(), "retention")
		for kind >= 0 && minutes >= 0 && r.next() {
			if field[string](r, kind) == "cleanup" {
				retention = time.Duration(field[int64](r, minutes)) * time.Minute
			}
		}
		return nil
	})
	if Refused(err) {
		return 0, nil
	}
	return retention, err
}

// Instance is a capture instance.
type Instance struct {
	Name          string
	Schema, Table string
	// TableID is the source table's object id.
	TableID int64
	// Start is the min LSN. A new instance has it before capture gets there.
	Start lsn.LSN
	// Created is a reading of the server's clock.
	Created    time.Time
	NetChanges bool
	// Role is the gating role, if any.
	Role string
	// Key names the columns of its index.
	Key []string
	// Sibling names the table's other instance, if it has two.
	Sibling string

	// freeName is a name for the table's next instance.
	indexName, filegroup, freeName string
}

// QuotedTable returns the source table's name for use in T-SQL.
func (i Instance) QuotedTable() string { return QuoteName(i.Schema) + "." + QuoteName(i.Table) }

func (i Instance) changeTable() string { return "cdc." + QuoteName(i.Name+"_CT") }

// Instances lists the capture instances that the login may read, and then-current max LSN.
// Every instance that starts at or below that LSN is in the list.
func (c *Client) Instances(ctx context.Context, db Database) (instances []Instance, maxLSN lsn.LSN, err error) {
	if maxLSN, err = c.maxLSN(ctx); err == nil {
		instances, err = c.listInstances(ctx)
	}
	if raised(err, errCDCNotEnabled, errInvalidObject) {
		err = stop.Faultf("CDC is not enabled in the database %q. Check database= in connection_string, or run as sysadmin: "+
			"USE %s; EXEC sys.sp_cdc_enable_db;", db.Name, QuoteName(db.Name))
	}
	return instances, maxLSN, err
}

func (c *Client) listInstances(ctx context.Context) (instances []Instance, err error) {
	// The cdc catalog tables are closed to a least-privilege login; this procedure is not.
	err = ask(ctx, c.control, `EXEC sys.sp_cdc_help_change_data_capture;`, nil, func(r *reply) error {
		for instances = nil; r.next(); {
			instance := Instance{
				Schema:     field[string](r, 0),
				Table:      field[string](r, 1),
				Name:       field[string](r, 2),
				TableID:    field[int64](r, 4),
				Start:      r.lsn(5),
				NetChanges: field[bool](r, 7),
				Role:       field[string](r, 9),
				indexName:  field[string](r, 10),
				filegroup:  field[string](r, 11),
				Created:    field[time.Time](r, 12),
			}
			// Without an index name, the column list is left over from the row before.
			if instance.indexName != "" {
				instance.Key = splitColumnList(field[string](r, 13))
			}
			instances = append(instances, instance)
		}
		return nil
	})
	planSuccessors(instances)
	return instances, err
}

var bracketed = regexp.MustCompile(`\[((?:[^\]]|\]\])*)\]`)

// splitColumnList reads "[a], [b]]c]".
func splitColumnList(list string) (names []string) {
	for _, match := range bracketed.FindAllStringSubmatch(list, -1) {
		names = append(names, strings.ReplaceAll(match[1], "]]", "]"))
	}
	return names
}
