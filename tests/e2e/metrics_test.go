package e2e

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

// fetch returns a page of a process's HTTP server, or "" while that is not up.
func fetch(t *testing.T, address, path string) string {
	response, err := http.Get("http://" + address + path)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(page)
}

// spawnWithHTTP runs a pipeline in the binary with its HTTP server on.
func spawnWithHTTP(t *testing.T, pipeline harness.Pipeline, rest string) (process *harness.Process, address string) {
	address = freeAddress(t)
	return harness.Connect(t, nil, "run", "--set", "http.enabled=true", "--set", "http.debug_endpoints=true", "--set", "http.address="+address,
		harness.WriteConfig(t, pipeline.YAML()+rest)), address
}

func TestMetricsStayCurrentWhileTheOutputIsBlocked(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 2, 1)
	_, address := spawnWithHTTP(t, s.Pipeline(fromSnapshot), `
output:
  switch:
    cases: [{check: 'this.op == "delete"', output: {reject: blocked}}, {output: {drop: {}}}]`)
	var page string
	await := func(series, value string) {
		t.Helper()
		pattern := regexp.MustCompile(`(?m)^mssql_cdc_` + series + `\} ` + value + `$`)
		harness.Eventually(t, pattern.String(), func() bool {
			time.Sleep(20 * time.Millisecond)
			page = fetch(t, address, "/metrics")
			return pattern.MatchString(page)
		})
	}
	await(`snapshot_percent\{.*table="dbo.t"`, "100")
	await(`changes_total\{.*operation="read".*table="dbo.t"`, "2")
	s.InsertRange("t", 3, 3, 1)
	await(`changes_total\{.*operation="insert".*`, "3")

	s.Commit("DELETE t")
	idleFor(s, 2*time.Hour)
	s.AdvanceClock(time.Hour)
	await(`lag_seconds\{.*`, `108\d\d`)
	await(`capture_age_seconds\{.*`, `36\d\d`)
	await(`time_to_expiry_seconds\{.*`, `25[12]\d\d\d`)
	await(`checkpoint_age_seconds\{.*`, `[1-9]\d?`)
	await(`query_seconds_count\{database="shop",kind="changes".*`, `[1-9]\d*`)
	await(`reading\{.*`, "1")
	await(`standby\{.*`, "0")
	await(`gaps_total\{.*`, "0")
	assert.NotRegexp(t, `changes_total.*operation="delete"`, page)
	assert.Contains(t, page, "\ninput_received{", "Benthos's own metrics are served too")

	rules, err := os.ReadFile("../../config/examples/prometheus/alerts.yml")
	require.NoError(t, err)
	for _, name := range regexp.MustCompile(`mssql_cdc_\w+`).FindAllString(string(rules), -1) {
		assert.Contains(t, page, "\n"+name+"{", "the alert rules use it")
	}
}

func TestGapsAreCounted(t *testing.T) {
	t.Parallel()
	s, pipeline, _ := behindOnTwoTables(t, harness.Function)
	s.CleanUp("dbo_b", s.MaxLSN())
	_, address := spawnWithHTTP(t, pipeline.With(settings{"on_gap": "skip"}), toStdout)
	harness.Eventually(t, "the gap", func() bool {
		return regexp.MustCompile(`(?m)^mssql_cdc_gaps_total\{.*\} 1$`).MatchString(fetch(t, address, "/metrics"))
	})
}
