// Package replica is how the verify command reads a destination's copy of a table.
//
// The command asks what the copy should hold for each of the source's rows and changes, and then scans
// one state of the copy, in any order. It never looks a row up by its key. It is apart from package sink
// so that the comparing needs nothing of Benthos.
package replica

import (
	"context"
	"errors"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

var (
	// ErrNotKept tells that the output keeps no current rows of the table, as in a history.
	ErrNotKept = errors.New("the output keeps a history of it, and no current rows")
	// ErrAltered tells that the copy's columns have changed, so that earlier Values no longer compare. The command starts again.
	ErrAltered = errors.New("the copy's columns have changed")
)

// Column is one that the messages write to. A user's own columns are not compared.
type Column struct {
	// Name is the destination's, and Given the one in the messages.
	Name, Given string
	// Source is the source's column, or nil for one that a mapping made.
	Source *change.Column
	Key    bool
}

// Row is a row as the destination holds it, or would. It is valid until the visitor returns.
type Row struct {
	// Place names the destination's table. An expression may spread one source table over several.
	Place string
	// Values is indexed like Copy.Columns, and may be shorter. Each is absent, null or a string.
	// The strings are the destination's choice, but must be equal exactly if it would store the same. An absent value is not compared.
	Values []change.Value
	// Foreign tells that the output has never written this stored row. False is always safe.
	Foreign bool
}

// Effect is what a message does to the copy. An update of a table without a key has two: the old row's, and then the new one's.
type Effect struct {
	Row
	// Removes tells that the row goes. In a table with a key, only its key counts then.
	Removes bool
	// Message is the index in the batch, and Position what that message says.
	Message  int
	Position string
}

// Copy is one source table's copy in one output. One goroutine uses it at a time.
type Copy interface {
	// Columns are those that have been met so far. The list only grows.
	Columns() []Column
	// Open returns the copy's present state, which later writes do not change. Effects may be asked for while it is open.
	Open(ctx context.Context) (View, error)
	// SourceValue turns the text of a Row's value back into what an envelope would show, as JSON. It reports
	// false if the column's Source cannot have had it. The command uses it to name a row that only the copy has.
	SourceValue(column int, text string) (json string, ok bool)
}

// View is one state of a Copy.
type View interface {
	// Position is that of the state's receipt, or "" if it has none. For a table without a key,
	// the state has exactly the changes up to it. For another it may have later ones too.
	Position() string
	// Scan visits the current rows, in any order: not those flagged as deleted, nor old versions. A table that is missing has none.
	Scan(ctx context.Context, visit func(Row) error) error
	Close(ctx context.Context)
}
