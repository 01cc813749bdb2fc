package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

func TestPostgresCopyEndsEqual(t *testing.T) {
	t.Parallel()
	postgres := servers.NewPostgres(t)
	for name, test := range map[string]func(*testing.T, *servers.Postgres){
		"every ordinary table":          postgresOrdinaryTables,
		"without a key":                 postgresKeyless,
		"restored while stopped":        postgresRestoredWhileStopped,
		"restored while running":        postgresRestoredWhileRunning,
		"restored to within a snapshot": postgresRestoredToASnapshot,
		"restored beyond the retention": postgresRestoredTooFar,
		"dropped schema":                postgresLosesItsSchema,
		"second pipeline":               postgresSecondPipeline,
		"lost cache":                    postgresLostCache,
		"refused row":                   postgresRefusedRow,
		"another key":                   postgresAnotherKey,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, postgres)
		})
	}
}

var snapshotOnce = settings{"start_from": "snapshot", "stop_at": "latest"}

// sourcePairs returns a table's id and v as Database.Rows gives them, sorted, with their duplicates.
func sourcePairs(t *testing.T, s *harness.Server, table string) (pairs []string) {
	rows, err := s.Admin.QueryContext(t.Context(), "SELECT id, v FROM "+table)
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var id, v string
		require.NoError(t, rows.Scan(&id, &v))
		pairs = append(pairs, id+"|"+v)
	}
	require.NoError(t, rows.Err())
	return slices.Sorted(slices.Values(pairs))
}

// copyPairs is sourcePairs for a replica, which may not exist yet.
func copyPairs(db servers.Database, table string) []string {
	if db.Rows("SELECT to_regclass('dbo." + table + "')")[0] == "NULL" {
		return nil
	}
	return slices.Sorted(slices.Values(db.Rows("SELECT id, v FROM dbo." + table)))
}

func awaitCopies(t *testing.T, s *harness.Server, db servers.Database, tables ...string) {
	t.Helper()
	for _, table := range tables {
		want := sourcePairs(t, s, table)
		harness.Eventually(t, "the copy of "+table+" to equal the source", func() bool { return slices.Equal(want, copyPairs(db, table)) })
	}
}

func assertCopies(t *testing.T, s *harness.Server, db servers.Database, tables ...string) {
	t.Helper()
	for _, table := range tables {
		assert.Equal(t, sourcePairs(t, s, table), copyPairs(db, table), table)
	}
}

const keylessColumns = "id int, v varchar(20)"

func postgresOrdinaryTables(t *testing.T, postgres *servers.Postgres) {
	s, db, long := serverWith(t, harness.ChangeTable, "keyed"), postgres.Database(t), strings.Repeat("long", 20)
	s.Table(harness.ChangeTable, "heap", keylessColumns+", note ntext, flag bit NOT NULL")
	s.Table(harness.Function, "padded", "id nchar(6) PRIMARY KEY, v varchar(20), xmin int")
	s.Table(harness.ChangeTable, long, idAndValue)
	s.Commit("INSERT keyed VALUES (1, 'a'); INSERT heap VALUES (1, 'a', N'n', 1), (1, 'a', N'n', 1), (2, 'b', NULL, 0); INSERT padded VALUES ('en', 'a', 7); INSERT %s VALUES (1, 'a')", long)
	run := func() {
		require.Equal(t, 0, s.Example("postgres.yaml", "POSTGRES_DSN="+db.DSN, "CDC_TABLE=dbo.*").Wait())
		assertCopies(t, s, db, "keyed", "heap", "padded")
	}
	run()
	s.Commit("UPDATE heap SET v = 'c' WHERE id = 1; DELETE heap WHERE id = 2; UPDATE padded SET xmin = 8")
	run()
	assert.Equal(t, []string{"8"}, db.Rows("SELECT xmin_ FROM dbo.padded WHERE id = 'en'"))
	assert.Equal(t, []string{"1|a"}, copyPairs(db, db.Rows("SELECT table_name FROM dbo._cdc_receipts WHERE source_table = '" + long + "'")[0]))
}

func postgresKeyless(t *testing.T, postgres *servers.Postgres) {
	s, db, random := serverWith(t, harness.ChangeTable), postgres.Database(t), rand.New(rand.NewPCG(5, 7))
	s.Table(harness.ChangeTable, "t", keylessColumns)
	require.NoError(t, s.BulkInsert(s.Database, "t", 3000, 1000, func(i int) []any { return []any{i % 1500, "a"} }))
	s.Capture()
	work := func() {
		s.Commit("INSERT t VALUES (%[1]d, 'a'), (%[1]d, 'a'), (%[2]d, 'b'); UPDATE t SET v = 'b' WHERE id = %[3]d; DELETE t WHERE id = %[4]d",
			random.IntN(1600), random.IntN(1600), random.IntN(1600), random.IntN(1600))
	}
	// workUntil writes to the source until a column of the receipt has changed.
	workUntil := func(column string) {
		read := func() []string {
			if copyPairs(db, "t") == nil {
				return nil
			}
			return db.Rows("SELECT " + column + " FROM dbo._cdc_receipts WHERE " + column + "::text <> ''")
		}
		before := read()
		harness.Eventually(t, "the receipt's "+column+" to move", func() bool {
			work()
			return !slices.Equal(before, read())
		})
	}
	pipeline := s.Pipeline(settings{"start_from": "snapshot", "snapshot_rows_per_second": 2000, "batch": settings{"rows": 200}})
	for range 2 {
		for _, column := range []string{"serial", "serial", "pass", "serial"} {
			process := pipeline.Spawn(toPostgres(db, ""))
			workUntil(column)
			process.Kill()
		}
		require.Equal(t, 0, pipeline.With(settings{"stop_at": "latest"}).Spawn(toPostgres(db, "")).Wait())
		assertCopies(t, s, db, "t")
		code, printed := commandOn(t, pipeline, "reset", "--to", "snapshot", "--yes")
		require.Equal(t, 0, code, printed)
	}
}

// restorable is a keyed and a keyless table, whose replica has been dumped and has gone on since.
type restorable struct {
	s        *harness.Server
	db       servers.Database
	pipeline harness.Pipeline
	dump     []byte
}

func newRestorable(t *testing.T, postgres *servers.Postgres) *restorable {
	r := &restorable{s: serverWith(t, harness.ChangeTable, "t"), db: postgres.Database(t)}
	r.s.Table(harness.ChangeTable, "heap", keylessColumns)
	r.s.Commit("INSERT t VALUES (1, 'a'), (2, 'a'), (3, 'a'); INSERT heap VALUES (1, 'a'), (1, 'a'), (2, 'a')")
	r.pipeline = r.s.Pipeline(settings{"start_from": "snapshot"})
	return r
}

func (r *restorable) change(n int) {
	r.s.Commit("INSERT t VALUES (%[1]d, 'i'), (-%[1]d, 'hidden'); UPDATE t SET v = 'u%[1]d' WHERE id = 1; DELETE t WHERE id = %[1]d - 10; "+
		"INSERT heap VALUES (1, 'a'), (%[1]d, 'i'); DELETE heap WHERE id = %[1]d - 10", n)
}

func (r *restorable) drain(output string) *harness.Process {
	return r.pipeline.With(settings{"stop_at": "latest"}).Spawn(output)
}

func (r *restorable) dumpAndGoOn(t *testing.T, output string) {
	require.Equal(t, 0, r.drain(output).Wait())
	r.change(12)
	require.Equal(t, 0, r.drain(output).Wait())
	r.dump = r.db.Dump()
	r.change(22)
	require.Equal(t, 0, r.drain(output).Wait())
}

func postgresRestoredWhileStopped(t *testing.T, postgres *servers.Postgres) {
	const filter = `pipeline: {processors: [{mapping: 'root = if this.after.v == "hidden" { deleted() } else { this }'}]}` + "\n"
	for name, layout := range map[string]string{
		"alone":  `output: {cdc_postgres: {dsn: %[1]q}}`,
		"broker": `output: {broker: {outputs: [{cdc_postgres: {dsn: %[1]q}}, {cdc_postgres: {dsn: %[2]q}}]}}`,
		"switch": `output: {switch: {cases: [{check: '@table == "t"', output: {cdc_postgres: {dsn: %[1]q}}}, {output: {label: rest, cdc_postgres: {dsn: %[1]q}}}]}}`,
		"filter": filter + `output: {cdc_postgres: {dsn: %[1]q}}`,
	} {
		t.Run(name, func(t *testing.T) {
			r, other := newRestorable(t, postgres), postgres.Database(t)
			output := fmt.Sprintf(layout+"\n# %[2]s\n", r.db.DSN, other.DSN)
			r.dumpAndGoOn(t, output)
			r.db.Restore(r.dump)
			// With a change the next write notices, and without one the end of the run does.
			if name != "alone" {
				r.change(32)
			}
			run := r.drain(output)
			require.Equal(t, 0, run.Wait())
			assert.Contains(t, run.Stdout.String(), "has lost changes")
			assert.NotContains(t, run.Stdout.String(), "the snapshot is complete")
			switch name {
			case "filter":
				r.s.Exec("DELETE t WHERE v = 'hidden'")
			case "broker":
				assertCopies(t, r.s, other, "t", "heap")
			}
			assertCopies(t, r.s, r.db, "t", "heap")
		})
	}
}

func postgresRestoredWhileRunning(t *testing.T, postgres *servers.Postgres) {
	r := newRestorable(t, postgres)
	r.dumpAndGoOn(t, toPostgres(r.db, ""))
	process := r.pipeline.Spawn(toPostgres(r.db, ""))
	r.change(32)
	awaitCopies(t, r.s, r.db, "t", "heap")

	r.db.Restore(r.dump)
	awaitCopies(t, r.s, r.db, "t", "heap")
	r.db.Restore(r.dump)
	r.change(42)
	awaitCopies(t, r.s, r.db, "t", "heap")
	assert.False(t, process.Exited())
}

func postgresRestoredToASnapshot(t *testing.T, postgres *servers.Postgres) {
	s, db := serverWith(t, harness.ChangeTable, "t"), postgres.Database(t)
	s.InsertRange("t", 1, 600, 300)
	pipeline := s.Pipeline(settings{"start_from": "snapshot", "on_gap": "snapshot"})
	slow := pipeline.With(settings{"snapshot_rows_per_second": 10}).Spawn(toPostgres(db, ""))
	harness.Eventually(t, "the first rows", func() bool { return copyPairs(db, "t") != nil })
	s.Commit("UPDATE t SET v = 'changed' WHERE id = 1")
	harness.Eventually(t, "a change", func() bool { return slices.Contains(copyPairs(db, "t"), "1|changed") })
	slow.Kill()
	dump := db.Dump()
	for range 2 {
		require.Equal(t, 0, pipeline.With(snapshotOnce).Spawn(toPostgres(db, "")).Wait())
		assertCopies(t, s, db, "t")
		db.Restore(dump)
	}
}

func postgresLosesItsSchema(t *testing.T, postgres *servers.Postgres) {
	s, db := serverWith(t, harness.ChangeTable, "t"), postgres.Database(t)
	s.InsertRange("t", 1, 3, 3)
	s.Pipeline(settings{"start_from": "snapshot"}).Spawn(toPostgres(db, ""))
	awaitCopies(t, s, db, "t")
	// The second change is written only once the first has been acknowledged, which moves the table past its snapshot.
	for id := 4; id <= 5; id++ {
		s.InsertRange("t", id, 1, 1)
		awaitCopies(t, s, db, "t")
	}
	db.Exec("DROP SCHEMA dbo CASCADE")
	s.InsertRange("t", 6, 1, 1)
	awaitCopies(t, s, db, "t")
}

func postgresRestoredTooFar(t *testing.T, postgres *servers.Postgres) {
	r := newRestorable(t, postgres)
	output := toPostgres(r.db, "")
	r.dumpAndGoOn(t, output)
	r.change(32)
	require.Equal(t, 0, r.drain(output).Wait())
	r.s.CleanUp("dbo_t", r.s.MaxLSN())
	r.db.Restore(r.dump)
	require.Equal(t, 3, r.drain(output).Wait())

	r.pipeline = r.pipeline.With(settings{"on_gap": "snapshot"})
	for _, loss := range []string{"", "DROP TABLE dbo.t; TRUNCATE dbo.heap"} {
		r.db.Exec(loss + "; SELECT")
		require.Equal(t, 0, r.drain(output).Wait())
		assertCopies(t, r.s, r.db, "t", "heap")
	}
}

// awaitRefusal ends a pipeline once it has logged the text.
func awaitRefusal(t *testing.T, process *harness.Process, text string) {
	harness.Eventually(t, text, func() bool { return strings.Contains(process.Stdout.String(), text) })
	process.Kill()
}

func postgresSecondPipeline(t *testing.T, postgres *servers.Postgres) {
	harness.NeedStandIn(t, "two servers")
	s, other, db := serverWith(t, harness.ChangeTable, "t"), serverWith(t, harness.ChangeTable, "t"), postgres.Database(t)
	s.InsertRange("t", 1, 3, 3)
	other.InsertRange("t", 3, 3, 3)
	first := s.Pipeline(settings{"start_from": "snapshot"}).Spawn(toPostgres(db, ""))
	awaitCopies(t, s, db, "t")
	awaitRefusal(t, s.Pipeline(settings{"start_from": "snapshot"}).Spawn(toPostgres(db, "")), "which is running")
	first.Kill()
	second := other.Pipeline(settings{"start_from": "snapshot"})
	awaitRefusal(t, second.Spawn(toPostgres(db, "")), "another pipeline feeds it")
	assertCopies(t, s, db, "t")

	db.Exec("UPDATE dbo._cdc_receipts SET checkpoint = NULL WHERE table_name = 't'")
	require.Equal(t, 0, second.With(snapshotOnce).Spawn(toPostgres(db, "")).Wait())
	assertCopies(t, other, db, "t")
}

func postgresLostCache(t *testing.T, postgres *servers.Postgres) {
	r := newRestorable(t, postgres)
	output := toPostgres(r.db, "")
	require.Equal(t, 0, r.drain(output).Wait())
	r.change(12)
	require.Equal(t, 0, r.s.Pipeline(snapshotOnce).Spawn(output).Wait())
	assertCopies(t, r.s, r.db, "t", "heap")

	want := copyPairs(r.db, "t")
	r.change(22)
	awaitRefusal(t, r.pipeline.With(settings{"on_gap": "snapshot"}).Spawn(output), "taken it over from this one")
	assert.Equal(t, want, copyPairs(r.db, "t"))
}

func postgresAnotherKey(t *testing.T, postgres *servers.Postgres) {
	s, db := serverWith(t, harness.ChangeTable, "t"), postgres.Database(t)
	s.Commit("INSERT t VALUES (1, 'a'), (2, 'a')")
	pipeline := s.Pipeline(snapshotOnce).With(settings{"on_gap": "snapshot"})
	require.Equal(t, 0, pipeline.Spawn(toPostgres(db, "")).Wait())
	s.Exec("DROP TABLE t")
	s.Table(harness.ChangeTable, "t", "id int, v varchar(20) PRIMARY KEY")
	s.Commit("INSERT t VALUES (1, 'a'), (1, 'b')")
	require.Equal(t, 0, pipeline.Spawn(toPostgres(db, "")).Wait())
	assertCopies(t, s, db, "t")
}

func postgresRefusedRow(t *testing.T, postgres *servers.Postgres) {
	s, db := serverWith(t, harness.ChangeTable, "good", "t"), postgres.Database(t)
	pipeline := s.Pipeline(snapshotOnce)
	require.Equal(t, 0, pipeline.Spawn(toPostgres(db, "")).Wait())
	db.Exec("ALTER TABLE dbo.t ADD CHECK (v <> 'private')")
	s.Commit("INSERT good VALUES (1, 'a'); INSERT t VALUES (1, 'a'), (2, 'private'), (3, 'a')")

	held := pipeline.Spawn(toPostgres(db, ""))
	require.Equal(t, 1, held.Wait())
	assert.Regexp(t, `dbo\.t\b.*[0-9A-F]{54}.*t_v_check`, held.LastLine())
	assert.NotContains(t, held.Stdout.String()+held.Stderr.String(), "private")

	require.Equal(t, 0, pipeline.Spawn(toPostgres(db, "on_reject: dead_letter")).Wait())
	assertCopies(t, s, db, "good")
	assert.Equal(t, []string{"1|a", "3|a"}, copyPairs(db, "t"))
	assert.Equal(t, []string{"private"}, db.Rows("SELECT message->'after'->>'v' FROM dbo._cdc_rejected"))
}
