package e2e

import (
	"bytes"
	"database/sql"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// odd holds what means something to T-SQL, Postgres, fmt, paths, YAML, flags or Benthos. It fits Postgres's 63 bytes.
const odd = ` '"], [;--/*%s\/../è.${x}$1: #`

// oddShop is a server on which every name is odd.
type oddShop struct {
	*harness.Server
	t   *testing.T
	dsn string
	// quoted turns the {words} of a script into names, and its <words> into their text.
	quoted *strings.Replacer
}

func newOddShop(t *testing.T) oddShop {
	harness.NeedStandIn(t, "own list of databases and logins")
	var names []string
	for _, word := range []string{"db", "user", "role", "schema", "table", "instance", "name", "id", "long", "variant", "place", "secret"} {
		names = append(names, "{"+word+"}", harness.Quote(word+odd), "<"+word+">", harness.Text(word+odd))
	}
	s := oddShop{Server: harness.StartWithoutCDC(t, standin.Options{}), t: t, quoted: strings.NewReplacer(names...)}
	login := strings.ReplaceAll(odd, `\`, "") // with one it is a Windows account
	s.run("CREATE DATABASE {db}; CREATE LOGIN " + harness.Quote(login) + " WITH PASSWORD = '" + harness.ReaderPassword + "'")

	address, err := url.Parse(s.URL())
	require.NoError(t, err)
	address.RawQuery = "TrustServerCertificate=true&database=" + url.QueryEscape("db"+odd)
	s.Admin, err = sql.Open("sqlserver", address.String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Admin.Close() })
	address.User = url.UserPassword(login, harness.ReaderPassword)
	s.dsn = address.String()

	s.run("CREATE SCHEMA {schema}")
	s.run("CREATE USER {user} FOR LOGIN " + harness.Quote(login))
	s.run(`EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_stop_job;
		CREATE TABLE {schema}.{table} ({name} varchar(20), {id} int, {long} varchar(max), {variant} sql_variant, {place} hierarchyid, {secret} int, PRIMARY KEY ({name}, {id}));
		EXEC sys.sp_cdc_enable_table @source_schema = <schema>, @source_name = <table>, @capture_instance = <instance>, @role_name = <role>;
		GRANT SELECT ON {schema}.{table} TO {user}; ALTER ROLE {role} ADD MEMBER {user}`)
	s.commit("INSERT {schema}.{table} VALUES ('a', 1, 'x', 1, NULL, 0), ('a', 2, 'x', 2, NULL, 0), ('a', 3, 'x', 3, NULL, 0)")
	return s
}

func (s oddShop) run(script string) {
	s.t.Helper()
	s.Exec(s.quoted.Replace(script))
}

func (s oddShop) commit(script string) {
	s.t.Helper()
	s.Commit(s.quoted.Replace(script))
}

func (s oddShop) table() string { return s.quoted.Replace("{schema}.{table}") }

// inConfig has Benthos's escape for what it would take for an environment variable.
func inConfig(name string) string { return strings.ReplaceAll(name, "${x}", "${{x}}") }

func (s oddShop) pipeline(more settings) harness.Pipeline {
	return s.Pipeline(settings{
		"connection_string": s.dsn,
		"capture_instances": []string{inConfig(s.table())},
		"exclude_columns":   []string{inConfig(s.quoted.Replace("{schema}.{table}.{secret}"))},
		"checkpoint_key":    inConfig("key" + odd),
	}).With(more)
}

// oddRows is what a consumer holds of the table, given each id and its variant.
func oddRows(variants map[int]int) harness.Replica {
	rows := harness.Replica{}
	for id, variant := range variants {
		key := fmt.Sprintf(`{%q:"a",%q:%d}`, "name"+odd, "id"+odd, id)
		rows["schema"+odd+".table"+odd+key] = harness.Row{
			"name" + odd: `"a"`, "id" + odd: fmt.Sprint(id), "long" + odd: `"x"`, "variant" + odd: fmt.Sprint(variant), "place" + odd: "null",
		}
	}
	return rows
}

func TestOddNamesOnEveryPath(t *testing.T) {
	t.Parallel()
	s := newOddShop(t)
	// On the function path, only the net function can settle the order of this.
	s.commit("UPDATE {schema}.{table} SET {id} = {id} + 1")
	s.commit("UPDATE {schema}.{table} SET {variant} = 9 WHERE {id} = 4")
	want := oddRows(map[int]int{2: 1, 3: 2, 4: 9})
	requireRows := func(messages ...message) {
		t.Helper()
		require.Equal(t, want, harness.Replica{}.Apply(messages...))
		assert.Subset(t, messages[0].Meta, map[string]string{"database_schema": "schema" + odd, "table": "table" + odd, "capture_instance": "instance" + odd})
	}

	requireRows(s.pipeline(settings{"capture_instances": []string{inConfig("instance" + odd)}}).Drain()...)
	// A snapshot in chunks of one row seeks on both key columns, and the net window after it looks for ghosts.
	net := s.pipeline(settings{"mode": "net_with_mask", "start_from": "snapshot", "snapshot_rows_per_second": 19})
	loaded := net.Drain()
	requireRows(loaded...)

	byTable := s.pipeline(batchesOf(2)).With(settings{"read_from": "change_table"})
	refusal := byTable.Spawn(toStdout)
	require.Equal(t, 1, refusal.Wait())
	_, grant, _ := strings.Cut(refusal.LastLine(), "Run: ")
	s.Exec(grant)
	// The restart seeks to the middle of a transaction.
	requireRows(append(takeBatches(t, byTable, 1), byTable.Drain()...)...)

	s.commit("UPDATE {schema}.{table} SET {variant} = 7 WHERE {id} = 2")
	want = oddRows(map[int]int{2: 7, 3: 2, 4: 9})
	window := net.Drain()
	requireRows(append(loaded, window...)...)
	assert.Equal(t, []string{"variant" + odd}, window[0].Changed)
}

func TestOddNamesInCommands(t *testing.T) {
	t.Parallel()
	s := newOddShop(t)
	s.run("ALTER TABLE {schema}.{table} ADD later int")
	pipeline := s.pipeline(nil)
	pipeline.Drain()
	s.commit("DELETE {schema}.{table} WHERE {id} = 3")
	succeeds := func(args ...string) string {
		t.Helper()
		code, printed := commandOn(t, pipeline, args...)
		require.Zero(t, code, printed)
		return printed
	}

	assert.Contains(t, succeeds("status", "--json"), `"changes_waiting": 1,`)
	assert.Contains(t, succeeds("reset", "--to", "snapshot", "--table", s.table(), "--yes"), "  reloads about 2 rows")

	// The T-SQL that check prints must run as it is.
	remedies := regexp.MustCompile(`(?m)(GRANT SELECT|EXEC sys\.sp_cdc_enable_table) .*;$`).FindAllString(succeeds("check"), -1)
	require.Len(t, remedies, 2)
	s.Exec(strings.Join(remedies, " "))
	s.Capture()
	assert.Contains(t, succeeds("check"), "instance"+odd+" is read through its change table")

	code, printed := command(t, nil, "init", s.dsn)
	require.Zero(t, code, printed)
	process := harness.Connect(t, []string{"MSSQL_DSN=" + s.dsn}, "run",
		"--set", "http.enabled=false", "--set", "input.mssql_cdc.stop_at=latest", harness.WriteConfig(t, printed))
	require.Zero(t, process.Wait())
	assert.Equal(t, 2, count(process.Messages(), "read"))
}

func TestOddNamesInOutputs(t *testing.T) {
	t.Parallel()
	s, cluster, store, db := newOddShop(t), startKafka(t, 1), objectstore.Start(t), servers.NewPostgres(t).Database(t)
	outputs := fmt.Sprintf("output: {broker: {outputs: [{cdc_kafka: {brokers: [%q]}}, {cdc_s3: {bucket: %s, endpoint: %q, format: parquet}}, {cdc_postgres: {dsn: %q}}]}}",
		cluster.brokers(), objectstore.Bucket, store.Endpoint, db.DSN)
	config := harness.WriteConfig(t, s.pipeline(settings{"start_from": "snapshot", "stop_at": "latest"}).YAML()+outputs)
	require.Zero(t, harness.Connect(t, store.Env(), "run", config).Wait())

	inPostgres := func(word string) string { return pgx.Identifier{word + odd}.Sanitize() }
	assert.Equal(t, []string{"1", "2", "3"}, db.Rows("SELECT "+inPostgres("id")+" FROM "+inPostgres("schema")+"."+inPostgres("table")+" ORDER BY 1"))

	const plain = "________--___s_________x__1___"
	records := cluster.records("sqlserver.db" + plain + ".schema" + plain + ".table" + plain + ".2fc5a95b91cc")
	require.Len(t, records, 3)
	assert.Equal(t, harness.Row{"name" + odd: `"a"`, "id" + odd: "1"}, harness.ParseRow(records[0].Key))

	keys := store.Keys()
	object := slices.IndexFunc(keys, func(key string) bool { return strings.HasSuffix(key, ".parquet") })
	require.GreaterOrEqual(t, object, 0, keys)
	folders := strings.Split(keys[object], "/")
	require.Len(t, folders, 5)
	for i, word := range []string{"db", "schema", "table"} {
		name, err := url.PathUnescape(folders[i])
		require.NoError(t, err)
		assert.Equal(t, word+odd, name)
	}
	assert.Equal(t, "name"+odd, parquet.NewReader(bytes.NewReader(store.Read(keys[object]))).Schema().Fields()[0].Name())
}
