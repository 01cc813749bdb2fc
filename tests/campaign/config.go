package campaign

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// config is what all readers of a schedule have in common.
type config struct {
	destination     Destination
	mode, startFrom string
	// recovery is on_gap. With failFirst it is set only once a gap has stopped a reader, as an operator would.
	recovery  string
	failFirst bool
	inFlight  int
	standby   bool
	// largeValues makes transactions of several MB, which do not fit one page.
	largeValues bool
	seqvals     standin.Seqvals
	// losesCache lets the cache forget or go back. The epoch then has to stay as it is, since a copy
	// refuses a checkpoint that has lost one: the source is not restored, and the read path is fixed.
	losesCache bool
	path       string
	// filtered sends only the rows with an even n, so that most updates cross the filter.
	filtered bool
	// linkRate is the bytes a second that the server can send on a connection, or 0.
	linkRate int
	// upgrades starts with the last release, and so on tables with a key.
	upgrades bool
}

func newConfig(random *rand.Rand, destination Destination) config {
	c := config{
		destination: destination,
		mode:        pick(random, "all", "all", "all_with_old", "all_with_old", "net", "net_with_mask", "net_with_merge"),
		startFrom:   pick(random, "earliest", "earliest", "snapshot", "snapshot", "latest", "lsn"),
		recovery:    pick(random, "skip", "snapshot"),
		failFirst:   random.IntN(2) == 0,
		inFlight:    pick(random, 1, 1, 1, 1, 4),
		standby:     random.IntN(4) == 0,
		largeValues: random.IntN(40) == 0,
		seqvals:     pick(random, standin.SeqvalsShared, standin.SeqvalsInterleaved, standin.SeqvalsInOrder),
	}
	if random.IntN(15) == 0 {
		c.linkRate = 30 << 10
		if c.largeValues {
			c.linkRate = 4 << 20
		}
	}
	if destination == Witness {
		return c
	}
	// Only these settings promise a whole copy.
	c.startFrom, c.recovery, c.inFlight = "snapshot", "snapshot", 1
	// A record holds 1 MB.
	c.largeValues = c.largeValues && destination != kafkaTopics
	if destination.isPostgres() && random.IntN(3) == 0 {
		c.losesCache, c.largeValues, c.path = true, false, pick(random, "change_table", "function")
	}
	c.filtered = destination.isPostgres() && !c.isNet() && random.IntN(4) == 0
	return c
}

// readerTimeout is how long readers wait for the server. It is short, so that a stall ends a request, unless a busy machine would then end them all.
func (c config) readerTimeout() time.Duration {
	if c.linkRate > 0 || c.largeValues {
		return patience
	}
	return time.Second
}

func (c config) suitsTheRelease() bool {
	return slices.Contains([]Destination{Witness, postgresReplica, s3Bucket, kafkaTopics}, c.destination) && !c.filtered && c.linkRate == 0
}

func (c config) rowFilters() string {
	if c.filtered {
		return `row_filters: {"dbo.*": "n % 2 = 0"}, `
	}
	return ""
}

func (c config) sends(r row) bool {
	n, err := strconv.Atoi(string(r["n"]))
	must(err)
	return !c.filtered || n%2 == 0
}

func (c config) isNet() bool { return strings.HasPrefix(c.mode, "net") }

// tuning returns the input's fields that may change at every restart.
func (c config) tuning(random *rand.Rand) string {
	path := cmp.Or(c.path, pick(random, "change_table", "function"))
	if c.isNet() {
		path = "auto"
	}
	return fmt.Sprintf("read_from: %s, batch: {rows: %d, bytes: %s, wait: %s}, connections: %d, poll_interval: %s, net_interval: %s, snapshot_rows_per_second: %d",
		path, pick(random, 1, 2, 3, 7, 20, 5000), pick(random, "1KiB", "8MiB", "8MiB"), pick(random, "0s", "0s", "30ms"), pick(random, 1, 2, 4),
		pick(random, "40ms", "100ms"), pick(random, "0s", "150ms"), pick(random, 0, 0, 40, 100))
}

// pipelineFile takes the connection string, further fields of the input, the address of the cache, and the output.
const pipelineFile = `http: {enabled: false}
shutdown_timeout: 10m
logger: {add_timestamp: false, static_fields: {}}
input:
  mssql_cdc: {connection_string: %q, capture_instances: ["*"], exclude: [dbo.other], checkpoint_cache: state, %s}
cache_resources:
  - {label: state, redis: {url: "redis://%s"}}
output: %s
`
