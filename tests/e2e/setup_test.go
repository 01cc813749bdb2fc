package e2e

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// bareServer has tables, and neither CDC nor the pipeline's login.
func bareServer(t *testing.T, options standin.Options, statements string) *harness.Server {
	harness.NeedStandIn(t, "logins, which would outlast the test on another server")
	s := harness.StartWithoutCDC(t, options)
	s.Exec(statements)
	return s
}

func loginURL(t *testing.T, s *harness.Server, login string) string {
	address, err := url.Parse(s.URL())
	require.NoError(t, err)
	address.User = url.UserPassword(login, harness.ReaderPassword)
	return address.String()
}

// newPipeline signs in as cdc_reader.
func newPipeline(t *testing.T, s *harness.Server, fields settings) harness.Pipeline {
	return s.Pipeline(settings{"connection_string": loginURL(t, s, "cdc_reader"), "start_from": "snapshot"}).With(fields)
}

func setupScript(t *testing.T, pipeline harness.Pipeline, flags ...string) string {
	t.Helper()
	code, script := commandOn(t, pipeline, append([]string{"setup"}, flags...)...)
	require.Zero(t, code, script)
	return script
}

// runTwice runs a script as sqlcmd would, after checking that sqlcmd would find nothing else to act on.
func runTwice(t *testing.T, s *harness.Server, script string) {
	t.Helper()
	script = strings.Replace(script, "$(MSSQL_PASSWORD)", harness.ReaderPassword, 1)
	require.NotContains(t, script, "$(")
	require.NotRegexp(t, `(?im)^\s*(GO\b|!!|:)|\\$`, script)
	for range 2 {
		_, err := s.Admin.Exec(script)
		require.NoError(t, err, script)
	}
}

func TestFromNothingToAReplicaInFourSteps(t *testing.T) {
	t.Parallel()
	s := bareServer(t, standin.Options{}, `CREATE TABLE t (id int PRIMARY KEY, name nvarchar(max)); CREATE TABLE log (line int);
		INSERT t VALUES (1, 'a'), (2, 'b'); INSERT log VALUES (7)`)
	db := servers.NewPostgres(t).Database(t)

	code, text := command(t, nil, "init", "--output", "postgres", s.URL())
	require.Zero(t, code, text)
	assert.Contains(t, text, "user id=cdc_reader")
	config := harness.WriteConfig(t, text)

	code, script := command(t, []string{"MSSQL_ADMIN_DSN=" + s.URL()}, "setup", config)
	require.Zero(t, code, script)
	assert.Contains(t, script, "sp_configure N'max text repl size', -1")
	_, err := s.Admin.Exec(script)
	require.ErrorContains(t, err, "The login needs a password", "a client that fills in no variable")
	runTwice(t, s, script)

	env := []string{"MSSQL_PASSWORD=" + harness.ReaderPassword, "POSTGRES_DSN=" + db.DSN}
	run := func() {
		s.Capture()
		require.Zero(t, harness.Connect(t, env, "run", "--set", "http.enabled=false", "--set", "input.mssql_cdc.stop_at=latest", config).Wait())
	}
	run()
	s.Exec("UPDATE t SET name = 'c' WHERE id = 1; DELETE t WHERE id = 2")
	run()
	assert.Equal(t, []string{"1|c"}, db.Rows("SELECT id, name FROM dbo.t"))
	assert.Equal(t, []string{"7"}, db.Rows("SELECT line FROM dbo.log"))

	code, printed := command(t, env, "check", config)
	assert.Zero(t, code, printed)
	assert.Contains(t, printed, "dbo_t is read through its change table")
	_, err = s.Open(loginURL(t, s, "cdc_reader")).Exec("DELETE t")
	assert.ErrorContains(t, err, "permission was denied")
}

func TestInitChoosesTablesAndLogin(t *testing.T) {
	t.Parallel()
	s := bareServer(t, standin.Options{}, "CREATE TABLE a (id int); CREATE TABLE b (id int); GRANT SELECT ON a TO reader")
	expect := func(wantCode int, has, lacks string, args ...string) {
		t.Helper()
		code, text := command(t, nil, append([]string{"init"}, args...)...)
		assert.Equal(t, wantCode, code, text)
		assert.Contains(t, text, has)
		assert.NotContains(t, text, lacks)
	}
	expect(0, "user id=reader", "[dbo].[b]", s.ReaderURL())
	expect(0, "user id=ada", "[dbo].[a]", "--table", "dbo.b", "--login", "ada", s.URL())
	expect(1, `--table "dbo.c" matches no table`, "input:", "--table", "dbo.c", s.URL())
	expect(1, "system database", "input:", strings.Replace(s.URL(), "=shop", "=master", 1))
	s.Exec("EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_enable_table N'dbo', N'a', @role_name = NULL")
	expect(0, "[dbo].[a]", "[dbo].[b]", s.URL())
}

func TestSetupGrantsOnlyWhatThePipelineReads(t *testing.T) {
	t.Parallel()
	s := bareServer(t, standin.Options{}, `CREATE TABLE people (id int PRIMARY KEY, tenant int, ssn int); CREATE TABLE secrets (id int);
		CREATE TABLE gated (id int PRIMARY KEY, ssn int); INSERT people VALUES (1, 7, 99), (2, 8, 99); INSERT gated VALUES (3, 99);
		EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_enable_table N'dbo', N'gated', @capture_instance = N'older', @role_name = N'gate'`)
	pipeline := newPipeline(t, s, settings{
		"capture_instances": []string{"dbo.*"}, "exclude": []string{"dbo.secrets"},
		"exclude_columns": []string{"*.*.ssn", "*.*.tenant"}, "row_filters": settings{"dbo.people": "tenant = 7"},
	})
	code, printed := commandOn(t, pipeline, "setup")
	assert.Equal(t, 1, code)
	assert.Contains(t, printed, "--admin")

	script := setupScript(t, pipeline, "--admin", s.URL())
	assert.NotContains(t, script, "secrets")
	assert.NotContains(t, script, "db_owner")
	assert.NotContains(t, script, "sp_configure")
	assert.Contains(t, script, "Excluded, but granted, since the instance or row_filters needs them: [ssn]")
	runTwice(t, s, script)
	s.Capture()
	assert.ElementsMatch(t, []string{"read 1", "read 3", "snapshot_end", "snapshot_end"}, harness.Briefs(pipeline.Drain()))
	s.Commit("DELETE people")
	assert.Equal(t, []string{"delete 1"}, harness.Briefs(pipeline.Drain()))

	reader := s.Open(loginURL(t, s, "cdc_reader"))
	for query, refusal := range map[string]string{
		"SELECT ssn FROM people": "permission was denied", "SELECT id FROM secrets": "permission was denied", "SELECT ssn FROM cdc.dbo_people_CT": "Invalid column",
	} {
		_, err := reader.Exec(query)
		require.ErrorContains(t, err, refusal)
	}
	// Once the tables are enabled, the script still covers them.
	runTwice(t, s, setupScript(t, pipeline, "--admin", s.URL()))
}

func TestSetupFindsAnIndexForNetChanges(t *testing.T) {
	t.Parallel()
	s := bareServer(t, standin.Options{}, `CREATE TABLE t (n int IDENTITY PRIMARY KEY, id int NOT NULL); CREATE UNIQUE INDEX by_id ON t (id);
		CREATE TABLE heap (id int)`)
	pipeline := newPipeline(t, s, settings{"capture_instances": []string{"dbo.t"}, "mode": "net", "start_from": "earliest", "key_columns": settings{"dbo.t": []string{"ID"}}})
	runTwice(t, s, setupScript(t, pipeline, "--admin", s.URL()))
	s.Commit("INSERT t (id) VALUES (5)")
	assert.Equal(t, []string{"insert 5"}, harness.Briefs(pipeline.Drain()))

	for table, refusal := range map[string]string{"dbo.heap": "net changes need a primary key", "dbo.heep": "matches no table"} {
		code, printed := commandOn(t, pipeline.With(settings{"capture_instances": []string{table}}), "setup", "--admin", s.URL())
		assert.Equal(t, 1, code)
		assert.Contains(t, printed, refusal)
	}
}

func TestSetupKeepsNamesAsText(t *testing.T) {
	t.Parallel()
	const name = "a]'$(X)\\\nGO\n!!b --"
	// A backslash would make it a Windows login.
	quoted, login := harness.Quote(name), strings.ReplaceAll(name, `\`, "")
	s := bareServer(t, standin.Options{}, "CREATE DATABASE "+quoted)
	s.Database = name
	s.Reconnect()
	s.Exec("CREATE TABLE %s (id int PRIMARY KEY, %s int, hidden int); INSERT %s VALUES (1, 2, 3)", quoted, quoted, quoted)
	pipeline := newPipeline(t, s, settings{"connection_string": loginURL(t, s, login), "capture_instances": []string{"dbo.*"}, "exclude_columns": []string{"*.*.hidden"}})
	runTwice(t, s, setupScript(t, pipeline, "--admin", s.URL()))
	s.Capture()
	assert.Equal(t, []string{"read 1", "snapshot_end"}, harness.Briefs(pipeline.Drain()))
}

func TestSetupNeedsNoConnectionForPlainNames(t *testing.T) {
	t.Parallel()
	s := bareServer(t, standin.Options{}, "CREATE TABLE t (id int PRIMARY KEY); INSERT t VALUES (1)")
	pipeline := newPipeline(t, s, settings{"capture_instances": []string{"dbo.t"}, "manage_instances": true})
	runTwice(t, s, setupScript(t, pipeline))
	s.Capture()
	assert.Equal(t, []string{"read 1", "snapshot_end"}, harness.Briefs(pipeline.Drain()))
	var isOwner int
	require.NoError(t, s.Open(loginURL(t, s, "cdc_reader")).QueryRow("SELECT IS_MEMBER('db_owner')").Scan(&isOwner))
	assert.Equal(t, 1, isOwner)
}

func TestSetupCoversEveryDatabase(t *testing.T) {
	t.Parallel()
	s := bareServer(t, standin.Options{}, "CREATE DATABASE other")
	var tenants []*harness.Server
	for id, name := range []string{"tenant_a", "tenant_b"} {
		tenant := s.TenantWithoutCDC(name)
		tenant.Exec("CREATE TABLE t (id int PRIMARY KEY); INSERT t VALUES (%d)", id)
		tenants = append(tenants, tenant)
	}
	code, text := command(t, nil, "init", "--database", "tenant_*", s.URL())
	require.Zero(t, code, text)
	assert.Contains(t, text, "user id=cdc_reader")
	assert.Contains(t, text, "[dbo].[t]")

	pipeline := newPipeline(t, s, settings{"databases": []string{"tenant_*"}, "capture_instances": []string{"dbo.t"}})
	assert.NotContains(t, setupScript(t, pipeline, "--admin", s.URL(), "--database", "tenant_b"), "tenant_a")
	script := setupScript(t, pipeline, "--admin", s.URL())
	assert.NotContains(t, script, "other]")
	runTwice(t, s, script)
	for _, tenant := range tenants {
		tenant.Capture()
	}
	assert.ElementsMatch(t, []string{"read 0", "read 1", "snapshot_end", "snapshot_end"}, harness.Briefs(pipeline.Drain()))

	s.TenantWithoutCDC("tenant_empty")
	code, printed := commandOn(t, pipeline, "setup", "--admin", s.URL())
	assert.Equal(t, 1, code)
	assert.Contains(t, printed, "USE [tenant_b];")
	assert.Contains(t, printed, `the script leaves out the database "tenant_empty"`)
}

// The stand-in has neither RDS's procedure nor users with passwords, so each script runs where that part is done.
func TestSetupFitsThePlatform(t *testing.T) {
	t.Parallel()
	for platform, want := range map[string]struct {
		edition    int
		has, lacks string
	}{
		"azure-sql":        {5, "CREATE USER [reader] WITH PASSWORD", "USE ["},
		"managed-instance": {8, "CREATE LOGIN [reader]", "rds_"},
		"rds":              {3, "EXEC msdb.dbo.rds_cdc_enable_db N'shop';", "sp_cdc_enable_db"},
	} {
		s := bareServer(t, standin.Options{EngineEdition: want.edition}, "CREATE TABLE t (id int PRIMARY KEY); INSERT t VALUES (1); EXEC sys.sp_cdc_enable_db")
		if platform == "rds" {
			s.Exec("CREATE DATABASE rdsadmin")
		}
		pipeline := s.Pipeline(settings{"capture_instances": []string{"dbo.t"}, "start_from": "snapshot"})
		var detected struct{ Platform, Script string }
		require.NoError(t, json.Unmarshal([]byte(setupScript(t, pipeline, "--json")), &detected))
		assert.Equal(t, platform, detected.Platform)
		assert.Equal(t, detected.Script, setupScript(t, pipeline, "--platform", platform))
		assert.Contains(t, detected.Script, want.has)
		assert.NotContains(t, detected.Script, want.lacks)
		runTwice(t, s, detected.Script)
		s.Capture()
		assert.Equal(t, []string{"read 1", "snapshot_end"}, harness.Briefs(pipeline.Drain()))
	}
}

func TestVariablesFallBackToFiles(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.Commit("INSERT t VALUES (1, 'a')")
	save := func(text string) string {
		path := filepath.Join(t.TempDir(), "file")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	config := harness.WriteConfig(t, fmt.Sprintf(`
input:
  mssql_cdc: {connection_string: "${DSN}", capture_instances: [dbo.t], checkpoint_cache: state, start_from: earliest, stop_at: latest, server_time_zone: %q, mode: "${MODE:all}"}
output: {stdout: {}}`, s.Zone))
	resources := harness.WriteConfig(t, "cache_resources: [{label: state, memory: {}}]")
	service := harness.WriteConfig(t, "http: {enabled: false}")
	fromFile := "DSN_FILE=" + save(s.ReaderURL()+"\r\n")

	for name, args := range map[string][]string{
		"run": {"run", "--set", "http.enabled=false"}, "streams": {"streams", "-o", service}, "lint": {"lint"}, "status": {"mssql-cdc", "status"},
	} {
		start := func(env []string, flags ...string) *harness.Process {
			return harness.Connect(t, env, append(append(args, flags...), "-r", resources, config)...)
		}
		for _, process := range []*harness.Process{
			start([]string{fromFile}),
			start([]string{"DSN="}, "-e", save(fromFile+"\n")),
			start([]string{"DSN=" + s.ReaderURL(), "DSN_FILE=/absent"}),
		} {
			if name == "run" || name == "streams" {
				harness.Eventually(t, name+" to send the row", func() bool { return strings.Contains(process.Stdout.String(), `"op":"insert"`) })
				continue
			}
			assert.Zero(t, process.Wait(), name)
		}
		// A default must not hide the failure.
		for _, variable := range []string{"DSN_FILE", "MODE_FILE"} {
			process := start([]string{fromFile, variable + "=/absent/Hunter2"})
			assert.Equal(t, 1, process.Wait(), name)
			assert.Contains(t, printedBy(process), variable+" names a file that cannot be read: no such file", name)
			assert.NotContains(t, printedBy(process), "Hunter2", name)
		}
	}
}
