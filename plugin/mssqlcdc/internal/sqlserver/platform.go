package sqlserver

import (
	"context"
	"errors"
)

// IsUnavailable reports whether err is a failure that waiting can mend.
func IsUnavailable(err error) bool {
	_, unavailable := errors.AsType[*Unavailable](err)
	return unavailable
}

// Platform is what differs from one kind of server or database to another.
type Platform struct {
	// Fork is the database's recovery fork, or "" if the server does not tell.
	Fork string
	// CaseSensitive tells that t and T are two tables.
	CaseSensitive bool
	// MayBeSilent tells that capture is not known to record a commit every five minutes while nothing changes.
	// That has been seen only of SQL Server's own job, and not of Azure SQL Database or a Log Reader Agent.
	MayBeSilent bool
}

// Platform asks in two requests, since Azure and RDS may refuse the second.
func (c *Client) Platform(ctx context.Context) (platform Platform, err error) {
	const traits = `SELECT CASE WHEN N'a' = N'A' THEN 0 ELSE 1 END, CAST(SERVERPROPERTY('EngineEdition') AS int), ` +
		`CAST(DATABASEPROPERTYEX(DB_NAME(), 'IsPublished') AS int);`
	err = ask(ctx, c.control, traits, nil, func(r *reply) error {
		r.needRow()
		platform.CaseSensitive = field[int64](r, 0) == 1
		platform.MayBeSilent = field[int64](r, 1) == azureSQLDatabase || field[int64](r, 2) == 1
		return nil
	})
	if err != nil && !Refused(err) {
		return platform, err
	}

	const fork = `SELECT CAST(recovery_fork_guid AS nvarchar(36)) FROM sys.database_recovery_status WHERE database_id = DB_ID();`
	err = ask(ctx, c.control, fork, nil, func(r *reply) error {
		if r.next() {
			platform.Fork = field[string](r, 0)
		}
		return nil
	})
	if Refused(err) {
		return platform, nil
	}
	return platform, err
}
