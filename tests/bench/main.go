// Command bench times the real binary against the stand-in, each case beside
// its baseline. It judges nothing: the figures are for people to read.
package main

import (
	"flag"
	"fmt"
	"log"
	"runtime/debug"
	"strings"
)

type bench struct {
	bin  string
	runs int
}

func main() {
	var b bench
	flag.StringVar(&b.bin, "bin", "bin", "the directory with connect and baseline")
	flag.IntVar(&b.runs, "runs", 5, "runs to take the median of")
	only := flag.String("only", "", "run the cases whose name contains this")
	flag.Parse()
	// The stand-in lives in this process, and collecting its tables would take a core from the readers.
	debug.SetGCPercent(400)

	fmt.Printf("%-34s %-14s %10s %11s %7s\n", "case", "reader", "changes/s", "CPU/change", "ratio")
	for _, each := range []struct {
		name string
		run  func(name string) error
	}{
		{"1M narrow", func(name string) error { return b.drain(name, narrow, 1_000_000, 10) }},
		{"200k wide", func(name string) error { return b.drain(name, wide, 200_000, 10) }},
		{"Postgres mixed", func(name string) error { return b.postgresMixed(name, 100_000, 100_000, 0) }},
		{"Postgres mixed, hot", func(name string) error { return b.postgresMixed(name, 100_000, 100_000, 200) }},
		{"Postgres snapshot", func(name string) error { return b.postgresSnapshot(name, 200_000) }},
	} {
		if strings.Contains(each.name, *only) {
			if err := each.run(each.name); err != nil {
				log.Fatalf("%s: %v", each.name, err)
			}
		}
	}
}

// report prints each reader's rate as a ratio to the first one's.
func (bench) report(name string, rows int, readers []reader, costs []cost) {
	for i, c := range costs {
		fmt.Printf("%-34s %-14s %10.0f %8.2f µs %6.2fx\n", name, readers[i].name,
			float64(rows)/c.wall.Seconds(), c.cpu.Seconds()*1e6/float64(rows), costs[0].wall.Seconds()/c.wall.Seconds())
		name = ""
	}
}
