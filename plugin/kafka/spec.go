// Package kafka adds the cdc_kafka output.
package kafka

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const outputName = "cdc_kafka"

const (
	fieldBrokers         = "brokers"
	fieldTopic           = "topic"
	fieldTopicPrefix     = "topic_prefix"
	fieldNoticesTopic    = "notices_topic"
	fieldKey             = "key"
	fieldTombstones      = "tombstones"
	fieldAllowUnordered  = "allow_unordered"
	fieldCompression     = "compression"
	fieldMaxMessageBytes = "max_message_bytes"
	fieldTimeout         = "timeout"
	fieldClientID        = "client_id"
	fieldTLS             = "tls"
	fieldSASL            = "sasl"
	fieldMechanism       = "mechanism"
	fieldUsername        = "username"
	fieldPassword        = "password"
)

// The bounds of max_message_bytes, and the least size of a request, which is the brokers' default limit.
const (
	leastMessageBytes = 1 << 10
	mostMessageBytes  = 512 << 20
	leastRequestBytes = 100 << 20
)

var (
	compressions = []string{"none", "snappy", "lz4", "zstd", "gzip"}
	mechanisms   = []string{"none", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}
)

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
			service.NewStringListField(fieldBrokers).Example([]string{"kafka-1:9092", "kafka-2:9092"}).
				Description("Brokers to start from. An entry may hold several, with commas between."),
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
			service.NewStringField(fieldClientID).Default("mssql_cdc").Advanced().Description("The name that brokers see."),
			service.NewTLSToggledField(fieldTLS),
			service.NewObjectField(fieldSASL,
				service.NewStringEnumField(fieldMechanism, mechanisms...).Default("none").Description("How to log in."),
				service.NewStringField(fieldUsername).Default("").Description("The user's name."),
				service.NewStringField(fieldPassword).Default("").Secret().Description("The user's password."),
			).Description("The login."),
		)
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

// readClient returns the client options that the config decides.
func readClient(fields *conf.Reader, maxBytes int, log *service.Logger) []kgo.Opt {
	brokers := strings.Fields(strings.ReplaceAll(strings.Join(fields.Strings(fieldBrokers), ","), ",", " "))
	if len(brokers) == 0 || strings.ContainsAny(strings.Join(brokers, ""), "/@") {
		fields.Check(errors.New("give at least one broker, as host:port with no scheme or login"), fieldBrokers)
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(brokers...),
		kgo.ClientID(fields.String(fieldClientID)),
		kgo.ProducerBatchCompression(codecs[fields.Choice(compressions, fieldCompression)]),
		kgo.RecordDeliveryTimeout(fields.Duration(time.Second, fieldTimeout)),
		kgo.ProducerBatchMaxBytes(int32(maxBytes)),
		kgo.BrokerMaxWriteBytes(int32(max(leastRequestBytes, 2*maxBytes))),
	}
	tlsConfig := fields.TLS(fieldTLS)
	if tlsConfig != nil {
		options = append(options, kgo.DialTLSConfig(tlsConfig))
	}
	if login := readLogin(fields); login != nil {
		if login.Name() == "PLAIN" && tlsConfig == nil {
			log.Warn("SASL PLAIN without TLS sends the password in clear text. Set tls.enabled: true.")
		}
		options = append(options, kgo.SASL(login))
	}
	return options
}

// readLogin returns nil if there is no login.
func readLogin(fields *conf.Reader) sasl.Mechanism {
	mechanism := fields.Choice(mechanisms, fieldSASL, fieldMechanism)
	user, password := fields.String(fieldSASL, fieldUsername), fields.String(fieldSASL, fieldPassword)
	complete := user != "" && password != ""
	switch {
	case mechanism == "none" && user == "" && password == "":
		return nil
	case complete && mechanism == "PLAIN":
		return plain.Auth{User: user, Pass: password}.AsMechanism()
	case complete && mechanism == "SCRAM-SHA-256":
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	case complete && mechanism == "SCRAM-SHA-512":
		return scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	}
	fields.Check(errors.New("a login needs a mechanism (PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512), a username and a password"), fieldSASL)
	return nil
}
