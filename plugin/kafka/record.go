package kafka

import (
	"errors"
	"fmt"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// framingBytes is more than Kafka adds to one record with our headers in a batch of its own.
const framingBytes = 160

// headerNames are the metadata that become headers. The operation is first.
var headerNames = [...]string{change.MetaOperation, change.MetaDatabaseSchema, change.MetaTable, change.MetaLSN, change.MetaCommitTime}

// recorder turns messages into records. It is not safe for concurrent use.
type recorder struct {
	// These three are nil for their defaults.
	topic, noticesTopic, key   *service.InterpolatedString
	prefix                     string
	tombstones, allowUnordered bool
	maxBytes                   int

	parser change.Parser
	topics map[*change.Table]defaultTopics
	// The rows of a transaction share their headers.
	headers      []kgo.RecordHeader
	headerValues [len(headerNames)]string
}

// entry is a record and where it came from.
type entry struct {
	kgo.Record
	table *change.Table
	// index is the message's place in its batch.
	index  int
	notice bool
}

// entries converts a batch up to the first message that cannot be sent. It returns that one's index, or the batch's length.
func (r *recorder) entries(batch service.MessageBatch) (entries []entry, stop int, err error) {
	entries = make([]entry, 0, len(batch))
	for i, message := range batch {
		e := entry{index: i}
		op, err := r.fill(&e, message)
		if err != nil {
			return entries, i, err
		}
		if entries = append(entries, e); op == change.Delete && r.tombstones && e.Key != nil {
			e.Value = nil
			entries = append(entries, e)
		}
	}
	return entries, len(batch), nil
}

func (r *recorder) fill(e *entry, message *service.Message) (op change.Op, err error) {
	if e.table, err = r.parser.Table(message); err != nil {
		return "", err
	}
	var event change.TextEvent
	if r.key == nil && e.table.Stream.Format == change.Envelope {
		if event, err = r.parser.ParseText(message); err != nil {
			return "", err
		}
	} else {
		operation, _ := message.MetaGet(change.MetaOperation)
		event = change.TextEvent{Table: e.table, Op: change.Op(operation)}
	}
	if err := r.fillRecord(e, message, event); err != nil {
		return "", fmt.Errorf("%s: %w", e.table, err)
	}
	return event.Op, nil
}

func (r *recorder) fillRecord(e *entry, message *service.Message, event change.TextEvent) (err error) {
	switch {
	case e.table.Stream.Unordered && !r.allowUnordered:
		return fmt.Errorf("the input's max_in_flight is above 1, so a key's changes could arrive out of order; set it to 1, or set %s: true", fieldAllowUnordered)
	case event.Op == "":
		return fmt.Errorf("a processor has removed the message's %s metadata; leave it as it is", change.MetaOperation)
	}
	if e.Value, err = message.AsBytes(); err != nil || len(e.Value) == 0 {
		return errors.New("the message is empty, which consumers would take for a tombstone; filter messages with root = deleted()")
	}
	e.notice = event.Op.IsNotice()
	if e.Topic, err = r.topicOf(e, message); err != nil {
		return err
	}
	if e.Key, err = r.keyOf(e, message, event); err != nil {
		return err
	}
	e.Headers = r.headersOf(message, event.Op)

	// The client would refuse this record alone and send those behind it.
	size := framingBytes + len(e.Key) + len(e.Value)
	for _, header := range e.Headers {
		size += len(header.Key) + len(header.Value)
	}
	if size > r.maxBytes {
		return fmt.Errorf("a record of %d bytes is larger than %s (%d); raise that and the topic's max.message.bytes, or leave the large column out with exclude_columns",
			size, fieldMaxMessageBytes, r.maxBytes)
	}
	return nil
}

func (r *recorder) topicOf(e *entry, message *service.Message) (topic string, err error) {
	field, template := fieldTopic, r.topic
	if e.notice {
		field, template = fieldNoticesTopic, r.noticesTopic
	}
	if template != nil {
		if topic, err = template.TryString(message); err != nil {
			return "", interpolationFailed(field)
		}
		if !validTopic(topic) {
			return "", fmt.Errorf("%s does not give a topic name: %s; replace other characters, or leave %[1]s unset", field, topicRule)
		}
		return topic, nil
	}

	topics, known := r.topics[e.table]
	if !known {
		if topics, err = newDefaultTopics(r.prefix, e.table); err != nil {
			return "", err
		}
		r.topics[e.table] = topics
	}
	if e.notice {
		return topics.notices, nil
	}
	return topics.rows, nil
}

func (r *recorder) keyOf(e *entry, message *service.Message, event change.TextEvent) ([]byte, error) {
	switch {
	case e.notice:
		// Compaction then keeps the last notice of each kind, and a heartbeat never replaces a gap.
		return encodeKey([]keyColumn{
			{"schema", string(appendText(nil, e.table.Schema))},
			{"table", string(appendText(nil, e.table.Name))},
			{"op", string(appendText(nil, string(event.Op)))},
		}), nil
	case r.key != nil:
		key, err := r.key.TryBytes(message)
		if err != nil {
			return nil, interpolationFailed(fieldKey)
		}
		if len(key) == 0 || string(key) == "null" {
			return nil, fmt.Errorf("%s gives nothing for a message with the operation %s; make it read a field that every operation has", fieldKey, event.Op)
		}
		return key, nil
	case e.table.Stream.Format == change.Envelope:
		return envelopeKey(event)
	}
	return rowKey(message, e.Value, e.table, event.Op)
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
