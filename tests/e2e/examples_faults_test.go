package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/icebergtest"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

func awaitLogged(t *testing.T, process *harness.Process, text string) {
	t.Helper()
	logged := func() string { return process.Stdout.String() + process.Stderr.String() }
	harness.Eventually(t, text, func() bool { return process.Exited() || strings.Contains(logged(), text) })
	require.Contains(t, logged(), text)
}

func TestEveryExamplePassesCheck(t *testing.T) {
	t.Parallel()
	s, store := serverWith(t, harness.ChangeTable, shopTables...), objectstore.Start(t)
	s.InsertRange("Prodotti", 1, 1, 1)
	target := newEndpoint(t, func(int, string) int { return http.StatusOK })
	env := append(store.Env(), "MSSQL_DSN="+s.ReaderURL(), "MSSQL_TIME_ZONE="+s.Zone, "STATE_DIR="+t.TempDir(), "MASK_KEY=pepper",
		"POSTGRES_DSN="+servers.NewPostgres(t).Database(t).DSN, "KAFKA_BROKERS="+startKafka(t, 1).brokers(), "HTTP_URL="+target.url,
		"REGISTRY_URL="+servers.NewRegistry(t).URL(), "ICEBERG_CATALOG="+icebergtest.Start(t).URI, "REPLAY_FROM="+s.MaxLSN(), "REPLAY_TO="+s.MaxLSN())
	examples, err := filepath.Glob("../../config/examples/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		path, err := filepath.Abs(example)
		require.NoError(t, err)
		code, printed := command(t, env, "check", path)
		assert.Zero(t, code, "%s\n%s", example, printed)
	}
	assert.Empty(t, target.bodies())
	assert.Empty(t, store.Keys())
}

func TestHTTPExamplesHoldTheirChangesAtARedirect(t *testing.T) {
	for example, requests := range map[string]int{"http-bulk.yaml": 1, "http-webhook.yaml": 3} {
		t.Run(example, func(t *testing.T) {
			t.Parallel()
			var mended atomic.Bool
			var accepted atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(t, "POST /", r.Method+" "+r.URL.Path)
				if mended.Load() {
					accepted.Add(1)
					return
				}
				http.Redirect(w, r, "/login", http.StatusFound)
			}))
			t.Cleanup(server.Close)
			process := shopServer(t).Example(example, "HTTP_URL="+server.URL)
			awaitLogged(t, process, "answered 302 Found")
			mended.Store(true)
			require.Zero(t, process.Wait())
			assert.EqualValues(t, requests, accepted.Load())
		})
	}
}

func TestWebhookExampleSaysWhyTheEndpointIsDown(t *testing.T) {
	t.Parallel()
	process := shopServer(t).Example("http-webhook.yaml", "HTTP_URL=http://127.0.0.1:1/hook?token=hunter2")
	awaitLogged(t, process, "cannot reach http://127.0.0.1:1: connect: connection refused")
	assert.NotContains(t, process.Stdout.String()+process.Stderr.String(), "hunter2")
}

func TestWebhookExampleGetsThroughARateLimit(t *testing.T) {
	t.Parallel()
	target := newEndpoint(t, func(call int, _ string) int { return []int{http.StatusTooManyRequests, http.StatusOK}[call%2] })
	require.Zero(t, shopServer(t).Example("http-webhook.yaml", "HTTP_URL="+target.url).Wait())
	assert.Regexp(t, `^{[^{]*"product":1[^{]*{[^{]*"product":2[^{]*{[^{]*"product":3[^{]*$`, strings.Join(target.bodies(), ""))
}

func TestIdempotencyKeysOutlastAKillAndTellEqualBodiesApart(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 4, 4)
	keys, release := make(chan string, 10), make(chan struct{})
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		keys <- r.Header.Get("Idempotency-Key")
		if calls.Add(1) == 3 {
			<-release
		}
	}))
	t.Cleanup(server.Close)
	defer close(release)
	pipeline := s.Pipeline(settings{"stop_at": "latest"})
	rest := `pipeline: {processors: [{mapping: 'root = if this.key.id == 1 { deleted() } else { "changed" }'}]}` + "\noutput: {cdc_http: {per: message, url: " + server.URL + "}}"

	killed := pipeline.Spawn(rest)
	harness.Eventually(t, "three requests", func() bool { return len(keys) == 3 })
	killed.Kill()
	first := []string{<-keys, <-keys, <-keys}
	require.Zero(t, pipeline.Spawn(rest).Wait())
	require.Len(t, keys, 3)
	again := []string{<-keys, <-keys, <-keys}
	assert.Equal(t, first, again)
	assert.Len(t, map[string]bool{first[0]: true, first[1]: true, first[2]: true}, 3)
}

func TestMaskingExampleWritesNothingBehindARowThatItCannotMask(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	s.Table(harness.Function, "Clienti", "id int PRIMARY KEY, Email varchar(50)")
	s.Commit("INSERT Clienti VALUES (1, NULL), (2, 'ada@example.com'), (3, NULL)")
	path := filepath.Join(t.TempDir(), "masked")
	process := s.Example("masking.yaml", "MASK_KEY=", "OUTPUT_FILE="+path)
	harness.Eventually(t, "several attempts", func() bool { return strings.Count(process.Stdout.String(), "Failed to send") >= 3 })
	process.Kill()

	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, []string{"insert 1"}, harness.Briefs(harness.ParseLines(t, string(text))))
	assert.Contains(t, process.Stdout.String(), "a processor failed on the message")
	assert.NotContains(t, process.Stdout.String(), "ada@")
}

func TestNetExportExampleLeavesNoHalfLine(t *testing.T) {
	t.Parallel()
	s, export := shopServer(t), t.TempDir()
	// The run may start before midnight and write after it.
	for _, day := range []time.Time{time.Now(), time.Now().Add(24 * time.Hour)} {
		require.NoError(t, os.WriteFile(filepath.Join(export, "dbo.Prodotti-"+day.UTC().Format(time.DateOnly)+".jsonl"), []byte(`{"op":"ups`), 0o600))
	}
	require.Zero(t, s.Example("net-export.yaml", "EXPORT_DIR="+export).Wait())

	files, err := filepath.Glob(filepath.Join(export, "*"))
	require.NoError(t, err)
	var written []string
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		for line := range strings.Lines(string(text)) {
			if strings.HasSuffix(line, "\n") {
				assert.True(t, json.Valid([]byte(line)), line)
				written = append(written, line)
			}
		}
	}
	assert.Len(t, written, 2)
}
