package kafka

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
)

const (
	fieldBrokers  = "brokers"
	fieldClientID = "client_id"
	fieldTLS      = "tls"
)

// metadataPause is the least time between two questions about a topic. The client's default of 5 s would be the wait for a new topic or leader.
const metadataPause = 100 * time.Millisecond

func brokersField() *service.ConfigField {
	return service.NewStringListField(fieldBrokers).Example([]string{"kafka-1:9092", "kafka-2:9092"}).
		Description("Brokers to start from. An entry may hold several, with commas between.")
}

// connectionFields and brokersField are those that the output and the cache share.
func connectionFields() []*service.ConfigField {
	return []*service.ConfigField{
		service.NewStringField(fieldClientID).Default("mssql_cdc").Advanced().Description("The name that brokers see."),
		service.NewTLSToggledField(fieldTLS),
		loginField(),
	}
}

// connection is how to reach a cluster.
type connection struct {
	brokers []string
	options []kgo.Opt
}

func readConnection(fields *conf.Reader, log *service.Logger) connection {
	brokers := strings.Fields(strings.ReplaceAll(strings.Join(fields.Strings(fieldBrokers), ","), ",", " "))
	if len(brokers) == 0 || strings.ContainsAny(strings.Join(brokers, ""), "/@") {
		fields.Check(errors.New("give at least one broker, as host:port with no scheme or login"), fieldBrokers)
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(brokers...),
		kgo.ClientID(fields.String(fieldClientID)),
		kgo.WithLogger(clientLog{log, &rate.Sometimes{First: 10, Interval: 5 * time.Second}}),
		kgo.MetadataMinAge(metadataPause),
	}
	tlsConfig := fields.TLS(fieldTLS)
	if tlsConfig != nil {
		options = append(options, kgo.DialTLSConfig(tlsConfig))
	}
	if login := readLogin(fields); login != nil {
		if tlsConfig == nil && slices.Contains(clearTextMechanisms, login.Name()) {
			log.Warnf("SASL %s without TLS sends its secret in clear text. Set tls.enabled: true.", login.Name())
		}
		options = append(options, kgo.SASL(login))
	}
	return connection{brokers, options}
}

// newClient does not use the network.
func (c connection) newClient(more ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat(c.options, more)...)
}

func clusterID(ctx context.Context, client *kgo.Client) (string, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for all
	metadata, err := request.RequestWith(ctx, client)
	if err != nil || metadata.ClusterID == nil {
		return "", err
	}
	return *metadata.ClusterID, nil
}

// pause waits for the brokers' metadata to change.
func pause(ctx context.Context) error {
	select {
	case <-time.After(metadataPause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// clientLog passes on the client's warnings, which tell why a write waits.
type clientLog struct {
	log *service.Logger
	// pace keeps a broker that is down from filling the log.
	pace *rate.Sometimes
}

func (clientLog) Level() kgo.LogLevel { return kgo.LogLevelWarn }

func (l clientLog) Log(_ kgo.LogLevel, text string, pairs ...any) {
	l.pace.Do(func() { l.log.Warnf("Kafka client: %s %v", text, pairs) })
}
