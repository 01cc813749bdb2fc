package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

func TestSnapshotOfAPartitionedTableIsLinear(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "counters")
	const rows, days = 6000, 6
	for name, c := range map[string]struct {
		key string
		// mostWork is in rows examined for each row read. Sorting the remainder for each chunk would take 16.
		mostWork int64
		dayOf    func(id int) int
	}{
		"ids rise with the day": {"PRIMARY KEY (id, day)", 4, func(id int) int { return id * days / rows }},
		"ids are spread":        {"PRIMARY KEY (id, day)", 10, func(id int) int { return id % days }},
		"an aligned index":      {"UNIQUE (id, day)", 4, func(id int) int { return id * days / rows }},
		"the day comes first":   {"PRIMARY KEY (day, id)", 4, func(id int) int { return id % days }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serverWith(t, harness.Function)
			s.Exec("CREATE PARTITION FUNCTION by_day (int) AS RANGE RIGHT FOR VALUES (1, 2, 3, 4, 5); CREATE PARTITION SCHEME days AS PARTITION by_day ALL TO ([PRIMARY])")
			s.Exec("CREATE TABLE dbo.t (id int NOT NULL, day int NOT NULL, %s) ON days (day); GRANT SELECT ON dbo.t TO reader", c.key)
			require.NoError(t, s.BulkInsert(s.Database, "dbo.t", rows, rows, func(id int) []any { return []any{id, c.dayOf(id)} }))
			s.Enable(harness.Function, "t", "dbo_t")
			s.Capture()

			// The rate makes chunks of 200 rows.
			pipeline := s.Pipeline(fromSnapshot).With(batchesOf(200)).With(settings{"snapshot_rows_per_second": 2000})
			first := takeBatches(t, pipeline, 10)
			rest := pipeline.Drain()
			assert.Less(t, len(rest), rows, "it resumes")
			messages := append(first, rest...)
			assert.Len(t, harness.Replica{}.Apply(messages...), rows)
			assert.Less(t, s.LoginStats(harness.Reader).RowsExamined, c.mostWork*rows)
		})
	}
}

func TestEachStatementThatCheckPrintsRunsAndLeavesThePipelineWhole(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	s.Exec("CREATE PARTITION FUNCTION halves (int) AS RANGE RIGHT FOR VALUES (9); CREATE PARTITION SCHEME parts AS PARTITION halves ALL TO ([PRIMARY])")
	s.Exec("CREATE TABLE dbo.t (id int NOT NULL UNIQUE, v int MASKED WITH (FUNCTION = 'default()'), ssn int) ON parts (id); GRANT SELECT ON dbo.t TO reader")
	s.Enable(harness.Function, "t", "dbo_t", "@captured_column_list = N'id, v'")
	s.Capture()
	pipeline := s.Pipeline(nil)

	_, printed := commandOn(t, pipeline, "check")
	var statements []string
	for line := range strings.Lines(printed) {
		if printedTSQL.MatchString(line) {
			statements = append(statements, remedyIn(t, line))
		}
	}
	require.Len(t, statements, 3, "for the change table, the switches and the mask: %s", printed)
	for _, statement := range statements {
		s.Exec(statement)
	}
	s.Commit("INSERT t VALUES (1, 2, 3)")
	m := pipeline.Drain()[0]
	assert.Equal(t, []string{"dbo_t_2", `{"id":1}`, `{"id":1,"v":2}`}, []string{m.Meta["capture_instance"], string(m.Key), string(m.After)})
}
