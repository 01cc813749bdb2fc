package main

import (
	"database/sql"
	"fmt"

	_ "github.com/microsoft/go-mssqldb" // for setting tables up

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// backlog is inserts that wait in one table.
type backlog struct {
	shape
	rows, perTransaction int
}

// shop is a stand-in with the captured tables dbo.t0, dbo.t1 and so on. Its capture job is stopped.
type shop struct {
	*standin.Server
	admin   *sql.DB
	changes int
	// encrypt is the connection string's parameter.
	encrypt string
}

// newShop puts the backlog in the first table.
func newShop(options standin.Options, tables int, first backlog) (*shop, error) {
	server, err := standin.Start(options)
	if err != nil {
		return nil, err
	}
	s := &shop{Server: server, encrypt: "true"}
	if s.admin, err = sql.Open("sqlserver", server.URL()); err != nil {
		return nil, err
	}
	names := make([]string, tables)
	for i := range names {
		names[i] = fmt.Sprint("t", i)
	}
	if _, err := s.admin.Exec("EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_stop_job;"); err != nil {
		return nil, err
	}
	if err := s.BulkCreate("shop", names, first.columns); err != nil {
		return nil, err
	}
	return s, s.insert(0, 0, first)
}

// shopWith has one table, on a server without limits.
func shopWith(first backlog) (*shop, error) { return newShop(standin.Options{}, 1, first) }

func (s *shop) insert(table, firstID int, more backlog) error {
	s.changes += more.rows
	return s.BulkInsert("shop", fmt.Sprint("dbo.t", table), more.rows, more.perTransaction, func(i int) []any { return more.row(firstID + i) })
}

// commit runs and captures T-SQL that makes a number of changes.
func (s *shop) commit(text string, changes int) error {
	s.changes += changes
	_, err := s.admin.Exec(text + "; EXEC sys.sp_cdc_scan")
	return err
}

func (s *shop) close() {
	_ = s.admin.Close()
	_ = s.Close()
}

func (s *shop) url() string { return s.URL() + "&encrypt=" + s.encrypt }

// input reads all tables. `more` are further fields, each with a leading comma.
func (s *shop) input(more string) string {
	return fmt.Sprintf("{mssql_cdc: {connection_string: %q, capture_instances: [dbo.*], checkpoint_cache: state%s}}", s.url(), more)
}
