package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

var allTenants = settings{"databases": []string{"tenant_*"}}

// addTenant creates a database whose table t has had the rows from 1 to `rows` inserted.
func addTenant(s *harness.Server, name string, rows int) *harness.Server {
	tenant := s.Tenant(name)
	tenant.Table(harness.ChangeTable, "t", idAndValue)
	tenant.Capture()
	tenant.InsertRange("t", 1, rows, 1)
	return tenant
}

// briefsByDatabase leaves out repeats.
func briefsByDatabase(messages []message) map[string][]string {
	briefs := map[string][]string{}
	for _, m := range messages {
		var envelope struct{ Database string }
		if json.Unmarshal([]byte(m.Body), &envelope) == nil && !slices.Contains(briefs[envelope.Database], m.Brief()) {
			briefs[envelope.Database] = append(briefs[envelope.Database], m.Brief())
		}
	}
	return briefs
}

func awaitFrom(t *testing.T, messages func() []message, database, brief string) {
	t.Helper()
	harness.Eventually(t, brief+" from "+database, func() bool { return slices.Contains(briefsByDatabase(messages())[database], brief) })
}

// openGap has cleanup remove a change that no pipeline has read.
func openGap(tenant *harness.Server) {
	tenant.Commit("INSERT t VALUES (100, 'lost')")
	tenant.Commit("INSERT t VALUES (101, 'kept')")
	tenant.CleanUp("dbo_t", tenant.MaxLSN())
}

func TestEachDatabaseHasItsOwnCheckpointAndOrder(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]standin.Options{"shared connections": {}, "without USE": {EngineEdition: 5}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := platformWith(t, options, harness.Function, "t")
			s.InsertRange("t", 1, 1, 1)
			const odd = "tenant_a]'; é/.."
			a := addTenant(s, "tenant_a", 3)
			addTenant(s, "tenant_a.copy", 2)
			addTenant(s, odd, 1)
			pipeline := s.Pipeline(allTenants)

			messages := pipeline.Drain()
			assert.Equal(t, map[string][]string{"tenant_a": inserts(1, 3), "tenant_a.copy": inserts(1, 2), odd: inserts(1, 1)}, briefsByDatabase(messages))
			assert.Len(t, messages, 6)
			assert.Contains(t, messages[0].Meta["database"], "tenant_a")
			assert.Contains(t, messages[0].Meta["table_info"], `"many_databases":true`)

			a.InsertRange("t", 4, 1, 1)
			assert.Equal(t, map[string][]string{"tenant_a": inserts(4, 4)}, briefsByDatabase(pipeline.Drain()))
		})
	}
}

func TestDatabasesJoinFailAndComeBackWhileTheOthersGoOn(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	a, b := addTenant(s, "tenant_a", 1), addTenant(s, "tenant_b", 1)
	late := s.TenantWithoutCDC("tenant_late")
	process, address := spawnWithHTTP(t, s.Pipeline(allTenants), toStdout)
	awaitPage := func(path, pattern string, want bool) {
		t.Helper()
		harness.Eventually(t, path+" and "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(fetch(t, address, path)) == want })
	}
	awaitFrom(t, process.Messages, "tenant_b", "insert 1")
	awaitPrinted(t, process, "Database tenant_late: CDC is not enabled")
	awaitPage("/ready", "Database tenant_late: CDC is not enabled", true)
	awaitPage("/metrics", `mssql_cdc_database_failed\{database="tenant_late".*\} 1`, true)
	awaitPage("/metrics", `mssql_cdc_changes_total\{database="tenant_a".*\} 1`, true)
	assert.Regexp(t, `reading the capture instance.*database=tenant_b`, printedBy(process))

	late.EnableCDC()
	late.Table(harness.Function, "t", idAndValue)
	late.Commit("INSERT t VALUES (1, 'v')")
	s.Exec("ALTER DATABASE tenant_b SET OFFLINE WITH ROLLBACK IMMEDIATE")
	awaitPage("/ready", "Database tenant_b: cannot open.*offline", true)
	a.InsertRange("t", 2, 1, 1)
	awaitFrom(t, process.Messages, "tenant_a", "insert 2")

	s.Exec("ALTER DATABASE tenant_b SET ONLINE")
	b.InsertRange("t", 2, 1, 1)
	addTenant(s, "tenant_new", 1)
	awaitFrom(t, process.Messages, "tenant_b", "insert 2")
	awaitFrom(t, process.Messages, "tenant_new", "insert 1")
	awaitFrom(t, process.Messages, "tenant_late", "insert 1")
	awaitPage("/ready", "tenant_", false)
	awaitPage("/metrics", `mssql_cdc_database_failed\{.*\} 1`, false)

	s.Exec("ALTER DATABASE tenant_b SET OFFLINE WITH ROLLBACK IMMEDIATE; DROP DATABASE tenant_b")
	awaitPrinted(t, process, "The database tenant_b is gone")
	awaitPage("/ready", "tenant_", false)
	s.DropConnections()
	a.InsertRange("t", 3, 1, 1)
	awaitFrom(t, process.Messages, "tenant_a", "insert 3")
}

func TestDatabaseWithItsOwnConnectionsIsReportedWhileItIsOffline(t *testing.T) {
	t.Parallel()
	s := platformWith(t, standin.Options{EngineEdition: 5}, harness.Function)
	addTenant(s, "tenant_a", 1)
	process, address := spawnWithHTTP(t, s.Pipeline(allTenants), toStdout)
	awaitFrom(t, process.Messages, "tenant_a", "insert 1")
	for _, state := range []string{"OFFLINE", "ONLINE"} {
		s.Exec("ALTER DATABASE tenant_a SET %s WITH ROLLBACK IMMEDIATE", state)
		harness.Eventually(t, "/ready to follow "+state, func() bool {
			return strings.Contains(fetch(t, address, "/ready"), "Database tenant_a: ") == (state == "OFFLINE")
		})
	}
}

func TestRunWithStopAtFinishesTheOtherDatabasesAndFails(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	a, b := addTenant(s, "tenant_a", 1), addTenant(s, "tenant_b", 1)
	s.Exec("CREATE DATABASE tenant_closed")
	pipeline := s.Pipeline(allTenants).With(settings{"stop_at": "latest"})

	first := pipeline.Spawn(toStdout)
	assert.Equal(t, 1, first.Wait())
	assert.Contains(t, first.LastLine(), "Database tenant_closed: cannot open the database")
	assert.Len(t, first.Messages(), 2)

	openGap(a)
	b.InsertRange("t", 2, 1, 1)
	second := pipeline.Spawn(toStdout)
	assert.Equal(t, 3, second.Wait())
	assert.Regexp(t, "Database tenant_a: .*Database tenant_closed: ", second.LastLine())
	assert.Equal(t, map[string][]string{"tenant_b": inserts(2, 2)}, briefsByDatabase(second.Messages()))

	assert.Contains(t, pipeline.With(settings{"databases": []string{"nobody_*"}}).Start(nil).Stopped(), "No database matches nobody_*")
}

func TestBusyOrRefusedDatabaseDoesNotHoldUpTheOthers(t *testing.T) {
	t.Parallel()
	const backlog = 300
	s := serverWith(t, harness.Function)
	addTenant(s, "tenant_busy", backlog)
	addTenant(s, "tenant_refused", 20)
	quiet := addTenant(s, "tenant_quiet", 0)

	// The busy one's batches pass one for every 20 requests, so that its backlog outlasts the others' start on any machine.
	allowed := make(chan struct{})
	var refusing atomic.Bool
	refusing.Store(true)
	run := s.Pipeline(allTenants).With(batchesOf(1)).Start(func(ctx context.Context, batch []message, _ service.MessageBatch) error {
		switch database := batch[0].Meta["database"]; {
		case database == "tenant_refused" && refusing.Load():
			return errors.New("refused")
		case database == "tenant_busy":
			select {
			case <-allowed:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	quiet.InsertRange("t", 1, 1, 1)
	passed := 0
	harness.Eventually(t, "the quiet database's change", func() bool {
		if requests := s.LoginStats(harness.Reader).Requests; requests > int64(20*passed) {
			select {
			case allowed <- struct{}{}:
				passed++
			default:
			}
		}
		return len(briefsByDatabase(run.Messages())["tenant_quiet"]) > 0
	})
	assert.Less(t, passed, backlog)

	close(allowed)
	awaitFrom(t, run.Messages, "tenant_busy", fmt.Sprint("insert ", backlog))
	refusing.Store(false)
	assert.Equal(t, map[string][]string{"tenant_busy": inserts(1, backlog), "tenant_refused": inserts(1, 20), "tenant_quiet": inserts(1, 1)},
		briefsByDatabase(run.Await(backlog+21)))
}

func TestManyDatabasesShareConnectionsAndAStandbyTakesThemOver(t *testing.T) {
	t.Parallel()
	const count = 24
	s := serverWith(t, harness.Function)
	var tenants []*harness.Server
	for i := range count {
		tenants = append(tenants, addTenant(s, fmt.Sprint("tenant_", i), 2))
	}
	pipeline := s.Pipeline(allTenants).With(settings{"start_from": "snapshot", "poll_interval": "50ms"})
	reader := pipeline.Start(nil)
	for _, tenant := range tenants {
		awaitFrom(t, reader.Messages, tenant.Database, "snapshot_end")
	}
	harness.Eventually(t, "at most 20 connections", func() bool { return s.LoginStats(harness.Reader).OpenConnections <= 20 })

	standby := pipeline.Start(nil)
	harness.Eventually(t, "a standby for each", func() bool { return strings.Count(standby.Log(), "Standing by") >= count })
	assert.Empty(t, standby.Messages())
	reader.Stop()
	for _, tenant := range tenants {
		tenant.InsertRange("t", 3, 1, 1)
	}
	after := briefsByDatabase(standby.Await(count))
	for _, tenant := range tenants {
		assert.Equal(t, inserts(3, 3), after[tenant.Database])
	}
}

func TestCommandsWorkOnEveryDatabaseOrOnOne(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	a := addTenant(s, "tenant_a", 1)
	addTenant(s, "tenant_b", 1)
	pipeline := s.Pipeline(allTenants)
	pipeline.Drain()
	expect := func(want int, text string, args ...string) string {
		t.Helper()
		code, printed := commandOn(t, pipeline, args...)
		assert.Equal(t, want, code, printed)
		assert.Contains(t, printed, text)
		return printed
	}
	expect(0, "No fault in 2 of 2 databases", "check")
	expect(0, `"database":"tenant_b"`, "changes", "--table", "*", "--json")
	expect(1, "none of the input's databases", "status", "--database", "shop")

	openGap(a)
	run := pipeline.Start(nil)
	run.AwaitLog("Database tenant_a: ")
	type result struct {
		Database string
		ExitCode int `json:"exit_code"`
		Result   struct{ Database string }
	}
	results := decodeFirst[[]result](t, expect(3, "Database tenant_a: Changes may be lost", "status", "--json"))
	require.Len(t, results, 2)
	assert.Equal(t, []any{"tenant_a", 3, "tenant_b", 0}, []any{results[0].Database, results[0].ExitCode, results[1].Result.Database, results[1].ExitCode})
	assert.NotContains(t, expect(0, "caught up", "status", "--database", "TENANT_B"), "GAP")

	expect(1, "Choose a database with --database", "reset", "--to", "earliest", "--yes")
	// The running pipeline holds the lock for a moment whenever it tries the database again.
	harness.Eventually(t, "the reset", func() bool {
		code, _ := commandOn(t, pipeline, "reset", "--to", "earliest", "--yes", "--database", "tenant_a")
		return code == 0
	})
	awaitFrom(t, run.Messages, "tenant_a", "insert 101")
	expect(0, "will be sent again", "reload", "--table", "*", "--database", "tenant_b")
	awaitFrom(t, run.Messages, "tenant_b", "snapshot_end")

	code, printed := command(t, nil, "init", "--database", "tenant_*", s.ReaderURL())
	assert.Equal(t, 0, code, printed)
	assert.Contains(t, printed, `databases: ["tenant_*"]`)
}

func TestEqualChangesOfTwoDatabasesGetDifferentIdempotencyKeys(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	a, b := addTenant(s, "tenant_a", 1), addTenant(s, "tenant_b", 1)
	require.Equal(t, a.MaxLSN(), b.MaxLSN())
	var keys sync.Map
	target := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, repeated := keys.LoadOrStore(r.Header.Get("Idempotency-Key"), true)
		assert.False(t, repeated, "%s", body)
	}))
	defer target.Close()
	process := s.Pipeline(allTenants).With(settings{"stop_at": "latest"}).
		Spawn(fmt.Sprintf("output: {cdc_http: {url: %q}, processors: [{mapping: 'root = this.after'}]}", target.URL))
	require.Equal(t, 0, process.Wait())
	count := 0
	for range keys.Range {
		count++
	}
	assert.Equal(t, 2, count)
}

func TestKubernetesExampleSplitsDatabasesOverProcesses(t *testing.T) {
	t.Parallel()
	s, cluster, redis := serverWith(t, harness.Function), startKafka(t, 1), servers.NewRedis(t)
	tenants := []*harness.Server{addTenant(s, "tenant_10", 1), addTenant(s, "tenant_21", 1)}
	manifest, err := os.ReadFile("../../config/examples/kubernetes/tenants.yaml")
	require.NoError(t, err)
	for pod, tenant := range tenants {
		env := []string{"REDIS_URL=" + redis, "KAFKA_BROKERS=" + cluster.brokers()}
		for _, variable := range regexp.MustCompile(`name: (CDC_\w+), value: "?(.*?)"? }`).FindAllStringSubmatch(string(manifest), -1) {
			env = append(env, variable[1]+"="+strings.ReplaceAll(variable[2], "$(POD_INDEX)", fmt.Sprint(pod)))
		}
		process := s.Example("kubernetes/pipeline.yaml", env...)
		harness.Eventually(t, "a row in the tenant's topic", func() bool {
			return strings.Contains(strings.Join(cluster.briefs(topicOf(tenant, "t"), "op"), ""), `{"id":1}`)
		})
		assert.NotContains(t, printedBy(process), tenants[1-pod].Database)
	}
}

func TestDatabasesAreReplicatedAndVerifiedApartInPostgres(t *testing.T) {
	t.Parallel()
	postgres := servers.NewPostgres(t)
	for more, query := range map[string]string{
		"":                      "SELECT 'tenant_a' || id FROM tenant_a__dbo.t UNION ALL SELECT 'tenant_b' || id FROM tenant_b__dbo.t ORDER BY 1",
		"merge_databases: true": "SELECT _cdc_database || id FROM dbo.t ORDER BY 1",
	} {
		t.Run(more, func(t *testing.T) {
			t.Parallel()
			s, db := serverWith(t, harness.Function), postgres.Database(t)
			a := addTenant(s, "tenant_a", 2)
			addTenant(s, "tenant_b", 2)
			pipeline := s.Pipeline(allTenants).With(settings{"start_from": "snapshot", "stop_at": "latest"})
			config := harness.WriteConfig(t, pipeline.YAML()+toPostgres(db, more))
			succeed := func(args ...string) string {
				t.Helper()
				code, printed := command(t, nil, append(args, config)...)
				require.Zero(t, code, printed)
				return printed
			}
			succeed("check")
			require.Zero(t, harness.Connect(t, nil, "run", config).Wait())
			a.Commit("DELETE t WHERE id = 1")
			succeed("reload", "--table", "*", "--database", "tenant_a")
			require.Zero(t, harness.Connect(t, nil, "run", config).Wait())

			assert.Equal(t, []string{"tenant_a2", "tenant_b1", "tenant_b2"}, db.Rows(query))
			succeed("status")
			results := decodeFirst[[]struct{ Result json.RawMessage }](t, succeed("verify", "--json"))
			require.Len(t, results, 2)
			assert.Contains(t, string(results[1].Result), "equal")
		})
	}
}
