package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

// The postgres cache is in the Postgres example.
func TestCheckpointInRedis(t *testing.T) {
	t.Parallel()
	s, url := serverWith(t, harness.Function, "t"), servers.NewRedis(t)
	input, _, _ := strings.Cut(s.Pipeline(settings{"stop_at": "latest"}).YAML(), "cache_resources:")
	drain := func(prefix string) []string {
		cache := fmt.Sprintf("cache_resources: [{label: state, redis: {url: %q, prefix: %q}}]\n", url, prefix)
		process := harness.Connect(t, nil, "run", harness.WriteConfig(t, input+cache+toStdout))
		require.Equal(t, 0, process.Wait())
		return harness.Briefs(process.Messages())
	}
	s.InsertRange("t", 1, 2, 1)
	assert.Equal(t, inserts(1, 2), drain("a:"))
	s.InsertRange("t", 3, 2, 1)
	assert.Equal(t, inserts(3, 4), drain("a:"))
	assert.Equal(t, inserts(1, 4), drain("b:"))
}
