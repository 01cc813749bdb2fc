package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

func keyedBy(columns ...string) settings {
	return settings{"key_columns": map[string][]string{"dbo.t": append([]string{}, columns...)}}
}

func TestUniqueIndexIsTheKeyOfATableWithoutAPrimaryOne(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		s.Table(path, "t", "id int NOT NULL UNIQUE, v varchar(9)")
		s.InsertRange("t", 1, 3, 3)
		pipeline := s.Pipeline(fromSnapshot)
		messages := pipeline.Drain()
		s.Commit("UPDATE t SET id = 9 WHERE id = 1; UPDATE t SET v = 'new' WHERE id = 2; DELETE t WHERE id = 3")
		messages = append(messages, pipeline.Drain()...)
		assert.Equal(t, []string{"read 1", "read 2", "read 3", "snapshot_end", "delete 1", "insert 9", "update 2", "delete 3"}, harness.Briefs(messages))

		assert.Nil(t, s.Pipeline(keyedBy()).Drain()[0].Key, "an empty entry means no key")
		assert.Nil(t, s.Pipeline(settings{"exclude_columns": []string{"dbo.t.id"}}).Drain()[0].Key, "an excluded column is no reason to stop")
	})
}

func TestKeyColumnsNameTablesAsCaptureInstancesDo(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	for _, table := range []string{"a", "b", "c.d"} {
		s.Table(harness.Function, table, "x int PRIMARY KEY, y int NOT NULL, [z z] int NOT NULL")
		s.Commit("INSERT %s VALUES (1, 2, 3)", harness.Quote(table))
	}
	var keys []string
	entries := map[string][]string{"dbo.*": {"Y"}, "DBO_B": {"[z z]", "x"}, "dbo.[c.d]": {"z z"}}
	for _, m := range s.Pipeline(settings{"key_columns": entries}).Drain() {
		keys = append(keys, string(m.Key))
	}
	assert.Equal(t, []string{`{"y":2}`, `{"z z":3,"x":1}`, `{"z z":3}`}, keys)
}

func TestKeyColumnsThatCannotWorkAreRefusedAtStart(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	s.Table(harness.Function, "t", "id int PRIMARY KEY, code int NOT NULL, note varchar(max), twice AS id * 2")
	s.Capture()
	for cause, given := range map[string][]settings{
		`key_columns: "dbo.tt" matches none of the tables`:        {{"key_columns": map[string][]string{"dbo.tt": {"id"}}}},
		`"dbo.t" and "dbo_t" both match dbo.t`:                    {{"key_columns": map[string][]string{"dbo.t": {"id"}, "dbo_t": {"code"}}}},
		`records no column "cod". Choose among: id, code, note.`:  {keyedBy("cod")},
		`records no column "twice"`:                               {keyedBy("twice")},
		"note has the type varchar(max), which cannot be part of": {keyedBy("note")},
		"code is named twice":                                     {keyedBy("code", "CODE")},
		"code is also in exclude_columns":                         {keyedBy("code"), {"exclude_columns": []string{"dbo.t.code"}}},
		"net changes by the instance's key (id)":                  {keyedBy("code"), {"mode": "net"}},
	} {
		pipeline := s.Pipeline(nil)
		for _, each := range given {
			pipeline = pipeline.With(each)
		}
		assert.Contains(t, pipeline.Start(nil).Stopped(), cause)
	}
}

func TestKeyColumnsMustBeLists(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	requireFault(t, s.Pipeline(settings{"key_columns": map[string]string{"dbo.t": "id"}}), `key_columns: "dbo.t" must have a list`)
	code, printed := commandOn(t, s.Pipeline(settings{"key_columns": map[string][]string{"dbo.u": {"id"}}}), "check")
	assert.Equal(t, 1, code)
	assert.Regexp(t, `(?m)^failed +key_columns .*"dbo.u" matches none`, printed)
}

func TestNullInADeclaredKeyStopsTheInputUntilItIsMended(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		s.Table(path, "t", "id int, v varchar(9)")
		s.InsertRange("t", 1, 30, 30)
		s.Commit("INSERT t VALUES (NULL, 'lost?')")
		// The rate makes chunks of 10 rows, so that each has a bound.
		stream, snapshot := s.Pipeline(keyedBy("id")), s.Pipeline(keyedBy("id")).With(fromSnapshot).With(settings{"snapshot_rows_per_second": 100})
		for _, pipeline := range []harness.Pipeline{stream, snapshot} {
			run := pipeline.Start(nil)
			assert.Contains(t, run.Stopped(), "a row of dbo.t has NULL in id")
			assert.Contains(t, run.Log(), "columns that allow NULL (id)")
			assert.NotContains(t, harness.Briefs(run.Messages()), "snapshot_end")
		}

		s.Commit("UPDATE t SET id = 31 WHERE id IS NULL")
		s.Exec("ALTER TABLE t ALTER COLUMN id int NOT NULL")
		s.Capture()
		assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(stream.Drain()...))
		assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(snapshot.Drain()...))
	})
}

func TestSnapshotRefusesDuplicatesOfADeclaredKey(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	s.Table(harness.Function, "t", "id int NOT NULL, v varchar(9)")
	s.Commit("INSERT t VALUES (1, 'a'), (2, 'b'), (2, 'c')")
	pipeline := s.Pipeline(keyedBy("id")).With(fromSnapshot)
	run := pipeline.Start(nil)
	assert.Contains(t, run.Stopped(), "rows of dbo.t share a value of (id)")
	assert.Contains(t, run.Log(), "each chunk of a snapshot scans the whole table")

	s.Exec("DELETE t WHERE v = 'c'")
	s.Exec(loggedRemedy(t, run, "no index makes key_columns (id) unique"))
	s.Capture()
	run = pipeline.With(settings{"stop_at": "latest"}).Start(nil)
	assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(run.Finish()...))
	assert.NotContains(t, run.Log(), "key_columns")
}

func TestShiftOfAKeyThatNoIndexEnforcesKeepsEveryRow(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		// The function path needs the net function, and so some primary key.
		for _, more := range map[harness.Path][]string{harness.ChangeTable: {"", " PRIMARY KEY"}, harness.Function: {" PRIMARY KEY"}}[path] {
			s := serverWith(t, path)
			s.Table(path, "t", "id int NOT NULL, v varchar(20) NOT NULL"+more)
			s.InsertRange("t", 1, 20, 20)
			s.Commit("UPDATE t SET id = id + 1")
			s.Commit("UPDATE t SET id = id - 2")
			s.Commit("UPDATE t SET id = 19 - id WHERE id > 0 AND id < 19")
			s.Commit("INSERT t VALUES (5, 'replaces'); DELETE t WHERE id = 5 AND v <> 'replaces'")
			if path == harness.ChangeTable {
				s.Commit("INSERT t VALUES (50, 'brief'); UPDATE t SET id = 51 WHERE id = 50; DELETE t WHERE id = 51")
			}
			whole := s.Pipeline(keyedBy("id")).Drain()
			assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(whole...))
			assert.Equal(t, whole, byPosition(whole))

			for _, batches := range []int{8, 9, 22} {
				pipeline := s.Pipeline(keyedBy("id")).With(batchesOf(3))
				resumed := append(takeBatches(t, pipeline, batches), pipeline.Drain()...)
				assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(resumed...), fmt.Sprint("stopped after ", batches))
			}
		}
	})
}

func TestShiftOfAKeyThatNoIndexEnforcesOverManyPages(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	s.Table(harness.Function, "t", "id int NOT NULL, v varchar(20)")
	s.InsertRange("t", 1, 6000, 6000)
	s.Commit("UPDATE t SET id = id + 1")
	s.Commit("UPDATE t SET id = id - 2")
	pipeline := s.Pipeline(keyedBy("id"))
	byFunction := pipeline.Start(nil)
	s.Exec(remedyIn(t, byFunction.Stopped()))
	assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(append(byFunction.Messages(), pipeline.Drain()...)...))
}

func TestShiftOfEqualRowsUnderAKeyThatNoIndexEnforcesStops(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable)
	s.Table(harness.ChangeTable, "t", "id int NOT NULL, v int")
	s.Commit("INSERT t VALUES (1, 0), (2, 0)")
	// Whichever row the server takes first, one of these moves it to the other's key.
	s.Commit("UPDATE t SET id = id + 1")
	s.Commit("UPDATE t SET id = id - 1")
	pipeline := s.Pipeline(keyedBy("id"))
	require.Contains(t, pipeline.Start(nil).Stopped(), "may have given two rows the same key")
	assert.NotEmpty(t, pipeline.With(keyedBy()).Drain())
}
