package format

import (
	"bytes"
	"database/sql/driver"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// Message is one encoded change or notice.
type Message struct {
	Table *Table
	// Commit is nil on a notice other than a heartbeat.
	Commit *Commit
	Op     change.Op
	Body   []byte
	// Key is the key object. It is nil for a table without a key.
	Key      []byte
	Position lsn.Position
}

// Commit is what the changes of one transaction share.
type Commit struct {
	// Time is in the server's offset. It is zero, and TimeText empty, if the server has no time for the LSN.
	Time              time.Time
	LSNText, TimeText string
}

func newCommit(at lsn.LSN, when time.Time) *Commit {
	var buffer [48]byte
	text := at.Append(buffer[:0])
	split := len(text)
	if !when.IsZero() {
		text = append(appendDateTime(text, when.UTC(), 3), 'Z')
	}
	both := string(text)
	return &Commit{Time: when, LSNText: both[:split], TimeText: both[split:]}
}

const positionLabel = `,"position":"`

// MoveTo gives a message that has not been sent another place in its transaction.
func (m *Message) MoveTo(position lsn.Position) {
	if m.Position = position; m.Table.Info.Stream.Format != change.Envelope {
		return
	}
	// Quotes inside the table's name are escaped, so the first match is the field.
	at := bytes.Index(m.Body, []byte(positionLabel)) + len(positionLabel)
	position.Append(m.Body[:at], m.Table.epoch)
}

// appendHead opens a message with the fields that all have.
func (t *Table) appendHead(dst []byte, op change.Op, commit *Commit, position lsn.Position) []byte {
	dst = append(append(append(dst, `{"op":"`...), op...), `","table":`...)
	dst = append(dst, t.name...)
	if commit != nil {
		dst = append(append(append(dst, `,"lsn":"`...), commit.LSNText...), '"')
	}
	dst = append(position.Append(append(dst, positionLabel...), t.epoch), '"')
	if commit != nil && commit.TimeText != "" {
		dst = append(append(append(dst, `,"commit_time":"`...), commit.TimeText...), '"')
	}
	return dst
}

// rowChange is what a message is made from.
type rowChange struct {
	op            change.Op
	position      lsn.Position
	before, after []driver.Value
	mask          []byte
	// keyOnly tells that nothing of `before` but the key can be trusted.
	keyOnly bool
}

// row is the row that the change is about.
func (c *rowChange) row() []driver.Value {
	if c.after != nil {
		return c.after
	}
	return c.before
}

func (t *Table) appendBefore(dst []byte, c *rowChange) ([]byte, error) {
	if c.keyOnly {
		return t.AppendKey(dst, c.before, c.position.LSN)
	}
	return t.appendObject(dst, t.columns, c.before, true, c.position.LSN)
}

// appendBody appends a change in the table's format. `key` is from AppendKey.
func (t *Table) appendBody(dst []byte, c *rowChange, key []byte, commit *Commit) (_ []byte, err error) {
	switch format := t.Info.Stream.Format; {
	case format == change.Debezium:
		return t.appendDebezium(dst, c, commit)
	case format == change.FlatRow && c.after == nil:
		return t.appendBefore(dst, c)
	case format == change.FlatRow:
		return t.appendObject(dst, t.columns, c.after, false, c.position.LSN)
	}

	dst = t.appendHead(dst, c.op, commit, c.position)
	if key != nil {
		dst = append(append(dst, `,"key":`...), key...)
	}
	if c.before != nil {
		if dst, err = t.appendBefore(append(dst, `,"before":`...), c); err != nil {
			return dst, err
		}
	}
	if c.after != nil {
		if dst, err = t.appendObject(append(dst, `,"after":`...), t.columns, c.after, false, c.position.LSN); err != nil {
			return dst, err
		}
	}
	if c.mask != nil {
		dst = t.appendChanged(append(dst, `,"changed":`...), c.mask)
	}
	return append(dst, '}'), nil
}
