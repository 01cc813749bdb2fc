// Package command has the mssql-cdc subcommands. Add them to a Benthos CLI with
//
//	service.CLIOptAddCommand(command.New())
package command

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// The exit codes of the commands, and of a pipeline that has stopped.
const (
	ExitFault        = 1
	ExitPossibleLoss = 3
)

// New returns the mssql-cdc command.
func New() *cli.Command {
	return &cli.Command{
		Name:  "mssql-cdc",
		Usage: "Set up, watch and recover a SQL Server CDC pipeline",
		// Without this, the CLI answers a mistyped subcommand with its own exit code 3.
		Action: func(c *cli.Context) error {
			if !c.Args().Present() {
				return cli.ShowSubcommandHelp(c)
			}
			var known []string
			for _, each := range c.Command.VisibleCommands() {
				known = append(known, each.Name)
			}
			return cli.Exit("mssql-cdc has no such command. Choose one of: "+strings.Join(known, ", "), ExitFault)
		},
		Subcommands: []*cli.Command{
			subcommand("init", "<connection string>", "Print a pipeline for a database's tables", initialize, initFlags()...),
			subcommand("setup", "<pipeline file>", "Print the T-SQL that enables CDC and makes the pipeline's login", setup, append(setupFlags(), configFlags...)...),
			subcommand("check", "<pipeline file>", "Try every prerequisite, and say how to mend those that fail", check, configFlags...),
			subcommand("status", "<pipeline file or connection string>", "Show each table's window and checkpoint", status, append(configFlags, zoneFlag, watchFlag)...),
			subcommand("changes", "<pipeline file or connection string>", "Print a table's changes between two times or LSNs", changes, append(changesFlags(), configFlags...)...),
			subcommand("verify", "<pipeline file>", "Compare the copies with the source while changes flow", verifyCopies, append(verifyFlags(), configFlags...)...),
			subcommand("reload", "<pipeline file>", "Send a table, or some of its rows, again", reload, append(reloadFlags(), configFlags...)...),
			subcommand("reset", "<pipeline file>", "Move the checkpoint", reset, append(resetFlags(), configFlags...)...),
		},
	}
}

// action runs with the command's one argument.
type action func(c *cli.Context, argument string) error

func subcommand(name, argument, usage string, run action, flags ...cli.Flag) *cli.Command {
	return &cli.Command{
		Name:      name,
		Usage:     usage,
		ArgsUsage: argument,
		Flags:     append([]cli.Flag{&cli.BoolFlag{Name: "json", Usage: "print JSON"}, databaseFlag}, flags...),
		Action: func(c *cli.Context) error {
			if first, next := c.Args().First(), c.Args().Get(1); !strings.HasPrefix(first, "-") && strings.HasPrefix(next, "-") {
				// The CLI stops looking for flags at the argument, and people put them behind it too.
				parent := c.Lineage()[1]
				typed := parent.Args().Slice()
				again := cli.NewContext(c.App, nil, parent)
				again.Command = c.Command
				return c.Command.Run(again, slices.Concat(typed[:len(typed)-c.NArg()], c.Args().Tail(), []string{first})...)
			}
			if c.NArg() != 1 {
				return cli.Exit(fmt.Sprintf("mssql-cdc %s takes one %s, in quotes if it has spaces or ; & ?", name, argument), ExitFault)
			}
			err := eachDatabase(c, c.Args().First(), run)
			if err == nil {
				return nil
			}
			if stopped, ok := errors.AsType[*stop.Error](err); ok && stopped.PossibleLoss {
				// Not through the CLI: that also exits 3 for an unknown help topic, so main turns its codes into ExitFault.
				fmt.Fprintln(c.App.ErrWriter, err)
				os.Exit(ExitPossibleLoss)
			}
			return cli.Exit(err, ExitFault)
		},
	}
}
