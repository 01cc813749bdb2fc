package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

// cacheTopic returns a broker's address, and the name of a topic that it lacks. It makes the test parallel.
func cacheTopic(t *testing.T) (brokers, topic string) {
	brokers = servers.SharedKafka(t)
	t.Parallel()
	return brokers, rand.Text()
}

func openCache(t *testing.T, brokers, topic, more string) *cache {
	parsed, err := cacheSpec().ParseYAML(fmt.Sprintf("brokers: [%q]\ntopic: %q\n%s", brokers, topic, more), nil)
	require.NoError(t, err)
	c, err := newCache(parsed, service.MockResources().Logger())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close(t.Context())) })
	return c
}

// valueOf returns "none" for a key without one.
func valueOf(t *testing.T, c *cache, key string) string {
	t.Helper()
	value, err := c.Get(t.Context(), key)
	if errors.Is(err, service.ErrKeyNotFound) {
		return "none"
	}
	require.NoError(t, err)
	return string(value)
}

func TestCacheShowsEachWriteToEveryReaderAtOnce(t *testing.T) {
	brokers, topic := cacheTopic(t)
	writer, reader := openCache(t, brokers, topic, ""), openCache(t, brokers, topic, "")
	assert.Equal(t, "none", valueOf(t, reader, "k"))
	infos, err := lookUp(t.Context(), reader.client, false, topic)
	require.NoError(t, err)
	assert.True(t, infos[topic].isMissing(), "reading creates nothing")

	for _, value := range []string{"a", "", "\x00\xff", strings.Repeat("large", 500_000)} {
		require.NoError(t, writer.Set(t.Context(), "k", []byte(value), nil))
		assert.Equal(t, value, valueOf(t, reader, "k"))
	}
	require.ErrorIs(t, reader.Add(t.Context(), "k", []byte("b"), nil), service.ErrKeyAlreadyExists)
	require.NoError(t, writer.Delete(t.Context(), "k"))
	assert.Equal(t, "none", valueOf(t, reader, "k"))
	require.NoError(t, reader.Add(t.Context(), "k", []byte("b"), nil))
	assert.Equal(t, "b", valueOf(t, openCache(t, brokers, topic, ""), "k"))
}

func TestCacheLetsOneOfManyAddAKey(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	errs := make([]error, 6)
	var adding sync.WaitGroup
	for i := range errs {
		each := openCache(t, c.ListenAddrs()[0], "state", "")
		adding.Go(func() { errs[i] = each.Add(t.Context(), "id", []byte(strconv.Itoa(i)), nil) })
	}
	adding.Wait()
	winner := slices.Index(errs, nil)
	for _, err := range slices.Delete(errs, winner, winner+1) {
		require.ErrorIs(t, err, service.ErrKeyAlreadyExists)
	}

	late := openCache(t, c.ListenAddrs()[0], "state", "")
	require.NoError(t, late.Set(t.Context(), "other", nil, nil)) // the last batch is never compacted
	c.Compact()
	assert.Equal(t, strconv.Itoa(winner), valueOf(t, late, "id"))
}

func TestCacheShowsOnlyCommittedValuesAndWaitsForNoTransaction(t *testing.T) {
	brokers, topic := cacheTopic(t)
	c := openCache(t, brokers, topic, "")
	require.NoError(t, c.Set(t.Context(), "k", []byte("plain"), nil))
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers), kgo.TransactionalID(topic))
	require.NoError(t, err)
	defer client.Close()
	begin := func(value string) {
		require.NoError(t, client.BeginTransaction())
		require.NoError(t, client.ProduceSync(t.Context(), new(c.record("k", []byte(value)))).FirstErr())
	}

	begin("aborted")
	require.NoError(t, c.Set(t.Context(), "behind", []byte("seen"), nil))
	assert.Equal(t, "seen", valueOf(t, c, "behind"))
	assert.Equal(t, "plain", valueOf(t, c, "k"))
	require.NoError(t, client.EndTransaction(t.Context(), kgo.TryAbort))

	begin("committed")
	assert.Equal(t, "plain", valueOf(t, c, "k"))
	require.NoError(t, client.EndTransaction(t.Context(), kgo.TryCommit))
	begin("open") // which the broker takes only behind the commit's marker
	assert.Equal(t, "committed", valueOf(t, c, "k"))
	assert.Equal(t, "committed", valueOf(t, openCache(t, brokers, topic, ""), "k"))
}

func TestCacheReadsATopicWhoseStartIsDeleted(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	writer := openCache(t, c.ListenAddrs()[0], "state", "")
	for _, key := range []string{"old", "new"} {
		require.NoError(t, writer.Set(t.Context(), key, []byte("v"), nil))
	}
	require.NoError(t, c.DeleteRecords("state", cachePartition, 1))
	assert.Equal(t, "v", valueOf(t, writer, "new"))
	assert.Equal(t, "none", valueOf(t, writer, "old"))
}

func isUnreachable(err error) bool {
	marked, ok := errors.AsType[*explanation](err)
	return ok && marked.Unreachable()
}

func TestCacheTellsWhatWaitingCanMend(t *testing.T) {
	t.Parallel()
	may := kfake.ACL{Resource: kmsg.ACLResourceTypeTopic, Name: "*", Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: kmsg.ACLOperationWrite, Allow: true}
	c := startCluster(t, kfake.AllowAutoTopicCreation(), kfake.EnableSASL(), kfake.EnableACLs(), kfake.User("PLAIN", "writer", "p", may))
	store := openCache(t, c.ListenAddrs()[0], "state", "sasl: {mechanism: PLAIN, username: writer, password: p}")
	err := store.Set(t.Context(), "k", nil, nil)
	require.ErrorContains(t, err, "create it with cleanup.policy=compact")
	assert.False(t, isUnreachable(err))
	assert.Empty(t, c.PartitionInfos("state"), "the broker's defaults would let it expire")

	require.NoError(t, c.CreateTopic("state", 1, map[string]string{"cleanup.policy": "compact"}))
	require.NoError(t, store.Set(t.Context(), "k", nil, nil))
	_, err = store.Get(t.Context(), "k")
	require.ErrorContains(t, err, "grant the user Read")
	assert.False(t, isUnreachable(err))

	c.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err = store.Get(ctx, "k")
	assert.True(t, isUnreachable(err), "a broker that is down is not an empty cache: %v", err)
}
