// Package kafka adds the cdc_kafka output and the kafka cache.
package kafka

import (
	"fmt"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const outputName = "cdc_kafka"

const (
	fieldTopic           = "topic"
	fieldTopicPrefix     = "topic_prefix"
	fieldNoticesTopic    = "notices_topic"
	fieldKey             = "key"
	fieldTombstones      = "tombstones"
	fieldAllowUnordered  = "allow_unordered"
	fieldExactlyOnce     = "exactly_once"
	fieldCreateTopics    = "create_topics"
	fieldCompression     = "compression"
	fieldMaxMessageBytes = "max_message_bytes"
	fieldTimeout         = "timeout"
)

// The bounds of max_message_bytes.
const (
	leastMessageBytes = 1 << 10
	mostMessageBytes  = 512 << 20
)

var compressions = []string{"none", "snappy", "lz4", "zstd", "gzip"}

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(),
	"zstd": kgo.ZstdCompression(), "gzip": kgo.GzipCompression(),
}

func init() {
	service.MustRegisterBatchOutput(outputName, spec(),
		func(parsed *service.ParsedConfig, resources *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			out, err := newOutput(parsed, resources.Logger())
			if err != nil {
				return nil, service.BatchPolicy{}, 0, err
			}
			link.AddLog(resources, out)
			if out.exactlyOnce {
				out.offerTransactions(resources)
			}
			// A second batch in flight could overtake the first.
			return sink.Reporting(sink.Name(outputName, resources), out, resources.Logger()), service.BatchPolicy{}, 1, nil
		})
	sink.RegisterInspector(outputName, openInspector)
}

func spec() *service.ConfigSpec {
	return service.NewConfigSpec().
		Categories("Services").
		Summary("Writes the changes of `mssql_cdc` to Kafka: a topic for each table, keyed by primary key and in order for each key.").
		Description("It takes the formats `envelope`, `row` and `debezium`. A batch is acknowledged once all in-sync replicas have it.").
		Fields(
			brokersField(),
			service.NewInterpolatedStringField(fieldTopic).Optional().Example("shop.${! @table }").
				Description("The topic of a row. The default is `<topic_prefix>.<database>.<schema>.<table>`."),
			service.NewStringField(fieldTopicPrefix).Optional().
				Description("The start of the default topics. The default is the input's `debezium.topic_prefix` in that format, else `sqlserver`."),
			service.NewInterpolatedStringField(fieldNoticesTopic).Optional().
				Description("The topic of `gap`, `snapshot_end` and other notices. The default is `<topic_prefix>.<database>.notices`."),
			service.NewInterpolatedStringField(fieldKey).Optional().Advanced().
				Description("The key of a row's record. The default is the key columns as JSON. With this set, a message may have any shape."),
			service.NewBoolField(fieldTombstones).Default(true).
				Description("Follow a delete with a record that has its key and no value, so that compaction removes the key."),
			service.NewBoolField(fieldExactlyOnce).Default(false).
				Description("Commit each batch in one transaction with its checkpoint, so that a `read_committed` consumer sees no repeat. The input needs the `kafka` cache."),
			service.NewBoolField(fieldCreateTopics).Default(true).
				Description("Create a missing topic so that it keeps each row's last record for ever. Otherwise, or if the login may not, that is left to the brokers."),
			service.NewBoolField(fieldAllowUnordered).Default(false).Advanced().
				Description("Accept an input with `max_in_flight` above 1, whose changes to one key can arrive out of order."),
			encodingField(),
			schemaRegistryField(),
			service.NewStringEnumField(fieldCompression, compressions...).Default("snappy").
				Description("How record batches are compressed."),
			service.NewStringField(fieldMaxMessageBytes).Default("1MB").Advanced().
				Description("The largest record batch, and so the largest record. Keep it within the topics' `max.message.bytes`."),
			service.NewDurationField(fieldTimeout).Default("30s").Advanced().
				Description("How long a record waits for a broker before its batch is rejected and sent again. At least `1s`."),
		).
		Fields(connectionFields()...)
}

func readRecorder(fields *conf.Reader) *recorder {
	r := &recorder{
		topic:          readTopic(fields, fieldTopic),
		noticesTopic:   readTopic(fields, fieldNoticesTopic),
		prefix:         fields.String(fieldTopicPrefix),
		key:            fields.Interpolated(fieldKey),
		tombstones:     fields.Bool(fieldTombstones),
		allowUnordered: fields.Bool(fieldAllowUnordered),
		maxBytes:       fields.Size(leastMessageBytes, mostMessageBytes, fieldMaxMessageBytes),
		encoder:        readEncoder(fields),
		topics:         map[*change.Table]defaultTopics{},
	}
	if r.prefix != "" {
		fields.Check(checkPrefix(r.prefix))
	}
	return r
}

func readTopic(fields *conf.Reader, field string) *service.InterpolatedString {
	topic := fields.Interpolated(field)
	if topic == nil {
		return nil
	}
	if name, static := topic.Static(); static && !validTopic(name) {
		fields.Check(fmt.Errorf("%q is not a topic name: %s", name, topicRule), field)
	}
	return topic
}
