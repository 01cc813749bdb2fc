package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/icebergtest"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

// TestCommandsWithOurOutputs shares one Postgres among its cases.
func TestCommandsWithOurOutputs(t *testing.T) {
	t.Parallel()
	postgres := servers.NewPostgres(t)
	for name, test := range map[string]func(*testing.T, servers.Database){
		"a lasting refusal ends a run": func(t *testing.T, db servers.Database) { refusalEndsARun(t, db, "output: %s") },
		"a lasting refusal ends a run behind a broker": func(t *testing.T, db servers.Database) {
			refusalEndsARun(t, db, "output: {broker: {outputs: [{drop: {}}, %s]}}")
		},
		"a fallback catches a refusal":            fallbackCatchesARefusal,
		"check finds what an output would refuse": checkFindsRefusals,
		"status asks a replica":                   statusAsksAReplica,
		"init writes a pipeline for each output":  initWritesEachOutput,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, postgres.Database(t))
		})
	}
}

func postgresOutput(dsn string) string { return fmt.Sprintf("{cdc_postgres: {dsn: %q}}", dsn) }

// withARefusedRow returns a pipeline whose next batch has a row of b that the replica refuses, among rows of a.
func withARefusedRow(t *testing.T, db servers.Database) (*harness.Server, harness.Pipeline) {
	s := serverWith(t, harness.Function, "a", "b")
	s.Commit("INSERT a VALUES (1, 'fine'); INSERT b VALUES (1, 'fine')")
	pipeline := s.Pipeline(fromSnapshot).With(settings{"stop_at": "latest"})
	require.Equal(t, 0, pipeline.Spawn("output: "+postgresOutput(db.DSN)).Wait())
	db.Exec("ALTER TABLE dbo.b ADD CONSTRAINT short CHECK (length(v) < 5)")
	s.Commit("INSERT a VALUES (2, 'fine'); INSERT b VALUES (2, 'fine'), (3, 'private'), (4, 'fine')")
	return s, pipeline
}

func refusalEndsARun(t *testing.T, db servers.Database, around string) {
	s, pipeline := withARefusedRow(t, db)
	output := fmt.Sprintf(around, postgresOutput(db.DSN))
	process := pipeline.Spawn(output)
	require.Equal(t, 1, process.Wait())
	assert.Regexp(t, `^dbo\.b: delivery is blocked at position \w+\. cdc_postgres.*short`, process.LastLine())
	assert.NotContains(t, printedBy(process), "private")
	assert.Equal(t, "private", valueShownBy(t, s, process.LastLine()))

	config := harness.WriteConfig(t, pipeline.YAML()+output)
	code, printed := command(t, nil, "status", config)
	assert.Equal(t, 1, code)
	assert.Contains(t, printed, process.LastLine())

	db.Exec("ALTER TABLE dbo.b DROP CONSTRAINT short")
	if strings.Contains(around, "broker") {
		code, printed = command(t, nil, "reset", "--to", "latest", "--yes", config)
		require.Equal(t, 0, code, printed)
	} else {
		require.Equal(t, 0, pipeline.Spawn(output).Wait())
		assert.Equal(t, []string{"4"}, db.Rows("SELECT count(*) FROM dbo.b"))
	}
	code, printed = command(t, nil, "status", config)
	assert.Equal(t, 0, code, printed)
}

func fallbackCatchesARefusal(t *testing.T, db servers.Database) {
	_, pipeline := withARefusedRow(t, db)
	// It takes longer than a refusal may last.
	process := pipeline.Spawn("output: {fallback: [" + postgresOutput(db.DSN) + ", {drop: {}, processors: [archive: {format: lines}, sleep: {duration: 11s}]}]}")
	assert.Equal(t, 0, process.Wait())
	assert.NotContains(t, printedBy(process), "blocked")
}

func checkFindsRefusals(t *testing.T, db servers.Database) {
	s := serverWith(t, harness.ChangeTable, "t")
	s.Table(harness.ChangeTable, "log", "v int")
	s.Capture()
	good, missing := postgresOutput(db.DSN), postgresOutput(strings.Replace(db.DSN, "/test", "/missing", 1))
	keyedOnly := fmt.Sprintf("{cdc_postgres: {dsn: %q, without_key: reject}}", db.DSN)
	for _, test := range []struct {
		input        settings
		rest, prints string
		code         int
	}{
		{nil, "output: " + good, `ok +output +cdc_postgres can be reached`, 0},
		{nil, "output: {resource: pg}\noutput_resources: [{label: pg, fallback: [{retry: {output: " + missing + "}}, {stdout: {}}]}]", `failed +output_resources.0.fallback.0.retry.output .*missing`, 1},
		{settings{"format": "row"}, "output: " + good, `failed +output .*envelope`, 1},
		{nil, "output: " + keyedOnly, `failed +output +cdc_postgres would refuse dbo.log`, 1},
		{nil, `output: {switch: {cases: [{check: '@table == "log"', output: {stdout: {}}}, output: ` + keyedOnly + "]}}", `ok +output.switch.cases.1.output`, 0},
		{nil, `pipeline: {processors: [mapping: 'root = if @table == "log" { deleted() }']}` + "\noutput: " + keyedOnly, `note +output .*dbo.log`, 0},
	} {
		code, printed := command(t, nil, "check", harness.WriteConfig(t, s.Pipeline(fromSnapshot).With(test.input).YAML()+test.rest))
		assert.Equal(t, test.code, code, printed)
		assert.Regexp(t, "(?m)^"+test.prints, printed)
	}
	assert.Equal(t, []string{"0"}, db.Rows("SELECT count(*) FROM pg_tables WHERE schemaname = 'dbo'"), "checking makes no table")
}

func statusAsksAReplica(t *testing.T, db servers.Database) {
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 2, 1)
	pipeline := s.Pipeline(fromSnapshot).With(settings{"stop_at": "latest"})
	status := func(dsn string) (int, string) {
		return command(t, nil, "status", harness.WriteConfig(t, pipeline.YAML()+fmt.Sprintf("output: {label: copy, cdc_postgres: {dsn: %q}}", dsn)))
	}
	require.Equal(t, 0, pipeline.Spawn(fmt.Sprintf("output: {label: copy, cdc_postgres: {dsn: %q}}", db.DSN)).Wait())
	_, printed := status(db.DSN)
	assert.Regexp(t, `dbo\.t +caught up`, printed)

	db.Exec("DROP SCHEMA dbo CASCADE")
	_, printed = status(db.DSN)
	assert.Contains(t, printed, "cdc_postgres (copy) has lost changes")
	assert.NotContains(t, printed, "caught up")

	code, printed := status("postgres://u@" + freeAddress(t) + "/d")
	assert.Equal(t, 1, code)
	assert.Regexp(t, `(?s)dbo\.t .*cdc_postgres \(copy\) cannot be asked`, printed)
}

func initWritesEachOutput(t *testing.T, db servers.Database) {
	s, cluster, store := serverWith(t, harness.ChangeTable, "t"), startKafka(t, 1), objectstore.Start(t)
	s.InsertRange("t", 1, 1, 1)
	var posts atomic.Int64
	web := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { posts.Add(1) }))
	t.Cleanup(web.Close)
	env := append(store.Env(), "MSSQL_PASSWORD="+harness.ReaderPassword, "MSSQL_TIME_ZONE="+s.Zone,
		"POSTGRES_DSN="+db.DSN, "KAFKA_BROKERS="+cluster.brokers(), "HTTP_URL="+web.URL)

	lake := icebergtest.Start(t)
	env = append(env, "ICEBERG_CATALOG="+lake.URI, "XDG_CACHE_HOME="+t.TempDir())
	for output, arrived := range map[string]func() int{
		"postgres": func() int { return len(db.Rows("SELECT id FROM dbo.t")) },
		"s3":       func() int { return len(store.Keys()) },
		"iceberg":  func() int { return lake.Table(strings.ToLower(s.Database), "dbo_t").Count() },
		"kafka":    func() int { return len(cluster.records(topicOf(s, "t"))) },
		"http":     func() int { return int(posts.Load()) },
	} {
		code, text := command(t, nil, "init", "--output", output, s.ReaderURL())
		require.Equal(t, 0, code, text)
		config := harness.WriteConfig(t, text)
		code, printed := command(t, env, "check", config)
		assert.Equal(t, 0, code, printed)

		// Each process has a directory of its own.
		for _, isFirst := range []bool{true, false} {
			process := harness.Connect(t, env, "run", "--set", "http.enabled=false", "--set", "input.mssql_cdc.stop_at=latest", config)
			require.Equal(t, 0, process.Wait(), output)
			assert.Equal(t, isFirst, strings.Contains(printedBy(process), "no checkpoint yet"), output)
		}
		assert.Positive(t, arrived(), output)
	}
}
