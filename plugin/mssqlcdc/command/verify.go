package command

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin/verify"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// verifyHeap has the collector work harder, rather than let garbage double the memory while every sorter is full.
const verifyHeap = 176 << 20

func verifyFlags() []cli.Flag {
	return []cli.Flag{
		&cli.GenericFlag{Name: "table", Value: new(names), Usage: "a table or capture instance to compare, given once for each; by default, all"},
		&cli.BoolFlag{Name: "repair", Usage: "have the running reader send the rows that differ again, and check them"},
		&cli.GenericFlag{Name: "ignore-column", Value: new(names), Usage: "a column not to compare, alone or as table.column, given once for each"},
		&cli.BoolFlag{Name: "values", Usage: "print the values that differ, and whole rows of tables without a key"},
		&cli.IntFlag{Name: "limit", Value: 1000, Usage: "the most rows to list for each table, or 0 for all; with --json, all by default"},
		// A capture job with nothing to do shows that it is alive every five minutes.
		&cli.DurationFlag{Name: "wait", Value: 6 * time.Minute, Usage: "how long to wait for capture, the reader or a writer's lock"},
	}
}

func verifyCopies(c *cli.Context, path string) error {
	if c.Int("limit") < 0 || c.Duration("wait") <= 0 {
		return errors.New("--limit must be 0 or more, and --wait more than 0")
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(verifyHeap)
	}
	p, err := openPipeline(c, path)
	if err != nil {
		return err
	}
	defer p.release(c.Context)
	if p.NoCache != nil {
		return p.NoCache
	}
	opened, err := p.openVerified()
	var outputs []verify.Output
	inspector := p.Inspector
	for _, output := range opened {
		if gatherer, asks := output.verifier.(sink.Gatherer); asks {
			inspector.Delay = max(inspector.Delay, p.DelayWith(gatherer.Gathering()))
		}
		defer output.close(c.Context)
		outputs = append(outputs, output)
	}
	if err != nil {
		return err
	}

	bar := newProgressBar(c.App.ErrWriter)
	report := newVerifyReport(c, len(outputs) > 1)
	warnings, err := verify.Run(c.Context, inspector, outputs, verify.Options{
		Tables: *c.Generic("table").(*names), Ignore: *c.Generic("ignore-column").(*names),
		Values: c.Bool("values"), Repair: c.Bool("repair"), Wait: c.Duration("wait"), Progress: bar.show,
		Report: func(result verify.Result) error {
			bar.clear()
			return report.add(result)
		},
	})
	bar.clear()
	for _, warning := range warnings {
		fmt.Fprintln(c.App.ErrWriter, warning)
	}
	if stop.IsLoss(err) {
		// Here exit 3 means that rows differ.
		err = errors.New(err.Error())
	}
	return errors.Join(err, report.finish(err != nil), verdictOf(report.outcomes, c.Bool("repair"), err != nil))
}

// verdictOf returns the error that gives the exit code. A difference is worse than a table that could not be compared.
func verdictOf(outcomes map[verify.Outcome]int64, repairing, failed bool) error {
	differing, unknown := outcomes[verify.Differs], outcomes[verify.Unknown]
	switch {
	case differing > 0 && repairing:
		return stop.Lossf("Still not equal to the source: %s.", counted(differing, "table"))
	case differing > 0:
		return stop.Lossf("Not equal to the source: %s. --repair sends those rows again.", counted(differing, "table"))
	case unknown > 0:
		return fmt.Errorf("Cannot tell whether the copy of %s equals the source.", counted(unknown, "table"))
	case outcomes[verify.Equal]+outcomes[verify.Repaired] == 0 && !failed:
		return errors.New("Nothing was compared: no output keeps the current rows of these tables.")
	}
	return nil
}
