package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
)

const (
	// cachePartition is the only one in use, so that all readers see all writes in one order.
	cachePartition = 0
	// addHeader marks a record that counts only if its key has no value.
	addHeader = "if_absent"
	// mostValueBytes is the client's limit. The topic's own applies after compression.
	mostValueBytes = 64 << 20
	// cacheTime bounds a call whose context does not.
	cacheTime = 30 * time.Second
)

// cacheConfigs have small segments, because the one being written is never compacted, and each start reads all of it.
var cacheConfigs = map[string]string{"cleanup.policy": "compact", "segment.bytes": "52428800", "min.compaction.lag.ms": "0"}

func cacheSpec() *service.ConfigSpec {
	return service.NewConfigSpec().
		Summary("Keeps values in a compacted Kafka topic, such as the checkpoints of a pipeline that has nothing but Kafka.").
		Description("`cdc_kafka` needs it for `exactly_once`. Every value is held in memory, and none expires.").
		Fields(
			brokersField(),
			service.NewStringField(fieldTopic).Default("mssql_cdc_checkpoints").
				Description("It is created at the first write. Pipelines can share it."),
		).
		Fields(connectionFields()...)
}

type cacheKey struct{ label string }

func init() {
	service.MustRegisterCache("kafka", cacheSpec(), func(parsed *service.ParsedConfig, resources *service.Resources) (service.Cache, error) {
		c, err := newCache(parsed, resources.Logger())
		if err != nil {
			return nil, err
		}
		resources.SetGeneric(cacheKey{resources.Label()}, c)
		return c, nil
	})
}

// cacheWithLabel finds a kafka cache. Benthos hands out only wrappers of its caches.
func cacheWithLabel(ctx context.Context, resources *service.Resources, label string) (*cache, bool) {
	// A resource is built at its first use.
	if resources.AccessCache(ctx, label, func(service.Cache) {}) != nil {
		return nil, false
	}
	built, _ := resources.GetGeneric(cacheKey{label})
	c, found := built.(*cache)
	return c, found
}

// cache writes without a transaction, so that using it fences nobody.
type cache struct {
	topic  string
	client *kgo.Client
	view   *view
	// ensured tells that the topic has been seen to exist and to be compacted, with no error since.
	ensured atomic.Bool
	// ensuring lets one goroutine see to that, while the others wait for as long as their contexts allow.
	ensuring *semaphore.Weighted
}

func newCache(parsed *service.ParsedConfig, log *service.Logger) (*cache, error) {
	fields := conf.NewReader(parsed)
	connection, topic := readConnection(fields, log), fields.Trimmed(fieldTopic)
	if !validTopic(topic) {
		fields.Check(fmt.Errorf("%q is not a topic name: %s", topic, topicRule), fieldTopic)
	}
	if err := fields.Err(); err != nil {
		return nil, err
	}
	// A repeated write does no harm, and without idempotence the client can give one up when its context ends.
	client, err := connection.newClient(kgo.DisableIdempotentWrite(), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(mostValueBytes), kgo.ProducerLinger(0))
	if err != nil {
		return nil, err
	}
	return &cache{topic: topic, client: client, view: newView(client, topic), ensuring: semaphore.NewWeighted(1)}, nil
}

// Get returns the last value that was committed before the call.
func (c *cache) Get(ctx context.Context, key string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, cacheTime)
	defer cancel()
	value, found, err := c.view.get(ctx, key)
	// A broker that has not heard of a new topic yet must not make it look empty.
	if errors.Is(err, errNoTopic) && !c.ensured.Swap(false) {
		return nil, service.ErrKeyNotFound
	}
	if err != nil {
		return nil, c.explain(err)
	}
	if !found {
		return nil, service.ErrKeyNotFound
	}
	return bytes.Clone(value), nil
}

func (c *cache) Set(ctx context.Context, key string, value []byte, _ *time.Duration) error {
	return c.write(ctx, c.record(key, value))
}

// Add lets the topic's order decide between two that add a key at once.
func (c *cache) Add(ctx context.Context, key string, value []byte, _ *time.Duration) error {
	if err := c.ensureTopic(ctx); err != nil {
		return c.explain(err)
	}
	_, err := c.Get(ctx, key)
	if err == nil {
		return service.ErrKeyAlreadyExists
	}
	if !errors.Is(err, service.ErrKeyNotFound) {
		return err
	}
	record := c.record(key, value)
	record.Headers = []kgo.RecordHeader{{Key: addHeader}}
	if err := c.write(ctx, record); err != nil {
		return err
	}
	winner, err := c.Get(ctx, key)
	if err != nil || bytes.Equal(winner, value) {
		return err
	}
	// Compaction keeps a key's last record, which must not be the one that lost.
	if err := c.Set(ctx, key, winner, nil); err != nil {
		return err
	}
	return service.ErrKeyAlreadyExists
}

func (c *cache) Delete(ctx context.Context, key string) error {
	return c.write(ctx, kgo.Record{Topic: c.topic, Partition: cachePartition, Key: []byte(key)})
}

func (c *cache) Close(context.Context) error {
	c.client.Close()
	return nil
}

// record never has a nil value, which would delete the key.
func (c *cache) record(key string, value []byte) kgo.Record {
	return kgo.Record{Topic: c.topic, Partition: cachePartition, Key: []byte(key), Value: append([]byte{}, value...)}
}

func (c *cache) write(ctx context.Context, record kgo.Record) error {
	ctx, cancel := context.WithTimeout(ctx, cacheTime)
	defer cancel()
	if err := c.ensureTopic(ctx); err != nil {
		return c.explain(err)
	}
	// The client notices the end of ctx only once a silent broker has timed out.
	done := make(chan error, 1)
	c.client.Produce(ctx, &record, func(_ *kgo.Record, err error) { done <- err })
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if errors.Is(err, kerr.UnknownTopicID) || errors.Is(err, kerr.UnknownTopicOrPartition) {
		c.doubtTopic()
	}
	return c.explain(err)
}

// doubtTopic has the next write look whether the topic still exists.
func (c *cache) doubtTopic() { c.ensured.Store(false) }

// ensureTopic never lets the brokers create it, since by their defaults the checkpoints would expire.
func (c *cache) ensureTopic(ctx context.Context) error {
	if c.ensured.Load() {
		return nil
	}
	if err := c.ensuring.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.ensuring.Release(1)
	if c.ensured.Load() {
		return nil
	}
	infos, err := lookUp(ctx, c.client, false, c.topic)
	if err == nil && infos[c.topic].isMissing() {
		infos, err = c.createTopic(ctx)
	}
	if err != nil {
		return err
	}
	if err := infos[c.topic].err; err != nil {
		return err
	}
	if err := c.checkCompacted(ctx); err != nil {
		return err
	}
	// The client never takes to a topic that was made again.
	c.client.PurgeTopicsFromProducing(c.topic)
	c.ensured.Store(true)
	return nil
}

func (c *cache) createTopic(ctx context.Context) (map[string]topicInfo, error) {
	refusals, err := createTopics(ctx, c.client, 1, cacheConfigs, c.topic)
	if err != nil {
		return nil, err
	}
	switch refusal := refusals[c.topic]; {
	case refusal == nil:
		return lookUpPatiently(ctx, c.client, false, creationTime, c.topic)
	case mayPass(refusal):
		return nil, refusal
	default:
		return nil, remedied{fmt.Errorf("it does not exist, and cannot be created: %w", refusal), "create it with cleanup.policy=compact, or grant the user Create on it"}
	}
}

// checkCompacted passes a topic whose settings the login may not read.
func (c *cache) checkCompacted(ctx context.Context) error {
	described, _ := kadm.NewClient(c.client).DescribeTopicConfigs(ctx, c.topic)
	for _, topic := range described {
		for _, config := range topic.Configs {
			if config.Key == "cleanup.policy" && strings.Contains(config.MaybeValue(), "delete") {
				return remedied{fmt.Errorf("its cleanup.policy is %s, so checkpoints would expire", config.MaybeValue()), "set that to compact"}
			}
		}
	}
	return nil
}

func (c *cache) explain(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, kerr.TopicAuthorizationFailed) && !errors.As(err, new(remedied)) {
		err = remedied{err, "grant the user Read, Write and Describe on it"}
	}
	return explained(fmt.Errorf("the topic %s: %w", c.topic, err), "check brokers, tls and sasl")
}
