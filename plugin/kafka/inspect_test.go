package kafka

import (
	"fmt"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// check returns each refusal as "table: reason".
func (c cluster) check(fields string, tables ...change.Table) (reasons []string) {
	inspector, err := sink.InspectorFor(outputName)(fmt.Sprintf("brokers: [%q]\n%s", c.ListenAddrs()[0], fields), service.MockResources())
	require.NoError(c.t, err)
	defer inspector.Close(c.t.Context())
	refusals, err := inspector.Check(c.t.Context(), link.Owner{}, tables)
	require.NoError(c.t, err)
	for _, refusal := range refusals {
		assert.True(c.t, refusal.Lasting, refusal.Reason)
		reasons = append(reasons, refusal.Table.Name+": "+refusal.Reason)
	}
	return reasons
}

func TestCheckNamesMissingTopicsThatBrokersWillNotCreate(t *testing.T) {
	t.Parallel()
	c := startCluster(t, kfake.SeedTopics(1, topicOfT), kfake.BrokerConfigs(map[string]string{"auto.create.topics.enable": "false"}))
	tables := []change.Table{tableOf("t", change.Envelope, "id"), tableOf("u", change.Envelope, "id")}
	reasons := c.check("create_topics: false", tables...)
	assert.Empty(t, c.check("", tables...), "the output would create them")
	assert.Empty(t, c.PartitionInfos("sqlserver.shop.dbo.u"))
	require.Len(t, reasons, 2)
	assert.Regexp(t, `^t: writing to the topic sqlserver.shop.notices: .*create the topic`, reasons[0])
	assert.Regexp(t, `^u: writing to the topic sqlserver.shop.dbo.u: .*create the topic`, reasons[1])

	flat := tableOf("u", change.FlatRow, "id")
	assert.Len(t, c.check("create_topics: false\ntopic: x.${! @table }", flat), 1)
	assert.Empty(t, c.check("create_topics: false\ntopic: x.${! @operation }", flat), "the name is not known before a message")
	assert.Empty(t, c.check("create_topics: false\ntopic: x.${! this.region }", flat))
}

func TestCheckCreatesNoTopic(t *testing.T) {
	t.Parallel()
	c := startCluster(t, kfake.AllowAutoTopicCreation(), kfake.BrokerConfigs(map[string]string{"auto.create.topics.enable": "true"}))
	assert.Empty(t, c.check("", tableOf("t", change.Envelope, "id")))
	assert.Empty(t, c.PartitionInfos(topicOfT))
}

func TestCheckRefusesWhatAWriteWould(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	require.NoError(t, c.CreateTopic(topicOfT, 1, map[string]string{"cleanup.policy": "compact"}))
	keyless, unordered := tableOf("t", change.FlatRow), tableOf("t", change.FlatRow, "id")
	unordered.Stream.Unordered = true

	assert.Empty(t, c.check("", tableOf("t", change.FlatRow, "id")))
	assert.Empty(t, c.check("key: ${! this.id }", keyless))
	assert.Regexp(t, "cannot be compacted", c.check("", keyless))
	assert.Regexp(t, "allow_unordered", c.check("", unordered))
	assert.Regexp(t, "does not give a topic name", c.check("topic: ${! @table }", tableOf("a b", change.FlatRow, "id")))
}

func TestCheckRefusesALoginThatMayNotWrite(t *testing.T) {
	t.Parallel()
	may := func(operation kmsg.ACLOperation) kfake.ACL {
		return kfake.ACL{Resource: kmsg.ACLResourceTypeTopic, Name: topicOfT, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: operation, Allow: true}
	}
	c := startCluster(t, kfake.SeedTopics(1, topicOfT), kfake.EnableSASL(), kfake.EnableACLs(), kfake.User("PLAIN", "stranger", "p"),
		kfake.User("PLAIN", "reader", "p", may(kmsg.ACLOperationRead)), kfake.User("PLAIN", "writer", "p", may(kmsg.ACLOperationWrite)))
	as := func(user string) []string {
		return c.check("sasl: {mechanism: PLAIN, password: p, username: "+user+"}", tableOf("t", change.FlatRow, "id"))
	}
	assert.Empty(t, as("writer"))
	assert.Regexp(t, "grant the user Write", as("reader"))
	assert.Regexp(t, "grant the user Write", as("stranger"))
}
