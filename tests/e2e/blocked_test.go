package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

// httpClientTo returns an output whose endpoint takes the requests that `accept` does, and answers 500 to the others.
func httpClientTo(t *testing.T, accept func(body string) bool) (output string) {
	var mu sync.Mutex // guards accept
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		if !accept(string(body)) {
			http.Error(w, string(body), http.StatusInternalServerError)
		}
	}))
	t.Cleanup(server.Close)
	return fmt.Sprintf("output: {http_client: {url: %q, retries: 0, max_in_flight: 1}}\n", server.URL)
}

func TestFoldedMessagesArriveAfterARejection(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 4, 4)
	const fold = "mapping: 'root = if batch_index() == batch_size() - 1 { json(\"key.id\").from_all() } else { deleted() }'"
	for failing := range 2 {
		var arrived harness.Log
		requests := 0
		process := s.Pipeline(settings{"stop_at": "latest"}).Spawn("pipeline: {processors: [split: {size: 2}, " + fold + "]}\n" + httpClientTo(t, func(body string) bool {
			requests++
			if requests-1 == failing {
				return false
			}
			_, _ = arrived.Write([]byte(body))
			return true
		}))
		require.Equal(t, 0, process.Wait())
		assert.Regexp(t, "1.*2.*3.*4", arrived.String())
	}
}

func TestDirectPipelineGoesOnFromTheFailedMessage(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "a", "b")
	s.Commit("INSERT a VALUES (1, 'x'); INSERT b VALUES (2, 'x')")
	// The file of b cannot be opened, since it is a directory.
	files := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(files, "b"), 0o700))
	process := s.Pipeline(nil).Spawn("output: {file: {path: '" + files + "/${! @table }'}}")
	harness.Eventually(t, "three attempts", func() bool { return strings.Count(printedBy(process), "The output rejected dbo.b at position") >= 3 })
	lines, err := os.ReadFile(filepath.Join(files, "a"))
	require.NoError(t, err)
	assert.Len(t, harness.ParseLines(t, string(lines)), 1)
}

// valueShownBy runs the command of a block's line, and returns the column v of the change at the line's position.
func valueShownBy(t *testing.T, s *harness.Server, printed string) string {
	t.Helper()
	line := regexp.MustCompile(`at position (\w+)\..*To see it, run: connect mssql-cdc changes --table '(.*?)' --from (\w+) --to (\w+)`).FindStringSubmatch(printed)
	require.NotNil(t, line, printed)
	shown := changesOf(t, s, "--table", line[2], "--from", line[3], "--to", line[4])
	i := slices.IndexFunc(shown, func(m message) bool { return m.Position == line[1] })
	require.GreaterOrEqual(t, i, 0, shown)
	return strings.Trim(harness.ParseRow(shown[i].After)["v"], `"`)
}

func TestBlockShowsEverywhereUntilItIsMended(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "a", "b")
	s.Commit("INSERT a VALUES (1, 'fine'); INSERT b VALUES (2, 'fine'), (3, 'private'), (4, 'fine')")
	var mended atomic.Bool
	var refusals atomic.Int64
	rest := "pipeline: {processors: [split: {}]}\n" + httpClientTo(t, func(body string) bool {
		if mended.Load() || !strings.Contains(body, "private") {
			return true
		}
		refusals.Add(1)
		return false
	})
	pipeline := s.Pipeline(nil)
	process, address := spawnWithHTTP(t, pipeline, rest)
	ready := func() int {
		status, _ := ask(t, http.MethodGet, "http://"+address+"/ready", "")
		return status
	}
	awaitStatus := func(want int) (printed string) {
		harness.Eventually(t, fmt.Sprint("status to exit ", want), func() bool {
			var code int
			code, printed = commandOn(t, pipeline, "status")
			return code == want
		})
		return printed
	}

	awaitPrinted(t, process, `level=error msg="dbo.b: delivery is blocked at position `)
	printed := awaitStatus(1)
	assert.Regexp(t, `(?m)^dbo\.b +BLOCKED `, printed)
	assert.NotRegexp(t, `(?m)^dbo\.a +BLOCKED `, printed)
	assert.NotContains(t, printed+fetch(t, address, "/ready"), "private")
	assert.Regexp(t, `(?m)^mssql_cdc_blocked\{.*\} 1$`, fetch(t, address, "/metrics"))

	assert.Equal(t, "private", valueShownBy(t, s, printed))

	retried := refusals.Load() + 1
	harness.Eventually(t, "a retry", func() bool {
		require.Equal(t, http.StatusServiceUnavailable, ready())
		return refusals.Load() >= retried
	})

	process.Kill()
	assert.NotContains(t, awaitStatus(0), "locked", "a dead reader's block is not shown")

	process, address = spawnWithHTTP(t, pipeline, rest)
	awaitPrinted(t, process, "delivery is blocked")
	awaitStatus(1)
	mended.Store(true)
	awaitPrinted(t, process, "no longer blocked")
	awaitStatus(0)
	assert.Equal(t, http.StatusOK, ready())
	assert.Regexp(t, `(?m)^mssql_cdc_blocked\{.*\} 0$`, fetch(t, address, "/metrics"))
}

func TestCacheThatIsDownAtStartIsWaitedFor(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 1, 1)
	for cache, server := range map[string]string{"redis: {url: %q}": servers.NewRedis(t), "postgres: {dsn: %q}": servers.NewPostgres(t).Database(t).DSN} {
		location, err := url.Parse(server)
		require.NoError(t, err)
		behind := location.Host
		config := func() string {
			return harness.WriteConfig(t, s.Pipeline(settings{"checkpoint_cache": "shared", "stop_at": "latest"}).YAML()+
				fmt.Sprintf("  - {label: shared, "+cache+"}\n", location)+toStdout)
		}
		location.Host = freeAddress(t)
		down := config()

		process := harness.Connect(t, nil, "run", down)
		awaitPrinted(t, process, "Trying again")
		assert.Regexp(t, `the cache \\"shared\\".*cannot be reached`, printedBy(process))
		for _, name := range []string{"status", "check"} {
			code, printed := command(t, nil, name, down)
			assert.Equal(t, 1, code)
			assert.Regexp(t, `the cache "shared".*cannot be reached`, printed)
		}
		appearAt(t, location.Host, behind)
		assert.Equal(t, 0, process.Wait())
		assert.Len(t, process.Messages(), 1)

		location.User = url.UserPassword("nobody", "Hunter2")
		refused := harness.Connect(t, nil, "run", config())
		assert.Equal(t, 1, refused.Wait())
		assert.Regexp(t, `the cache "shared".*(password|role)`, refused.LastLine())
		assert.NotContains(t, printedBy(process)+printedBy(refused), "file cache")
	}
}

func TestCacheWithABadSettingStopsThePipeline(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	for cache, remedy := range map[string]string{"redis: {url: 'redis://:Hunter2/x@127.0.0.1'}": "url is not valid", "file: {directory: missing}": "must exist and be writable"} {
		config := harness.WriteConfig(t, s.Pipeline(settings{"checkpoint_cache": "shared"}).YAML()+"  - {label: shared, "+cache+"}\n"+toStdout)
		process := harness.Connect(t, nil, "run", config)
		assert.Equal(t, 1, process.Wait())
		assert.Contains(t, process.LastLine(), remedy)
		assert.NotContains(t, printedBy(process), "Hunter2")
		code, printed := command(t, nil, "check", config)
		assert.Equal(t, 1, code)
		assert.Contains(t, printed, remedy)
	}
}

// appearAt makes a server appear at another address.
func appearAt(t *testing.T, from, to string) {
	listener, err := net.Listen("tcp", from)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pipe := func(dst, src net.Conn) {
		_, _ = io.Copy(dst, src)
		_ = dst.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", to)
			if err != nil {
				_ = client.Close()
				continue
			}
			go pipe(client, server)
			go pipe(server, client)
		}
	}()
}
