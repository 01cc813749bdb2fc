package command

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

var databaseFlag = &cli.StringFlag{Name: "database", Usage: "one of the input's databases, or several with *; by default, all"}

// manyDatabases is what opening a pipeline returns if the command is meant for more than one. eachDatabase then runs it for each.
type manyDatabases struct {
	names []string
	// missing explains the names in the config that the server lacks.
	missing []string
}

func (*manyDatabases) Error() string { return "choose a database with --database" }

// chosenDatabase is the key of the name of the database whose turn it is, in a command's context.
type chosenDatabase struct{}

// chooseDatabase turns a pipeline with `databases` into that of one database.
func (p *pipeline) chooseDatabase(c *cli.Context) error {
	wanted := strings.TrimSpace(c.String(databaseFlag.Name))
	if c.IsSet(databaseFlag.Name) && wanted == "" {
		return errors.New("--database is empty. Give a name, or '*' for all")
	}
	if name, chosen := c.Context.Value(chosenDatabase{}).(string); chosen {
		p.Inspection = p.In(name)
		return nil
	}
	if !p.HasDatabases() {
		if own := p.Server.DatabaseName(); wanted != "" && wanted != "*" && !strings.EqualFold(wanted, own) {
			return fmt.Errorf("--database: this input has no databases setting, and reads only the one in its connection_string (%q)", own)
		}
		return nil
	}

	names, missing, err := p.Databases(c.Context, wanted)
	switch {
	case err != nil:
		return err
	case len(names) == 0:
		return errors.New(strings.Join(missing, " "))
	case len(names) == 1 && wanted != "" && !strings.Contains(wanted, "*"):
		p.Inspection = p.In(names[0])
		return nil
	}
	return &manyDatabases{names, missing}
}

// firstDatabase returns the one whose tables stand for those of all.
func (p *pipeline) firstDatabase(ctx context.Context) (mssqlcdc.Inspection, error) {
	if !p.HasDatabases() {
		return p.Inspection, nil
	}
	names, missing, err := p.Databases(ctx, "")
	if len(names) == 0 {
		return mssqlcdc.Inspection{}, cmp.Or(err, errors.New(strings.Join(missing, " ")))
	}
	return p.In(names[0]), nil
}

// databaseResult is one database's part of a command's JSON.
type databaseResult struct {
	Database string `json:"database"`
	ExitCode int    `json:"exit_code"`
	Error    string `json:"error,omitempty"`
	// Result is what the command prints for this database alone.
	Result json.RawMessage `json:"result,omitempty"`
}

// eachDatabase runs a command, once for each database if it is meant for many. The worst outcome is that of the whole.
func eachDatabase(c *cli.Context, argument string, run action) error {
	err := run(c, argument)
	many, isMany := errors.AsType[*manyDatabases](err)
	switch {
	case !isMany:
		return err
	case c.Bool(watchFlag.Name):
		return errors.New("--watch shows one database. Choose it with --database")
	case c.Bool("yes") && !c.IsSet(databaseFlag.Name):
		return fmt.Errorf("Nothing was changed. Choose a database with --database, or all %d with --database '*'.", len(many.names))
	case slices.ContainsFunc([]string{c.String("from"), c.String("to")}, isLSN):
		return errors.New("an LSN belongs to one database. Choose it with --database")
	}

	// The lines of `changes` name their database, and there may be too many to hold.
	gathers := c.Bool("json") && c.Command.Name != "changes"
	ctx, out := c.Context, c.App.Writer
	var results []databaseResult
	for _, name := range many.names {
		var printed bytes.Buffer
		switch {
		case gathers:
			c.App.Writer = &printed
		case !c.Bool("json"):
			row(out, "-- Database "+name)
		}
		c.Context = context.WithValue(ctx, chosenDatabase{}, name)
		err := run(c, argument)
		c.Context, c.App.Writer = ctx, out
		results = append(results, resultOf(name, printed.Bytes(), err))
		if !c.Bool("json") {
			row(out)
		}
	}
	switch {
	case gathers:
		err = show(c, results, nil)
	case !c.Bool("json"):
		err = show(c, results, func(w io.Writer) { printSummary(w, results) })
	default:
		err = nil
	}
	return cmp.Or(worstOf(results, many.missing), err)
}

func isLSN(bound string) bool {
	parsed, err := timeline.ParseBound(bound)
	return err == nil && !parsed.LSN.IsZero()
}

func resultOf(name string, printed []byte, err error) databaseResult {
	result := databaseResult{Database: name}
	if json.Valid(printed) {
		result.Result = printed
	}
	if err != nil {
		result.ExitCode, result.Error = ExitFault, err.Error()
	}
	if stop.IsLoss(err) {
		result.ExitCode = ExitPossibleLoss
	}
	return result
}

func printSummary(w io.Writer, results []databaseResult) {
	passed := 0
	for _, result := range results {
		if result.ExitCode == 0 {
			passed++
		}
	}
	row(w, fmt.Sprintf("-- No fault in %d of %s.", passed, counted(int64(len(results)), "database")))
}

func worstOf(results []databaseResult, missing []string) error {
	lines, worst := slices.Clone(missing), 0
	for _, result := range results {
		if result.ExitCode != 0 {
			lines, worst = append(lines, printable("Database "+result.Database+": "+result.Error)), max(worst, result.ExitCode)
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return &stop.Error{Reason: strings.Join(lines, "\n"), PossibleLoss: worst == ExitPossibleLoss}
}
