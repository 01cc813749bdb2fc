// Package verify compares tables with their copies while changes flow, and has the reader mend what differs.
//
// It scans the source, and then one state of the copy. The two are of different times, and the scan is not of one time
// at all, so it also reads the changes that lie between. Every row and change goes through the pipeline's processors and
// the output's type rules, and becomes a record of a few hashes. The records are sorted by key, on disk if they are many,
// and each key is judged from its own: see keyedRow and countedRow. So nothing depends on either server's order, and a
// row that never stands still is as easy to judge as any other.
//
// A difference counts once capture has passed the end of the scan, and the reader has passed that: see wait.go.
package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/replica"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lease"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

const (
	// attempts is how often a table is begun, if its columns change or a connection is lost meanwhile.
	attempts = 4
	// repairRounds allows for rows without a key, where mending one can take a nearly equal one with it.
	repairRounds = 3
	// repairBytes keeps a request within what a cache takes as one value.
	repairBytes = 256 << 10
)

// Output is one of the pipeline's outputs that can be compared.
type Output interface {
	// Name is its place in the config.
	Name() string
	// Open returns nil if none of the table's messages get there.
	Open(ctx context.Context, owner link.Owner, table change.Table) (Copy, error)
}

// Copy is a table's copy, seen from the input.
type Copy interface {
	replica.Copy
	// Expect visits what the messages would do to the copy, once they have been through the
	// processors. An effect's Message is the index of the one that it comes from, or -1 if that is unknown.
	Expect(ctx context.Context, messages []format.Message, visit func(replica.Effect) error) error
}

// Options say what to compare, and how.
type Options struct {
	// Tables is empty for all.
	Tables []string
	// Ignore names columns, alone or behind their table.
	Ignore []string
	// Values puts the values that differ into the report.
	Values bool
	Repair bool
	// Wait bounds each wait for capture, for the reader and for a writer's lock.
	Wait time.Duration
	// Progress is called often. Report is called as each table is done.
	Progress func(Progress)
	Report   func(Result) error
}

// Progress is what is being done. Total is 0 during a wait.
type Progress struct {
	Table, Stage string
	Done, Total  int64
}

// session is one run of the command.
type session struct {
	in      admin.Inspector
	options Options
	client  *sqlserver.Client
	sight   admin.Sight
	limiter *rate.Limiter
	// ignored has those of Options.Ignore that have named a column.
	ignored map[string]bool
}

// Run reports on each table in each output. It returns warnings about the options, and an error if it could not get to every table.
func Run(ctx context.Context, in admin.Inspector, outputs []Output, options Options) (warnings []string, err error) {
	ctx, hangUp := context.WithCancel(ctx)
	s := &session{in: in, options: options, client: in.Server.Client(ctx, in.Policy.Connections), limiter: newLimiter(in.SnapshotRate), ignored: map[string]bool{}}
	defer s.client.Close()
	defer hangUp()
	if s.sight, err = in.Look(ctx, s.client); err != nil {
		return nil, err
	}
	tables, err := s.choose()
	if err != nil {
		return nil, err
	}
	for _, table := range tables {
		for _, output := range outputs {
			if err := s.report(ctx, table, output); err != nil {
				return nil, err
			}
		}
	}
	for _, name := range options.Ignore {
		if !s.ignored[name] {
			warnings = append(warnings, fmt.Sprintf("--ignore-column %q names no column outside a key.", name))
		}
	}
	if len(options.Tables) == 0 && len(s.sight.Plan.Missing) > 0 {
		return warnings, stop.Faultf("%s", s.sight.Plan.Missing[0])
	}
	return warnings, nil
}

func (s *session) choose() (tables []link.Table, err error) {
	selection := s.sight.Facts.Selection
	chosen, err := selection.Choose(s.options.Tables)
	if err != nil {
		return nil, err
	}
	for i, instances := range selection.Tables {
		if chosen[i] {
			tables = append(tables, link.Table{Schema: instances[0].Schema, Name: instances[0].Table})
		}
	}
	slices.SortFunc(tables, func(a, b link.Table) int { return strings.Compare(nameOf(a), nameOf(b)) })
	return tables, nil
}

func nameOf(table link.Table) string { return table.Schema + "." + table.Name }

func (s *session) isReading(ctx context.Context) (bool, error) {
	return s.client.IsLocked(ctx, lease.LockName(s.sight.Owner.Checkpoint))
}

// ignores reports whether --ignore-column names a column, by any of its names and in any case.
func (s *session) ignores(table link.Table, column replica.Column) (ignored bool) {
	names := []string{column.Name, column.Given}
	if column.Source != nil {
		names = append(names, column.Source.Name)
	}
	for _, given := range s.options.Ignore {
		for _, prefix := range []string{"", table.Name + ".", nameOf(table) + "."} {
			if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(given, prefix+name) }) {
				s.ignored[given], ignored = true, true
			}
		}
	}
	return ignored
}

// report compares one table in one output, and repairs it if that is asked for.
func (s *session) report(ctx context.Context, table link.Table, output Output) error {
	var found findings
	defer found.reset()
	result := s.compare(ctx, table, output, &found)
	if ctx.Err() != nil || result.Outcome == "" {
		return ctx.Err()
	}
	if s.options.Repair && result.Outcome == Differs {
		s.repair(ctx, table, output, &result)
	}
	return s.options.Report(result)
}

// errDisturbed tells that the reader did more than send changes while the copy was read.
var errDisturbed = errors.New("the table is being reloaded, repaired or reset")

func isPassing(err error) bool {
	passing := []error{errDisturbed, replica.ErrAltered, sqlserver.ErrSchemaChanged, window.ErrMoved}
	return sqlserver.IsUnavailable(err) || slices.ContainsFunc(passing, func(each error) bool { return errors.Is(err, each) })
}

// compare gives no Outcome if the table does not reach the output.
func (s *session) compare(ctx context.Context, table link.Table, output Output, found *findings) Result {
	result, err := s.compareOnce(ctx, table, output, found)
	for attempt := 1; attempt < attempts && isPassing(err); attempt++ {
		if err = retry.Sleep(ctx, time.Duration(attempt-1)*time.Second); err != nil {
			break
		}
		var sight admin.Sight
		if sight, err = s.in.Look(ctx, s.client); err == nil {
			s.sight = sight
			result, err = s.compareOnce(ctx, table, output, found)
		}
	}
	switch {
	case errors.Is(err, replica.ErrNotKept):
		result = Result{Outcome: Skipped, Notes: []string{err.Error()}}
	case err != nil:
		result = Result{Outcome: Unknown, Notes: []string{strings.TrimPrefix(err.Error(), nameOf(table)+": ")}}
	}
	result.Table, result.Output = nameOf(table), output.Name()
	return result
}

func (s *session) compareOnce(ctx context.Context, table link.Table, output Output, found *findings) (Result, error) {
	found.reset()
	plan := &s.sight.Plan
	i := slices.IndexFunc(plan.Tables, func(t resume.Table) bool { return selector.IdentityOf(t.Instance).Table() == table })
	if i < 0 {
		return Result{}, errors.New(resume.WaitingForCapture)
	}
	c, err := s.newComparison(ctx, &plan.Tables[i], output)
	if c == nil || err != nil {
		return Result{}, err
	}
	defer c.close()
	return c.run(ctx, found)
}

// repair has the reader send the rows that differ again, and compares the table anew.
func (s *session) repair(ctx context.Context, table link.Table, output Output, result *Result) {
	var left findings
	defer left.reset()
	last := *result
	for range repairRounds {
		if err := s.send(ctx, table, last.found); err != nil {
			result.Notes = append(result.Notes, err.Error())
			return
		}
		wrong := last.Wrong()
		last = s.compare(ctx, table, output, &left)
		result.Remaining = &last.Counts
		if last.Outcome != Differs || last.Wrong() >= wrong {
			break
		}
	}
	switch {
	case last.Outcome == Equal:
		result.Outcome, result.AsOf, result.Notes = Repaired, last.AsOf, last.Notes
	case last.Outcome == Differs && left.deleteErr != nil:
		result.Notes = append(last.Notes, fmt.Sprintf("The extra rows are left, since the pipeline would fail on a delete that has only its key: %v. "+
			"Have the mapping allow for that, or let the reload command sweep them away.", left.deleteErr))
	case last.Outcome == Differs:
		result.Notes = append(last.Notes, "Sending the rows again has not mended them all. A row that a mapping masks or filters out cannot be deleted by its key: "+
			"the reload command sweeps those away. If a mapping gives another value each time, name its column with --ignore-column.")
	default:
		result.Outcome, result.Remaining = Unknown, nil
		result.Notes = append([]string{"The rows were sent again, but could not be checked."}, last.Notes...)
	}
}

func (s *session) send(ctx context.Context, table link.Table, found *findings) error {
	var names []string
	var bytes int
	progress := Progress{Table: nameOf(table), Stage: "repairing", Total: found.counts.Wrong()}
	flush := func() error {
		s.options.Progress(progress)
		err := s.in.Repair(ctx, table, names)
		names, bytes = names[:0], 0
		return err
	}
	mayDelete := found.deleteErr == nil
	err := found.each(func(_ rowID, f finding) error {
		if f.Kind == Undecided || f.Kind == Extra && !mayDelete {
			return nil
		}
		if len(names)+len(f.Names) > admin.MaxRepairRows || bytes > repairBytes {
			if err := flush(); err != nil {
				return err
			}
		}
		for _, name := range f.Names {
			names, bytes = append(names, name), bytes+len(name)
		}
		progress.Done++
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}
