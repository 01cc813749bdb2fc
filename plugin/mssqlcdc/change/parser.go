package change

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"unsafe"

	"github.com/Jeffail/gabs/v2"
)

// Message is what a Parser needs of a Benthos message.
type Message interface {
	AsBytes() ([]byte, error)
	MetaGet(key string) (string, bool)
	GetError() error
}

// Parser reads the messages that reach an output, as text or as the structure that a mapping has left.
// The zero Parser is ready for use. It is not safe for concurrent use. Its errors name the table and quote no values.
type Parser struct {
	// tables is keyed by the table_info metadata.
	tables map[string]*knownTable
	last   *knownTable
	rows   rowBuilder
}

type knownTable struct {
	info  string
	table *Table
	// These have the columns of the last row in each of rowFields.
	inText, inStructure [len(rowFields)]*columnList
}

// Table returns a message's table, in any format. Messages with the same description get the same *Table, which must
// not be changed. It refuses a message that a processor failed on, which Benthos passes on as it was: unmasked, for example.
func (p *Parser) Table(message Message) (*Table, error) {
	if err := p.findTable(message); err != nil {
		return nil, err
	}
	table := p.last.table
	if err := ProcessorError(message); err != nil {
		return table, fmt.Errorf("%s: %w", table, err)
	}
	return table, nil
}

// ProcessorError returns an error, with no values in it, if a processor has failed on a message of any shape.
func ProcessorError(message Message) error {
	err := message.GetError()
	if err == nil {
		return nil
	}
	return fmt.Errorf("a processor failed on the message, so it is not written: %s", quotedValue.ReplaceAllString(err.Error(), "…"))
}

// quotedValue starts where an error may quote the data that a mask was meant to hide: at a quote or bracket, other than "(line 3)".
var quotedValue = regexp.MustCompile(`(?s)["'{\[].*|\((?:[^l]|l[^i]).*`)

// findTable sets p.last.
func (p *Parser) findTable(message Message) error {
	info, found := message.MetaGet(MetaTableInfo)
	if !found {
		return fmt.Errorf("the message has no %s metadata: it does not come from mssql_cdc, or a processor has removed that", MetaTableInfo)
	}
	if p.last == nil || p.last.info != info {
		p.last = p.tables[info]
	}
	if p.last != nil {
		// A new session makes the text anew. Only a string at the same address is compared without reading it.
		p.last.info = info
		return nil
	}
	table := new(Table)
	if err := json.Unmarshal([]byte(info), table); err != nil || table.Name == "" {
		return fmt.Errorf("a processor has damaged the message's %s metadata; leave it as it is", MetaTableInfo)
	}
	none := p.rows.listOf(nil)
	lists := [...]*columnList{none, none, none}
	p.last = &knownTable{info: info, table: table, inText: lists, inStructure: lists}
	if p.tables == nil {
		p.tables = map[string]*knownTable{}
	}
	p.tables[info] = p.last
	return nil
}

// Parse reads a message in the envelope format, and refuses the others.
func (p *Parser) Parse(message Message) (Event, error) { return p.parse(message, false) }

// ParseAny reads a message in any format. In the row and Debezium formats an event has no Key, Position or
// Began, and takes Op, LSN and CommitTime from the metadata. Debezium's values stay as it writes them.
func (p *Parser) ParseAny(message Message) (Event, error) { return p.parse(message, true) }

// Reuse lets the parser overwrite the rows that it has returned, which is faster than taking fresh
// memory. Values and names that were copied out of them stay good. Without it, rows are good for ever.
func (p *Parser) Reuse() { p.rows.reuse() }

func (p *Parser) parse(message Message, anyFormat bool) (Event, error) {
	table, err := p.Table(message)
	if err != nil {
		return Event{}, err
	}
	event := Event{Table: table}
	switch format := table.Stream.Format; {
	case format == Envelope:
		err = p.readEnvelope(&event, message)
	case anyFormat:
		err = p.readOther(&event, message)
	default:
		err = fmt.Errorf("the input sends format: %s, and this output needs format: envelope", format)
	}
	if err != nil {
		return Event{}, fmt.Errorf("%s: %w", table, err)
	}
	return event, nil
}

func (p *Parser) readEnvelope(event *Event, message Message) error {
	if err := p.readFields(event, message); err != nil {
		return err
	}
	return event.checkEnvelope()
}

func (p *Parser) readOther(event *Event, message Message) error {
	operation, _ := message.MetaGet(MetaOperation)
	op := Op(operation)
	var err error
	switch {
	case op == "":
		err = fmt.Errorf("a processor has removed the message's %s metadata; leave it as it is", MetaOperation)
	case op.IsNotice():
		// Nothing is read of its text, which a mapping that is meant for rows may have made into anything.
	case event.Table.Stream.Format == Debezium:
		err = p.readFields(event, message)
	case op == Delete, op == UpdateBefore:
		event.Before, err = p.readFlatRow(message, beforeField)
	default:
		event.After, err = p.readFlatRow(message, afterField)
	}
	*event = Event{Table: event.Table, Op: op, Before: event.Before, After: event.After}
	event.LSN, _ = message.MetaGet(MetaLSN)
	event.CommitTime, _ = message.MetaGet(MetaCommitTime)
	return err
}

// readFields reads a message whose rows are among its members.
func (p *Parser) readFields(event *Event, message Message) error {
	if root := structureOf(message); root != nil {
		return p.readStructure(event, root)
	}
	s, err := scannerOf(message)
	if err != nil {
		return err
	}
	if s.peek() != '{' {
		s.value()
		return s.end()
	}
	for more := s.open('}'); more; more = s.more('}') {
		name := s.name()
		if field := slices.Index(rowFields[:], name); field >= 0 {
			event.setRow(field, p.textRow(&s, field))
		} else {
			event.setPlain(name, s.value())
		}
	}
	return s.end()
}

func (p *Parser) readStructure(event *Event, root *gabs.Container) error {
	members, _ := root.Data().(map[string]any)
	for _, name := range plainFields {
		value, err := valueOf(members[name])
		if err != nil {
			return err
		}
		event.setPlain(name, value)
	}
	for field, name := range rowFields {
		row, err := p.structuredRow(root.Search(name), field)
		if err != nil {
			return err
		}
		event.setRow(field, row)
	}
	return nil
}

func (p *Parser) readFlatRow(message Message, field int) (Row, error) {
	if root := structureOf(message); root != nil {
		return p.structuredRow(root, field)
	}
	s, err := scannerOf(message)
	if err != nil {
		return Row{}, err
	}
	row := p.textRow(&s, field)
	return row, s.end()
}

func (p *Parser) textRow(s *scanner, field int) Row {
	row := s.row(&p.rows, p.last.inText[field])
	if row.Exists() {
		p.last.inText[field] = row.columns
	}
	return row
}

func (p *Parser) structuredRow(object *gabs.Container, field int) (Row, error) {
	row, err := structuredRow(object, &p.rows, p.last.inStructure[field])
	if row.Exists() {
		p.last.inStructure[field] = row.columns
	}
	return row, err
}

func scannerOf(message Message) (scanner, error) {
	body, err := message.AsBytes()
	// Benthos forbids changing a message's bytes in place, and a copy would cost as much as the parsing.
	return scanner{text: unsafe.String(unsafe.SliceData(body), len(body))}, err
}
