// Package stream reads changes side by side, and queues the tasks that add them in commit order.
package stream

import (
	"context"
	"database/sql/driver"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

// Server has the queries for changes. See sqlserver.Client.
type Server interface {
	Read(ctx context.Context, s *sqlserver.Source, from lsn.Position, to lsn.LSN, limit int, visit func(*sqlserver.Row) error) error
	ReadNet(ctx context.Context, s *sqlserver.Source, from, to lsn.LSN, ghosts bool, visit func(*sqlserver.Row) error) error
	FirstCommit(ctx context.Context, s *sqlserver.Source, from lsn.Position, to lsn.LSN) (lsn.LSN, error)
	CheckRead(ctx context.Context, s *sqlserver.Source, from lsn.Position, to lsn.LSN) error
	InsertsBeforeDelete(ctx context.Context, s *sqlserver.Source, at lsn.LSN) (bool, error)
	SurvivingKeys(ctx context.Context, s *sqlserver.Source, at lsn.LSN, visit func([]driver.Value) error) error
}

// Survey finds the tables that have changes. See sqlserver.Survey.
type Survey interface {
	Busy(ctx context.Context, from []lsn.LSN, to lsn.LSN) ([]bool, error)
}

// Config is what a Planner works with.
type Config struct {
	Server Server
	// Gathering, if set, is for small reads of many tables. See sqlserver.Client.Gathering.
	Gathering Server
	Survey    Survey
	Timeline  *timeline.Timeline
	// Tables are in the order of the Survey's sources.
	Tables []*batch.Table
	Queue  batch.Queue
	// Go starts a read, which the session waits for before it ends.
	Go func(func())
}

// Planner turns the LSNs that a poll has found into tasks. It belongs to the goroutine that polls.
type Planner interface {
	// Plan queues tasks for the changes from `from` on, at most up to `to`, and returns the lowest LSN that it has left out.
	// final tells that no later call will go beyond `to`, so that nothing is gained by waiting.
	Plan(ctx context.Context, from, to lsn.LSN, final bool) (next lsn.LSN, err error)
}

// busyAmong returns those of the tables, given in the Config's order, that change from `from` to `to`.
// The others' positions may move there: their windows have been checked.
func (c *Config) busyAmong(ctx context.Context, tables []*batch.Table, from, to lsn.LSN) (busy []*batch.Table, err error) {
	bounds := slices.Repeat([]lsn.LSN{lsn.Last}, len(c.Tables))
	for i, t := range c.Tables {
		if len(tables) > 0 && tables[0] == t {
			bounds[i], tables = t.Needs(from), tables[1:]
		}
	}
	changed, err := c.Survey.Busy(ctx, bounds, to)
	if err != nil {
		return nil, err
	}
	for i, t := range c.Tables {
		if changed[i] {
			busy = append(busy, t)
		}
	}
	return busy, nil
}
