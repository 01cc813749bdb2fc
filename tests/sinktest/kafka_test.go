package sinktest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/kafka"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func TestKafka(t *testing.T) {
	t.Parallel()
	Run(t, Subject{Output: "cdc_kafka", WritesTransactions: true, Start: startCluster})
}

func startCluster(t *testing.T) Target {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(1))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)

	var broken fault
	cluster.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := failProduce(cluster, request.(*kmsg.ProduceRequest), &broken)
		return response, nil, len(response.Topics) > 0
	})
	return Target{
		Fields:        fmt.Sprintf("brokers: [%q]", cluster.ListenAddrs()[0]),
		Misconfigured: []string{fmt.Sprintf("brokers: [%q], sasl: {password: %s}", cluster.ListenAddrs()[0], Secret), fmt.Sprintf("brokers: [%q], topic: 'a b'", cluster.ListenAddrs()[0])},
		Read:          func(table change.Table) []Record { return RecordsOf(t, table, readTopics(t, cluster)) },
		Break:         func() func() { return broken.set("", int(kerr.UnknownServerError.Code)) },
		Refuse: func(table change.Table) func() {
			return broken.set(table.String(), int(kerr.TopicAuthorizationFailed.Code))
		},
	}
}

// failProduce answers with no topics if the request may pass. Beside a topic that fails, the others are asked to try again.
func failProduce(cluster *kfake.Cluster, request *kmsg.ProduceRequest, broken *fault) *kmsg.ProduceResponse {
	response, fails := request.ResponseKind().(*kmsg.ProduceResponse), false
	for _, topic := range request.Topics {
		name := topic.Topic
		if name == "" {
			name = cluster.TopicIDInfo(topic.TopicID).Topic
		}
		code := int16(broken.statusFor(name))
		fails = fails || code != 0
		if code == 0 {
			code = kerr.NotEnoughReplicas.Code
		}
		response.Topics = append(response.Topics, kmsg.ProduceResponseTopic{
			Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: code}},
		})
	}
	if !fails {
		response.Topics = nil
	}
	return response
}

// readTopics returns the values in all topics, but for tombstones.
func readTopics(t *testing.T, cluster *kfake.Cluster) (values [][]byte) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.ConsumeRegex(), kgo.ConsumeTopics(".*"))
	require.NoError(t, err)
	defer client.Close()
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
	require.NoError(t, err)
	var unread int64
	for _, topic := range metadata.Topics {
		unread += cluster.PartitionInfos(*topic.Topic)[0].HighWatermark
	}
	for unread > 0 {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		for _, record := range fetches.Records() {
			unread--
			if record.Value != nil {
				values = append(values, record.Value)
			}
		}
	}
	return values
}
