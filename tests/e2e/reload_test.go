package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func changesIn(messages []message) []string {
	return harness.Briefs(slices.DeleteFunc(slices.Clone(messages), func(m message) bool { return m.CommitTime == "" }))
}

func TestReloadDeliversTheChangesThatWait(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path, "t")
		pipeline := s.Pipeline(nil)
		pipeline.Drain()
		s.InsertRange("t", 1, 4, 1)
		s.Commit("DELETE t WHERE id = 2")

		code, printed := commandOn(t, pipeline, "reset", "--to", "snapshot", "--yes")
		require.Zero(t, code, printed)
		assert.NotContains(t, printed, "skips")
		assert.Equal(t, append(inserts(1, 4), "delete 2", "read 1", "read 3", "read 4", "snapshot_end"), harness.Briefs(pipeline.Drain()))
	})
}

func TestReloadAfterAGapDeliversTheChangesThatAreKept(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path, "t")
		s.InsertRange("t", 1, 2, 1)
		pipeline := s.Pipeline(settings{"on_gap": "snapshot"})
		before := pipeline.Drain()
		s.InsertRange("t", 3, 2, 1)
		s.CleanUp("dbo_t", s.MaxLSN())
		s.Commit("DELETE t WHERE id = 1")

		after := pipeline.Drain()
		assert.Equal(t, []string{"insert 4", "delete 1"}, changesIn(after))
		assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(append(before, after...)...))
	})
}

func TestReloadOfAQuietTableSweepsTheLastOnesRows(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 1, 1)
	pipeline := s.Pipeline(fromSnapshot)
	first := pipeline.Drain()
	code, printed := commandOn(t, pipeline, "reset", "--to", "snapshot", "--yes")
	require.Zero(t, code, printed)
	second := pipeline.Drain()
	require.Len(t, second, 2)
	assert.Less(t, first[0].Position, second[1].Began)
	assert.LessOrEqual(t, second[1].Began, second[0].Position)
}

// pricedServer has a second table, so that a table without changes is not read.
func pricedServer(t *testing.T, path harness.Path) *harness.Server {
	s := serverWith(t, path, "other")
	s.Table(path, "t", "id int PRIMARY KEY, price decimal(9,3)")
	s.Commit("INSERT t VALUES (1, 1.236)")
	return s
}

func priceIn(messages []message) string {
	return harness.Replica{}.Apply(messages...)[`dbo.t{"id":1}`]["price"]
}

func TestTypeChangeThatAltersValuesReloadsTheTable(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := pricedServer(t, path)
		pipeline := s.Pipeline(fromSnapshot)
		run := pipeline.Start(nil)
		assert.Equal(t, `"1.236"`, priceIn(run.Await(3)))

		s.Commit("ALTER TABLE t ALTER COLUMN price decimal(9,2)")
		harness.Eventually(t, "the rounded price", func() bool { return priceIn(run.Messages()) == `"1.24"` })
		awaitStored(t, s, pipeline)
		run.Stop()

		s.Commit("ALTER TABLE t ALTER COLUMN price decimal(9,1)")
		assert.Equal(t, `"1.2"`, priceIn(pipeline.Drain()), "while it is stopped too")
		s.Commit("ALTER TABLE t ALTER COLUMN price decimal(18,4)")
		assert.Empty(t, pipeline.Drain(), "a wider type keeps every value")
	})
}

func TestTypeChangeWithoutSnapshotsIsWarnedOf(t *testing.T) {
	t.Parallel()
	s := pricedServer(t, harness.ChangeTable)
	run := s.Pipeline(nil).Start(nil)
	run.Await(1)
	s.Commit("ALTER TABLE t ALTER COLUMN price decimal(9,2)")
	run.AwaitLog(`level=WARN msg="dbo.t: the column price has changed from decimal(9,3) to decimal(9,2)`)
	assert.Len(t, run.Stop(), 1)
}

func TestRenamedTableIsLoadedUnderItsNewName(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 1, 1)
	pipeline := s.Pipeline(fromSnapshot)
	pipeline.Drain()
	s.Exec("EXEC sp_rename 'dbo.t', 'u'")
	s.Commit("INSERT u VALUES (2, 'x')")
	messages := pipeline.Drain()
	assert.Equal(t, []string{"insert 2"}, changesIn(messages))
	assert.Equal(t, s.Rows("u"), harness.Replica{}.Apply(messages...))
}

func recreateInUpperCase(t *testing.T, options standin.Options) harness.Pipeline {
	s := platformWith(t, options, harness.Function, "t", "other")
	s.InsertRange("t", 1, 1, 1)
	pipeline := s.Pipeline(settings{"on_gap": "snapshot"})
	pipeline.Drain()
	s.Disable("t", "dbo_t")
	s.Exec("DROP TABLE t")
	s.Table(harness.Function, "T", idAndValue)
	s.Commit("INSERT T VALUES (2, 'x')")
	return pipeline
}

func TestTableThatComesBackInAnotherCaseIsRecreated(t *testing.T) {
	t.Parallel()
	pipeline := recreateInUpperCase(t, standin.Options{})
	messages := pipeline.Drain()
	assert.Equal(t, []string{"gap", "insert 2", "read 2", "snapshot_end"}, harness.Briefs(messages))
	assert.Contains(t, messages[0].Body, `"reason":"recreated"`)
}

func TestAnotherCaseIsAnotherTableInACaseSensitiveDatabase(t *testing.T) {
	t.Parallel()
	pipeline := recreateInUpperCase(t, standin.Options{Collation: "Latin1_General_100_CS_AS"})
	run := pipeline.Start(nil)
	run.AwaitLog("the capture instance of dbo.t was dropped")
	assert.Equal(t, []string{"insert 2"}, harness.Briefs(run.Await(1)))
}

func TestSnapshotThatRowLevelSecurityFiltersSweepsNothing(t *testing.T) {
	for name, grant := range map[string]string{"hidden policy": "SELECT ON dbo.t", "visible policy": "VIEW DEFINITION"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serverWith(t, harness.ChangeTable, "t")
			s.InsertRange("t", 1, 5, 5)
			s.Exec("CREATE FUNCTION dbo.low(@id int) RETURNS TABLE WITH SCHEMABINDING AS RETURN SELECT 1 AS allowed WHERE @id <= 2")
			s.Exec("CREATE SECURITY POLICY dbo.only_low ADD FILTER PREDICATE dbo.low(id) ON dbo.t WITH (STATE = ON)")
			s.Exec("GRANT %s TO %s", grant, harness.Reader)

			run := s.Pipeline(fromSnapshot).With(settings{"stop_at": "latest"}).Start(nil)
			assert.Equal(t, []string{"read 1", "read 2"}, harness.Briefs(run.Finish()))
			assert.Contains(t, run.Log(), "dbo.t: row-level security hides about 3 rows from [reader]")
		})
	}
}

func TestRunSaysWhichColumnsAreMasked(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, standin.Options{})
	s.Table(harness.Function, "t", "id int PRIMARY KEY, email varchar(50) MASKED WITH (FUNCTION = 'default()')")
	s.Capture()
	s.Pipeline(nil).Start(nil).AwaitLog("dbo.t: the columns email are masked")
}

func TestMisspeltExcludedColumnStopsWhileAnotherTableIsMissing(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "gone")
	s.Table(harness.Function, "people", "id int PRIMARY KEY, email varchar(50)")
	s.Capture()
	pipeline := s.Pipeline(settings{"on_gap": "skip"})
	pipeline.Drain()
	s.Disable("gone", "dbo_gone")
	s.Commit("INSERT people VALUES (1, 'a@example.com')")

	for _, entry := range []string{"dbo.people.emial", "*.*.emial", "dbo.peeple.email"} {
		run := pipeline.With(settings{"exclude_columns": []string{entry}}).Start(nil)
		assert.Contains(t, run.Stopped(), fmt.Sprintf("exclude_columns: %q matches no column", entry))
		assert.Empty(t, run.Messages())
	}
	excused := pipeline.With(settings{"exclude_columns": []string{"dbo.gone.v", "dbo.people.email"}}).Start(nil)
	assert.JSONEq(t, `{"id":1}`, string(excused.Await(1)[0].After))
}
