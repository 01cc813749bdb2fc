package mssqlcdc

import "sync/atomic"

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
