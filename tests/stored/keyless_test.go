package stored

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

// The checkpoints here lead to a new snapshot, whose positions go by the clock.

var heapSettings = settings{"capture_instances": []string{"dbo.heap"}, "start_from": "snapshot"}

func heap(s *harness.Server) {
	s.Table(harness.ChangeTable, "heap", "code int NOT NULL, v int")
	s.Commit("INSERT heap VALUES (1, 0), (2, 0), (3, 0)")
}

func uniqueHeap(s *harness.Server) {
	heap(s)
	s.Exec("CREATE UNIQUE INDEX by_code ON heap (code)")
}

// The release that wrote the fixture saw no key in this table, and a copy may hold its rows twice.
func TestTableThatGainsAKeyFromItsUniqueIndexGoesOnWithIt(t *testing.T) {
	t.Parallel()
	for startFrom, reload := range map[string][]string{"snapshot": {"read 1", "read 4", "snapshot_end"}, "earliest": nil} {
		s := newServer(t)
		uniqueHeap(s)
		checkpoint := onClockOf(t, s, fixture(t, "format1/keyless/unique-index.json"))
		pipeline := shape{settings: heapSettings}.pipelineAt(t, s, "mssql_cdc", checkpoint).With(settings{"start_from": startFrom, "stop_at": "latest"})
		s.Commit("UPDATE heap SET v = 1 WHERE code = 1; DELETE heap WHERE code = 2; UPDATE heap SET code = 4 WHERE code = 3")

		run := pipeline.Start(nil)
		assert.Equal(t, append([]string{"update 1", "delete 2", "delete 3", "insert 4"}, reload...), harness.Briefs(run.Finish()))
		assert.Contains(t, run.Log(), "the key has changed from () to (code)")
		assert.Equal(t, reload == nil, strings.Contains(run.Log(), "To bring a copy up to date"))
		assert.Empty(t, pipeline.Drain(), "it is reloaded once at most")
	}
}

func TestUnfinishedRecountBecomesAReload(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	heap(s)
	checkpoint := onClockOf(t, s, fixture(t, "format2/keyless/recounting.json"))
	messages := shape{settings: heapSettings}.pipelineAt(t, s, "mssql_cdc", checkpoint).Drain()
	require.Equal(t, []string{"read", "read", "read", "snapshot_end"}, harness.Briefs(messages))
}
