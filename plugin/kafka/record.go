package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// framingBytes is more than Kafka adds to one record with our headers in a batch of its own.
const framingBytes = 160

// headerFramingBytes is what Kafka adds to each further header: two lengths.
const headerFramingBytes = 4

// headerNames are the metadata that become headers. The operation is first.
var headerNames = [...]string{change.MetaOperation, change.MetaDatabase, change.MetaDatabaseSchema, change.MetaTable, change.MetaLSN, change.MetaCommitTime}

// recorder turns messages into records. It is not safe for concurrent use.
type recorder struct {
	// These three are nil for their defaults.
	topic, noticesTopic, key   *service.InterpolatedString
	prefix                     string
	tombstones, allowUnordered bool
	maxBytes                   int
	// encoder is nil for plain JSON.
	encoder *encoder

	parser change.Parser
	topics map[*change.Table]defaultTopics
	// The rows of a transaction share their headers.
	headers      []kgo.RecordHeader
	headerValues [len(headerNames)]string
}

// entry is a record and where it came from.
type entry struct {
	kgo.Record
	// index is the message's place in its batch.
	index  int
	notice bool
}

// entries converts a batch up to the first message that cannot be sent. It returns that one's index, or the batch's length.
func (r *recorder) entries(ctx context.Context, batch service.MessageBatch) (entries []entry, stop int, err error) {
	entries = make([]entry, 0, len(batch))
	for i, message := range batch {
		event, err := r.read(message)
		if err != nil {
			return entries, i, err
		}
		e := entry{index: i, notice: event.Op.IsNotice()}
		if err := r.fill(ctx, &e, message, &event); err != nil {
			return entries, i, fmt.Errorf("%s: %w", event.Table, err)
		}
		entries = append(entries, e)
		if event.Op == change.Delete && r.tombstones && e.Key != nil {
			e.Value = nil
			entries = append(entries, e)
		}
	}
	return entries, len(batch), nil
}

// read parses a message only if the key or a schema has to come from it. Otherwise it may have any shape, and the event has no rows.
func (r *recorder) read(message *service.Message) (change.Event, error) {
	table, err := r.parser.Table(message)
	if err != nil {
		return change.Event{}, err
	}
	if isEmpty(message) {
		return change.Event{}, fmt.Errorf("%s: the message is empty, which consumers would take for a tombstone; filter messages with root = deleted()", table)
	}
	if r.encoder != nil || r.key == nil && (table.Stream.Format == change.Envelope || len(table.Key) > 0) {
		r.parser.Reuse()
		return r.parser.ParseAny(message)
	}
	operation, _ := message.MetaGet(change.MetaOperation)
	if operation == "" {
		return change.Event{}, fmt.Errorf("%s: a processor has removed the message's %s metadata; leave it as it is", table, change.MetaOperation)
	}
	return change.Event{Table: table, Op: change.Op(operation)}, nil
}

func isEmpty(message *service.Message) bool {
	if message.HasStructured() {
		return false
	}
	body, _ := message.AsBytes()
	return len(body) == 0
}

func (r *recorder) checkOrder(table *change.Table) error {
	if table.Stream.Unordered && !r.allowUnordered {
		return fmt.Errorf("the input's max_in_flight is above 1, so a key's changes could arrive out of order; set it to 1, or set %s: true", fieldAllowUnordered)
	}
	return nil
}

func (r *recorder) fill(ctx context.Context, e *entry, message *service.Message, event *change.Event) (err error) {
	if err := r.checkOrder(event.Table); err != nil {
		return err
	}
	// Benthos gives no bytes, and no error, for a structure that it cannot write.
	e.Value, err = message.AsBytes()
	if err != nil || len(e.Value) == 0 {
		return errors.New("a processor has made a value that JSON cannot hold, such as NaN or an infinity; give null or a string in its place")
	}
	if e.Topic, err = r.topicOf(message, event); err != nil {
		return err
	}
	if e.Key, err = r.keyOf(message, event); err != nil {
		return err
	}
	e.Headers = r.headersOf(message, event.Op)
	if r.encoder != nil {
		if err := r.encoder.encode(ctx, e, event); err != nil {
			return err
		}
	}

	// The client would refuse this record alone and send those behind it.
	size := framingBytes + len(e.Key) + len(e.Value)
	for _, header := range e.Headers {
		size += len(header.Key) + len(header.Value)
	}
	size += headerFramingBytes * max(0, len(e.Headers)-len(headerNames))
	if size > r.maxBytes {
		return fmt.Errorf("a record of %d bytes is larger than %s (%d); raise that and the topic's max.message.bytes, or leave the large column out with exclude_columns",
			size, fieldMaxMessageBytes, r.maxBytes)
	}
	return nil
}

// templateFor returns the field that names the topic of a row or a notice, and nil if it is not set.
func (r *recorder) templateFor(notice bool) (field string, template *service.InterpolatedString) {
	if notice {
		return fieldNoticesTopic, r.noticesTopic
	}
	return fieldTopic, r.topic
}

func (r *recorder) topicOf(message *service.Message, event *change.Event) (string, error) {
	notice := event.Op.IsNotice()
	field, template := r.templateFor(notice)
	if template == nil {
		topics, err := r.defaultsOf(event.Table)
		switch {
		case event.Op.IsTransaction():
			return topics.transactions, err
		case notice:
			return topics.notices, err
		}
		return topics.rows, err
	}
	topic, err := template.TryString(message)
	if err != nil {
		return "", interpolationFailed(field)
	}
	if !validTopic(topic) {
		return "", notATopic(field)
	}
	return topic, nil
}

func notATopic(field string) error {
	return fmt.Errorf("%s does not give a topic name: %s; replace other characters, or leave %[1]s unset", field, topicRule)
}

func (r *recorder) defaultsOf(table *change.Table) (defaultTopics, error) {
	if topics, known := r.topics[table]; known {
		return topics, nil
	}
	topics, err := newDefaultTopics(r.prefix, table)
	if err == nil {
		r.topics[table] = topics
	}
	return topics, err
}

func (r *recorder) keyOf(message *service.Message, event *change.Event) ([]byte, error) {
	switch {
	case event.Op.IsTransaction():
		return transactionKey(message)
	case event.Op.IsNotice():
		return noticeKey(event), nil
	case r.key != nil:
		key, err := r.key.TryBytes(message)
		if err != nil {
			return nil, interpolationFailed(fieldKey)
		}
		if len(key) == 0 || string(key) == "null" {
			return nil, fmt.Errorf("%s gives nothing for a message with the operation %s; make it read a field that every operation has", fieldKey, event.Op)
		}
		return key, nil
	case event.Table.Stream.Format == change.Envelope:
		return envelopeKey(event)
	}
	return rowKey(event)
}

// interpolationFailed leaves out Bloblang's error, which quotes values.
func interpolationFailed(field string) error {
	return fmt.Errorf("the interpolation in %s failed on a message; make sure that it suits deletes and null values too", field)
}

func (r *recorder) headersOf(message *service.Message, op change.Op) []kgo.RecordHeader {
	values := [len(headerNames)]string{string(op)}
	for i := 1; i < len(values); i++ {
		values[i], _ = message.MetaGet(headerNames[i])
	}
	if values != r.headerValues {
		r.headers, r.headerValues = make([]kgo.RecordHeader, 0, len(values)), values
		for i, value := range values {
			if value != "" {
				r.headers = append(r.headers, kgo.RecordHeader{Key: headerNames[i], Value: []byte(value)})
			}
		}
	}
	return r.headers
}
