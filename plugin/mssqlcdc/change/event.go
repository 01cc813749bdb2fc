package change

import "fmt"

// Event is a message, perhaps reshaped by processors.
type Event struct {
	// Table is the source's description. The rows may since have lost, gained or changed columns.
	Table *Table
	Op    Op
	// Position is on every envelope. Began is on a SnapshotEnd.
	LSN, Position, CommitTime, Began string
	Key, Before, After               Row
	// AllCopies is on a Delete that removes every row equal to Before, from a table without a key.
	// A Read follows for each copy that the table has.
	AllCopies bool
}

// Row returns the row that the event is about: the new one, else the old one, else the key. A notice has none.
func (e *Event) Row() Row {
	switch {
	case e.Op.IsNotice():
		return Row{}
	case e.Op != Delete && e.Op != UpdateBefore:
		return e.After
	case e.Before.Exists():
		return e.Before
	}
	return e.Key
}

// The members of an envelope that are objects, and those that an Event takes of the others.
var (
	rowFields   = [...]string{"key", "before", "after"}
	plainFields = [...]string{"op", "lsn", "position", "commit_time", "began", "all_copies"}
)

// The places in rowFields.
const (
	keyField = iota
	beforeField
	afterField
)

func (e *Event) setRow(field int, row Row) {
	switch field {
	case keyField:
		e.Key = row
	case beforeField:
		e.Before = row
	case afterField:
		e.After = row
	}
}

// setPlain passes over a name that is not in plainFields, and a value of the wrong form.
func (e *Event) setPlain(name string, value Value) {
	if name == "all_copies" {
		e.AllCopies, _ = value.Bool()
	}
	if value.form != String {
		return
	}
	switch name {
	case "op":
		e.Op = Op(value.text)
	case "lsn":
		e.LSN = value.text
	case "position":
		e.Position = value.text
	case "commit_time":
		e.CommitTime = value.text
	case "began":
		e.Began = value.text
	}
}

// checkEnvelope fails if a processor has taken away a field that outputs need.
func (e *Event) checkEnvelope() error {
	var lacks string
	hasNewRow := e.Op == Insert || e.Op == Update || e.Op == Upsert || e.Op == Read
	switch {
	case !hasNewRow && e.Op != Delete && !e.Op.IsNotice():
		lacks = "op"
	case e.Position == "":
		lacks = "position"
	case e.Op == SnapshotEnd && e.Began == "":
		lacks = "began"
	case hasNewRow && !e.After.Exists():
		lacks = "after"
	case !e.Op.IsNotice() && len(e.Table.Key) > 0 && !e.Key.Exists():
		lacks = "key"
	default:
		return nil
	}
	return fmt.Errorf("the message lacks its %q field; start the mapping with root = this, and change only columns", lacks)
}
