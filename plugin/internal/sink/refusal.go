package sink

import (
	"errors"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Error is a write that did not happen. It reads "dbo.Orders at <position>: <cause and remedy>".
type Error struct {
	link.Refusal
	cause error
}

// Refuse returns the error for what only a person can mend, such as a missing grant.
// The table is nil and the position empty unless one is at fault. The cause gives the remedy, and quotes no values.
func Refuse(table *change.Table, position string, cause error) *Error {
	refused := Fail(table, position, cause)
	refused.Lasting = true
	return refused
}

// Fail is Refuse for what may pass by itself, such as a restart of the destination.
func Fail(table *change.Table, position string, cause error) *Error {
	refusal := link.Refusal{Position: position, Reason: cause.Error()}
	if table != nil {
		refusal.Table = link.Table{Schema: table.Schema, Name: table.Name}
		// The errors of change.Parser name the table already.
		refusal.Reason = strings.TrimPrefix(refusal.Reason, table.String()+": ")
	}
	return &Error{Refusal: refusal, cause: cause}
}

func (e *Error) Error() string {
	if e.Table == (link.Table{}) {
		return e.Reason
	}
	where := e.Table.Schema + "." + e.Table.Name
	if e.Position != "" {
		where += " at " + e.Position
	}
	return where + ": " + e.Reason
}

func (e *Error) Unwrap() error { return e.cause }

// RefusalOf returns the refusal in an error. Any other error may pass by itself, and is no single table's.
func RefusalOf(err error) link.Refusal {
	if refused, ok := errors.AsType[*Error](err); ok {
		return refused.Refusal
	}
	return link.Refusal{Reason: err.Error()}
}

// RejectFrom rejects a message and all behind it, which keeps them in order. Those ahead of it must have been written.
func RejectFrom(batch service.MessageBatch, first int, cause error) error {
	rejection := service.NewBatchError(batch, &partialWrite{written: first, cause: cause})
	for i := first; i < len(batch); i++ {
		rejection = rejection.Failed(i, cause)
	}
	return rejection
}
