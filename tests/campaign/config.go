package campaign

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// config is what all readers of a schedule have in common.
type config struct {
	mode, startFrom string
	// recovery is on_gap. With failFirst it is set only once a gap has stopped a reader, as an operator would.
	recovery  string
	failFirst bool
	inFlight  int
	standby   bool
	// largeValues makes transactions of several MB, which do not fit one page.
	largeValues bool
	seqvals     standin.Seqvals
}

func newConfig(random *rand.Rand) config {
	return config{
		mode:        pick(random, "all", "all", "all_with_old", "all_with_old", "net", "net_with_mask", "net_with_merge"),
		startFrom:   pick(random, "earliest", "earliest", "snapshot", "snapshot", "latest", "lsn"),
		recovery:    pick(random, "skip", "snapshot"),
		failFirst:   random.IntN(2) == 0,
		inFlight:    pick(random, 1, 1, 1, 1, 4),
		standby:     random.IntN(4) == 0,
		largeValues: random.IntN(40) == 0,
		seqvals:     pick(random, standin.SeqvalsShared, standin.SeqvalsInterleaved, standin.SeqvalsInOrder),
	}
}

func (c config) isNet() bool { return strings.HasPrefix(c.mode, "net") }

// tuning returns the input's fields that may change at every restart.
func (c config) tuning(random *rand.Rand) string {
	path := pick(random, "change_table", "function")
	if c.isNet() {
		path = "auto"
	}
	return fmt.Sprintf("read_from: %s, batch: {rows: %d, bytes: %s, wait: %s}, connections: %d, poll_interval: %s, net_interval: %s, snapshot_rows_per_second: %d",
		path, pick(random, 1, 2, 3, 7, 20, 5000), pick(random, "1KiB", "8MiB", "8MiB"), pick(random, "0s", "0s", "30ms"), pick(random, 1, 2, 4),
		pick(random, "40ms", "100ms"), pick(random, "0s", "150ms"), pick(random, 0, 0, 40, 100))
}

// pipelineFile takes the connection string, further fields of the input, and the addresses of the cache and the endpoint.
const pipelineFile = `http: {enabled: false}
shutdown_timeout: 10m
logger: {add_timestamp: false, static_fields: {}}
input:
  mssql_cdc: {connection_string: %q, capture_instances: ["*"], exclude: [dbo.other], checkpoint_cache: state, %s}
cache_resources:
  - {label: state, redis: {url: "redis://%s"}}
pipeline:
  processors: [{archive: {format: json_array}}]
output:
  http_client: {url: %q, retries: 0, timeout: 60s}
`
