package change

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"unsafe"

	"github.com/tidwall/gjson"
)

// Message is what a Parser needs of a Benthos message.
type Message interface {
	AsBytes() ([]byte, error)
	MetaGet(key string) (string, bool)
	GetError() error
}

// Event is a message in the envelope format, perhaps reshaped by processors.
type Event struct {
	// Table is the source's description. The rows may since have lost, gained or changed columns.
	Table *Table
	Op    Op
	// Position is on every event. Began is on a SnapshotEnd.
	LSN, Position, CommitTime, Began string
	Key, Before, After               Row
	// AllCopies is on a Delete that removes every row equal to Before, from a table without a key.
	// A Read follows for each copy that the table has.
	AllCopies bool
}

// Row is the text of a JSON object. It is empty if the message lacks it.
type Row string

// All yields the row's columns in the order of the text.
func (r Row) All() iter.Seq2[string, gjson.Result] {
	return func(yield func(string, gjson.Result) bool) {
		gjson.Result{Type: gjson.JSON, Raw: string(r)}.ForEach(func(name, value gjson.Result) bool { return yield(name.Str, value) })
	}
}

// Parser reads the messages that reach an output. It is not safe for concurrent use.
// Messages with the same description get the same *Table, which must not be changed.
type Parser struct{ tables map[string]*Table }

// Table returns a message's table, in any format. It refuses a message that a
// processor failed on, which Benthos passes on as it was: unmasked, for example.
func (p *Parser) Table(message Message) (*Table, error) {
	info, found := message.MetaGet(MetaTableInfo)
	if !found {
		return nil, fmt.Errorf("the message has no %s metadata: it does not come from mssql_cdc, or a processor has removed that", MetaTableInfo)
	}
	table := p.tables[info]
	if table == nil {
		table = new(Table)
		if err := json.Unmarshal([]byte(info), table); err != nil || table.Name == "" {
			return nil, fmt.Errorf("a processor has damaged the message's %s metadata; leave it as it is", MetaTableInfo)
		}
		if p.tables == nil {
			p.tables = map[string]*Table{}
		}
		p.tables[info] = table
	}
	if err := message.GetError(); err != nil {
		return table, fmt.Errorf("%s: a processor failed on the message, so it is not written: %s", table, quotedValue.ReplaceAllString(err.Error(), "…"))
	}
	return table, nil
}

// quotedValue starts where an error may quote the data that a mask was meant to hide: at a quote or bracket, other than "(line 3)".
var quotedValue = regexp.MustCompile(`(?s)["'{\[].*|\((?:[^l]|l[^i]).*`)

// Parse reads a message in the envelope format. Its errors name the table and quote no values.
func (p *Parser) Parse(message Message) (Event, error) {
	table, err := p.Table(message)
	if err != nil {
		return Event{}, err
	}
	event := Event{Table: table}
	body, err := message.AsBytes()
	if err == nil {
		// Benthos forbids changing a message's bytes in place, and a copy would cost as much as the parsing.
		err = event.read(unsafe.String(unsafe.SliceData(body), len(body)))
	}
	if err != nil {
		return Event{}, fmt.Errorf("%s: %w", table, err)
	}
	return event, nil
}

func (e *Event) read(body string) error {
	if format := e.Table.Stream.Format; format != Envelope {
		return fmt.Errorf("the input sends format: %s, and this output needs format: envelope", format)
	}
	if !gjson.Valid(body) {
		return errors.New("the message is no longer JSON; take out the processor that encodes or archives it")
	}
	object := func(value gjson.Result) Row {
		if value.IsObject() {
			return Row(value.Raw)
		}
		return ""
	}
	for name, value := range Row(body).All() {
		switch name {
		case "op":
			e.Op = Op(value.Str)
		case "lsn":
			e.LSN = value.Str
		case "position":
			e.Position = value.Str
		case "commit_time":
			e.CommitTime = value.Str
		case "began":
			e.Began = value.Str
		case "all_copies":
			e.AllCopies = value.Bool()
		case "key":
			e.Key = object(value)
		case "before":
			e.Before = object(value)
		case "after":
			e.After = object(value)
		}
	}

	var lacks string
	switch carriesRow := e.Op == Insert || e.Op == Update || e.Op == Upsert || e.Op == Read; {
	case !carriesRow && e.Op != Delete && !e.Op.IsNotice():
		lacks = "op"
	case e.Position == "":
		lacks = "position"
	case e.Op == SnapshotEnd && e.Began == "":
		lacks = "began"
	case carriesRow && e.After == "":
		lacks = "after"
	case !e.Op.IsNotice() && len(e.Table.Key) > 0 && e.Key == "":
		lacks = "key"
	default:
		return nil
	}
	return fmt.Errorf("the message lacks its %q field; start the mapping with root = this, and change only columns", lacks)
}
