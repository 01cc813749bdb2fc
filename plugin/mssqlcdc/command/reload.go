package command

import (
	"errors"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

func reloadFlags() []cli.Flag {
	return []cli.Flag{
		&cli.GenericFlag{Name: "table", Value: new(names), Usage: "a table or capture instance to send again, given once for each; * stands for any text"},
		&cli.StringFlag{Name: "where", Usage: "a T-SQL condition, to send only the rows that meet it"},
	}
}

func reload(c *cli.Context, path string) error {
	tables, where := *c.Generic("table").(*names), strings.TrimSpace(c.String("where"))
	switch {
	case len(tables) == 0:
		return errors.New("name the table to send again with --table, or all of them with --table '*'")
	case c.IsSet("where") && where == "":
		return errors.New("--where is empty. Give a condition, or leave it out to send every row")
	}
	p, err := openPipeline(c, path)
	if err != nil {
		return err
	}
	defer p.release(c.Context)
	if p.NoCache != nil {
		return p.NoCache
	}
	result, err := p.Reload(c.Context, tables, where)
	if err != nil {
		return err
	}
	return show(c, result, func(w io.Writer) {
		for _, table := range result.Tables {
			row(w, table+" will be sent again.")
		}
		if result.Running {
			row(w, "The reader is running, and starts on it now. The status command shows the progress.")
		} else {
			row(w, "No reader is running. The next one starts on it.")
		}
	})
}
