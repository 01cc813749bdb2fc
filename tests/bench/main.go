// Command bench times the real binary against the stand-in, each case beside what it is compared with.
// It judges no figure. It exits with 1 if a case did not run, or lost a change.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime/debug"
	"strings"
	"sync"
	"time"
)

type bench struct {
	bin  string
	runs int
	// release is the binary of releaseCommit.
	release string
	shrink  int
}

// rows is the size of a case, after -shrink.
func (b bench) rows(full int) int { return max(1, full/b.shrink) }

// benchCase prints its figures.
type benchCase struct {
	name string
	run  func() error
}

// together is for cases that mostly wait, and so do not disturb each other.
func together(cases ...func() error) func() error {
	return func() error {
		errs := make([]error, len(cases))
		var running sync.WaitGroup
		for i, run := range cases {
			running.Go(func() { errs[i] = withoutPanic(run) })
		}
		running.Wait()
		return errors.Join(errs...)
	}
}

func (b bench) cases() (all []benchCase) {
	add := func(name string, run func() error) { all = append(all, benchCase{name, run}) }
	// once is for the slow cases, whose figures the server's limit or the design fixes.
	once := b
	once.runs = 1

	add("backlog: narrow", func() error { return b.drain(backlog{narrow, b.rows(600_000), 10}) })
	add("backlog: wide", func() error { return b.drain(backlog{wide, b.rows(150_000), 10}) })
	add("backlog: size of transactions", b.transactionSizes)
	for _, waiting := range []backlog{{accented(wide), 100_000, 1000}, {manyColumns, 20_000, 10}, {mostlyNull, 100_000, 10}, {decimalsAndDates, 100_000, 10}} {
		waiting.rows = b.rows(waiting.rows)
		add("shape: "+waiting.name, func() error { return b.besideRelease(waiting) })
	}
	add("modes", once.modes)
	add("row filter", once.rowFilter)
	add("formats", b.formats)

	add("into Postgres", b.postgresBesideRelease)
	add("into Postgres: one-row batches", b.oneRowBatches)
	add("into Postgres: features", once.postgresFeatures)
	add("into Postgres: many tables", once.postgresTables)
	add("Postgres alone: mixed", func() error { return b.postgresMixed(b.rows(100_000), b.rows(100_000), 0) })
	add("Postgres alone: mixed, hot rows", func() error { return b.postgresMixed(b.rows(100_000), b.rows(100_000), 200) })
	add("Postgres alone: snapshot", func() error { return b.postgresSnapshot(b.rows(200_000)) })
	add("into Parquet", b.parquetBesideRelease)
	add("into Kafka: exactly once", b.exactlyOnce)
	add("into Iceberg", b.iceberg)
	add("Iceberg alone: 1,000 commits", b.icebergCommits)
	add("outputs", once.outputs)
	add("Kafka: encodings", once.kafkaEncodings)

	add("commands", once.commands)
	add("verify", func() error { return b.verify(b.rows(300_000)) })

	add("limited server: changes", func() error { return once.limited("", 1, 4, 8) })
	add("limited server: snapshot", func() error { return once.limited(fromSnapshot, 1, 4) })
	add("latency", b.latency)
	add("latency: 100 tables, 50 ms away", b.distantLatency)
	add("idle: 1,000 tables, and 200 databases", together(b.idleTables, b.idleDatabases))
	add("tables: 1,000 at start", b.startUp)
	add("tables: busy", b.busyTables)
	add("tables: 1 busy of 10,000", b.oneBusyOfMany)
	add("tables: snapshot of 10,000", b.snapshotOfMany)
	add("databases: 1 busy of 200", b.busyDatabase)

	add("memory: one transaction", once.hugeTransaction)
	add("memory: large values", once.largeValues)
	add("memory: Iceberg, 10M keys", once.icebergKeys)
	return all
}

func main() {
	var b bench
	flag.StringVar(&b.bin, "bin", "bin", "the directory with connect and baseline")
	flag.StringVar(&b.release, "release", "", "the binary of the release to compare with; without it, that is built from git into -bin")
	flag.IntVar(&b.runs, "runs", 3, "runs to take the median of")
	flag.IntVar(&b.shrink, "shrink", 1, "divide the numbers of rows by this, to try a case out")
	only := flag.String("only", "", "run the cases whose name matches this regular expression")
	againstDebezium := flag.Bool("debezium", false, "race Debezium, in place of the other cases")
	flag.Parse()
	wanted, err := regexp.Compile(*only)
	if err != nil {
		log.Fatal(err)
	}
	if b.runs < 1 || b.shrink < 1 {
		log.Fatal("-runs and -shrink must be at least 1")
	}
	begin := b.beginOwnCases
	if *againstDebezium {
		begin = b.beginDebeziumCases
	}
	cases, err := begin()
	if err != nil {
		log.Fatal(err)
	}
	// The stand-in lives in this process, and collecting its tables would take a core from the readers.
	debug.SetGCPercent(400)

	var failed []string
	for _, each := range cases {
		if wanted.MatchString(each.name) && !each.report() {
			failed = append(failed, each.name)
		}
	}
	if len(failed) > 0 {
		fmt.Println("FAILED:", strings.Join(failed, "; "))
		os.Exit(1)
	}
}

// beginOwnCases prints the heading of the cases that it returns.
func (b bench) beginOwnCases() (_ []benchCase, err error) {
	if b.release == "" {
		if b.release, err = buildRelease(b.bin); err != nil {
			return nil, err
		}
	}
	fmt.Printf("%-38s %10s %7s %11s %5s %8s %9s\n", "", "changes/s", "ratio", "CPU/change", "ratio", "memory", "examined")
	return b.cases(), nil
}

// report runs the case, and tells whether it worked. The others go on if it does not.
func (c benchCase) report() (worked bool) {
	fmt.Println(c.name)
	began := time.Now()
	err := withoutPanic(c.run)
	if err != nil {
		fmt.Printf("  FAILED: %v\n", err)
	}
	debug.FreeOSMemory()
	fmt.Printf("  (%s)\n", time.Since(began).Round(time.Second))
	return err == nil
}

func withoutPanic(run func() error) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%v\n%s", fault, debug.Stack())
		}
	}()
	return run()
}
