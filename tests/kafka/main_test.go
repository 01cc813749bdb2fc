// Package kafka tests the binary against a broker: kfake, or Apache Kafka with the build tag "interop".
package kafka

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestMain(m *testing.M) { harness.Main(m) }

type settings = harness.Settings

const idAndValue = "id int PRIMARY KEY, v varchar(20)"

// fenced matches the log of a reader whose producer another has replaced.
const fenced = "PRODUCER_FENCED|INVALID_PRODUCER_EPOCH"

var exactlyOnce = settings{"exactly_once": true}

// rig is a source and a pipeline that has nothing but Kafka, with topics of its own.
type rig struct {
	*harness.Server
	t       *testing.T
	brokers string
	prefix  string
	client  *kgo.Client
	admin   *kadm.Client
	// input and output are more fields of those components, and rest more YAML.
	input, output settings
	rest          string
	// stateDir, if set, is that of a file cache in place of the kafka cache.
	stateDir string
}

// newRig makes the test parallel. Its source has the given tables of idAndValue.
func newRig(t *testing.T, tables ...string) rig {
	brokers := servers.SharedKafka(t)
	t.Parallel()
	return rigOn(t, brokers, tables...)
}

func rigOn(t *testing.T, brokers string, tables ...string) rig {
	s := harness.Start(t, standin.Options{})
	for _, table := range tables {
		s.Table(harness.ChangeTable, table, idAndValue)
	}
	s.Capture()
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers), kgo.MetadataMinAge(10*time.Millisecond), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return rig{Server: s, t: t, brokers: brokers, prefix: rand.Text()[:10], client: client, admin: kadm.NewClient(client)}
}

func merged(all ...settings) settings {
	result := settings{}
	for _, each := range all {
		maps.Copy(result, each)
	}
	return result
}

// with returns the rig with more fields in its input and output.
func (r rig) with(input, output settings) rig {
	r.input, r.output = merged(r.input, input), merged(r.output, output)
	return r
}

func (r rig) text(fields settings) string {
	text, err := json.Marshal(fields)
	require.NoError(r.t, err)
	return string(text)
}

func (r rig) cacheTopic() string { return r.prefix + "-checkpoints" }

func (r rig) outputYAML() string {
	return "{cdc_kafka: " + r.text(merged(settings{"brokers": []string{r.brokers}, "topic_prefix": r.prefix}, r.output)) + "}"
}

// config returns the path of the pipeline. If r.rest has an output, KAFKA in it stands for ours.
func (r rig) config() string {
	rest := r.rest
	if !strings.Contains(rest, "KAFKA") {
		rest += "\noutput: KAFKA"
	}
	cache := fmt.Sprintf("kafka: {brokers: [%q], topic: %s}", r.brokers, r.cacheTopic())
	if r.stateDir != "" {
		cache = fmt.Sprintf("file: {directory: %q}", r.stateDir)
	}
	return harness.WriteConfig(r.t, fmt.Sprintf("http: {enabled: false}\ninput: {mssql_cdc: %s}\ncache_resources: [{label: state, %s}]\n%s",
		r.text(r.Pipeline(r.input).Settings), cache, strings.ReplaceAll(rest, "KAFKA", r.outputYAML())))
}

func (r rig) spawn() *harness.Process { return harness.Connect(r.t, nil, "run", r.config()) }

func printed(p *harness.Process) string { return p.Stdout.String() + p.Stderr.String() }

func (r rig) awaitPrinted(p *harness.Process, text string) {
	r.t.Helper()
	harness.Eventually(r.t, text, func() bool { return strings.Contains(printed(p), text) })
}

// run runs up to the latest change, and returns the exit code and the log.
func (r rig) run() (int, string) {
	p := r.with(settings{"stop_at": "latest"}, nil).spawn()
	return p.Wait(), printed(p)
}

func (r rig) drain() string {
	r.t.Helper()
	code, log := r.run()
	require.Zero(r.t, code, log)
	return log
}

func (r rig) command(args ...string) (int, string) {
	p := harness.Connect(r.t, nil, append(append([]string{"mssql-cdc"}, args...), r.config())...)
	return p.Wait(), printed(p)
}

func (r rig) topic(table string) string { return r.prefix + "." + r.Database + ".dbo." + table }

// committed returns what a read_committed consumer finds in a topic, partition by partition. It stops at an open transaction.
func (r rig) committed(topic string) (records []*kgo.Record) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), harness.Patience)
	defer cancel()
	ends, err := r.admin.ListCommittedOffsets(ctx, topic)
	if err != nil || ends.Error() != nil {
		return nil // it does not exist yet, or the broker is starting
	}
	for partition := range int32(len(ends[topic])) {
		records = append(records, r.readUpTo(ctx, ends[topic][partition])...)
	}
	return records
}

func (r rig) readUpTo(ctx context.Context, end kadm.ListedOffset) (records []*kgo.Record) {
	r.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(r.brokers), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{end.Topic: {end.Partition: kgo.NewOffset().AtStart()}}))
	require.NoError(r.t, err)
	defer client.Close()
	for next := int64(0); next < end.Offset; {
		fetches := client.PollFetches(ctx)
		require.NoError(r.t, fetches.Err())
		for _, record := range fetches.Records() {
			next = record.Offset + 1
			if !record.Attrs.IsControl() && record.Offset < end.Offset {
				records = append(records, record)
			}
		}
	}
	return records
}

// ids returns the keys of a topic's records in ascending order, with repeats.
func (r rig) ids(topic string) (ids []int) {
	r.t.Helper()
	for _, record := range r.committed(topic) {
		ids = append(ids, int(gjson.GetBytes(record.Key, "id").Int()))
	}
	slices.Sort(ids)
	return ids
}

// awaitIDs waits until the topic of the table t has the ids from 1 to last, with or without repeats.
func (r rig) awaitIDs(last int) {
	r.t.Helper()
	harness.Eventually(r.t, fmt.Sprint("the ids up to ", last), func() bool {
		time.Sleep(50 * time.Millisecond)
		return slices.Equal(slices.Compact(r.ids(r.topic("t"))), span(1, last))
	})
}

func span(first, last int) (ids []int) {
	for id := first; id <= last; id++ {
		ids = append(ids, id)
	}
	return ids
}

func (r rig) setting(topic, name string) string {
	r.t.Helper()
	described, err := r.admin.DescribeTopicConfigs(r.t.Context(), topic)
	require.NoError(r.t, err)
	require.NoError(r.t, described[0].Err)
	for _, config := range described[0].Configs {
		if config.Key == name {
			return config.MaybeValue()
		}
	}
	return ""
}

func (r rig) createTopic(topic string, configs map[string]*string) {
	r.t.Helper()
	_, err := r.admin.CreateTopic(r.t.Context(), servers.KafkaPartitions, 1, configs, topic)
	require.NoError(r.t, err)
	harness.Eventually(r.t, "the broker to hear of the topic", func() bool {
		topics, err := r.admin.ListTopics(r.t.Context(), topic)
		return err == nil && topics.Has(topic)
	})
}

func (r rig) deleteTopic(topic string) {
	r.t.Helper()
	id := func() kadm.TopicID {
		topics, err := r.admin.ListTopics(r.t.Context(), topic)
		require.NoError(r.t, err)
		return topics[topic].ID
	}
	deleted := id()
	_, err := r.admin.DeleteTopic(r.t.Context(), topic)
	require.NoError(r.t, err)
	harness.Eventually(r.t, "the broker to hear of the deletion", func() bool { return id() != deleted })
}
