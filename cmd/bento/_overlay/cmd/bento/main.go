// Command bento is Bento with the mssql_cdc input.
//
// It exits with 3 if changes may be lost, and with 1 if the input stops for another reason.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/warpstreamlabs/bento/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc"
)

func main() {
	// In streams mode one pipeline's stop must not end the others.
	if !slices.Contains(os.Args[1:], "streams") {
		mssqlcdc.OnStop(exit)
	}
	service.RunCLI(context.Background())
}

// exit does not wait for a shutdown, since Bento would end that with an exit code of its own.
// What was not acknowledged is sent again after a restart.
func exit(stop mssqlcdc.Stop) {
	fmt.Fprintln(os.Stderr, stop.Reason)
	if stop.PossibleLoss {
		os.Exit(3)
	}
	os.Exit(1)
}
