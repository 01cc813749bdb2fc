package main

import (
	"cmp"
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

// busyDatabase gives the rate with the start, and without it: a run that has nothing to read tells how long opening the databases takes.
func (b bench) busyDatabase() error {
	s, err := shopWith(backlog{narrow, b.rows(1_000_000), 10})
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.addDatabases(199); err != nil {
		return err
	}
	var firstRate float64
	for _, each := range []struct{ name, fields string }{{"alone", ""}, {"1 busy of 200", allDatabases}} {
		whole, err := b.medianWall(b.connect(each.name, s, each.fields))
		if err != nil {
			return err
		}
		opening, err := b.medianWall(b.connect(each.name, s, each.fields+", start_from: latest").wanting(0))
		if err != nil {
			return err
		}
		rate := float64(s.changes) / (whole - opening).Seconds()
		firstRate = cmp.Or(firstRate, rate)
		fmt.Printf("  %-14s %s in all, %s with nothing to read; without that, %.0f changes a second, %.2fx\n", each.name, whole, opening, rate, rate/firstRate)
	}
	return nil
}

func (b bench) medianWall(r reader) (time.Duration, error) {
	walls := make([]time.Duration, b.runs)
	for i := range walls {
		c, err := r.run()
		if err != nil {
			return 0, fmt.Errorf("%s: %w", r.name, err)
		}
		walls[i] = c.wall
	}
	return median(walls).Round(time.Millisecond), nil
}
