package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

func TestNetModesFoldEachKey(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	s.Table(harness.Function, "t", idAndValue+", w int")
	s.Commit("INSERT t (id) VALUES (1), (2), (3)")
	pipelines := map[string]harness.Pipeline{}
	for _, mode := range []string{"net", "net_with_mask", "net_with_merge"} {
		pipelines[mode] = s.Pipeline(settings{"mode": mode})
		assert.Len(t, pipelines[mode].Drain(), 3)
	}
	s.Commit("UPDATE t SET v = 'a' WHERE id = 1; INSERT t (id) VALUES (4), (5)")
	s.Commit("UPDATE t SET w = 1 WHERE id = 1")
	updatedAt := s.MaxLSN()
	s.Commit("DELETE t WHERE id IN (2, 5)")
	s.Commit("UPDATE t SET v = 'b' WHERE id = 4")

	for mode, want := range map[string][]string{
		"net":            {"update 1", "delete 2", "insert 4"},
		"net_with_mask":  {"update 1", "delete 2", "insert 4"},
		"net_with_merge": {"upsert 1", "delete 2", "upsert 4"},
	} {
		messages := pipelines[mode].Drain()
		require.Equal(t, want, harness.Briefs(messages), mode)
		assert.JSONEq(t, `{"id":1,"v":"a","w":1}`, string(messages[0].After))
		assert.Equal(t, updatedAt, messages[0].LSN)
		assert.NotEmpty(t, messages[0].CommitTime)
		assert.Equal(t, map[string][]string{"net_with_mask": {"v", "w"}}[mode], messages[0].Changed, mode)
		assert.NotContains(t, stored(t, pipelines[mode]), "open_windows")
	}
}

func TestNetIntervalSpacesWindows(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.Commit("INSERT t VALUES (1, 'a')")
	pipeline := s.Pipeline(settings{"mode": "net", "net_interval": "1h"})
	run := pipeline.Start(nil)
	run.Await(1)
	s.Commit("UPDATE t SET v = 'b'")
	awaitPolls(t, s)
	assert.Len(t, run.Stop(), 1)

	run = pipeline.With(settings{"net_interval": "20ms"}).Start(nil)
	run.Await(1)
	s.Commit("UPDATE t SET v = 'c'")
	assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(run.Await(2)...))
}

func TestUnacknowledgedNetWindowIsRepeated(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.Commit("INSERT t VALUES (1, 'a')")
	pipeline := s.Pipeline(settings{"mode": "net"})

	// The consumer has the insert, but the input never hears of it.
	bound, seen := s.MaxLSN(), make(chan struct{})
	run := pipeline.Start(func(ctx context.Context, _ []message, _ service.MessageBatch) error {
		for _, name := range copies {
			raw, _ := os.ReadFile(filepath.Join(pipeline.StateDir, name))
			assert.Contains(t, string(raw), `"open_windows":["`+bound, "in both copies, before the first message")
		}
		close(seen)
		<-ctx.Done()
		return ctx.Err()
	})
	harness.Eventually(t, "the insert", closed(seen))
	run.Abort()

	s.Commit("DELETE t")
	assert.Equal(t, []string{"insert 1", "delete 1"}, harness.Briefs(pipeline.Drain()))
}

func TestChangeToANetModeDeletesWhatCameAndWent(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.Commit("INSERT t VALUES (1, 'a')")
	pipeline := s.Pipeline(nil)
	takeBatches(t, pipeline, 0)

	s.Commit("DELETE t")
	assert.Equal(t, []string{"delete 1"}, harness.Briefs(pipeline.With(settings{"mode": "net"}).Drain()))
}

func TestNetWindowReplacesAKeyThatChangesOnlyInCase(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	s.Table(harness.Function, "t", "id varchar(5) PRIMARY KEY, v int")
	s.Commit("INSERT t VALUES ('a', 1), ('b', 1)")
	pipeline := s.Pipeline(settings{"mode": "net"})
	pipeline.Drain()

	s.Commit("UPDATE t SET id = 'A' WHERE id = 'a'; INSERT t VALUES ('c', 1)")
	s.Commit("UPDATE t SET v = 2 WHERE id = 'b'; DELETE t WHERE id = 'c'")
	assert.Equal(t, []string{`delete "a"`, `insert "A"`, `update "b"`}, harness.Briefs(pipeline.Drain()))
}

func TestNetModeSaysHowToRecreateAnInstanceWithoutSupport(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	s.Table(harness.Function, "t", idAndValue, "@supports_net_changes = 0")
	s.InsertRange("t", 1, 1, 1)
	pipeline := s.Pipeline(settings{"mode": "net", "capture_instances": []string{"dbo.t"}})

	const remedy = "EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N't', @capture_instance = N'dbo_t_2', " +
		"@role_name = NULL, @supports_net_changes = 1;"
	requireFault(t, pipeline, "dbo_t does not support net changes", remedy)
	s.Exec(remedy)
	s.InsertRange("t", 2, 1, 1)
	assert.Equal(t, inserts(2, 2), harness.Briefs(pipeline.With(settings{"exclude": []string{"dbo_t"}}).Drain()))
}

// reading is one way to read: a mode, and for the `all` modes a path.
type reading struct {
	mode string
	path harness.Path
}

var everyReading = []reading{
	{"all", harness.ChangeTable}, {"all", harness.Function}, {"all_with_old", harness.ChangeTable}, {"all_with_old", harness.Function},
	{"net", harness.Function}, {"net_with_mask", harness.Function}, {"net_with_merge", harness.Function},
}

func (r reading) settings() settings { return settings{"mode": r.mode, "net_interval": "0s"} }

// inEveryReading runs a test in every mode and on both read paths, in parallel.
func inEveryReading(t *testing.T, test func(t *testing.T, r reading)) {
	t.Parallel()
	for _, r := range everyReading {
		t.Run(fmt.Sprint(r.mode, " by ", r.path), func(t *testing.T) {
			t.Parallel()
			test(t, r)
		})
	}
}

// ids returns each row message's key, and each notice's op, since the modes differ in what they call a new row.
func ids(messages []message) (briefs []string) {
	for _, m := range messages {
		if m.Key == nil {
			briefs = append(briefs, m.Op)
		} else {
			briefs = append(briefs, harness.ParseRow(m.Key)["id"])
		}
	}
	return briefs
}
