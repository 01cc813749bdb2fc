package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// randomStatement changes a table with an integer key, or one with a text key that ignores case.
// None breaks a constraint.
func randomStatement(random *rand.Rand) string {
	id, other, v := random.IntN(30), random.IntN(30), random.IntN(1000)
	name := fmt.Sprintf("'%c%d'", "kK"[random.IntN(2)], id%10)
	return []string{
		fmt.Sprintf("IF NOT EXISTS (SELECT 1 FROM a WHERE id = %[1]d) INSERT a VALUES (%[1]d, '%[2]d', N'long %[2]d')", id, v),
		fmt.Sprintf("IF NOT EXISTS (SELECT 1 FROM a WHERE id = %[1]d) INSERT a VALUES (%[1]d, '%[2]d', NULL)", other, v),
		fmt.Sprintf("UPDATE a SET v = '%d' WHERE id BETWEEN %d AND %d", v, id, id+3),
		fmt.Sprintf("UPDATE a SET body = N'%d' WHERE id = %d", v, id),
		fmt.Sprintf("DELETE a WHERE id = %d", id),
		fmt.Sprintf("IF NOT EXISTS (SELECT 1 FROM a WHERE id = %[1]d) UPDATE a SET id = %[1]d WHERE id = %[2]d", other, id),
		fmt.Sprintf("UPDATE a SET id = id + 1 WHERE id >= %d", id),
		fmt.Sprintf("UPDATE a SET id = id - 1 WHERE id <= %d", id),
		fmt.Sprintf("IF NOT EXISTS (SELECT 1 FROM b WHERE id = %[1]s) INSERT b VALUES (%[1]s, %[2]d)", name, v),
		fmt.Sprintf("UPDATE b SET id = %[1]s WHERE id = %[1]s", name),
		fmt.Sprintf("UPDATE b SET v = %d WHERE id = %s", v, name),
		fmt.Sprintf("DELETE b WHERE id = %s", name),
	}[random.IntN(12)]
}

func randomTransaction(random *rand.Rand) string {
	statements := []string{"BEGIN TRANSACTION"}
	for range 1 + random.IntN(5) {
		statements = append(statements, randomStatement(random))
	}
	return strings.Join(append(statements, []string{"ROLLBACK", "COMMIT"}[min(1, random.IntN(10))]), "; ")
}

// consumer applies whatever reaches it, acknowledged or not, as a real one may.
type consumer struct {
	mu       sync.Mutex
	received []message
}

// until returns an output that rejects some batches, and hangs on the one after the nth.
func (c *consumer) until(n int, random *rand.Rand) (harness.Output, <-chan struct{}) {
	accept, hanging := acceptThenHang(n)
	return func(ctx context.Context, batch []message, raw service.MessageBatch) error {
		c.mu.Lock()
		c.received = append(c.received, batch...)
		reject := random.IntN(10) == 0
		c.mu.Unlock()
		if reject {
			return errors.New("rejected after it was applied")
		}
		return accept(ctx, batch, raw)
	}, hanging
}

func TestReplicaEndsEqualToTheSource(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		for seed := range uint64(6) {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				// Seeds differ between readings too, to cover more ground.
				checkReplica(t, r, rand.New(rand.NewPCG(seed, uint64(slices.Index(everyReading, r)))), seed)
			})
		}
	})
}

// checkReplica kills and restarts a pipeline beside a writer. With snapshots, cleanup also overtakes it.
// Six seeds in a row cover each shape of seqvals, with snapshots and without.
func checkReplica(t *testing.T, r reading, random *rand.Rand, seed uint64) {
	snapshots, options := seed%2 == 1, standin.Options{}
	if !harness.External() {
		options.KeyUpdateSeqvals = []standin.Seqvals{standin.SeqvalsShared, standin.SeqvalsInterleaved, standin.SeqvalsInOrder}[seed%3]
	}
	s := harness.Start(t, options)
	s.Table(r.path, "a", idAndValue+", body nvarchar(max)")
	s.Table(r.path, "b", "id varchar(5) PRIMARY KEY, v int")
	for range 30 {
		s.Exec(randomTransaction(random))
	}
	s.Capture()
	pipeline := s.Pipeline(r.settings())
	if snapshots {
		pipeline = pipeline.With(settings{"start_from": "snapshot", "on_gap": "snapshot", "snapshot_rows_per_second": 60})
	}

	var sink consumer
	for range 5 {
		output, hanging := sink.until(random.IntN(12), rand.New(rand.NewPCG(random.Uint64(), 0)))
		run := pipeline.With(batchesOf(1 + random.IntN(8))).With(settings{"connections": 1 + random.IntN(4)}).Start(output)
		run.AwaitStart()
		for range 12 {
			s.Exec(randomTransaction(random))
			if random.IntN(3) == 0 {
				s.Capture()
			}
			if snapshots && random.IntN(25) == 0 {
				s.CleanUp([]string{"dbo_a", "dbo_b"}[random.IntN(2)], s.MaxLSN())
			}
			select {
			case <-hanging:
			case <-time.After(3 * time.Millisecond):
			}
		}
		run.Abort()
	}
	s.Capture()
	received := append(sink.received, pipeline.With(settings{"snapshot_rows_per_second": 0}).Drain()...)

	source := s.Rows("a", "b")
	require.Equal(t, source, harness.Replica{}.Apply(received...), "applied as they arrived")
	require.Equal(t, source, harness.Replica{}.Apply(byPosition(received)...), "applied by position")
}
