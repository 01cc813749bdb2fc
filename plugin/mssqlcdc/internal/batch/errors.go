package batch

import "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"

// ReadError is the failure of a read of one table. It lets the reader tell an
// error that stays at one place from errors that pass, however busy the other tables are.
type ReadError struct {
	Table *Table
	// Snapshot tells that the table itself was being read, and not its changes.
	Snapshot bool
	Err      error
}

func (e *ReadError) Error() string { return e.Err.Error() }
func (e *ReadError) Unwrap() error { return e.Err }

// ChangesError wraps the failure of a read of the table's changes. It leaves nil, and an error that ends the input, as they are.
func (t *Table) ChangesError(err error) error { return t.wrap(err, false) }

// SnapshotError is ChangesError for a read of the table's rows.
func (t *Table) SnapshotError(err error) error { return t.wrap(err, true) }

func (t *Table) wrap(err error, snapshot bool) error {
	if err == nil || stop.Is(err) {
		return err
	}
	return &ReadError{Table: t, Snapshot: snapshot, Err: err}
}
