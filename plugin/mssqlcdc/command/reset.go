package command

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

func resetFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "to", Usage: "earliest, latest, snapshot, an LSN or a time with its zone"},
		&cli.GenericFlag{Name: "table", Value: new(names), Usage: "a table or capture instance to move, given once for each; by default, all"},
		&cli.BoolFlag{Name: "yes", Usage: "do it; without this, only show what would happen"},
	}
}

// names gathers a repeated flag. The CLI's own lists would cut a name at a comma.
type names []string

func (n *names) Set(name string) error {
	*n = append(*n, name)
	return nil
}

func (n *names) String() string { return strings.Join(*n, " ") }

func reset(c *cli.Context, path string) error {
	to, err := timeline.ParseBound(c.String("to"), "earliest", "latest", "snapshot")
	if err != nil {
		return fmt.Errorf("--to: %w", err)
	}
	p, err := openPipeline(c, path)
	if err != nil {
		return err
	}
	defer p.release(c.Context)
	if p.NoCache != nil {
		return p.NoCache
	}
	result := struct {
		Applied bool         `json:"applied"`
		Moves   []admin.Move `json:"tables"`
	}{Applied: c.Bool("yes")}
	if result.Moves, err = p.Reset(c.Context, to, *c.Generic("table").(*names), result.Applied); err != nil {
		return err
	}

	if err := show(c, result, func(w io.Writer) {
		row(w, "TABLE", "EFFECT", "FROM", "TO")
		for _, move := range result.Moves {
			row(w, move.Table, effectOf(move), pointOr(move.From, "no checkpoint"), move.To.String())
		}
		if result.Applied {
			row(w)
			row(w, "The checkpoint is moved.")
		}
	}); err != nil || result.Applied {
		return err
	}
	return errors.New("Nothing was changed. Add --yes to do this.")
}

func effectOf(move admin.Move) string {
	var effects []string
	if move.PassesGap {
		effects = append(effects, "gives up the lost changes")
	}
	if move.Skipped > 0 {
		effects = append(effects, "skips "+counted(move.Skipped, "change"))
	}
	if move.Repeated > 0 {
		effects = append(effects, "repeats "+counted(move.Repeated, "change"))
	}
	if move.Reloads {
		effects = append(effects, "reloads about "+counted(move.Rows, "row"))
	}
	if effects == nil {
		return "skips and repeats nothing"
	}
	return strings.Join(effects, ", ")
}

func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}
