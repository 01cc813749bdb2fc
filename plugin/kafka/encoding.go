package kafka

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/kafka/internal/schema"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const (
	fieldEncoding = "encoding"

	encodingJSON       = "json"
	encodingWithSchema = "json_with_schema"
	encodingAvro       = "avro"
)

var encodings = []string{encodingJSON, encodingWithSchema, encodingAvro}

// mostSchemas bounds the memory if a topic's name comes from the rows. A schema that is forgotten is only looked up again.
const mostSchemas = 1 << 15

// exactHeader starts the name of a header with a value that its field's type cannot hold, as in exact.after.ValidTo.
const exactHeader = "exact."

func encodingField() *service.ConfigField {
	return service.NewStringEnumField(fieldEncoding, encodings...).Default(encodingJSON).
		Description("How keys and values are written. `json_with_schema` is what Kafka Connect's JSON converter reads, and `avro` needs `schema_registry`.")
}

// encoder writes the JSON of keys and values again, with a schema. It is not safe for concurrent use.
type encoder struct {
	encoding schema.Encoding
	// registry is set for Avro.
	registry *registry
	// ownKeys tells that the keys of rows come from the `key` field, and stay as they are.
	ownKeys bool
	prefix  string
	log     *service.Logger

	writer  schema.Writer
	schemas map[recordKind]*recordSchemas
	// warned has the columns whose clamped values the log has told of.
	warned map[tableColumn]bool
}

type tableColumn struct{ schema, table, column string }

// recordKind is what the records with one schema have in common.
type recordKind struct {
	topic string
	// table is nil for notices, which are alike for all tables.
	table               *change.Table
	debeziumTransaction bool
}

type recordSchemas struct{ key, value part }

// part is the key or the value.
type part struct {
	topic string
	isKey bool
	shape *schema.Shape
	// text is the schema that was last published, and head is what a record with it starts with.
	text string
	head []byte
	// outdated tells that the shape may no longer be that of text.
	outdated bool
	// used tells that a record has been made with text.
	used bool
}

// readEncoder returns nil for plain JSON.
func readEncoder(fields *conf.Reader) *encoder {
	chosen := fields.Choice(encodings, fieldEncoding)
	e := &encoder{
		encoding: schema.ConnectJSON,
		ownKeys:  fields.Has(fieldKey),
		prefix:   fields.String(fieldTopicPrefix),
		log:      fields.Parsed().Resources().Logger(),
		schemas:  map[recordKind]*recordSchemas{},
		warned:   map[tableColumn]bool{},
	}
	if chosen == encodingAvro {
		e.encoding, e.registry = schema.Avro, readRegistry(fields)
	} else if fields.Trimmed(fieldSchemaRegistry, fieldURL) != "" {
		fields.Check(fmt.Errorf("only Avro uses it; set %s: %s, or take it out", fieldEncoding, encodingAvro), fieldSchemaRegistry)
	}
	if chosen == encodingJSON {
		return nil
	}
	return e
}

// encode replaces the JSON in a record.
func (e *encoder) encode(ctx context.Context, record *entry, event *change.Event) (err error) {
	kind := kindOf(record.Topic, event.Table, event.Op)
	schemas := e.schemas[kind]
	if schemas == nil {
		schemas = e.newSchemas(kind)
		if kind.table != nil {
			if err := schemas.value.shape.ExpectBeside(event); err != nil {
				return err
			}
		}
		if len(e.schemas) == mostSchemas {
			clear(e.schemas)
		}
		e.schemas[kind] = schemas
	}
	if record.Key != nil && (record.notice || !e.ownKeys) {
		if record.Key, err = e.encodePart(ctx, &schemas.key, record.Key, event); err != nil {
			return err
		}
	}
	if record.Value, err = e.encodePart(ctx, &schemas.value, record.Value, event); err != nil {
		return err
	}
	e.addExactHeaders(record, event.Table)
	return nil
}

// addExactHeaders keeps the times that the value just written could not hold.
func (e *encoder) addExactHeaders(record *entry, table *change.Table) {
	// Other records share the headers, so append must copy them.
	record.Headers = slices.Clip(record.Headers)
	for _, clamped := range e.writer.Clamped() {
		name := exactHeader + clamped.Row + "." + clamped.Column
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(clamped.Exact)})
		if column := (tableColumn{table.Schema, table.Name, clamped.Column}); !e.warned[column] {
			e.warned[column] = true
			e.log.Warnf("%s: %s has times outside the years 1678 to 2261, which Debezium's type for a datetime2(7) cannot hold. "+
				"They are written as its highest or lowest number, with the true one in a header such as %s.", table, clamped.Column, name)
		}
	}
}

func kindOf(topic string, table *change.Table, op change.Op) recordKind {
	if op.IsNotice() {
		return recordKind{topic: topic, debeziumTransaction: op.IsTransaction() && table.Stream.Format == change.Debezium}
	}
	return recordKind{topic: topic, table: table}
}

func (e *encoder) newSchemas(kind recordKind) *recordSchemas {
	var key, value *schema.Shape
	switch {
	case kind.table != nil:
		key, value = schema.ForRows(kind.table, cmp.Or(e.prefix, kind.table.Stream.TopicPrefix, defaultPrefix), e.encoding)
	case kind.debeziumTransaction:
		key, value = schema.ForDebeziumTransactions(e.encoding)
	default:
		key, value = schema.ForNotices(e.encoding)
	}
	return &recordSchemas{
		key:   part{topic: kind.topic, shape: key, outdated: true, isKey: true},
		value: part{topic: kind.topic, shape: value, outdated: true},
	}
}

func (e *encoder) encodePart(ctx context.Context, p *part, object []byte, event *change.Event) ([]byte, error) {
	// Benthos forbids changing a message's bytes in place, so they need no copy.
	text := unsafe.String(unsafe.SliceData(object), len(object))
	// A shape only grows, so this ends.
	for {
		payload, grown, err := e.writer.Write(p.shape, text, event)
		p.outdated = p.outdated || grown
		if err != nil {
			return nil, err
		}
		if !p.outdated {
			p.used = true
			if e.encoding == schema.ConnectJSON {
				payload = append(payload, '}')
			}
			// Unlike slices.Concat, Join does not clear the memory first, and a schema has kilobytes.
			return bytes.Join([][]byte{p.head, payload}, nil), nil
		}
		if err := e.publish(ctx, p); err != nil {
			return nil, err
		}
	}
}

// publish brings a part's head up to date with its shape.
func (e *encoder) publish(ctx context.Context, p *part) error {
	switch text := p.shape.Text(); {
	case text == p.text:
	case p.isKey && p.used:
		return errors.New("the key no longer has the columns and types of the keys before it, so those would move to other partitions; " +
			"make the mapping give each key column one type in every row")
	case e.encoding == schema.Avro:
		head, err := e.registry.register(ctx, p)
		if err != nil {
			return err
		}
		p.text, p.head = p.shape.Text(), head
	default:
		p.text, p.head = text, []byte(`{"schema":`+text+`,"payload":`)
	}
	p.outdated = false
	return nil
}

// messageFailure is the error for a message that did not become a record. Only a registry's outage passes by itself.
func messageFailure(message *service.Message, cause error) *sink.Error {
	table, position := sink.Locate(message)
	return encodingFailure(table, position, cause)
}

func encodingFailure(table *change.Table, position string, cause error) *sink.Error {
	if failed, ok := errors.AsType[*registryError](cause); ok && !failed.lasting {
		return sink.Fail(table, position, cause)
	}
	return sink.Refuse(table, position, cause)
}
