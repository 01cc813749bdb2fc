package format

import (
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
	// AllCopies marks the message of Writer.AddDeleteAll.
	AllCopies bool
	// OldRow and NewRow are the identities of the rows that it has, as Table.AppendIdentity gives them, if Writer.Identify is set.
	OldRow, NewRow string
}

// PositionText returns the position as an envelope has it.
func (m *Message) PositionText() string {
	var buffer [64]byte
	return string(m.Position.Append(buffer[:0], m.Table.epoch))
}

// Commit is what the changes of one transaction share.
type Commit struct {
	// Time is in the server's offset. It is zero, and TimeText empty, if the server has no time for the LSN.
	Time              time.Time
	LSNText, TimeText string

	// nanos has Time as the Debezium format writes it, if that is the table's.
	nanos       [20]byte
	nanosLength uint8
}

func (t *Table) commitOf(at lsn.LSN, when time.Time) Commit {
	var buffer [64]byte
	text := at.Append(buffer[:0])
	split := len(text)
	if !when.IsZero() {
		text = append(appendDateTime(text, when.UTC(), 3), 'Z')
	}
	both := string(text)
	commit := Commit{Time: when, LSNText: both[:split], TimeText: both[split:]}
	if t.isDebezium() {
		commit.nanosLength = uint8(len(nanosOf(commit.nanos[:0], when)))
	}
	return commit
}
