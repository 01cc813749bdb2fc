package e2e

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// kafkaCluster is a kfake cluster that creates topics when they are asked for.
type kafkaCluster struct {
	*kfake.Cluster
	t *testing.T
}

func startKafka(t *testing.T, partitions int) kafkaCluster {
	cluster, err := kfake.NewCluster(kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(partitions))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return kafkaCluster{cluster, t}
}

func (c kafkaCluster) brokers() string { return strings.Join(c.ListenAddrs(), ",") }

// drain runs a pipeline into the cluster. `fields` are more of the output's.
func (c kafkaCluster) drain(pipeline harness.Pipeline, fields string) {
	c.t.Helper()
	output := fmt.Sprintf("output:\n  cdc_kafka:\n    brokers: [%q]\n    %s\n", c.brokers(), fields)
	require.Zero(c.t, pipeline.With(settings{"stop_at": "latest"}).Spawn(output).Wait())
}

// records returns all that a topic holds.
func (c kafkaCluster) records(topic string) (records []*kgo.Record) {
	c.t.Helper()
	count := 0
	for _, partition := range c.PartitionInfos(topic) {
		count += int(partition.HighWatermark)
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(c.ListenAddrs()...), kgo.ConsumeTopics(topic))
	require.NoError(c.t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), harness.Patience)
	defer cancel()
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		require.NoError(c.t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// briefs gives each record's key, and the value at a path or "tombstone".
func (c kafkaCluster) briefs(topic, path string) (briefs []string) {
	for _, record := range c.records(topic) {
		value := "tombstone"
		if record.Value != nil {
			value = gjson.GetBytes(record.Value, path).String()
		}
		briefs = append(briefs, string(record.Key)+" "+value)
	}
	return briefs
}

func topicOf(s *harness.Server, table string) string {
	return "sqlserver." + s.Database + ".dbo." + table
}

func TestKafkaDebeziumExample(t *testing.T) {
	t.Parallel()
	s, cluster := prodottiForExport(t), startKafka(t, 1)
	drain := drainingExample(t, s, "kafka-debezium.yaml", "KAFKA_BROKERS="+cluster.brokers())
	drain()
	s.Commit(changesForExport)
	drain()
	assert.Equal(t, []string{`{"ID":1} r`, `{"ID":2} r`, `{"ID":1} u`, `{"ID":2} d`, `{"ID":2} tombstone`, `{"ID":3} c`},
		cluster.briefs(topicOf(s, "Prodotti"), "op"))
}

func TestKafkaTakesEveryTypeAndUnrecordedValuesInEveryFormat(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, standin.Options{NullBitsInDeletes: true})
	everyType(s, harness.ChangeTable)
	s.Table(harness.ChangeTable, "u", "id int PRIMARY KEY, note text NOT NULL, flag bit NOT NULL")
	s.Commit("INSERT u VALUES (1, 'hello', 1); DELETE u")
	want := s.Pipeline(nil).Drain()[0]

	for format, paths := range map[string][2]string{"envelope": {"after", "before"}, "row": {"@this", "@this"}, "debezium": {"after", "before"}} {
		cluster := startKafka(t, 1)
		cluster.drain(s.Pipeline(settings{"format": format}), "")
		rows, old := cluster.briefs(topicOf(s, "t"), paths[0]), `{"id":1}`
		require.Len(t, rows, 2, format)
		if format == "debezium" {
			old = `{"id":1,"note":"__debezium_unavailable_value","flag":null}`
			assert.Len(t, gjson.Parse(strings.TrimPrefix(rows[0], `{"id":1} `)).Map(), len(typeCases)+2)
		} else {
			assert.Equal(t, `{"id":1} `+string(want.After), rows[0], format)
		}
		assert.Equal(t, []string{`{"id":1} ` + old, `{"id":1} tombstone`}, cluster.briefs(topicOf(s, "u"), paths[1])[1:], format)
	}
}

func TestKafkaKeepsEachKeyInOrderThroughRefusals(t *testing.T) {
	t.Parallel()
	const keys, versions = 20, 10
	s, cluster := serverWith(t, harness.ChangeTable, "t"), startKafka(t, 4)
	s.InsertRange("t", 1, keys, keys)
	for version := 1; version <= versions; version++ {
		s.Commit("UPDATE t SET v = '%d'", version)
	}
	refusals := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{1}, Err: kerr.InvalidRecord, Count: 3})
	cluster.drain(s.Pipeline(batchesOf(100)), "")
	require.Equal(t, 3, refusals.Hits())

	// A key may go back to an older version in a replay, but never skips one.
	last := map[string]int64{}
	for _, record := range cluster.records(topicOf(s, "t")) {
		version := gjson.GetBytes(record.Value, "after.v").Int()
		require.LessOrEqual(t, version, last[string(record.Key)]+1)
		last[string(record.Key)] = version
	}
	require.Len(t, last, keys)
	for key, version := range last {
		assert.EqualValues(t, versions, version, key)
	}
}

func TestKafkaTopicsOfTheDocs(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "database name")
	page, err := os.ReadFile("../../docs/kafka.md")
	require.NoError(t, err)
	s, cluster := serverWith(t, harness.ChangeTable, "Order Details"), startKafka(t, 1)
	s.InsertRange("Order Details", 1, 1, 1)

	cluster.drain(s.Pipeline(settings{"start_from": "snapshot"}), "")
	assert.Equal(t, []string{`{"id":1} read`}, cluster.briefs(regexp.MustCompile(`sqlserver\.shop\.dbo\.Order_Details\.\w+`).FindString(string(page)), "op"))
	assert.Equal(t, []string{`{"schema":"dbo","table":"Order Details","op":"snapshot_end"} snapshot_end`}, cluster.briefs("sqlserver.shop.notices", "op"))

	cluster.drain(s.Pipeline(nil), regexp.MustCompile(`(?m)^topic: .*`).FindString(string(page)))
	assert.Equal(t, []string{`{"id":1} insert`}, cluster.briefs("sqlserver.shop.dbo.Order_Details", "op"))
}
