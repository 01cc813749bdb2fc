package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// command runs `connect mssql-cdc` and returns its exit code and all that it printed.
func command(t *testing.T, env []string, args ...string) (int, string) {
	t.Helper()
	process := harness.Connect(t, env, append([]string{"mssql-cdc"}, args...)...)
	code, printed := process.Wait(), process.Stdout.String()+process.Stderr.String()
	assert.NotContains(t, printed, "Hunter2")
	return code, printed
}

func commandOn(t *testing.T, pipeline harness.Pipeline, args ...string) (int, string) {
	t.Helper()
	return command(t, nil, append(args, harness.WriteConfig(t, pipeline.YAML()+toStdout))...)
}

func decodeFirst[T any](t *testing.T, printed string) (result T) {
	t.Helper()
	require.NoError(t, json.NewDecoder(strings.NewReader(printed)).Decode(&result), printed)
	return result
}

func TestCheckPassesAGoodSetUp(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	pipeline := s.Pipeline(fromSnapshot)
	code, printed := commandOn(t, pipeline, "check")
	assert.Equal(t, 0, code, printed)
	assert.Regexp(t, `(?m)^ok +dbo\.t +dbo_t is read through its change table; key \(id\); net changes supported\.$`, printed)
	assert.Regexp(t, `(?m)^warning +encryption +on, but any certificate is accepted`, printed)
	assert.Empty(t, stored(t, pipeline), "checking starts nothing")
}

func TestCheckFindsEveryProblemAtOnce(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, standin.Options{NoTimeZoneID: true})
	s.Table(harness.Function, "drifted", idAndValue+", twice AS id * 2")
	s.Table(harness.Function, "keyless", "id int")
	s.Exec("ALTER TABLE drifted ADD c int")
	s.Capture()
	s.AdvanceClock(time.Hour)
	pipeline := s.Pipeline(settings{"mode": "net", "capture_instances": []string{"dbo.drifted", "dbo.keyless", "dbo.nope", "dbo.nor_this"}})
	pipeline.StateDir = filepath.Join(pipeline.StateDir, "missing")

	code, printed := command(t, nil, "check", "--json", harness.WriteConfig(t, pipeline.YAML()+"buffer: {memory: {}}\n"+toStdout))
	assert.Equal(t, 1, code)
	var lines string
	for _, finding := range decodeFirst[[]struct{ Level, Subject, Detail string }](t, printed) {
		lines += finding.Level + " " + finding.Subject + ": " + finding.Detail + "\n"
	}
	for _, want := range []string{
		`failed cache: cannot write .* must exist`,
		`failed time zone: .*Set server_time_zone`,
		`failed capture job: .*sp_cdc_start_job`,
		`failed dbo.nope: .*GRANT SELECT ON \[dbo\].\[nope\] TO \[reader\];`,
		`failed dbo.nor_this: `,
		`failed dbo.keyless: .*does not support net changes.*@supports_net_changes = 1;`,
		`note dbo.drifted: .*computed columns, so messages lack twice`,
		`warning dbo.drifted: .*lacks the columns c\..*sp_cdc_enable_table`,
		`note blind spots: `,
		`failed buffer: the memory buffer acknowledges changes before they are delivered`,
	} {
		assert.Regexp(t, "(?m)^"+want, lines)
	}

	_, printed = commandOn(t, s.Pipeline(nil), "check")
	assert.Regexp(t, `warning +dbo.keyless +without a key`, printed)
	assert.Regexp(t, `note +dbo.drifted +the function does not give the exact order.*GRANT SELECT ON cdc.\[dbo_drifted_CT\] TO \[reader\];`, printed)
	code, printed = commandOn(t, s.Pipeline(settings{"connection_string": strings.Replace(s.ReaderURL(), "-not-", "-", 1), "checkpoint_cache": "nope"}), "check")
	assert.Equal(t, 1, code)
	assert.Regexp(t, `(?s)failed +cache +checkpoint_cache: no cache.*failed +connection +127.0.0.1 refused the login`, printed)
}

func TestStatus(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "a", "b", "c")
	s.InsertRange("c", 1, 100, 100)
	pipeline := s.Pipeline(nil)
	s.AdvanceClock(time.Hour)
	s.InsertRange("a", 1, 1, 1)
	pipeline.With(settings{"capture_instances": []string{"dbo.a", "dbo.b"}}).Drain()
	checkpoint := s.MaxLSN()
	s.Commit("UPDATE a SET v = 'x'; INSERT a VALUES (2, 'y')")
	idleFor(s, time.Hour)

	code, printed := commandOn(t, pipeline, "status")
	assert.Equal(t, 0, code, printed)
	assert.Regexp(t, `(?m)^dbo\.a +behind +\[={9}\|-{10}\] +1h0m\S* +2 +7[01]h\d+m +`+checkpoint+` \(\d{4}-`, printed)
	assert.Regexp(t, `(?m)^dbo\.b +caught up +\[=+\|-+\] +0s +0 `, printed)
	assert.Regexp(t, `(?m)^dbo\.c +not started`, printed)
	assert.Regexp(t, `(?m)^dbo\.a +dbo_a +0x\w{20} \(.* UTC\) +`+s.MaxLSN(), printed)

	takeBatches(t, pipeline.With(inChunksOfTen).With(settings{"capture_instances": []string{"dbo.c"}}), 3)
	s.CleanUp("dbo_b", s.MaxLSN())
	code, printed = commandOn(t, pipeline, "status")
	assert.Equal(t, 3, code)
	assert.Regexp(t, `(?m)^dbo\.b +GAP \(expired\) +X\[-+\]`, printed)
	assert.Regexp(t, `(?m)^dbo\.c +snapshot 30% \(30 rows\)`, printed)
	assert.Contains(t, printed, "dbo_b: changes may be lost.")

	code, printed = command(t, nil, "status", "--key", "mssql_cdc", harness.WriteConfig(t, pipeline.YAML()+toStdout), "--json")
	assert.Equal(t, 3, code)
	tables := decodeFirst[struct {
		Tables []struct {
			Gap     bool
			Waiting int `json:"changes_waiting"`
		}
	}](t, printed).Tables
	assert.Equal(t, 2, tables[0].Waiting)
	assert.True(t, tables[1].Gap)

	code, printed = command(t, nil, "status", s.ReaderURL())
	assert.Equal(t, 0, code)
	assert.Regexp(t, `^TABLE +CAPTURE INSTANCE +OLDEST KEPT +NEWEST\ndbo\.a .*\ndbo\.b +dbo_b +`+s.MaxLSN()+`.*\ndbo\.c .*\n$`, printed)
}

func TestReset(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "a", "b")
	for id := 1; id <= 4; id++ {
		s.AdvanceClock(time.Second)
		s.Commit("INSERT a VALUES (%d, 'x'); INSERT b VALUES (%d, 'x')", id, 10+id)
	}
	pipeline := s.Pipeline(nil)
	all := pipeline.Drain()
	reset := func(effect string, args ...string) {
		t.Helper()
		code, printed := commandOn(t, pipeline, append([]string{"reset", "--yes"}, args...)...)
		require.Equal(t, 0, code, printed)
		assert.Regexp(t, effect, printed)
	}

	before := stored(t, pipeline)
	code, printed := commandOn(t, pipeline, "reset", "--to", "earliest")
	assert.Equal(t, 1, code)
	assert.Regexp(t, `(?s)dbo\.a +repeats 4 changes.*dbo\.b +repeats 4 changes.*Add --yes`, printed)
	assert.Equal(t, before, stored(t, pipeline))

	reset(`dbo\.b +repeats 4 changes`, "--to", "earliest", "--table", "dbo.b")
	assert.Equal(t, inserts(11, 14), harness.Briefs(pipeline.Drain()))
	reset(`dbo\.a +repeats 2 changes`, "--to", all[4].LSN, "--table", "dbo_a")
	assert.Equal(t, inserts(3, 4), harness.Briefs(pipeline.Drain()))
	reset(`"changes_repeated": 1,`, "--to", all[6].CommitTime, "--json")
	again := pipeline.Drain()
	require.Len(t, again, 2)
	for i, m := range again {
		assert.Equal(t, all[6+i].Body, m.Body, "a replay has the positions of the first time")
		assert.Contains(t, m.Meta["table_info"], `"replay":`)
	}

	s.InsertRange("a", 5, 1, 1)
	reset(`dbo\.a +skips 1 change `, "--to", "latest")
	assert.Empty(t, pipeline.Drain())

	s.InsertRange("a", 6, 2, 1)
	s.CleanUp("dbo_a", s.MaxLSN())
	reset(`dbo\.a +gives up the lost changes, reloads about 7 rows`, "--to", "snapshot", "--table", "dbo.a")
	assert.Equal(t, s.Rows("a"), harness.Replica{}.Apply(pipeline.Drain()...))

	overwrite(t, pipeline, "garbage", copies...)
	reset(`dbo\.a +skips 1 change +no checkpoint`, "--to", "latest")
	assert.Empty(t, pipeline.With(fromSnapshot).Drain())

	code, printed = commandOn(t, pipeline, "reset", "--to", "latest", "--table", "dbo.c", "--yes")
	assert.Equal(t, 1, code)
	assert.Contains(t, printed, `--table "dbo.c" matches none`)
	pipeline.Start(nil).AwaitStart()
	code, printed = commandOn(t, pipeline, "reset", "--to", "earliest", "--yes")
	assert.Equal(t, 1, code)
	assert.Contains(t, printed, "a reader holds the checkpoint")
}

func TestNetWindowAfterAResetDeletesWhatCameAndWent(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	pipeline := s.Pipeline(settings{"mode": "net"})
	s.InsertRange("t", 1, 1, 1)
	pipeline.Drain()
	s.Commit("DELETE t")
	code, _ := commandOn(t, pipeline, "reset", "--to", "earliest", "--yes")
	require.Equal(t, 0, code)
	assert.Equal(t, []string{"delete 1"}, harness.Briefs(pipeline.Drain()))
}

func TestInitPrintsAWorkingPipeline(t *testing.T) {
	t.Parallel()
	const password, odd = `Hunter2 @;#/"'`, "o'dd]\n${HOME}: #"
	s := serverWith(t, harness.ChangeTable, "t")
	s.Table(harness.Function, odd, "id int")
	login := s.CreateUser("ada", password)
	s.Exec("GRANT SELECT ON SCHEMA::dbo TO ada")
	s.Commit("INSERT t VALUES (1, 'a'); INSERT %s VALUES (2)", harness.Quote(odd))

	code, printed := command(t, nil, "init", "odbc:server="+strings.Replace(s.Addr(), ":", ";port=", 1)+
		";database="+s.Database+";trustservercertificate=true;user id="+login+";password={"+password+"}")
	require.Equal(t, 0, code, printed)
	assert.Contains(t, printed, "# For the exact order inside transactions, run: GRANT SELECT ON cdc.[dbo_t_CT] TO [ada];")
	assert.Contains(t, printed, "# This table has no key")

	process := harness.Connect(t, []string{"MSSQL_PASSWORD=" + password, "MSSQL_TIME_ZONE=" + s.Zone}, "run",
		"--set", "http.enabled=false", "--set", "input.mssql_cdc.stop_at=latest", harness.WriteConfig(t, printed))
	require.Equal(t, 0, process.Wait())
	assert.ElementsMatch(t, []string{"read 1", "read", "snapshot_end", "snapshot_end"}, harness.Briefs(process.Messages()))
}

func TestCommandsReadTheConfigAsRunDoes(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "a", "b")
	variables := filepath.Join(t.TempDir(), ".env")
	require.NoError(t, os.WriteFile(variables, []byte("DSN="+s.ReaderURL()+"\n"), 0o600))
	resources := harness.WriteConfig(t, `cache_resources: [{label: state, file: {directory: "${STATE}"}}]`)
	config := harness.WriteConfig(t, `
input:
  broker:
    inputs:
      - mssql_cdc:
          connection_string: &dsn ${DSN}
          capture_instances: [dbo.a]
          checkpoint_cache: state
          checkpoint_key: first
          start_from: `+s.MaxLSN()+`
      - mssql_cdc: {connection_string: *dsn, checkpoint_cache: state, capture_instances: [dbo.b], checkpoint_key: second, mode: net, server_time_zone: "`+s.Zone+`"}
`)
	run := func(args ...string) (int, string) {
		return command(t, []string{"STATE=" + t.TempDir()}, append(append([]string{"check", "-e", variables, "-r", resources}, args...), config)...)
	}

	code, printed := run()
	assert.Equal(t, 1, code)
	assert.Contains(t, printed, "choose an input with --key, which is one of: first, second")
	code, printed = run("--key", "second")
	assert.Equal(t, 0, code, printed)
	assert.Contains(t, printed, "dbo_b is read through its net function")

	for _, args := range [][]string{{"check", s.ReaderURL()}, {"status", "sqlserver://u:Hunter2/x@db"}, {"init", "server=db", "password=Hunter2"}} {
		code, printed = command(t, nil, args...)
		assert.Equal(t, 1, code)
		assert.Equal(t, 1, strings.Count(printed, "\n"), printed)
	}
}
