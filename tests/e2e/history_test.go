package e2e

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestRestoreBelowAPositionThatNothingWasReadFromIsAGap(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 1, 1)
	s.BackUp("early")
	s.InsertRange("t", 2, 5, 1)
	s.CleanUp("dbo_t", s.MaxLSN())
	pipeline := s.Pipeline(nil)
	assert.Empty(t, takeBatches(t, pipeline, 0))

	s.Restore("early")
	s.InsertRange("t", 11, 2, 1)
	assert.Contains(t, pipeline.Start(nil).Stopped(), "not in the database's history")
}

func TestGapAfterARestoreCoversWhatCleanupHasTakenOfTheNewHistory(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.BackUp("early")
	s.InsertRange("t", 1, 9, 1)
	pipeline := s.Pipeline(settings{"on_gap": "skip"})
	pipeline.Drain()

	s.Restore("early")
	s.InsertRange("t", 11, 3, 1)
	s.CleanUp("dbo_t", s.MaxLSN())
	assert.Contains(t, pipeline.Drain()[0].Body, `"lost":{"from":"0x00000000000000000000"`)
}

func TestPositionsRiseWhenTheFunctionTakesOverInMidTransaction(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.Commit("INSERT t VALUES (1, 'first'); UPDATE t SET v = 'last'")
	pipeline := s.Pipeline(batchesOf(1))
	received := slices.Concat(takeBatches(t, pipeline, 1), pipeline.With(settings{"read_from": "function"}).Drain())
	assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(byPosition(received)...))
}

func TestEpochIsStoredBeforeAnythingIsSentUnderIt(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.BackUp("early")
	s.InsertRange("t", 1, 3, 1)
	pipeline := s.Pipeline(settings{"on_gap": "skip"})
	pipeline.Drain()

	s.Restore("early")
	s.InsertRange("t", 11, 1, 1)
	assert.Empty(t, takeBatches(t, pipeline, 0))
	assert.Contains(t, stored(t, pipeline), `"epoch":1`)
}

func TestCleanupDuringTheVerdictIsNotTakenForARestore(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 1, 1)
	pipeline := s.Pipeline(nil)
	pipeline.Drain()
	s.InsertRange("t", 2, 2, 1)

	var once sync.Once
	s.OnRequest(func(request standin.Request) standin.Fault {
		if strings.Contains(request.Text, "CURRENT_TIMEZONE_ID") { // comes behind the list of instances
			once.Do(func() { s.CleanUp("dbo_t", s.MaxLSN()) })
		}
		return standin.Fault{}
	})
	assert.Contains(t, pipeline.Start(nil).Stopped(), "cleanup has removed changes")
}

func TestOpenNetWindowThatARestoreRewritesLeavesNoGhost(t *testing.T) {
	t.Parallel()
	s := serverHidingForks(t, harness.Function, "t")
	s.InsertRange("t", 1, 1, 1)
	s.BackUp("inside")
	s.InsertRange("t", 2, 3, 1)
	pipeline := s.Pipeline(batchesOf(1)).With(settings{"mode": "net"})
	assert.Equal(t, inserts(1, 1), harness.Briefs(takeBatches(t, pipeline, 1)))

	s.Restore("inside")
	s.AdvanceClock(50 * time.Millisecond)
	s.Commit("DELETE t")
	assert.Equal(t, []string{"delete 1"}, harness.Briefs(pipeline.Drain()))
}

func TestReadPathIsStoredWhileAGapIsUndelivered(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	pipeline := s.Pipeline(settings{"read_from": "function", "on_gap": "skip"})
	pipeline.Drain()
	s.InsertRange("t", 1, 3, 1)
	s.CleanUp("dbo_t", s.MaxLSN())

	assert.Empty(t, takeBatches(t, pipeline.With(settings{"read_from": "change_table"}), 0))
	assert.Contains(t, stored(t, pipeline), `"read_from":"change_table"`, "or a return to the function would not raise the epoch")
}
