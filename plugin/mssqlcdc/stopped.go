package mssqlcdc

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// Stop is the end of an input that cannot go on.
type Stop struct {
	// Reason is one line with the cause and the remedy.
	Reason string
	// PossibleLoss tells that changes may be missing, as opposed to a fault of the set-up.
	PossibleLoss bool
}

var stopHandler atomic.Pointer[func(Stop)]

// OnStop has handle called when any mssql_cdc input of this process stops for
// good. Benthos gives an input no way to end the process with a failure, so a
// main function that wants one calls this before it starts the pipeline.
//
// Without a handler, a stopped input stays disconnected and logs its reason once a minute.
func OnStop(handle func(Stop)) { stopHandler.Store(&handle) }

// reportStop calls the handler if err is a stop.
func reportStop(err error) {
	stopped, isStop := errors.AsType[*stop.Error](err)
	if handle := stopHandler.Load(); isStop && handle != nil {
		(*handle)(Stop(*stopped))
	}
}

// stayDisconnected is the outcome of Connect for an input that has ended, with or without a failure.
func stayDisconnected(ctx context.Context, failure error) error {
	if failure == nil {
		return nil
	}
	if stopHandler.Load() != nil {
		<-ctx.Done() // the handler has the reason, and ends the process
	}
	return service.NewErrBackOff(failure, reminderInterval)
}

// endOfInput is the error of ReadBatch for such an input.
func endOfInput(failure error) error {
	if failure != nil {
		// ErrEndOfInput would pass for success.
		return service.ErrNotConnected
	}
	return service.ErrEndOfInput
}
