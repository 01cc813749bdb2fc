package kafka

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

var kills = flag.Int("kills", 6, "how often TestKills kills a reader")

const (
	// killsPerPipeline keeps a long run short: a successor waits 2 s, and the pipelines wait side by side.
	killsPerPipeline                       = 10
	snapshotRows, snapshotKills, batchRows = 3000, 3, 20
	// Before each start the source commits transactionsPerRun, each with rowsPerTable rows in both tables.
	transactionsPerRun, rowsPerTable = 40, 3
)

// TestKills has each reader killed at a random moment soon after it has begun to write, the first ones during a snapshot.
func TestKills(t *testing.T) {
	brokers := servers.SharedKafka(t)
	t.Parallel()
	for pipeline, left := 0, *kills; left > 0; pipeline, left = pipeline+1, left-killsPerPipeline {
		t.Run(fmt.Sprint(pipeline), func(t *testing.T) {
			t.Parallel()
			testKills(rigOn(t, brokers, "a", "b", "loaded"), min(left, killsPerPipeline))
		})
	}
}

func testKills(r rig, kills int) {
	t := r.t
	r.InsertRange("loaded", 1, snapshotRows, snapshotRows)
	r = r.with(settings{"start_from": "snapshot"}, exactlyOnce)
	// A row that changes before its table's snapshot has read it rightly comes twice, so these two are loaded while they are empty.
	r.with(settings{"capture_instances": []string{"dbo.a", "dbo.b"}}, nil).drain()
	// A chunk has a tenth of the rate's rows, and so is larger than a batch.
	r = r.with(settings{"snapshot_rows_per_second": 4000, "batch": settings{"rows": batchRows}}, nil)
	transactions, leftOpen, inSnapshot := 0, 0, 0
	for kill := range kills {
		for range transactionsPerRun {
			r.Commit("%s", transactionOf(transactions))
			transactions++
		}
		// Changes go ahead of a snapshot's chunks, so a kill that is meant for those has to wait for them.
		watched := r.topic("a")
		if kill < snapshotKills {
			watched = r.topic("loaded")
		}
		enough := r.written(watched) + 2*batchRows
		p := r.spawn()
		r.awaitPrinted(p, "mssql_cdc is now active")
		for deadline := time.Now().Add(10 * time.Second); r.written(watched) < enough && time.Now().Before(deadline); {
			time.Sleep(2 * time.Millisecond)
		}
		time.Sleep(rand.N(60 * time.Millisecond))
		require.False(t, p.Exited(), "kill %d", kill)
		p.Kill()
		if r.hasOpenTransaction(r.topic("a")) || r.hasOpenTransaction(r.topic("loaded")) {
			leftOpen++
		}
		if loaded := r.written(r.topic("loaded")); kill < snapshotKills && 0 < loaded && loaded < snapshotRows {
			inSnapshot++
		}
	}
	r.drain()
	harness.Eventually(t, "the last commit's markers", func() bool {
		return !r.hasOpenTransaction(r.topic("a")) && !r.hasOpenTransaction(r.topic("b")) && !r.hasOpenTransaction(r.topic("loaded"))
	})

	assert.Equal(t, span(1, snapshotRows), r.ids(r.topic("loaded")))
	for _, table := range []string{"a", "b"} {
		assert.Equal(t, span(1, transactions*rowsPerTable), r.ids(r.topic(table)), table)
	}
	r.requireWholeTransactions()
	t.Logf("%d kills, %d of them inside a transaction and at least %d during the snapshot; %d changes and %d snapshot rows arrived once", kills, leftOpen, inSnapshot, 2*transactions*rowsPerTable, snapshotRows)
}

func transactionOf(number int) string {
	var rows []string
	for i := range rowsPerTable {
		rows = append(rows, fmt.Sprintf("(%d, 'v')", number*rowsPerTable+i+1))
	}
	return fmt.Sprintf("INSERT a VALUES %s; INSERT b VALUES %[1]s", strings.Join(rows, ", "))
}

func (r rig) hasOpenTransaction(topic string) bool {
	stable, _ := r.admin.ListCommittedOffsets(r.t.Context(), topic) // none while it does not exist
	var count int64
	for _, end := range stable[topic] {
		count += max(0, end.Offset)
	}
	return count < r.written(topic)
}

// requireWholeTransactions checks that one Kafka transaction holds all of each source transaction, and that each partition is in commit order.
// The records of one write share their producer's epoch and their timestamp.
func (r rig) requireWholeTransactions() {
	writes := map[string]string{}
	for _, table := range []string{"a", "b"} {
		last := map[int32]string{}
		for _, record := range r.committed(r.topic(table)) {
			position, lsn := gjson.GetBytes(record.Value, "position").Str, gjson.GetBytes(record.Value, "lsn").Str
			require.Greater(r.t, position, last[record.Partition])
			require.NotEmpty(r.t, lsn)
			last[record.Partition] = position
			write := fmt.Sprint(record.ProducerID, record.ProducerEpoch, record.Timestamp.UnixMilli())
			writes[lsn] = cmp.Or(writes[lsn], write)
			require.Equal(r.t, writes[lsn], write, "the transaction at %s", lsn)
		}
	}
}
