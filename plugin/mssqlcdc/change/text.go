package change

import (
	"errors"
	"fmt"
	"iter"
	"unsafe"

	"github.com/tidwall/gjson"
)

// TextEvent is a message in the envelope format, perhaps reshaped by processors.
type TextEvent struct {
	// Table is the source's description. The rows may since have lost, gained or changed columns.
	Table *Table
	Op    Op
	// Position is on every event. Began is on a SnapshotEnd.
	LSN, Position, CommitTime, Began string
	Key, Before, After               TextRow
	// AllCopies is on a Delete that removes every row equal to Before, from a table without a key.
	// A Read follows for each copy that the table has.
	AllCopies bool
}

// TextRow is the text of a JSON object. It is empty if the message lacks it.
type TextRow string

// All yields the row's columns in the order of the text.
func (r TextRow) All() iter.Seq2[string, gjson.Result] {
	return func(yield func(string, gjson.Result) bool) {
		gjson.Result{Type: gjson.JSON, Raw: string(r)}.ForEach(func(name, value gjson.Result) bool { return yield(name.Str, value) })
	}
}

// ParseText reads a message in the envelope format. Its errors name the table and quote no values.
func (p *Parser) ParseText(message Message) (TextEvent, error) {
	table, err := p.Table(message)
	if err != nil {
		return TextEvent{}, err
	}
	event := TextEvent{Table: table}
	body, err := message.AsBytes()
	if err == nil {
		// Benthos forbids changing a message's bytes in place, and a copy would cost as much as the parsing.
		err = event.read(unsafe.String(unsafe.SliceData(body), len(body)))
	}
	if err != nil {
		return TextEvent{}, fmt.Errorf("%s: %w", table, err)
	}
	return event, nil
}

func (e *TextEvent) read(body string) error {
	if format := e.Table.Stream.Format; format != Envelope {
		return fmt.Errorf("the input sends format: %s, and this output needs format: envelope", format)
	}
	if !gjson.Valid(body) {
		return errors.New("the message is no longer JSON; take out the processor that encodes or archives it")
	}
	object := func(value gjson.Result) TextRow {
		if value.IsObject() {
			return TextRow(value.Raw)
		}
		return ""
	}
	for name, value := range TextRow(body).All() {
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
