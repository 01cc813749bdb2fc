package kafka

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

const week = "604800000"

func TestCreatedTopicsKeepEveryRow(t *testing.T) {
	r := newRig(t, "t")
	r.Table(harness.ChangeTable, "heap", "id int, v varchar(20)")
	r.Commit("INSERT t VALUES (1, 'a'); INSERT heap VALUES (1, 'a')")
	r.with(settings{"notices": []string{"schema", "transaction"}}, nil).drain()

	for _, topic := range []string{r.topic("t"), r.prefix + "." + r.Database + ".notices"} {
		assert.Equal(t, "compact", r.setting(topic, "cleanup.policy"), topic)
		assert.Equal(t, week, r.setting(topic, "min.compaction.lag.ms"), topic)
	}
	assert.Equal(t, "delete", r.setting(r.topic("heap"), "cleanup.policy"))
	assert.Equal(t, "-1", r.setting(r.topic("heap"), "retention.ms"))
	assert.Equal(t, "delete", r.setting(r.prefix+".transaction", "cleanup.policy"), "a commit has its begin's key")
	assert.Equal(t, "compact", r.setting(r.cacheTopic(), "cleanup.policy"))

	r.with(settings{"checkpoint_key": "shared"}, settings{"topic": r.prefix + ".all"}).drain()
	assert.Equal(t, "delete", r.setting(r.prefix+".all", "cleanup.policy"), "two tables can have the same key")

	r.with(settings{"checkpoint_key": "left"}, settings{"topic": r.prefix + ".left.${! @table }", "create_topics": false}).drain()
	assert.Equal(t, []int{1}, r.ids(r.prefix+".left.t"))
	assert.Equal(t, week, r.setting(r.prefix+".left.t", "retention.ms"), "the broker's default")
}

func TestRequestsStayWithinTheLimitOfEventHubs(t *testing.T) {
	r := newRig(t)
	r.Table(harness.ChangeTable, "t", "id int PRIMARY KEY, v varchar(max)")
	const rows, size = 40, servers.KafkaRequestBytes / 8
	require.NoError(t, r.BulkInsert(r.Database, "t", rows, rows, func(i int) []any { return []any{int64(i + 1), strings.Repeat("x", size)} }))
	r.with(nil, settings{"compression": "none"}).drain()
	assert.Equal(t, span(1, rows), r.ids(r.topic("t")))

	r.with(settings{"checkpoint_key": "atomic"}, merged(exactlyOnce, settings{"compression": "none", "topic": r.prefix + ".atomic"})).drain()
	assert.Equal(t, span(1, rows), r.ids(r.prefix+".atomic"))
}

func TestNamesThatCollideGetTheCauseAndARemedyThatWorks(t *testing.T) {
	r := newRig(t)
	for _, table := range [][2]string{{"sales", "eu_orders"}, {"sales_eu", "orders"}} {
		r.Exec("CREATE SCHEMA %s", table[0])
		r.Exec("CREATE TABLE %s.%s (%s)", table[0], table[1], idAndValue)
		r.Exec("EXEC sys.sp_cdc_enable_table @source_schema = '%s', @source_name = '%s', @capture_instance = '%[2]s', @role_name = NULL", table[0], table[1])
	}
	r = r.with(settings{"connection_string": r.URL()}, nil)
	r.Capture()
	r.Commit("INSERT sales.eu_orders VALUES (1, 'a'); INSERT sales_eu.orders VALUES (2, 'b')")
	cause := "it cannot exist beside the topic " + r.prefix + "." + r.Database + ".sales.eu_orders, since Kafka takes . and _ in a name for the same"

	code, report := r.command("check")
	assert.Equal(t, 1, code)
	assert.Contains(t, report, cause)

	r.awaitRefusal(cause)

	remedy := regexp.MustCompile(`such as with topic: 'cdc(.*?)'`).FindStringSubmatch(report)
	require.NotNil(t, remedy, report)
	r.with(settings{"checkpoint_key": "mended"}, settings{"topic": r.prefix + remedy[1]}).drain()
	assert.Equal(t, []int{1}, r.ids(r.prefix+"."+r.Database+".sales-eu_orders"))
	assert.Equal(t, []int{2}, r.ids(r.prefix+"."+r.Database+".sales_eu-orders"))

	page, err := os.ReadFile("../../docs/kafka.md")
	require.NoError(t, err)
	documented := regexp.MustCompile(`(?m)^topic: sqlserver(.*sales_eu.*)`).FindStringSubmatch(string(page))
	require.NotNil(t, documented)
	r.with(nil, settings{"topic": r.prefix + documented[1]}).drain()
	assert.Equal(t, []int{2}, r.ids(r.prefix+".shop.sales_eu.orders-2"))
}

func (r rig) awaitRefusal(text string) {
	r.t.Helper()
	p := r.spawn()
	r.awaitPrinted(p, text)
	p.Kill()
}
