package kafka

import (
	"net/url"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

func TestCommandsAndStandbysLeaveAReaderAlone(t *testing.T) {
	r := newRig(t, "t").with(nil, exactlyOnce)
	r.InsertRange("t", 1, 5, 1)
	reader := r.spawn()
	r.awaitIDs(5)

	standby := r.spawn()
	r.awaitPrinted(standby, "Standing by")
	for _, command := range []string{"status", "check"} {
		code, report := r.command(command)
		assert.Zero(t, code, report)
	}
	code, report := r.command("reset", "--to", "earliest", "--yes")
	assert.Equal(t, 1, code)
	assert.Contains(t, report, "a reader holds")
	code, report = r.command("reload", "--table", "dbo.t", "--where", "id = 2")
	require.Zero(t, code, report)
	harness.Eventually(t, "the reloaded row", func() bool { return len(r.ids(r.topic("t"))) == 6 })
	r.InsertRange("t", 6, 1, 1)
	r.awaitIDs(6)
	assert.NotRegexp(t, fenced, printed(reader))

	reader.Kill()
	r.InsertRange("t", 7, 1, 1)
	r.awaitIDs(7)
	assert.Equal(t, []int{1, 2, 2, 3, 4, 5, 6, 7}, r.ids(r.topic("t")))

	standby.Signal(os.Interrupt)
	standby.Wait()
	code, report = r.command("reset", "--to", "earliest", "--yes")
	require.Zero(t, code, report)
	r.drain()
	r.awaitCount(r.topic("t"), 15)
}

// awaitCount allows for a commit's markers, which a broker writes after it has answered.
func (r rig) awaitCount(topic string, count int) {
	r.t.Helper()
	harness.Eventually(r.t, "the records in "+topic, func() bool { return len(r.committed(topic)) >= count })
	assert.Len(r.t, r.committed(topic), count)
}

func TestCacheWhoseTopicIsDeletedGetsItsCheckpointBack(t *testing.T) {
	for name, output := range map[string]settings{"plain": nil, "exactly once": exactlyOnce} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "t").with(nil, output)
			r.InsertRange("t", 1, 3, 1)
			p := r.spawn()
			r.awaitIDs(3)
			r.deleteTopic(r.cacheTopic())
			r.awaitPrinted(p, "had lost its id")
			r.InsertRange("t", 4, 1, 1)
			r.awaitIDs(4)
			p.Signal(os.Interrupt)
			require.Zero(t, p.Wait())

			r.drain()
			assert.Equal(t, span(1, 4), r.ids(r.topic("t")))
			assert.Equal(t, "compact", r.setting(r.cacheTopic(), "cleanup.policy"))
		})
	}
}

func TestCacheRefusesATopicWhoseRecordsExpire(t *testing.T) {
	r := newRig(t, "t")
	r.createTopic(r.cacheTopic(), map[string]*string{"cleanup.policy": new("compact,delete")})
	code, log := r.run()
	assert.Equal(t, 1, code)
	assert.Contains(t, log, "so checkpoints would expire; set that to compact")
}

func TestInitWritesAPipelineThatNeedsOnlyKafka(t *testing.T) {
	r := newRig(t)
	table := "t" + r.prefix
	r.Table(harness.ChangeTable, table, idAndValue)
	r.InsertRange(table, 1, 3, 1)
	written := harness.Connect(t, nil, "mssql-cdc", "init", "--output", "kafka", r.ReaderURL())
	require.Zero(t, written.Wait())
	assert.NotContains(t, written.Stdout.String(), "directory")

	address, err := url.Parse(r.ReaderURL())
	require.NoError(t, err)
	password, _ := address.User.Password()
	env := []string{"KAFKA_BROKERS=" + r.brokers, "MSSQL_PASSWORD=" + password, "MSSQL_TIME_ZONE=" + r.Zone}
	config := harness.WriteConfig(t, written.Stdout.String())
	for range 2 {
		require.Zero(t, harness.Connect(t, env, "run", "--set", "http.enabled=false", "--set", "input.mssql_cdc.stop_at=latest",
			"--set", "cache_resources.0.kafka.topic="+r.cacheTopic(), config).Wait())
	}
	assert.Equal(t, span(1, 3), r.ids("sqlserver."+r.Database+".dbo."+table))
}
