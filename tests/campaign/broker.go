package campaign

import (
	"context"
	"encoding/json"
	"fmt"
	"net"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

const topic = "changes"

// broker is a Kafka cluster in memory. Rows and notices share one partition, so that the checker sees them in the order of their arrival.
type broker struct{ cluster *kfake.Cluster }

func newBroker(wire *wire) *broker {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, topic),
		kfake.ListenFn(func(string, string) (net.Listener, error) { return wire, nil }))
	must(err)
	return &broker{cluster}
}

func (b *broker) output() string {
	return fmt.Sprintf("{cdc_kafka: {brokers: [%q], topic: %s, notices_topic: %[2]s}}", b.cluster.ListenAddrs()[0], topic)
}

func (b *broker) check(e evidence) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.cluster.ListenAddrs()...), kgo.ConsumeTopics(topic))
	must(err)
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	must(err)

	var messages []message
	for next := int64(0); next < ends[topic][0].Offset; {
		fetched := client.PollFetches(ctx)
		must(ctx.Err())
		for _, record := range fetched.Records() {
			next = record.Offset + 1
			if record.Value == nil {
				continue // a tombstone
			}
			var m message
			must(json.Unmarshal(record.Value, &m))
			messages = append(messages, m)
		}
	}
	return e.checkLog(messages)
}

func (b *broker) close() { b.cluster.Close() }
