package kafka

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const topicOfT = "sqlserver.shop.dbo.t"

func tableOf(name string, format change.Format, key ...string) change.Table {
	return change.Table{Database: "shop", Schema: "dbo", Name: name, Key: key, Stream: change.Stream{Format: format}}
}

func messageOf(table change.Table, op change.Op, body string) *service.Message {
	info, _ := json.Marshal(table)
	message := service.NewMessage([]byte(body))
	message.MetaSet(change.MetaTableInfo, string(info))
	message.MetaSet(change.MetaTable, table.Name)
	message.MetaSet(change.MetaOperation, string(op))
	return message
}

// rows returns inserts into a table of the row format.
func rows(table string, ids ...int) (batch service.MessageBatch) {
	for _, id := range ids {
		batch = append(batch, messageOf(tableOf(table, change.FlatRow, "id"), change.Insert, fmt.Sprintf(`{"id":%d}`, id)))
	}
	return batch
}

func open(t *testing.T, config string) (*output, error) {
	conf, err := spec().ParseYAML(config, nil)
	require.NoError(t, err)
	out, err := newOutput(conf, service.MockResources().Logger())
	if err == nil {
		t.Cleanup(func() { require.NoError(t, out.Close(t.Context())) })
	}
	return out, err
}

type cluster struct {
	*kfake.Cluster
	t *testing.T
}

func startCluster(t *testing.T, options ...kfake.Opt) cluster {
	fake, err := kfake.NewCluster(append(options, kfake.NumBrokers(1))...)
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	return cluster{fake, t}
}

func (c cluster) output(fields string) *output {
	out, err := open(c.t, fmt.Sprintf("brokers: [%q]\n%s", c.ListenAddrs()[0], fields))
	require.NoError(c.t, err)
	return out
}

// written returns a topic's records as "partition value".
func (c cluster) written(topic string) (records []string) {
	count := 0
	for _, partition := range c.PartitionInfos(topic) {
		count += int(partition.HighWatermark)
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(c.ListenAddrs()...), kgo.ConsumeTopics(topic))
	require.NoError(c.t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), 20*time.Second)
	defer cancel()
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		require.NoError(c.t, fetches.Err())
		for _, record := range fetches.Records() {
			records = append(records, fmt.Sprintf("%d %s", record.Partition, record.Value))
		}
	}
	return records
}

// write returns the indexes that the output rejects.
func write(t *testing.T, out *output, batch service.MessageBatch) (rejected []int, err error) {
	index := batch.Index()
	err = out.WriteBatch(t.Context(), batch)
	if rejection, ok := errors.AsType[*service.BatchError](err); ok {
		rejection.WalkMessagesIndexedBy(index, func(i int, _ *service.Message, err error) bool {
			if err != nil {
				rejected = append(rejected, i)
			}
			return true
		})
	}
	return rejected, err
}

func TestPartitionsAreThoseOfJavaClients(t *testing.T) {
	// These hashes are from Kafka's own test of murmur2.
	for key, hash := range map[string]int32{"21": -973932308, "foobar": -790332482, "abc": 479470107} {
		assert.EqualValues(t, hash&0x7fffffff%1000, partitioner("t")(&kgo.Record{Key: []byte(key)}, 1000), key)
	}
}

func TestRowsWithoutAKeyStayInOnePartition(t *testing.T) {
	t.Parallel()
	c, table := startCluster(t, kfake.SeedTopics(8, topicOfT)), tableOf("t", change.FlatRow)
	out := c.output("")
	for _, op := range []change.Op{change.Insert, change.Update, change.Delete} {
		require.NoError(t, out.WriteBatch(t.Context(), service.MessageBatch{messageOf(table, op, `"`+string(op)+`"`)}))
	}
	assert.Equal(t, []string{`0 "insert"`, `0 "update"`, `0 "delete"`}, c.written(topicOfT))
}

func TestLostAcknowledgementAddsNoCopy(t *testing.T) {
	t.Parallel()
	c := startCluster(t, kfake.SeedTopics(1, topicOfT))
	lost := c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.RequestTimedOut})
	require.NoError(t, c.output("").WriteBatch(t.Context(), rows("t", 1, 2)))
	assert.Equal(t, 1, lost.Hits())
	assert.Equal(t, []string{`0 {"id":1}`, `0 {"id":2}`}, c.written(topicOfT))
}

func TestNothingPassesAnOversizedRecord(t *testing.T) {
	t.Parallel()
	c := startCluster(t, kfake.SeedTopics(1, topicOfT))
	batch := rows("t", 1, 1, 1)
	batch[1].SetBytes([]byte(`{"id":1,"v":"` + strings.Repeat("x", 2000) + `"}`))
	rejected, err := write(t, c.output("max_message_bytes: 2KB"), batch)
	require.ErrorContains(t, err, "is larger than max_message_bytes (2000)")
	assert.Equal(t, []int{1, 2}, rejected)
	assert.Equal(t, []string{`0 {"id":1}`}, c.written(topicOfT))
}

func TestFailingTopicDoesNotFillOthersWithCopies(t *testing.T) {
	t.Parallel()
	c := startCluster(t, kfake.SeedTopics(1, topicOfT))
	out, batch := c.output("create_topics: false"), append(rows("u", 1), rows("t", 2)...)
	for range 2 {
		rejected, err := write(t, out, batch)
		require.ErrorContains(t, err, "dbo.u: writing to the topic sqlserver.shop.dbo.u: ")
		require.ErrorContains(t, err, "create the topic")
		assert.True(t, sink.RefusalOf(err).Lasting)
		assert.Equal(t, []int{0, 1}, rejected)
	}
	assert.Empty(t, c.written(topicOfT))

	require.NoError(t, c.CreateTopic("sqlserver.shop.dbo.u", 1, nil))
	c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "sqlserver.shop.dbo.u", Err: kerr.TopicAuthorizationFailed, Count: 3})
	for range 3 {
		require.ErrorContains(t, out.WriteBatch(t.Context(), batch), "grant the user Write")
	}
	assert.Len(t, c.written(topicOfT), 1)

	require.NoError(t, out.WriteBatch(t.Context(), batch))
	assert.Len(t, c.written("sqlserver.shop.dbo.u"), 1)
}

func TestNoticeWaitsForTheRowsBeforeIt(t *testing.T) {
	t.Parallel()
	c := startCluster(t, kfake.SeedTopics(1, topicOfT, "sqlserver.shop.notices"))
	c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topicOfT, Err: kerr.TopicAuthorizationFailed})
	out := c.output("")
	batch := append(rows("t", 1), messageOf(tableOf("t", change.FlatRow, "id"), change.SnapshotEnd, `{"op":"snapshot_end"}`))
	require.ErrorContains(t, out.WriteBatch(t.Context(), batch), "grant the user Write")
	assert.Empty(t, c.written("sqlserver.shop.notices"))

	require.NoError(t, out.WriteBatch(t.Context(), batch))
	assert.Equal(t, []string{`0 {"id":1}`}, c.written(topicOfT))
	assert.Equal(t, []string{`0 {"op":"snapshot_end"}`}, c.written("sqlserver.shop.notices"))
}

func TestWriteEndsWithItsContextWhenTheBrokerIsSilent(t *testing.T) {
	t.Parallel()
	c := startCluster(t, kfake.SeedTopics(1, topicOfT))
	ctx, cancel := context.WithCancel(t.Context())
	c.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		cancel()
		return nil, nil, true
	})
	require.ErrorContains(t, c.output("").WriteBatch(ctx, rows("t", 1)), "context canceled")
}

func TestTLSAndSASL(t *testing.T) {
	t.Parallel()
	// This server is here for its certificate, which is valid for 127.0.0.1.
	web := httptest.NewTLSServer(nil)
	web.Close()
	trust := fmt.Sprintf("tls: {enabled: true, root_cas: %q}\n", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}))

	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, kfake.SeedTopics(1, topicOfT), kfake.TLS(web.TLS), kfake.EnableSASL(), kfake.Superuser(mechanism, "cdc", "right"))
			login := "sasl: {mechanism: " + mechanism + ", username: cdc, password: %s}"
			out := c.output(trust + fmt.Sprintf(login, "right"))
			require.NoError(t, out.Connect(t.Context()))
			require.NoError(t, out.WriteBatch(t.Context(), rows("t", 1)))

			err := c.output(trust + fmt.Sprintf(login, "hunter2")).Connect(t.Context())
			require.ErrorContains(t, err, "sasl")
			assert.NotContains(t, err.Error(), "hunter2")

			err = c.output("tls: {enabled: true}\n" + fmt.Sprintf(login, "right")).Connect(t.Context())
			require.ErrorContains(t, err, "tls.root_cas_file")
			assert.True(t, sink.RefusalOf(err).Lasting)
		})
	}
}

func TestBadConfigNamesTheField(t *testing.T) {
	const brokers = "brokers: ['127.0.0.1:1']\n"
	for config, want := range map[string]string{
		"brokers: ['']": "brokers: give at least one",
		"brokers: ['SASL_SSL://u:hunter2@127.0.0.1:1']":    "with no scheme or login",
		brokers + "topic: a b":                             `topic: "a b" is not a topic name`,
		brokers + "notices_topic: ''":                      `notices_topic: "" is not a topic name`,
		brokers + "topic_prefix: è":                        `topic_prefix: "è" cannot start`,
		brokers + "max_message_bytes: big":                 "max_message_bytes: ",
		brokers + "max_message_bytes: 1,5MB":               "max_message_bytes: ",
		brokers + "timeout: 10ms":                          "timeout",
		brokers + "sasl: {username: u, password: hunter2}": "sasl: a login needs a mechanism",
	} {
		_, err := open(t, config)
		require.ErrorContains(t, err, want, config)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
