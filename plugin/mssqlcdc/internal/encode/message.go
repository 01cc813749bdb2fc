package encode

import (
	"bytes"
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
	// Key is the part of Body that is the key object. It is nil for a table without a key.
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
	m.Position = position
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
