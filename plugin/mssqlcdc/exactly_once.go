package mssqlcdc

import (
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// useTransactor has each batch commit with its checkpoint, if the stream's output offers that.
func (in *input) useTransactor() error {
	transactor := link.TransactorOf(in.resources)
	if transactor == nil {
		return nil
	}
	if err := in.settings.checkExactlyOnce(); err != nil {
		return err
	}
	in.keeper.CommitThrough(transactor)
	in.exactlyOnce.Store(true)
	return nil
}

// CheckExactlyOnce returns what a run would refuse of the input's settings, if its output has exactly_once.
func (i *Inspection) CheckExactlyOnce() error { return i.settings.checkExactlyOnce() }

// checkExactlyOnce refuses the settings under which a batch's checkpoint does not say exactly what has been sent.
func (s settings) checkExactlyOnce() error {
	if s.maxInFlight > 1 {
		return stop.Faultf("exactly_once commits one batch after the other, so it needs %s: 1 in the input.", fieldMaxInFlight)
	}
	if s.reader.Policy.Read.Path == sqlserver.Net {
		return stop.Faultf("exactly_once cannot hold in the net modes, where a restart repeats the unfinished window. Set %s: all in the input.", fieldMode)
	}
	return nil
}
