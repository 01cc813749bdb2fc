// Command bench times the real binary against the stand-in, each case beside
// its baseline. It judges nothing: the figures are for people to read.
package main

import (
	"flag"
	"fmt"
	"log"
	"regexp"
	"runtime/debug"
)

type bench struct {
	bin  string
	runs int
}

// benchCase prints its figures.
type benchCase struct {
	name string
	run  func() error
}

func (b bench) cases() (all []benchCase) {
	add := func(name string, run func() error) { all = append(all, benchCase{name, run}) }
	// once is for the slow cases, whose figures the server's limit or the design fixes.
	once := bench{b.bin, 1}
	add("backlog: narrow, 10 a transaction", func() error { return b.drain(backlog{narrow, 1_000_000, 10}) })
	add("backlog: wide, 10 a transaction", func() error { return b.drain(backlog{wide, 200_000, 10}) })
	for _, perTransaction := range []int{1, 1000} {
		for _, backlog := range []backlog{
			{shape: narrow, rows: 1_000_000}, {shape: accented(narrow), rows: 1_000_000},
			{shape: wide, rows: 200_000}, {shape: accented(wide), rows: 200_000},
		} {
			backlog.perTransaction = perTransaction
			add(fmt.Sprintf("backlog: %s, %d a transaction", backlog.name, perTransaction), func() error { return b.drain(backlog) })
		}
	}
	for _, backlog := range []backlog{{manyColumns, 20_000, 10}, {mostlyNull, 100_000, 10}, {decimalsAndDates, 200_000, 10}} {
		add("shape: "+backlog.name, func() error { return b.drain(backlog) })
	}
	add("limited server: changes", func() error { return once.limited("", 1, 4, 8) })
	add("limited server: snapshot", func() error { return once.limited(fromSnapshot, 1, 4) })
	add("latency", b.latency)
	add("tables: 1,000 idle", b.idleTables)
	add("tables: 1,000 at start", b.startUp)
	add("tables: busy", b.busyTables)
	add("databases: 200 idle", b.idleDatabases)
	add("databases: 1 busy of 200", b.busyDatabase)
	add("memory: one transaction", once.hugeTransaction)
	add("memory: large values", once.largeValues)
	add("modes", b.modes)
	add("row filter", b.rowFilter)
	add("formats", b.formats)
	add("outputs", b.outputs)
	add("commands", b.commands)
	add("verify", func() error { return b.verify(1_000_000) })
	add("Postgres alone: mixed", func() error { return b.postgresMixed(100_000, 100_000, 0) })
	add("Postgres alone: mixed, hot rows", func() error { return b.postgresMixed(100_000, 100_000, 200) })
	add("Postgres alone: snapshot", func() error { return b.postgresSnapshot(200_000) })
	return all
}

func main() {
	var b bench
	flag.StringVar(&b.bin, "bin", "bin", "the directory with connect and baseline")
	flag.IntVar(&b.runs, "runs", 3, "runs to take the median of")
	only := flag.String("only", "", "run the cases whose name matches this regular expression")
	flag.Parse()
	wanted, err := regexp.Compile(*only)
	if err != nil {
		log.Fatal(err)
	}
	// The stand-in lives in this process, and collecting its tables would take a core from the readers.
	debug.SetGCPercent(400)

	fmt.Printf("%-38s %10s %7s %11s %5s %8s %9s\n", "", "changes/s", "ratio", "CPU/change", "ratio", "memory", "examined")
	for _, each := range b.cases() {
		if wanted.MatchString(each.name) {
			fmt.Println(each.name)
			if err := each.run(); err != nil {
				log.Fatalf("%s: %v", each.name, err)
			}
			debug.FreeOSMemory()
		}
	}
}
