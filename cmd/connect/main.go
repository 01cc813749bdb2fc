// Command connect is Benthos with the mssql_cdc input.
//
// `connect run` exits with 3 if changes may be lost, and with 1 on any other fault.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/command"
)

// shutdownTime bounds the shutdown after a stop, which a stuck output could hold up for ever.
const shutdownTime = 5 * time.Second

func main() { os.Exit(run()) }

func run() int {
	paceCollector()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	// The CLI's own exit codes include 3, for an unknown help topic. Here that would mean lost changes.
	cli.OsExiter = func(code int) { os.Exit(min(code, command.ExitFault)) }

	hooks := &command.Hooks{}
	stops := make(chan mssqlcdc.Stop, 1)
	exited := make(chan int, 1)
	go func() {
		code, err := service.RunCLIToCode(ctx,
			service.CLIOptSetBinaryName("connect"),
			service.CLIOptSetProductName("connect"),
			service.CLIOptSetVersion(buildVersion(), ""),
			service.CLIOptSetMainSchemaFrom(configSchema),
			service.CLIOptAddCommand(command.New()),
			service.CLIOptCustomRunFlags(nil, func(c *cli.Context) error {
				reportStops(c, stops)
				hooks.OnCommand(c)
				return nil
			}),
			service.CLIOptSetEnvVarLookup(hooks.LookUp),
			service.CLIOptOnConfigParse(hooks.OnConfig),
			service.CLIOptOnStreamStart(hooks.OnStart),
		)
		if err := errors.Join(err, hooks.AfterCommand()); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = command.ExitFault
		}
		exited <- code
	}()

	select {
	case code := <-exited:
		return code
	case stop := <-stops:
		cancel()
		select {
		case <-exited:
		case <-time.After(shutdownTime):
		}
		fmt.Fprintln(os.Stderr, stop.Reason)
		if stop.PossibleLoss {
			return command.ExitPossibleLoss
		}
		return command.ExitFault
	}
}

func reportStops(c *cli.Context, stops chan<- mssqlcdc.Stop) {
	// In streams mode one pipeline's stop must not end the others.
	if c.Command.Name == "streams" {
		return
	}
	mssqlcdc.OnStop(func(stop mssqlcdc.Stop) {
		select {
		case stops <- stop:
		default:
		}
	})
}

// configSchema moves the HTTP server to loopback, since by default it asks for no password.
func configSchema() *service.ConfigSchema {
	schema := service.GlobalEnvironment().FullConfigSchema(buildVersion(), "")
	schema.SetFieldDefault("127.0.0.1:4195", "http", "address")
	return schema
}
