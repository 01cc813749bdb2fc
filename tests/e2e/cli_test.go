package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

// ask returns the status and body of a request, or 0 while the server is not up.
func ask(t *testing.T, method, url, body string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(page)
}

func printedBy(process *harness.Process) string {
	return process.Stdout.String() + process.Stderr.String()
}

func awaitPrinted(t *testing.T, process *harness.Process, text string) {
	t.Helper()
	harness.Eventually(t, text, func() bool { return strings.Contains(printedBy(process), text) })
}

func TestStreamsAPINeedsAPassword(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	stream := harness.WriteConfig(t, fmt.Sprintf("input: {mssql_cdc: {connection_string: '${DSN}', server_time_zone: %q, capture_instances: [dbo_t], checkpoint_cache: state}}\n", s.Zone)+toStdout)
	caches := harness.WriteConfig(t, "cache_resources: [{label: state, memory: {}}]")
	start := func(root string, flags ...string) (address string) {
		address = freeAddress(t)
		root = fmt.Sprintf("http: {address: %q, debug_endpoints: true, %s}", address, root)
		process := harness.Connect(t, []string{"DSN=" + s.ReaderURL()}, append(append([]string{"streams", "-o", harness.WriteConfig(t, root), "-r", caches}, flags...), stream)...)
		awaitPrinted(t, process, "mssql_cdc is now active")
		assert.Contains(t, printedBy(process), "forgets the checkpoint", "a stream's file is searched too")
		harness.Eventually(t, "the HTTP server", func() bool { return fetch(t, address, "/ping") != "" })
		return address
	}
	const newStream = "{input: {generate: {mapping: 'root = 1'}}, output: {drop: {}}}"
	hash := sha256.Sum256([]byte("open"))
	login := "username: ada, password_hash: " + base64.StdEncoding.EncodeToString(hash[:])

	for _, address := range []string{start(""), start("basic_auth: {"+login+"}", "--no-api=false")} {
		for _, path := range []string{"/streams", "/streams/pipeline", "/benthos/streams/pipeline", "/streams/pipeline/stats", "/resources/cache/state"} {
			for _, method := range []string{http.MethodGet, http.MethodPost} {
				status, _ := ask(t, method, "http://"+address+path, newStream)
				assert.Equal(t, http.StatusNotFound, status, path)
			}
		}
		for _, path := range []string{"/ready", "/metrics", "/endpoints", "/debug/config/json", "/debug/config/yaml"} {
			status, page := ask(t, http.MethodGet, "http://"+address+path, "")
			assert.Equal(t, http.StatusOK, status, path)
			assert.NotContains(t, page, "Hunter2", path)
		}
	}

	address := start("basic_auth: {"+login+"}", "--set", "http.basic_auth.enabled=true")
	status, _ := ask(t, http.MethodGet, "http://"+address+"/streams/pipeline", "")
	assert.Equal(t, http.StatusUnauthorized, status)
	status, _ = ask(t, http.MethodPost, "http://ada:open@"+address+"/streams/new", newStream)
	assert.Equal(t, http.StatusOK, status)
}

func TestMistypedCommandExitsOne(t *testing.T) {
	t.Parallel()
	for _, line := range []string{
		"rnu", "run --nope", "help rnu", "--help rnu", "template lnit", "mssql-cdc stauts p.yaml", "mssql-cdc help stauts", "mssql-cdc --nope",
		"mssql-cdc status --nope p.yaml", "mssql-cdc status p.yaml --nope", "mssql-cdc status help me", "mssql-cdc init --output mysql server=db",
		"mssql-cdc sqlserver://u:Hunter2@db",
	} {
		process := harness.Connect(t, nil, strings.Fields(line)...)
		assert.Equal(t, 1, process.Wait(), line)
		assert.NotContains(t, printedBy(process), "Hunter2", line)
	}
}

func TestLintRefusesWhatTheInputWould(t *testing.T) {
	t.Parallel()
	const known = "connection_string: 'sqlserver://u:Hunter2@db?database=d', capture_instances: [t], checkpoint_cache: state, "
	const unset = "connection_string: 'sqlserver://${U}:${P}@${H}:${PORT}?database=${D}', capture_instances: ['${T}'], checkpoint_cache: '${C}', "
	write := func(directory, name, fields string) {
		require.NoError(t, os.MkdirAll(directory, 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(directory, name+".yaml"), []byte("input: {broker: {inputs: [mssql_cdc: {"+fields+"}]}}\n"), 0o600))
	}
	good, bad := t.TempDir(), t.TempDir()
	write(good, "plain", known+"start_from: snapshot")
	write(good, "unset", unset+"start_from: '${FROM}', poll_interval: '${N}ms', batch: {bytes: '${N}MiB'}, notices: ['${NOTICE}', schema], stop_at: '${TO:never}'")
	refused := map[string]string{
		"start_from":        known + "start_from: snapshto",
		"stop_at":           unset + "stop_at: '${TO:lastest}'",
		"batch.bytes":       unset + "batch: {bytes: '${SET}', wait: '${N}s'}",
		"notices":           known + "notices: ['${NOTICE}', shema]",
		"server_time_zone":  known + "server_time_zone: Europe/Roma",
		"format":            known + "format: debezium, mode: net",
		"connection_string": "connection_string: 'sqlserver://u:Hunter2/x@db', capture_instances: [t], checkpoint_cache: state",
	}
	for name, fields := range refused {
		write(filepath.Join(bad, "below"), name, fields)
	}

	process := harness.Connect(t, nil, "lint", "--skip-env-var-check", good+"/*.yaml")
	assert.Equal(t, 0, process.Wait(), printedBy(process))
	process = harness.Connect(t, []string{"SET=lots"}, "lint", "--skip-env-var-check", bad+"/...")
	assert.Equal(t, 1, process.Wait())
	for name := range refused {
		assert.Contains(t, printedBy(process), name+".yaml: input.broker.inputs.0.mssql_cdc: "+name+": ")
	}
	assert.NotContains(t, printedBy(process), "Hunter2")
}

func TestComponentsThatLoseChangesFailCheckAndWarnAtStart(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	resources := harness.WriteConfig(t, "processor_resources: [{label: once, dedupe: {cache: state, key: x}}]")
	config := harness.WriteConfig(t, s.Pipeline(settings{"stop_at": "latest"}).YAML()+`
pipeline: {processors: [resource: once, sleep: {duration: &limit 1ms}]}
output: {drop_on: {back_pressure: *limit, output: {drop: {}}}}`)

	code, printed := command(t, nil, "check", "-r", resources, config)
	assert.Equal(t, 1, code)
	assert.Regexp(t, `(?m)^failed +processor_resources.0 +dedupe .*Take it out`, printed)
	assert.Regexp(t, `(?m)^failed +output +drop_on `, printed)

	process := harness.Connect(t, nil, "run", "-r", resources, "--set", "buffer.memory.limit=1000", config)
	assert.Equal(t, 0, process.Wait())
	for _, warning := range []string{"processor_resources.0: dedupe", "output: drop_on", "buffer: the memory buffer"} {
		assert.Regexp(t, `level=warning msg="`+warning, printedBy(process))
	}
}
