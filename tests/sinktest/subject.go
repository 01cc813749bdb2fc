// Package sinktest is the suite that every output passes. Each output has a test file here that describes it as a Subject.
package sinktest

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/outputtest"
)

// Secret is the password or token in Target.Misconfigured.
const Secret = "hunter2-not-for-logs"

// Subject is an output, in one of its modes.
type Subject struct {
	Output string
	// Start makes an empty destination.
	Start func(t *testing.T) Target
	// IsReplica tells that the destination has only the current rows. Any other has every message.
	IsReplica bool
	// DropsNotices is for one that has every row's message, and no others.
	DropsNotices bool
	// WritesTransactions is for one that has a place for begin and commit notices. Any other passes over them.
	WritesTransactions bool
	// HasOwners tells that it refuses a second pipeline, and KeepsReceipts that it is a link.Destination.
	HasOwners, KeepsReceipts bool
}

// Target is a destination.
type Target struct {
	// Fields is the output's config: YAML on one line, without the braces.
	Fields string
	// Misconfigured has configs with which every write fails for good. Secret is in each that can have one.
	Misconfigured []string
	// Read returns what has arrived of a table, in the order in which a consumer takes it, repeats included.
	Read func(table change.Table) []Record
	// Break makes every write fail until it is mended.
	Break func() (mend func())
	// Refuse makes the destination refuse the rows of one table, which has had some, until it is mended.
	Refuse func(table change.Table) (mend func())
}

// Record is a message at a destination, or a row of a replica, which has no Op or Position.
type Record struct {
	Op       change.Op
	Position string
	// Row has the JSON of each value as an envelope would, but times may have any offset and number of digits.
	Row map[string]json.RawMessage
}

// RecordOf reads an envelope, and reports whether it is of the table.
func RecordOf(t *testing.T, table change.Table, text []byte) (Record, bool) {
	var envelope struct {
		Op              change.Op
		Table, Position string
		Before, After   map[string]json.RawMessage
	}
	require.NoError(t, json.Unmarshal(text, &envelope), string(text))
	record := Record{Op: envelope.Op, Position: envelope.Position, Row: envelope.After}
	if envelope.Op == change.Delete {
		record.Row = envelope.Before
	}
	return record, envelope.Table == table.String()
}

// RecordsOf reads those of the envelopes that are of the table.
func RecordsOf(t *testing.T, table change.Table, envelopes [][]byte) (records []Record) {
	for _, text := range envelopes {
		if record, ofTable := RecordOf(t, table, text); ofTable {
			records = append(records, record)
		}
	}
	return records
}

// trial is one test of a subject, with a destination and an output of its own.
type trial struct {
	t       *testing.T
	subject Subject
	target  Target
	output  *outputtest.Output
	input   *outputtest.Input
	// position is that of the last message made.
	position int
}

func newTrial(t *testing.T, subject Subject) *trial {
	r := &trial{t: t, subject: subject, target: subject.Start(t), input: outputtest.NewInput("first")}
	r.restart()
	return r
}

// restart goes on with a new output, which remembers nothing.
func (r *trial) restart() {
	var err error
	r.output, err = outputtest.Open(r.t, r.subject.Output, r.target.Fields)
	require.NoError(r.t, err)
}

// tableOf has the key id and a text v, and then the other columns.
func tableOf(name string, columns ...change.Column) change.Table {
	return change.Table{
		Database: "shop", Schema: "dbo", Name: name, Key: []string{"id"},
		Columns: append([]change.Column{
			{Name: "id", Type: change.Type{Base: "int"}},
			{Name: "v", Type: change.Type{Base: "nvarchar", Length: 100}, Nullable: true},
		}, columns...),
		Stream: change.Stream{Format: change.Envelope, FromSnapshot: true},
	}
}

func quote(text string) string { return string(change.StringValue(text).AppendJSON(nil)) }

// message returns the next message. `fields` is the JSON behind its position.
func (r *trial) message(table change.Table, op change.Op, fields string) *service.Message {
	r.position++
	return r.input.Message(table, fmt.Sprintf(`{"op":%q,"table":%s,"position":%q,%s}`, op, quote(table.String()), outputtest.Position(r.position), fields))
}

// change returns the next change of a row. `more` is the JSON of further columns, each behind a comma.
func (r *trial) change(table change.Table, op change.Op, id int, v, more string) *service.Message {
	commit, side := `,"commit_time":"2027-01-02T09:15:00.123Z"`, "after"
	switch op {
	case change.Read:
		commit = ""
	case change.Delete:
		side = "before"
	}
	return r.message(table, op, fmt.Sprintf(`"lsn":"0x%020X"%s,"key":{"id":%d},%q:{"id":%[3]d,"v":%[5]s%s}`, r.position+1, commit, id, side, quote(v), more))
}

func (r *trial) insert(table change.Table, id int, v string) *service.Message {
	return r.change(table, change.Insert, id, v, "")
}

func (r *trial) write(batch ...*service.Message) {
	r.t.Helper()
	_, err := r.output.Write(batch)
	require.NoError(r.t, err)
}

// deliver sends what is rejected again, as the input does. A connection that a fault has broken may fail once more.
func (r *trial) deliver(batch service.MessageBatch) {
	r.t.Helper()
	var err error
	for attempt := 0; attempt < 5 && len(batch) > 0; attempt++ {
		batch, err = r.output.Write(batch)
	}
	require.NoError(r.t, err)
}

// refusal returns why the input is blocked.
func (r *trial) refusal() outputtest.Refusal {
	r.t.Helper()
	blocked := r.input.Blocked()
	require.Len(r.t, blocked, 1)
	return blocked[0]
}

// rows returns "id=v" for each row of a consumer that applies all that has arrived, in that order.
func (r *trial) rows(table change.Table) (rows []string) {
	current := map[string]string{}
	for _, record := range r.target.Read(table) {
		id := string(record.Row["id"])
		switch {
		case record.Op == change.Delete:
			delete(current, id)
		case !record.Op.IsNotice():
			current[id] = valueOf(r.t, record.Row["v"]).String()
		}
	}
	for id, v := range current {
		rows = append(rows, id+"="+v)
	}
	slices.Sort(rows)
	return rows
}

// positions returns those of a table's messages, in the order in which each first arrived.
func (r *trial) positions(table change.Table) (positions []string) {
	for _, record := range r.target.Read(table) {
		if !slices.Contains(positions, record.Position) {
			positions = append(positions, record.Position)
		}
	}
	return positions
}

func valueOf(t *testing.T, text json.RawMessage) change.Value {
	t.Helper()
	value, err := change.ParseValue(string(text))
	require.NoError(t, err, "%q", text)
	return value
}
