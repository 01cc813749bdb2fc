package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

const manyTables = 10_000

// oneBusyOfMany shows what a few commits cost among many tables, and then what one more table does.
func (b bench) oneBusyOfMany() error {
	tables := b.rows(manyTables)
	return b.follow(standin.Options{}, tables, func(f *follower) error {
		const gap = time.Second / 9
		// Each connection is sent the poll's text once.
		if _, err := f.trickle(60, 1, gap); err != nil {
			return err
		}
		before, _, err := f.checkpointWrites()
		if err != nil {
			return err
		}
		began := time.Now()
		err = f.observe(fmt.Sprintf("9 commits a second in 1 table of %d", tables), func() error { return f.showDelays("each", 135, 1, gap) })
		if err != nil {
			return err
		}
		after, size, err := f.checkpointWrites()
		if err != nil {
			return err
		}
		fmt.Printf("  a checkpoint of %d kB, %.0f kB of it written a second, %d MB of memory\n",
			size/1000, float64((after-before)*size)/1000/time.Since(began).Seconds(), f.peakMB())
		return f.addTable(tables)
	})
}

// checkpointWrites returns how many copies have been written, and the size of the last.
func (f *follower) checkpointWrites() (copies, size int, err error) {
	for range 100 {
		var stored struct{ Sequence int }
		var raw []byte
		if raw, err = os.ReadFile(filepath.Join(f.config.dir, "mssql_cdc")); err == nil {
			err = json.Unmarshal(raw, &stored)
		}
		if err == nil {
			return 2 * stored.Sequence, len(raw), nil
		}
		time.Sleep(10 * time.Millisecond) // it is being written
	}
	return 0, 0, err
}

// addTable commits to a new table and then to an old one, whose change may not overtake the other.
func (f *follower) addTable(number int) error {
	if err := f.shop.BulkCreate("shop", []string{fmt.Sprint("t", number)}, narrow.columns); err != nil {
		return err
	}
	requests, began := f.requests.Load(), time.Now()
	for _, table := range []int{number, 0} {
		if err := f.shop.insert(table, f.shop.changes, backlog{narrow, 1, 1}); err != nil {
			return err
		}
	}
	var arrived time.Time
	for range 2 {
		var err error
		if arrived, err = f.nextArrival(); err != nil {
			return err
		}
	}
	fmt.Printf("  one more table: %d requests, and the others' next change takes %s\n", f.requests.Load()-requests, arrived.Sub(began).Round(time.Millisecond))
	return nil
}

// snapshotOfMany shows how CPU and memory grow with ten times the tables.
func (b bench) snapshotOfMany() error {
	const rowsEach = 10
	var first cost
	for _, tables := range []int{b.rows(manyTables / 10), b.rows(manyTables)} {
		s, err := newShop(standin.Options{}, tables, backlog{narrow, rowsEach, rowsEach})
		if err != nil {
			return err
		}
		var fill strings.Builder
		for i := 1; i < tables; i++ {
			fmt.Fprintf(&fill, "INSERT dbo.t%d SELECT * FROM dbo.t0;", i)
		}
		err = s.commit(fill.String(), rowsEach*(tables-1))
		var c cost
		if err == nil {
			c, err = b.connect("", s, fromSnapshot).wanting(s.changes + tables).run() // each has a snapshot_end
		}
		if s.close(); err != nil {
			return err
		}
		if first.cpu == 0 {
			first = c
		}
		fmt.Printf("  %d tables of %d rows: %s, %s of CPU (%.1fx), %d MB\n",
			tables, rowsEach, c.wall.Round(time.Millisecond), c.cpu.Round(time.Millisecond), float64(c.cpu)/float64(first.cpu), c.peakMB)
	}
	return nil
}
