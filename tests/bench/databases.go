package main

import (
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

const allDatabases = ", databases: ['*']"

// addDatabases gives the shop quiet neighbours, each with one captured table.
func (s *shop) addDatabases(count int) error {
	for i := range count {
		if _, err := s.admin.Exec(fmt.Sprintf("CREATE DATABASE tenant_%d", i)); err != nil {
			return err
		}
		const script = `USE tenant_%d; EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_stop_job; CREATE TABLE dbo.t0 (%s);
EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N't0', @role_name = NULL`
		if err := s.commit(fmt.Sprintf(script, i, narrow.columns), 0); err != nil {
			return err
		}
	}
	return nil
}

// idleDatabases watches while the rounds of checks are due, which for 200 is from 45 to 75 s after the start. Later ones lie further apart.
func (b bench) idleDatabases() error {
	const warmUp, watched = 45 * time.Second, 30 * time.Second
	s, err := newShop(standin.Options{}, 1, backlog{narrow, 0, 1})
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.addDatabases(199); err != nil {
		return err
	}
	config, err := newPipeline(s.input(allDatabases), toDrop)
	if err != nil {
		return err
	}
	defer config.remove()
	others := s.Stats().OpenConnections
	running, err := start(b.connectBinary(), "run", config.path())
	if err != nil {
		return err
	}
	defer running.kill()

	time.Sleep(warmUp)
	before, connections := s.Stats(), 0
	for began := time.Now(); time.Since(began) < watched; time.Sleep(100 * time.Millisecond) {
		connections = max(connections, s.Stats().OpenConnections-others)
	}
	after := s.Stats()
	fmt.Printf("  200 databases: at most %d connections, %.0f requests and %.0f statements a second, %d MB\n", connections,
		float64(after.Requests-before.Requests)/watched.Seconds(), float64(after.Statements-before.Statements)/watched.Seconds(), running.peakMB())
	return nil
}

// busyDatabase includes the time that the quiet ones take to start.
func (b bench) busyDatabase() error {
	s, err := shopWith(backlog{narrow, b.rows(1_000_000), 10})
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.addDatabases(199); err != nil {
		return err
	}
	return b.race(b.connect("alone", s, ""), b.connect("1 busy of 200", s, allDatabases))
}
