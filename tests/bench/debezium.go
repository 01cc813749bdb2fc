package main

import (
	"fmt"
	"math"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/bench/debezium"
)

// debeziumWarmUps is how often Debezium reads the larger table before any run counts.
const debeziumWarmUps = 2

// beginDebeziumCases prints the heading of the cases that it returns.
func (b bench) beginDebeziumCases() ([]benchCase, error) {
	version, err := debezium.JavaVersion()
	if err != nil {
		return nil, fmt.Errorf("no Java to run Debezium with, in JAVA_HOME or on the PATH: %w", err)
	}
	fmt.Printf("Client CPU for each change, and Debezium's over it. Debezium runs on %s.\n", version)
	fmt.Printf("  %12s %12s %8s %14s %8s\n", "Debezium", "connect", "ratio", "driver alone", "ratio")
	return []benchCase{
		{"narrow backlog", func() error { return b.raceDebezium(narrow, b.rows(600_000), false) }},
		{"wide backlog", func() error { return b.raceDebezium(wide, b.rows(300_000), false) }},
		{"narrow snapshot", func() error { return b.raceDebezium(narrow, b.rows(600_000), true) }},
		{"wide snapshot", func() error { return b.raceDebezium(wide, b.rows(300_000), true) }},
	}, nil
}

// course is one table that each contestant reads whole.
type course struct {
	shop     *shop
	table    shape
	snapshot bool
	// start is a connector that has the table's rows ahead of it.
	start *debezium.Connector
}

func newCourse(jvm *debezium.JVM, table shape, rows int, snapshot bool) (c course, err error) {
	c.table, c.snapshot = table, snapshot
	if c.shop, err = shopWith(backlog{table, 0, 1}); err != nil {
		return c, err
	}
	c.shop.Rewrite(debezium.Rewrite)
	if c.start, err = jvm.NewConnector(c.shop.URL()); err != nil {
		return c, err
	}
	if !snapshot {
		if err := c.start.SkipToNow(); err != nil {
			return c, err
		}
	}
	return c, c.shop.insert(0, 0, backlog{table, rows, 10})
}

// raceDebezium prints the slope of each contestant's CPU between a table and one a fifth its size, so that starting up does not count.
// Of each size the cheapest run counts, which for Debezium is its warmest.
func (b bench) raceDebezium(table shape, rows int, snapshot bool) error {
	jvm, err := debezium.Start(filepath.Join(b.bin, "debezium"))
	if err != nil {
		return err
	}
	defer jvm.Close()
	small, err := newCourse(jvm, table, rows/5, snapshot)
	if err != nil {
		return err
	}
	defer small.shop.close()
	large, err := newCourse(jvm, table, rows, snapshot)
	if err != nil {
		return err
	}
	defer large.shop.close()
	for range debeziumWarmUps {
		if _, err := debeziumCPU(large); err != nil {
			return err
		}
	}

	contestants := []*contestant{newContestant(debeziumCPU), newContestant(b.connectCPU), newContestant(b.floorCPU)}
	for range b.runs {
		for _, each := range contestants {
			if err := each.run(small, large); err != nil {
				return err
			}
		}
	}
	more := large.shop.changes - small.shop.changes
	theirs, ours, floor := contestants[0].slope(more), contestants[1].slope(more), contestants[2].slope(more)
	fmt.Printf("  %9.2f µs %9.2f µs %7.2fx %11.2f µs %7.2fx\n", theirs, ours, theirs/ours, floor, theirs/floor)
	return nil
}

// contestant keeps its least CPU time on the small course and on the large one.
type contestant struct {
	cpu   func(course) (time.Duration, error)
	least [2]time.Duration
}

func newContestant(cpu func(course) (time.Duration, error)) *contestant {
	return &contestant{cpu, [2]time.Duration{math.MaxInt64, math.MaxInt64}}
}

func (c *contestant) run(small, large course) error {
	for i, each := range []course{small, large} {
		took, err := c.cpu(each)
		if err != nil {
			return err
		}
		c.least[i] = min(c.least[i], took)
	}
	return nil
}

// slope is in µs a row.
func (c *contestant) slope(moreRows int) float64 {
	return (c.least[1] - c.least[0]).Seconds() * 1e6 / float64(moreRows)
}

func debeziumCPU(c course) (time.Duration, error) {
	connector, err := c.start.Clone()
	if err != nil {
		return 0, err
	}
	took, err := connector.Drop(c.shop.changes)
	if err != nil {
		return 0, err
	}
	var want int32
	for id := range c.shop.changes {
		want += debezium.KeyHash(fmt.Appendf(nil, `{"id":%d}`, id))
	}
	if took.KeyHashes != want {
		return 0, fmt.Errorf("the keys of Debezium's %d records are not those of the table", c.shop.changes)
	}
	return took.CPU, nil
}

func (b bench) connectCPU(c course) (time.Duration, error) {
	settings := ", format: debezium, debezium: {topic_prefix: " + debezium.TopicPrefix + "}"
	if c.snapshot {
		settings += fromSnapshot
	}
	took, err := b.connect("connect", c.shop, settings).run()
	return took.cpu, err
}

func (b bench) floorCPU(c course) (time.Duration, error) {
	query := "SELECT __$start_lsn, __$seqval, __$operation, __$update_mask, __$command_id, " + cheapestSelection(c.table) + " FROM cdc.dbo_t0_CT"
	if c.snapshot {
		query = "SELECT " + cheapestSelection(c.table) + " FROM dbo.t0"
	}
	p, err := start(filepath.Join(b.bin, "floor"), c.shop.url()+"&packet+size=16383", query)
	if err != nil {
		return 0, err
	}
	took, err := p.wait()
	if err != nil {
		return 0, err
	}
	if read := strings.TrimSpace(p.log.String()); read != strconv.Itoa(c.shop.changes) {
		return 0, fmt.Errorf("the driver alone read %s rows, not %d", read, c.shop.changes)
	}
	return took.cpu, nil
}

// cheapestSelection lists a table's columns. It casts (max) text, which is short here, since the driver reads a short type much faster.
func cheapestSelection(table shape) string {
	var list []string
	for declaration := range strings.SplitSeq(table.columns, ", ") {
		column, sqlType, _ := strings.Cut(declaration, " ")
		if sqlType == "nvarchar(max)" {
			column = "CAST(" + column + " AS nvarchar(4000))"
		}
		list = append(list, column)
	}
	return strings.Join(list, ", ")
}
