package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// verified is what verify --json prints, with its exit code.
type verified struct {
	code    int
	printed string
	Outcome string
	Tables  []struct {
		Table, Output, Outcome string
		Rows                   int `json:"rows_compared"`
		Notes                  []string
		Differences            []struct {
			Kind    string
			Key     json.RawMessage
			Columns []string
		}
	}
}

// named lists the differences of some kinds, or else of all but the undecided.
func (v verified) named(kinds ...string) (rows []string) {
	for _, table := range v.Tables {
		for _, d := range table.Differences {
			if slices.Contains(kinds, d.Kind) || kinds == nil && d.Kind != "undecided" {
				rows = append(rows, strings.Join(append([]string{table.Table, d.Kind, string(d.Key)}, d.Columns...), " "))
			}
		}
	}
	return rows
}

// copied is a pipeline into Postgres.
type copied struct {
	t      *testing.T
	config string
}

func newCopied(t *testing.T, pipeline harness.Pipeline, rest string) copied {
	return copied{t, harness.WriteConfig(t, pipeline.With(settings{"start_from": "snapshot"}).YAML()+rest)}
}

func (c copied) start() *harness.Process {
	process := harness.Connect(c.t, nil, "run", c.config)
	harness.Eventually(c.t, "the reader to start", func() bool {
		return strings.Contains(process.Stdout.String()+process.Stderr.String(), "mssql_cdc is now active")
	})
	return process
}

func (c copied) drain() {
	require.Zero(c.t, harness.Connect(c.t, nil, "run", "--set", "input.mssql_cdc.stop_at=latest", c.config).Wait())
}

func (c copied) startVerify(flags ...string) (wait func() verified) {
	process := harness.Connect(c.t, nil, slices.Concat([]string{"mssql-cdc", "verify", "--json"}, flags, []string{c.config})...)
	return func() verified {
		code, printed := process.Wait(), process.Stdout.String()+process.Stderr.String()
		result := decodeFirst[verified](c.t, printed)
		result.code, result.printed = code, printed
		return result
	}
}

func (c copied) verify(flags ...string) verified { return c.startVerify(flags...)() }

// expect runs verify, and requires its exit code and the differences that it names.
func (c copied) expect(code int, named []string, flags ...string) verified {
	c.t.Helper()
	result := c.verify(flags...)
	require.ElementsMatch(c.t, named, result.named(), result.printed)
	require.Equal(c.t, code, result.code, result.printed)
	return result
}

// expectMended requires that verify names some differences, and that a repair removes them.
func (c copied) expectMended(named []string, flags ...string) {
	c.t.Helper()
	assert.Equal(c.t, "repaired", c.expect(0, named, append(flags, "--repair")...).Outcome)
	c.expect(0, nil, flags...)
}

// watchedServer has a capture job that runs, and that the reader's login may watch.
func watchedServer(t *testing.T) *harness.Server {
	s := harness.Start(t, standin.Options{CaptureInterval: 10 * time.Millisecond})
	s.Exec("GRANT VIEW DATABASE STATE TO " + harness.Reader)
	s.StartCaptureJob()
	return s
}

func TestVerify(t *testing.T) {
	t.Parallel()
	postgres := servers.NewPostgres(t)
	for name, test := range map[string]func(*testing.T, servers.Database){
		"names keys and columns, and no values unless asked": verifyReport,
		"every type is equal to its copy":                    verifyEveryType,
		"an extra row is deleted by any type of key":         verifyEveryKey,
		"soft deletes and versions":                          verifyCurrentRows,
		"types that the user chose":                          verifyUsersTypes,
		"processors and switches":                            verifyProcessors,
		"a repair does not block the pipeline":               verifyFailingMapping,
		"a stopped reader":                                   verifyStoppedReader,
		"changes that are not captured yet":                  verifyUncaptured,
		"rows that a policy hides":                           verifyHiddenRows,
		"nothing to compare":                                 verifyNothing,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, postgres.Database(t))
		})
	}
}

func verifyReport(t *testing.T, db servers.Database) {
	s := watchedServer(t)
	s.Table(harness.ChangeTable, "t", idAndValue+", n int")
	s.Table(harness.ChangeTable, "log", "line varchar(20), body ntext")
	s.Commit("INSERT t VALUES (1, 'secret', 1), (2, 'secret', 2), (10, 'secret', 3); INSERT log VALUES ('secret', N'a'), ('secret', N'a'), ('b', N'b')")
	c := newCopied(t, s.Pipeline(nil), toPostgres(db, ""))
	c.drain()
	assert.Equal(t, 3, c.expect(0, nil).Tables[1].Rows)

	db.Exec(`DELETE FROM dbo.t WHERE id = 2; UPDATE dbo.t SET v = 'wrong', n = NULL WHERE id = 10; INSERT INTO dbo.t VALUES (9, 'wrong');
		INSERT INTO dbo.log SELECT * FROM dbo.log WHERE line = 'secret' LIMIT 1; UPDATE dbo.log SET body = 'wrong' WHERE line = 'b'`)
	code, printed := command(t, nil, "verify", c.config)
	assert.Equal(t, 3, code)
	assert.Contains(t, printed, `dbo.t: differs, 3 rows compared, 1 missing, 1 extra, 1 different`)
	assert.Contains(t, printed, `different  {"id":10}  in v, n`)
	assert.Regexp(t, `extra +row \w+  2 in the source, 3 in the copy`, printed)
	assert.Regexp(t, `different +row \w+  1 in the source, 1 in the copy  in body`, printed)
	assert.NotRegexp(t, "secret|wrong", printed)

	_, printed = command(t, nil, "verify", "--values", "--table", "dbo.t", c.config)
	assert.Contains(t, printed, `v: "secret" in the source, "wrong" in the copy`)
	assert.Contains(t, printed, `n: "3" in the source, NULL in the copy`)
	assert.NotContains(t, printed, "dbo.log")
	_, printed = command(t, nil, "verify", "--limit", "1", "--table", "dbo.t", c.config)
	assert.Contains(t, printed, "and 2 more")
	c.expect(3, []string{`dbo.t missing {"id":2}`, `dbo.t extra {"id":9}`, `dbo.t different {"id":10} n`}, "--table", "dbo.t", "--ignore-column", "T.V")

	assert.Contains(t, c.verify("--repair").printed, "cannot be repaired while no reader is running")
	c.start()
	assert.Equal(t, "repaired", c.verify("--repair").Outcome)
	assert.Equal(t, s.Rows("t"), postgresRows(db, "t"))
	assert.Equal(t, []string{"b b", "secret a", "secret a"}, db.Rows("SELECT line || ' ' || body FROM dbo.log ORDER BY 1"))
}

func verifyEveryType(t *testing.T, db servers.Database) {
	s := watchedServer(t)
	everyType(s, harness.ChangeTable)
	for _, setting := range []string{"DateStyle = German", "bytea_output = escape", "TimeZone = 'Asia/Tokyo'", "extra_float_digits = 0"} {
		db.Exec("ALTER DATABASE " + db.Rows("SELECT current_database()")[0] + " SET " + setting)
	}
	c := newCopied(t, s.Pipeline(nil), toPostgres(db, ""))
	c.drain()
	c.expect(0, nil)

	var columns, assignments []string
	for i, each := range typeCases {
		columns, assignments = append(columns, fmt.Sprintf("%d %s", i, each[0])), append(assignments, fmt.Sprintf(`"%d %s" = NULL`, i, each[0]))
	}
	db.Exec("UPDATE dbo.t SET " + strings.Join(assignments, ", "))
	c.expect(3, []string{`dbo.t different {"id":1} ` + strings.Join(columns, " ")})
}

func verifyEveryKey(t *testing.T, db servers.Database) {
	s := watchedServer(t)
	const columns = "a bit, b bigint, c decimal(9,3), d float, e date, f time(3), g datetime, h datetime2(7), i datetimeoffset(2), j binary(3), k uniqueidentifier, " +
		"l char(4), m nvarchar(9), n money, o smalldatetime"
	const values = "1, -5, 1.5, 0.1, '2020-01-02', '01:02:03.4', '2020-01-02T03:04:05.003', '2020-01-02T03:04:05.1234567', '2020-01-02T03:04:05+02:00', 0x01, " +
		"'6F9619FF-8B86-D011-B42D-00C04FC964FF', 'x', N'a' + NCHAR(0) + N'␀', 2, '2020-01-02T03:04:00'"
	s.Table(harness.ChangeTable, "keyed", columns+", PRIMARY KEY (a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)")
	s.Table(harness.ChangeTable, "keyless", columns)
	s.Commit("INSERT keyed VALUES (%[1]s); INSERT keyless VALUES (%[1]s)", values)
	key := s.Pipeline(settings{"capture_instances": []string{"dbo.keyed"}}).Drain()[0].Key
	c := newCopied(t, s.Pipeline(nil), toPostgres(db, ""))
	c.drain()
	c.expect(0, nil)

	db.Exec("CREATE TABLE kept AS TABLE dbo.keyed; CREATE TABLE kept_too AS TABLE dbo.keyless")
	s.Commit("DELETE keyed; DELETE keyless")
	c.start()
	c.expect(0, nil)
	db.Exec("INSERT INTO dbo.keyed TABLE kept; INSERT INTO dbo.keyless TABLE kept_too")
	c.expectMended([]string{"dbo.keyed extra " + string(key), "dbo.keyless extra "})
}

func verifyCurrentRows(t *testing.T, db servers.Database) {
	s := watchedServer(t)
	s.Table(harness.ChangeTable, "t", "OrderID int PRIMARY KEY, v varchar(20)")
	s.InsertRange("t", 1, 4, 4)
	c := newCopied(t, s.Pipeline(nil), fmt.Sprintf(`output: {broker: {outputs: [
		{label: soft, cdc_postgres: {dsn: %[1]q, schema: soft, deletes: soft, names: snake_case}},
		{label: versions, cdc_postgres: {dsn: %[1]q, schema: versions, mode: scd2}},
		{label: history, cdc_postgres: {dsn: %[1]q, schema: history, mode: history}}]}}`, db.DSN))
	c.drain()
	s.Commit("DELETE t WHERE OrderID = 1; UPDATE t SET v = 'new' WHERE OrderID = 2")
	c.start()
	var outcomes []string
	for _, table := range c.expect(0, nil).Tables {
		outcomes = append(outcomes, table.Output+" "+table.Outcome)
	}
	assert.Equal(t, []string{"soft equal", "versions equal", "history skipped"}, outcomes)

	db.Exec(`UPDATE soft.t SET _cdc_deleted_at = CASE WHEN order_id = 3 THEN now() END`)
	c.expectMended([]string{`dbo.t extra {"OrderID":1}`, `dbo.t missing {"OrderID":3}`})
	db.Exec(`UPDATE versions.t SET v = 'wrong' WHERE "OrderID" = 2; UPDATE versions.t SET _cdc_valid_to = CASE WHEN "OrderID" = 4 THEN now() END WHERE "OrderID" IN (1, 4)`)
	c.expectMended([]string{`dbo.t extra {"OrderID":1}`, `dbo.t different {"OrderID":2} v`, `dbo.t missing {"OrderID":4}`})
}

func verifyUsersTypes(t *testing.T, db servers.Database) {
	s := watchedServer(t)
	s.Table(harness.ChangeTable, "t", "id int PRIMARY KEY, doc nvarchar(99), address varchar(20), price decimal(9,3), day date, flag bit, twice int")
	s.Commit(`INSERT t VALUES (1, N'{"b":1.0,  "a":[]}', '10.0.0.1/32', 1.5, '2020-01-02', 1, 0), (2, NULL, 'no address', 1, NULL, 0, 0)`)
	db.Exec(`CREATE SCHEMA dbo; CREATE DOMAIN price AS numeric(9,2); CREATE TABLE dbo.t (id bigint PRIMARY KEY, doc jsonb, address inet, price price, day timestamptz,
		flag smallint, twice bigint GENERATED ALWAYS AS (2 * id) STORED, own text DEFAULT 'own')`)
	c := newCopied(t, s.Pipeline(nil), toPostgres(db, "on_reject: dead_letter"))
	c.drain()
	c.expect(3, []string{`dbo.t missing {"id":2}`})
	db.Exec(`UPDATE dbo.t SET doc = '{"b":1.0}', address = '10.0.0.2', own = 'other'`)
	c.expect(3, []string{`dbo.t missing {"id":2}`, `dbo.t different {"id":1} doc address`})
}

func verifyProcessors(t *testing.T, db servers.Database) {
	s := watchedServer(t)
	s.Table(harness.ChangeTable, "t", "email varchar(99) PRIMARY KEY, n int, v varchar(99)")
	s.Commit("INSERT t VALUES ('a@x', 1, 'a'), ('b@x', 2, 'b'), ('c@x', 3, 'c'), ('d@x', 0, 'dropped')")
	seen, pipeline := t.TempDir(), s.Pipeline(nil)
	c := newCopied(t, pipeline, fmt.Sprintf(`  - {label: seen, file: {directory: %[2]q}}
processor_resources:
  - label: mask
    mapping: |
      root = this
      root.key.email = this.key.email.hash("sha1").encode("hex") | deleted()
      root.after.email = this.after.email.hash("sha1").encode("hex") | deleted()
      root.before.email = this.before.email.hash("sha1").encode("hex") | deleted()
      root.after.loaded = uuid_v4()
pipeline:
  processors:
    - mapping: root = if this.after.n == 0 { deleted() }
    - resource: mask
    - cache: {resource: seen, operator: set, key: last, value: '${! uuid_v4() }'}
output:
  switch:
    cases:
      - check: this.after.n == 1
        output: {cdc_postgres: {dsn: %[1]q, schema: one}}
      - output:
          cdc_postgres: {dsn: %[1]q, schema: others}
          processors: [{mapping: 'root = this

            root.after.v = this.after.v.uppercase() | deleted()'}]
`, db.DSN, seen))
	c.drain()
	last, err := os.ReadFile(filepath.Join(seen, "last"))
	require.NoError(t, err)
	c.expect(3, []string{`dbo.t different {"email":"a@x"} loaded`, `dbo.t different {"email":"b@x"} loaded`, `dbo.t different {"email":"c@x"} loaded`})
	c.expect(0, nil, "--ignore-column", "loaded")
	now, err := os.ReadFile(filepath.Join(seen, "last"))
	require.NoError(t, err)
	assert.Equal(t, last, now, "a processor has written to a cache")

	c.start()
	db.Exec("DELETE FROM one.t; UPDATE others.t SET v = 'b' WHERE n = 2")
	c.expectMended([]string{`dbo.t missing {"email":"a@x"}`, `dbo.t different {"email":"b@x"} v`}, "--ignore-column", "loaded")
	db.Exec("INSERT INTO others.t (email) VALUES ('hashed')")
	result := c.expect(3, []string{`dbo.t extra {"email":"hashed"}`}, "--ignore-column", "loaded", "--repair")
	assert.Contains(t, result.printed, "the reload command sweeps those away")
}

func verifyFailingMapping(t *testing.T, db servers.Database) {
	s := watchedServer(t)
	s.Table(harness.ChangeTable, "t", idAndValue)
	s.Commit("INSERT t VALUES (1, 'a')")
	c := newCopied(t, s.Pipeline(nil), `pipeline: {processors: [{mutation: 'root.before.v = if this.op == "delete" { this.before.v.uppercase() }'}]}`+"\n"+toPostgres(db, ""))
	c.drain()
	c.start()
	db.Exec("UPDATE dbo.t SET id = 2")
	result := c.expect(3, []string{`dbo.t missing {"id":1}`, `dbo.t extra {"id":2}`}, "--repair")
	assert.Contains(t, result.printed, "would fail on a delete that has only its key")
	assert.Equal(t, []string{"1", "2"}, db.Rows("SELECT id FROM dbo.t ORDER BY id"))
}

func verifyStoppedReader(t *testing.T, db servers.Database) {
	s := watchedServer(t)
	s.Table(harness.Function, "t", idAndValue)
	s.InsertRange("t", 1, 3, 3)
	c := newCopied(t, s.Pipeline(nil), toPostgres(db, ""))
	assert.Contains(t, c.expect(1, nil).printed, "has not begun to read the table")
	c.drain()
	s.Commit("UPDATE t SET v = 'new' WHERE id = 1; DELETE t WHERE id = 2")
	result := c.expect(1, nil)
	assert.Contains(t, result.printed, "no reader is running")
	assert.Equal(t, []string{`dbo.t undecided {"id":1}`, `dbo.t undecided {"id":2}`}, result.named("undecided"))

	db.Exec("DELETE FROM dbo.t WHERE id = 3")
	c.expect(3, []string{`dbo.t missing {"id":3}`})
}

// verifyUncaptured has a login that cannot see the capture job, on a database where nothing else happens.
func verifyUncaptured(t *testing.T, db servers.Database) {
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 3, 3)
	c := newCopied(t, s.Pipeline(nil), toPostgres(db, ""))
	c.drain()
	c.start()
	s.Exec("UPDATE t SET v = 'new' WHERE id = 1; INSERT t VALUES (4, 'new')")
	assert.Contains(t, c.expect(1, nil, "--wait", "200ms").printed, "GRANT VIEW DATABASE STATE TO [reader]")

	// The row's own changes show that none is on its way.
	db.Exec("DELETE FROM dbo.t WHERE id = 2")
	c.expect(3, []string{`dbo.t missing {"id":2}`}, "--wait", "200ms")

	wait := c.startVerify()
	stop := keepWriting(t, func() error {
		_, err := s.Admin.Exec("UPDATE t SET v = CASE v WHEN 'a' THEN 'b' ELSE 'a' END WHERE id = 3")
		return err
	})
	s.StartCaptureJob()
	result := wait()
	stop()
	assert.Equal(t, []string{`dbo.t missing {"id":2}`}, result.named("missing", "extra", "different", "undecided"))
}

func verifyHiddenRows(t *testing.T, db servers.Database) {
	s := watchedServer(t)
	s.Table(harness.ChangeTable, "t", idAndValue)
	s.InsertRange("t", 1, 3, 3)
	c := newCopied(t, s.Pipeline(nil), toPostgres(db, ""))
	c.drain()
	s.Exec("CREATE FUNCTION dbo.visible (@id int) RETURNS TABLE WITH SCHEMABINDING AS RETURN SELECT 1 AS ok WHERE @id < 3")
	s.Exec("CREATE SECURITY POLICY dbo.hide ADD FILTER PREDICATE dbo.visible(id) ON dbo.t")
	c.start()
	assert.Contains(t, c.expect(1, nil, "--repair").printed, "Row-level security hides rows")
	assert.Len(t, db.Rows("TABLE dbo.t"), 3)
}

func verifyNothing(t *testing.T, db servers.Database) {
	s := serverWith(t, harness.ChangeTable, "t")
	code, printed := commandOn(t, s.Pipeline(nil), "verify")
	assert.Equal(t, 1, code)
	assert.Contains(t, printed, "no output that keeps a copy")

	c := newCopied(t, s.Pipeline(nil), toPostgres(db, "mode: history"))
	assert.Contains(t, c.expect(1, nil).printed, "Nothing was compared")
	code, printed = command(t, nil, "verify", "--table", "dbo.nope", c.config)
	assert.Equal(t, 1, code)
	assert.Contains(t, printed, "matches none of this pipeline's tables")
}
