//go:build debezium

package debezium_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/bench/debezium"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestMain(m *testing.M) { harness.Main(m) }

// transaction is T-SQL, and the number of records that it makes. A delete makes two, with its tombstone.
type transaction struct {
	text    string
	records int
}

var (
	// inSnapshot is the last commit before Debezium's snapshot.
	inSnapshot = transaction{"INSERT orders VALUES (1, N'first', 1.50), (2, N'second', 2.50)", 2}
	before     = []transaction{
		{"INSERT orders VALUES (3, N'third', 3.50); INSERT lines VALUES (1, 3)", 2},
		{"UPDATE orders SET total = 9 WHERE id = 1; INSERT lines VALUES (2, 1); UPDATE orders SET id = 20 WHERE id = 2; DELETE lines WHERE id = 1", 7},
		{"UPDATE orders SET name = N'città' WHERE id = 20", 1},
	}
	during = transaction{"DELETE orders WHERE id = 3; UPDATE lines SET quantity = 5", 3}
	after  = transaction{"INSERT orders VALUES (4, N'last', 0); INSERT lines VALUES (3, 4)", 2}
)

// TestCutOver follows docs/migrating.md, and compares the outcome with that of a Debezium which was never stopped.
func TestCutOver(t *testing.T) {
	harness.NeedStandIn(t, "Debezium's statements are rewritten")
	jvm := startJVM(t)
	for _, stop := range []struct {
		name string
		// delivered is how many records Debezium sends after its snapshot, and repeated how many of those come again.
		delivered, repeated int
	}{
		{"at the end of a transaction", 9, 7},
		{"behind an update, inside a transaction", 3, 1},
		{"between the delete and the insert of an update to the key", 5, 3},
		{"with nothing left to read", 10, 1},
	} {
		t.Run(stop.name, func(t *testing.T) {
			s, old := snapshotted(t, jvm)
			neverStopped, err := old.Clone()
			require.NoError(t, err)
			records := commit(s, before...)
			delivered := read(t, old, stop.delivered)
			records += commit(s, during)

			kafka := takeOver(t, s, old)
			ours := kafka.read(records - stop.delivered + stop.repeated)
			records += commit(s, after)
			ours = append(ours, kafka.read(after.records)...)

			want := read(t, neverStopped, records)
			assert.Equal(t, want[:stop.delivered], delivered)
			assert.Equal(t, byTopic(want[stop.delivered-stop.repeated:]), byTopic(ours))
		})
	}

	t.Run("straight after the snapshot", func(t *testing.T) {
		s, old := snapshotted(t, jvm)
		neverStopped, err := old.Clone()
		require.NoError(t, err)
		kafka := takeOver(t, s, old)
		for _, repeated := range kafka.read(inSnapshot.records) {
			assert.Equal(t, `"c"`, repeated.op, "the last commit before the snapshot comes again, as changes")
		}
		records := commit(s, after)
		assert.Equal(t, byTopic(read(t, neverStopped, records)), byTopic(kafka.read(records)))
	})

	t.Run("the offset shows an unfinished snapshot", func(t *testing.T) {
		_, old := newShop(t, jvm)
		read(t, old, 1)
		offset, err := old.Offset()
		require.NoError(t, err)
		assert.NotEmpty(t, offset.Snapshot)
		assert.False(t, offset.SnapshotCompleted)
	})

	t.Run("an offset that cleanup has passed is refused", func(t *testing.T) {
		s, old := snapshotted(t, jvm)
		commit(s, before...)
		s.CleanUp("dbo_orders", s.MaxLSN())
		process := takeOver(t, s, old).process
		assert.NotZero(t, process.Wait())
		assert.Contains(t, process.LastLine(), "outside the window")
	})
}

func startJVM(t *testing.T) *debezium.JVM {
	jvm, err := debezium.Start("../../../bin/debezium")
	require.NoError(t, err)
	t.Cleanup(jvm.Close)
	return jvm
}

func newShop(t *testing.T, jvm *debezium.JVM) (*harness.Server, *debezium.Connector) {
	s := harness.Start(t, standin.Options{})
	s.Rewrite(debezium.Rewrite)
	s.Table(harness.ChangeTable, "orders", "id int PRIMARY KEY, name nvarchar(20), total decimal(9,2)")
	s.Table(harness.ChangeTable, "lines", "id int PRIMARY KEY, quantity int")
	commit(s, inSnapshot)
	connector, err := jvm.NewConnector(s.URL())
	require.NoError(t, err)
	return s, connector
}

func snapshotted(t *testing.T, jvm *debezium.JVM) (*harness.Server, *debezium.Connector) {
	s, connector := newShop(t, jvm)
	read(t, connector, inSnapshot.records)
	return s, connector
}

func commit(s *harness.Server, transactions ...transaction) (records int) {
	for _, each := range transactions {
		s.Commit(each.text)
		records += each.records
	}
	return records
}

// record has the bytes of a Kafka record that do not depend on who sent it, or when.
type record struct{ topic, key, op, before, after, commitLSN, changeLSN, serial string }

func newRecord(topic string, key, value []byte) record {
	fields := gjson.GetManyBytes(value, "op", "before", "after", "source.commit_lsn", "source.change_lsn", "source.event_serial_no")
	return record{topic, string(key), fields[0].Raw, fields[1].Raw, fields[2].Raw, fields[3].Raw, fields[4].Raw, fields[5].Raw}
}

// byTopic keeps the order within each topic, which is all that Kafka promises.
func byTopic(records []record) []record {
	return slices.SortedStableFunc(slices.Values(records), func(a, b record) int { return strings.Compare(a.topic, b.topic) })
}

func read(t *testing.T, connector *debezium.Connector, count int) (records []record) {
	sent, err := connector.Read(count)
	require.NoError(t, err)
	for _, each := range sent {
		records = append(records, newRecord(each.Topic, each.Key, each.Value))
	}
	return records
}

// successor is connect, and a consumer of what it writes.
type successor struct {
	t        *testing.T
	process  *harness.Process
	consumer *kgo.Client
}

func takeOver(t *testing.T, s *harness.Server, old *debezium.Connector) successor {
	offset, err := old.Offset()
	require.NoError(t, err)
	require.True(t, offset.Snapshot == "" || offset.SnapshotCompleted, "%+v", offset)

	topics := []string{debezium.TopicPrefix + ".shop.dbo.orders", debezium.TopicPrefix + ".shop.dbo.lines"}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, topics...))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	consumer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.ConsumeTopics(topics...))
	require.NoError(t, err)
	t.Cleanup(consumer.Close)

	pipeline := s.Pipeline(harness.Settings{"start_from": offset.CommitLSN, "format": "debezium", "debezium": harness.Settings{"topic_prefix": debezium.TopicPrefix}})
	return successor{t, pipeline.Spawn(fmt.Sprintf("output: {cdc_kafka: {brokers: [%q]}}\n", cluster.ListenAddrs()[0])), consumer}
}

// read waits for at least that many records.
func (s successor) read(count int) (records []record) {
	ctx, cancel := context.WithTimeout(s.t.Context(), harness.Patience)
	defer cancel()
	for len(records) < count {
		fetches := s.consumer.PollFetches(ctx)
		require.NoError(s.t, fetches.Err(), "after %v", records)
		fetches.EachRecord(func(r *kgo.Record) { records = append(records, newRecord(r.Topic, r.Key, r.Value)) })
	}
	return records
}
