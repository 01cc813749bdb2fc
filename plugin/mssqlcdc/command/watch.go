package command

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
)

const (
	watchInterval = 2 * time.Second
	// clearScreen also puts the cursor at the top.
	clearScreen = "\x1b[H\x1b[2J"
)

var watchFlag = &cli.BoolFlag{Name: "watch", Usage: "show it again and again, with rates, until interrupted"}

// watchStatus goes on past an error after the first, since an outage is when people watch.
func watchStatus(c *cli.Context, p *pipeline, destinations []link.Destination) error {
	ctx, release := signal.NotifyContext(c.Context, os.Interrupt, syscall.SIGTERM)
	defer release()
	var earlier admin.Status
	for first := true; ; first = false {
		began := time.Now()
		found, err := p.StatusAfter(ctx, earlier, destinations...)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && first:
			return err
		case err != nil:
			fmt.Fprintln(c.App.ErrWriter, err)
		default:
			earlier = found
			if err := printFrame(c, p, found); err != nil {
				return err
			}
		}
		// Counting what waits takes a scan, which must not keep the server busy.
		_ = retry.Sleep(ctx, max(watchInterval, 4*time.Since(began))) // the next round sees the end of ctx
	}
}

func printFrame(c *cli.Context, p *pipeline, found admin.Status) error {
	if c.Bool("json") {
		return json.NewEncoder(c.App.Writer).Encode(found)
	}
	var frame bytes.Buffer
	if file, ok := c.App.Writer.(*os.File); ok && isatty.IsTerminal(file.Fd()) {
		frame.WriteString(clearScreen)
	}
	aligned := newAligned(&frame)
	row(aligned, found.Database+" at "+found.At.UTC().Format(time.DateTime)+" UTC")
	printStatus(aligned, p, found, true)
	row(aligned)
	if err := aligned.Flush(); err != nil {
		return err
	}
	_, err := frame.WriteTo(c.App.Writer)
	return err
}
