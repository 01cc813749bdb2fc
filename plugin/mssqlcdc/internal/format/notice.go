package format

import (
	"encoding/json"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// notice completes a message whose own fields, each with a leading comma, are `fields`.
func (t *Table) notice(op change.Op, commit *Commit, position lsn.Position, fields []byte) Message {
	body := append(append(t.appendHead(nil, op, commit, position), fields...), '}')
	return Message{Table: t, Commit: commit, Op: op, Body: body, Position: position}
}

// Gap returns the notice that the changes from `from` to `to` were passed over, and that reading goes on at position.
func (t *Table) Gap(position lsn.Position, reason string, from, to lsn.LSN) Message {
	fields := appendString([]byte(`,"reason":`), reason)
	fields = from.Append(append(fields, `,"lost":{"from":"`...))
	fields = to.Append(append(fields, `","to":"`...))
	return t.notice(change.Gap, nil, position, append(fields, `"}`...))
}

// SnapshotEnd returns the notice that a snapshot is complete. Every row that the
// table still has was sent at or after the position that it gives as "began".
func (t *Table) SnapshotEnd(position, began lsn.Position, beganEpoch uint16) Message {
	fields := began.Append([]byte(`,"began":"`), beganEpoch)
	return t.notice(change.SnapshotEnd, nil, position, append(fields, '"'))
}

// Schema returns the notice that describes the messages from position on.
func (t *Table) Schema(position lsn.Position) Message {
	fields := appendString([]byte(`,"capture_instance":`), t.Instance)
	columns, _ := json.Marshal(t.Info.Columns) // strings, numbers and booleans cannot fail
	fields = append(append(fields, `,"columns":`...), columns...)
	if len(t.Info.Key) > 0 {
		key, _ := json.Marshal(t.Info.Key)
		fields = append(append(fields, `,"key_columns":`...), key...)
	}
	return t.notice(change.Schema, nil, position, fields)
}

// Heartbeat returns the notice that every change up to a commit has been sent.
func (t *Table) Heartbeat(at lsn.LSN, committed time.Time) Message {
	return t.notice(change.Heartbeat, new(t.commitOf(at, committed)), lsn.After(at), nil)
}
