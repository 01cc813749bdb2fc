package command

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-isatty"
	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin/verify"
)

// verifyReport prints each table's result as it comes, since all the differences may not fit into memory.
type verifyReport struct {
	// out keeps its first error for Flush.
	out                  *bufio.Writer
	asJSON, namesOutputs bool
	// limit is 0 for none.
	limit    int
	tables   int
	outcomes map[verify.Outcome]int64
}

func newVerifyReport(c *cli.Context, namesOutputs bool) *verifyReport {
	r := &verifyReport{out: bufio.NewWriter(c.App.Writer), asJSON: c.Bool("json"), namesOutputs: namesOutputs, limit: c.Int("limit"), outcomes: map[verify.Outcome]int64{}}
	if r.asJSON && !c.IsSet("limit") {
		r.limit = 0
	}
	return r
}

var errListed = errors.New("enough rows are listed")

// list visits the differences up to the limit, and reports whether there are more.
func (r *verifyReport) list(result verify.Result, visit func(i int, difference verify.Difference)) (more bool, err error) {
	listed := 0
	err = result.Differences(func(difference verify.Difference) error {
		if listed == r.limit && r.limit > 0 {
			return errListed
		}
		visit(listed, difference)
		listed++
		return nil
	})
	if errors.Is(err, errListed) {
		return true, nil
	}
	return false, err
}

func (r *verifyReport) add(result verify.Result) error {
	write := r.writeText
	if r.asJSON {
		write = r.writeJSON
	}
	err := write(result)
	r.tables++
	r.outcomes[result.Outcome]++
	return errors.Join(err, r.out.Flush())
}

func compactJSON[T any](value T) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // strings, numbers and JSON that has been parsed cannot fail
	return bytes.TrimSpace(text.Bytes())
}

// comma goes ahead of each element of a list but the first.
func comma(i int) string { return strings.Repeat(",", min(i, 1)) }

func (r *verifyReport) writeJSON(result verify.Result) error {
	if r.tables == 0 {
		fmt.Fprint(r.out, `{"tables":[`)
	}
	fmt.Fprintf(r.out, "%s\n  %s,\"differences\":[", comma(r.tables), bytes.TrimSuffix(compactJSON(result), []byte("}")))
	_, err := r.list(result, func(i int, difference verify.Difference) {
		fmt.Fprintf(r.out, "%s\n    %s", comma(i), compactJSON(difference))
	})
	fmt.Fprint(r.out, "]}")
	return err
}

// finish takes whether the command has failed to get to every table.
func (r *verifyReport) finish(failed bool) error {
	if !r.asJSON || failed && r.tables == 0 {
		return nil
	}
	if r.tables == 0 {
		fmt.Fprint(r.out, `{"tables":[`)
	}
	outcome := verify.Equal
	switch {
	case r.outcomes[verify.Differs] > 0:
		outcome = verify.Differs
	case failed, r.outcomes[verify.Unknown] > 0, r.outcomes[verify.Equal]+r.outcomes[verify.Repaired] == 0:
		outcome = verify.Unknown
	case r.outcomes[verify.Repaired] > 0:
		outcome = verify.Repaired
	}
	fmt.Fprintf(r.out, "\n],\"outcome\":%q}\n", outcome)
	return r.out.Flush()
}

func (r *verifyReport) writeText(result verify.Result) error {
	name := result.Table
	if r.namesOutputs {
		name += " in " + result.Output
	}
	line := func(format string, args ...any) { fmt.Fprintln(r.out, printable(fmt.Sprintf(format, args...))) }
	line("%s: %s", name, summaryOf(result))
	more, err := r.list(result, func(_ int, difference verify.Difference) {
		line("  %-9s  %s", difference.Kind, describeDifference(difference))
		for _, values := range difference.Values {
			line("    %s: %s in the source, %s in the copy", values.Column, showValue(values.Source), showValue(values.Copy))
		}
	})
	if more {
		line("  and %s more. --limit 0 lists them all.", humanize.Comma(result.Wrong()+result.Undecided-int64(r.limit)))
	}
	for _, note := range result.Notes {
		line("  %s", note)
	}
	return err
}

func summaryOf(result verify.Result) string {
	words := map[verify.Outcome]string{verify.Differs: "differs", verify.Unknown: "cannot tell"}[result.Outcome]
	if words == "" {
		words = string(result.Outcome)
	}
	if result.AsOf == "" {
		return words
	}
	words += ", " + counted(result.Rows, "row") + " compared" + describeCounts(result.Counts)
	if result.Remaining != nil && result.Outcome != verify.Repaired {
		words += "; after the repair" + describeCounts(*result.Remaining)
	}
	return words
}

func describeCounts(counts verify.Counts) (words string) {
	kinds := []verify.Kind{verify.Missing, verify.Extra, verify.Different, verify.Undecided}
	for i, count := range []int64{counts.Missing, counts.Extra, counts.Different, counts.Undecided} {
		if count > 0 {
			words += fmt.Sprintf(", %s %s", humanize.Comma(count), kinds[i])
		}
	}
	return words
}

func describeDifference(difference verify.Difference) string {
	words := string(difference.Key)
	if words == "" {
		words = "row " + difference.Row
	}
	if copies := difference.Copies; copies != nil {
		words += fmt.Sprintf("  %d in the source, %d in the copy", copies.Source, copies.Copy)
	}
	if len(difference.Columns) > 0 {
		words += "  in " + strings.Join(difference.Columns, ", ")
	}
	return words
}

func showValue(text *string) string {
	if text == nil {
		return "NULL"
	}
	return strconv.Quote(*text)
}

const (
	barWidth    = 24
	barInterval = 100 * time.Millisecond
	// quietWait is how long a wait may last before it is mentioned where there is no terminal.
	quietWait = 3 * time.Second
)

// progressBar keeps one line of a terminal up to date. Anywhere else it says only what a long wait is for.
type progressBar struct {
	out        io.Writer
	isTerminal bool
	// stage is the current one, since is when it began, and drawn when the line was last written.
	stage        string
	since, drawn time.Time
	mentioned    bool
}

func newProgressBar(out io.Writer) *progressBar {
	file, isFile := out.(*os.File)
	return &progressBar{out: out, isTerminal: isFile && isatty.IsTerminal(file.Fd())}
}

func (b *progressBar) show(progress verify.Progress) {
	stage := printable(progress.Table + ": " + progress.Stage)
	if stage != b.stage {
		b.stage, b.since, b.mentioned = stage, time.Now(), false
	}
	if progress.Total == 0 && !b.mentioned && time.Since(b.since) > quietWait {
		b.clear()
		fmt.Fprintln(b.out, stage+".")
		b.mentioned = true
	}
	if !b.isTerminal || time.Since(b.drawn) < barInterval {
		return
	}
	b.drawn = time.Now()
	if progress.Total == 0 {
		// A line that wraps could not be written over.
		stage, _, _ = strings.Cut(stage, ", to ")
		fmt.Fprintf(b.out, "\r\x1b[K%.70s (%s)", stage, time.Since(b.since).Round(time.Second))
		return
	}
	done := min(progress.Done, progress.Total)
	filled := int(barWidth * done / progress.Total)
	fmt.Fprintf(b.out, "\r\x1b[K[%s%s] %3d%% %.45s", strings.Repeat("#", filled), strings.Repeat("-", barWidth-filled), 100*done/progress.Total, stage)
}

func (b *progressBar) clear() {
	if !b.drawn.IsZero() {
		fmt.Fprint(b.out, "\r\x1b[K")
		b.drawn = time.Time{}
	}
}
