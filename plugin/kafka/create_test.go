package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func TestOnlyATopicWhoseKeysNameOneRowIsCompacted(t *testing.T) {
	keyed, tenant := tableOf("t", change.FlatRow, "id"), tableOf("t", change.FlatRow, "id")
	tenant.Stream.ManyDatabases = true
	const own = "topic: x.${! @database_schema }.${! @table }"
	for _, each := range []struct {
		fields string
		table  change.Table
		want   retention
	}{
		{"", keyed, keepLastOfKey},
		{"", tableOf("t", change.FlatRow), keepAll},
		{"key: ${! this.region }", keyed, keepAll},
		{"topic: all", keyed, keepAll},
		{"topic: x.${! @table }", keyed, keepAll},
		{own, keyed, keepLastOfKey},
		{own + ".${! @operation }", keyed, keepAll},
		{own, tenant, keepAll},
		{own + ".${! @database }", tenant, keepLastOfKey},
	} {
		out, err := open(t, "brokers: ['127.0.0.1:1']\n"+each.fields)
		require.NoError(t, err)
		assert.Equal(t, each.want, out.recorder.retentionOf(&each.table, change.Insert), each.fields)
	}
}

func TestTopicOfTransactionsExpiresOnlyIfItHasNoRows(t *testing.T) {
	table := tableOf("t", change.FlatRow, "id")
	table.Stream.Transactions = true
	for fields, want := range map[string]retention{
		"":                               keepAWeek,
		"notices_topic: n":               keepAWeek,
		"notices_topic: n\ntopic: all":   keepAWeek,
		"notices_topic: all\ntopic: all": keepAll,
		"notices_topic: " + topicOfT:     keepAll,
		"notices_topic: x.${! @table }\ntopic: x.${! @table }": keepAll,
		"notices_topic: eu\ntopic: ${! this.region }":          keepAll,
	} {
		out, err := open(t, "brokers: ['127.0.0.1:1']\n"+fields)
		require.NoError(t, err)
		assert.Equal(t, want, out.recorder.retentionOf(&table, change.Begin), fields)
	}
}

func TestTopicIsLeftToTheBrokersOnlyIfCreatingItIsDenied(t *testing.T) {
	t.Parallel()
	c := startCluster(t, kfake.AllowAutoTopicCreation())
	out := c.output("")
	c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.InvalidReplicationFactor})
	err := out.WriteBatch(t.Context(), rows("t", 1))
	require.ErrorContains(t, err, "it is tried again")
	assert.False(t, sink.RefusalOf(err).Lasting)
	assert.Empty(t, c.PartitionInfos(topicOfT))

	c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.TopicAuthorizationFailed})
	require.NoError(t, out.WriteBatch(t.Context(), rows("t", 1)))
	assert.Len(t, c.written(topicOfT), 1)
}

func TestCollisionIsNamedWhenBrokersCreateTheTopics(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	require.NoError(t, c.CreateTopic("sqlserver.shop.dbo_t", 1, nil))
	err := c.output("create_topics: false").WriteBatch(t.Context(), rows("t", 1))
	require.ErrorContains(t, err, "it cannot exist beside the topic sqlserver.shop.dbo_t")
	assert.True(t, sink.RefusalOf(err).Lasting)
}

func TestTopicIsNotGoneBecauseOneBrokerLacksIt(t *testing.T) {
	t.Parallel()
	c := startCluster(t, kfake.SeedTopics(1, topicOfT))
	c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: topicOfT, Err: kerr.UnknownTopicOrPartition, Count: -1})
	extents, err := c.output("").Extents(t.Context(), []string{topicOfT, "gone"})
	require.NoError(t, err)
	assert.Equal(t, map[string]link.Extent{"gone": {Topic: "gone"}}, extents)
}
