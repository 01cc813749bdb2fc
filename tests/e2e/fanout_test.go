package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

var shopTables = []string{"Prodotti", "Ordini", "Clienti"}

func TestRoutingExample(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, shopTables...)
	for i, table := range shopTables {
		s.InsertRange(table, 10*i, 2, 2)
	}
	replica, store := servers.NewPostgres(t).Database(t), objectstore.Start(t)
	target := newEndpoint(t, func(call int, _ string) int { return []int{http.StatusBadGateway, http.StatusOK}[min(call, 2)-1] })
	drain := drainingExample(t, s, "routing.yaml", append(store.Env(), "POSTGRES_DSN="+replica.DSN, "HTTP_URL="+target.url)...)
	drain()
	s.Commit("DELETE Prodotti WHERE id = 0; UPDATE Ordini SET v = 'paid'; UPDATE Clienti SET v = 'moved' WHERE id = 20")
	drain()

	assert.Equal(t, []string{"1|v1"}, replica.Rows(`SELECT id || '|' || v FROM dbo."Prodotti"`))
	assert.Equal(t, []string{"Prodotti"}, replica.Rows(`SELECT tablename::text FROM pg_tables WHERE schemaname = 'dbo' AND NOT starts_with(tablename, '_cdc_')`))
	require.GreaterOrEqual(t, len(store.Keys()), 2)
	for _, key := range store.Keys() {
		assert.Contains(t, key, "/dbo/Ordini/")
	}
	posted := strings.Join(target.bodies(), "")
	assert.Regexp(t, `"v20".*"v21".*"moved"`, posted)
	assert.NotRegexp(t, "Prodotti|Ordini", posted)
}

func TestKubernetesExampleSplitsTablesOverProcesses(t *testing.T) {
	t.Parallel()
	s, cluster, redis := serverWith(t, harness.Function, shopTables...), startKafka(t, 1), servers.NewRedis(t)
	manifest, err := os.ReadFile("../../config/examples/kubernetes/deployments.yaml")
	require.NoError(t, err)
	shares := regexp.MustCompile(`CDC_SHARE, value: (\w+) }\s+- { name: CDC_TABLES, value: "(.*)" }`).FindAllStringSubmatch(string(manifest), -1)
	require.Len(t, shares, 2)
	startPods := func(logs string) (pods []*harness.Process) {
		for _, share := range shares {
			pod := s.Example("kubernetes/pipeline.yaml", "CDC_SHARE="+share[1], "CDC_TABLES="+share[2], "REDIS_URL="+redis, "KAFKA_BROKERS="+cluster.brokers())
			harness.Eventually(t, logs, func() bool { return strings.Contains(pod.Stdout.String(), logs) })
			pods = append(pods, pod)
		}
		return pods
	}
	insertEverywhere := func(id int, key string) {
		for _, table := range shopTables {
			s.InsertRange(table, id, 1, 1)
			harness.Eventually(t, table+key, func() bool {
				return strings.Contains(strings.Join(cluster.briefs(topicOf(s, table), "op"), ""), key)
			})
		}
	}

	readers := startPods("snapshot read")
	standbys := startPods("Standing by")

	// A rollout's first new pod starts with this, beside the running ones.
	require.Equal(t, 2, strings.Count(string(manifest), "args: [mssql-cdc, check, /config/pipeline.yaml]"))
	require.Equal(t, 2, strings.Count(string(manifest), "maxUnavailable: 0"))
	pipeline, err := filepath.Abs("../../config/examples/kubernetes/pipeline.yaml")
	require.NoError(t, err)
	for tables, want := range map[string]int{shares[0][2]: 0, "[dbo.Odrini]": 1} {
		code, printed := command(t, []string{"CDC_SHARE=" + shares[0][1], "CDC_TABLES=" + tables, "MSSQL_DSN=" + s.ReaderURL(), "MSSQL_TIME_ZONE=" + s.Zone,
			"REDIS_URL=" + redis, "KAFKA_BROKERS=" + cluster.brokers()}, "check", pipeline)
		assert.Equal(t, want, code, printed)
	}

	insertEverywhere(1, `{"id":1}`)
	readers[0].Kill()
	insertEverywhere(2, `{"id":2}`)
	assert.Contains(t, standbys[0].Stdout.String(), "Taking over")
	assert.NotContains(t, standbys[1].Stdout.String(), "Taking over")
}
