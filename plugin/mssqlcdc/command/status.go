package command

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

func status(c *cli.Context, argument string) error {
	p, err := openEither(c, argument)
	if err != nil {
		return err
	}
	defer p.release(c.Context)
	if p.NoCache != nil {
		return p.NoCache
	}
	destinations, err := p.openDestinations()
	if err != nil {
		return err
	}
	if c.Bool(watchFlag.Name) {
		return watchStatus(c, p, destinations)
	}
	found, err := p.Status(c.Context, destinations...)
	if err != nil {
		return err
	}

	if err := show(c, found, func(w io.Writer) { printStatus(w, p, found, false) }); err != nil {
		return err
	}
	if slices.ContainsFunc(found.Tables, func(table admin.TableStatus) bool { return table.Progress != nil && table.Gap }) {
		return stop.Lossf("Changes may be lost. To reload a table: mssql-cdc reset --to snapshot --table <table> <pipeline file>")
	}
	switch {
	case found.Blocked == nil && len(found.Unreached) > 0:
		return errors.New("A destination could not be asked, so it may hold less than this shows.")
	case found.Blocked == nil:
		return nil
	case found.Blocked.Final:
		return errors.New("The last run ended because delivery was blocked. Mend the cause, and start it again.")
	}
	return fmt.Errorf("Delivery has been blocked since %s. It goes on once the cause is mended.", found.Blocked.Since.UTC().Format(time.RFC3339))
}

// printStatus leaves the windows out of a live view of a pipeline, which has to fit a screen.
func printStatus(w io.Writer, p *pipeline, found admin.Status, live bool) {
	if p.Store != nil {
		printReader(w, *found.Reader)
		printProgress(w, found, live)
	}
	if p.Store == nil || !live {
		printWindows(w, found)
	}
	printProblems(w, found)
}

func printReader(w io.Writer, reader admin.ReaderStatus) {
	where := fmt.Sprintf("on %s as process %d, since %s UTC", reader.Host, reader.Process, reader.Since.UTC().Format(time.DateTime))
	switch {
	case reader.Alive && reader.Since.IsZero():
		row(w, "A reader is running.")
	case reader.Alive:
		row(w, "A reader is running "+where+".")
	case reader.Since.IsZero():
		row(w, "No reader is running.")
	default:
		row(w, "No reader is running. The last one ran "+where+".")
	}
	if reader.LastError != "" {
		row(w, fmt.Sprintf("Its last error, at %s UTC: %s", reader.LastErrorAt.UTC().Format(time.DateTime), reader.LastError))
	}
	row(w)
}

func printProgress(w io.Writer, found admin.Status, live bool) {
	last := "CHECKPOINT"
	if live {
		last = "ROWS/S"
	}
	row(w, "TABLE", "STATE", "OLDEST KEPT … NEWEST", "LAG", "WAITING", "EXPIRES IN", last)
	for _, table := range found.Tables {
		switch {
		case table.Progress == nil:
			row(w, table.Table, "not started", "-", "-", "-", "-", "-")
		case table.Problem != "":
			row(w, table.Table, stateOf(table, found), bar(table), "-", "-", "-", lastCell(table, live))
		default:
			row(w, table.Table, stateOf(table, found), bar(table), seconds(table.LagSeconds), humanize.Comma(table.Waiting), seconds(table.SecondsLeft), lastCell(table, live))
		}
	}
	row(w)
}

func lastCell(table admin.TableStatus, live bool) string {
	switch {
	case !live:
		return table.Checkpoint.String()
	case table.Rate == nil:
		return "-"
	}
	return humanize.CommafWithDigits(*table.Rate, 1)
}

func stateOf(table admin.TableStatus, all admin.Status) string {
	switch snapshot := table.SnapshotRows; {
	case table.Gap:
		return "GAP (" + table.Verdict + ")"
	case table.Problem != "":
		return strings.ReplaceAll(table.Verdict, "_", " ")
	case isBlocked(table, all):
		return "BLOCKED"
	case snapshot != nil:
		return fmt.Sprintf("snapshot %d%% (%s rows)", 100*snapshot.Rows/max(snapshot.Total, snapshot.Rows+1), humanize.Comma(snapshot.Rows))
	case table.Waiting > 0:
		return "behind"
	case table.Reloads > 0:
		return "reload waiting"
	}
	return "caught up"
}

// isBlocked reports whether a table is at fault or, if no single one is, whether it has anything to deliver.
func isBlocked(table admin.TableStatus, all admin.Status) bool {
	switch {
	case all.Blocked == nil:
		return false
	case all.Blocked.Table != "":
		return all.Blocked.Table == table.Table
	}
	return table.Waiting > 0 || table.SnapshotRows != nil
}

// bar draws the window by time, with a mark where the checkpoint is. That can be outside it.
func bar(table admin.TableStatus) string {
	const width = 20
	at, low, high := table.Checkpoint, table.Min, table.Max
	switch {
	case table.Gap && at.LSN.Less(low.LSN):
		return "X[" + strings.Repeat("-", width) + "]"
	case table.Problem != "":
		return " [" + strings.Repeat("-", width) + "]X"
	}
	done := width - 1
	if span := high.Time.Sub(low.Time); at.LSN.Less(high.LSN) {
		done = 0
		if span > 0 {
			done = max(0, min(int(float64(width-1)*at.Time.Sub(low.Time).Seconds()/span.Seconds()), width-2))
		}
	}
	return " [" + strings.Repeat("=", done) + "|" + strings.Repeat("-", width-1-done) + "]"
}

func seconds(n int64) string {
	if n > 3600 {
		return strings.TrimSuffix((time.Duration(n) * time.Second).Truncate(time.Minute).String(), "0s")
	}
	return (time.Duration(max(n, 0)) * time.Second).String()
}

func printWindows(w io.Writer, found admin.Status) {
	row(w, "TABLE", "CAPTURE INSTANCE", "OLDEST KEPT", "NEWEST")
	for _, table := range found.Tables {
		row(w, table.Table, table.Instance, table.Min.String(), pointOr(table.Max, "nothing captured yet"))
	}
}

func printProblems(w io.Writer, found admin.Status) {
	problems := slices.Concat(found.Problems, found.Unreached)
	if found.Blocked != nil {
		problems = append(problems, found.Blocked.Reason)
	}
	for _, table := range found.Tables {
		if len(table.NotCaptured) > 0 {
			problems = append(problems, fmt.Sprintf("%s: CDC does not record the columns %s.", table.Table, strings.Join(table.NotCaptured, ", ")))
		}
		if table.Progress != nil && table.Problem != "" {
			problems = append(problems, table.Problem)
		}
	}
	for _, problem := range problems {
		row(w)
		row(w, problem)
	}
}
