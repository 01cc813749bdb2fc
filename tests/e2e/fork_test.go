package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestRestoreThatUndoesOnlyASnapshotsRowIsAGap(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 1, 1)
	s.BackUp("early")
	s.Exec("INSERT t VALUES (2, 'not captured yet')")
	pipeline := s.Pipeline(fromSnapshot)
	shown := pipeline.Drain()
	require.Equal(t, 2, count(shown, "read"))

	s.Restore("early")
	process := pipeline.Spawn(toStdout)
	assert.Equal(t, 3, process.Wait())
	assert.Contains(t, process.LastLine(), "the database has a new recovery fork")
	code, _ := commandOn(t, pipeline, "status")
	assert.Equal(t, 3, code)

	reloaded := pipeline.With(settings{"on_gap": "snapshot"}).Drain()
	assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(append(shown, reloaded...)...))
	assert.Empty(t, pipeline.Drain(), "the gap is passed once")
}

func TestRestoreThatUndoesOnlyUnacknowledgedChangesIsAGap(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	pipeline := s.Pipeline(nil)
	s.BackUp("early")
	s.InsertRange("t", 1, 1, 1)
	assert.Empty(t, takeBatches(t, pipeline, 0))

	s.Restore("early")
	assert.Contains(t, pipeline.Start(nil).Stopped(), "dbo_t: changes may be lost")
}

func TestResetOfOneTableLeavesTheOthersGapAfterARestore(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "a", "b")
	pipeline := s.Pipeline(nil)
	pipeline.Drain()
	s.BackUp("same")
	s.Restore("same")
	code, printed := commandOn(t, pipeline, "reset", "--to", "snapshot", "--table", "dbo.a", "--yes")
	require.Zero(t, code, printed)
	assert.Contains(t, pipeline.Start(nil).Stopped(), "dbo_b: changes may be lost")
}

func TestPlatformThatHidesItsForkIsReadAndToldOf(t *testing.T) {
	for _, status := range []standin.RecoveryStatus{standin.RecoveryStatusRefused, standin.RecoveryStatusEmpty} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			s := platformWith(t, standin.Options{RecoveryStatus: status}, harness.Function, "t")
			s.InsertRange("t", 1, 1, 1)
			pipeline := s.Pipeline(nil)
			assert.Len(t, pipeline.Drain(), 1)
			code, printed := commandOn(t, pipeline, "check")
			assert.Zero(t, code, printed)
			assert.Contains(t, printed, "does not show this login its recovery fork")
		})
	}
}
