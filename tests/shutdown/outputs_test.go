package shutdown

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/kafka"
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/postgres"
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/redis"
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/s3"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

const fileCache = ""

// into starts a snapshot and its stream into an output.
func (s source) into(output, cache string) *stream {
	config := s.Pipeline(settings{"start_from": "snapshot"}).YAML()
	if cache != fileCache {
		config, _, _ = strings.Cut(config, "cache_resources:")
		config += "cache_resources: [{label: state, " + cache + "}]\n"
	}
	return start(s.t, config+"output: {"+output+"}")
}

func (s *stream) stopOnce(what string, holds func() bool) {
	s.t.Helper()
	harness.Eventually(s.t, what, holds)
	require.NoError(s.t, s.StopWithin(harness.Patience))
}

func TestPostgresOutputAndCache(t *testing.T) {
	server := servers.NewPostgres(t)
	into := func(s source, db servers.Database) *stream {
		return s.into(fmt.Sprintf("cdc_postgres: {dsn: %q}", db.DSN), fmt.Sprintf("postgres: {dsn: %q}", db.DSN))
	}
	sessions := func(db servers.Database, condition string) int {
		return len(db.Rows("SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'mssql_cdc' AND " + condition))
	}
	requireNothingLeft := func(s source, db servers.Database) {
		s.requireNothingLeft()
		require.Eventually(s.t, func() bool { return sessions(db, "true") == 0 }, settleTime, 5*time.Millisecond, "connections to Postgres are left")
	}

	t.Run("graceful", func(t *testing.T) {
		db, s := server.Database(t), newSource(t)
		into(s, db).stopOnce("the replica", func() bool { return db.Rows("SELECT to_regclass('dbo.t')")[0] != "NULL" && sessions(db, "true") > 0 })
		requireNothingLeft(s, db)
	})
	t.Run("forced while a write waits for a lock", func(t *testing.T) {
		db := server.Database(t)
		db.Exec("CREATE SCHEMA dbo; CREATE TABLE dbo.t (id int PRIMARY KEY, v text)")
		holder, err := pgx.Connect(t.Context(), db.DSN)
		require.NoError(t, err)
		defer holder.Close(t.Context())
		_, err = holder.Exec(t.Context(), "BEGIN; LOCK dbo.t")
		require.NoError(t, err)

		s := newSource(t)
		run := into(s, db)
		harness.Eventually(t, "the write to wait", func() bool { return sessions(db, "wait_event_type = 'Lock'") > 0 })
		run.force()
		requireNothingLeft(s, db)
	})
}

func TestRedisCache(t *testing.T) {
	url := servers.NewRedis(t)
	options, err := redis.ParseURL(url)
	require.NoError(t, err)
	observer := redis.NewClient(options)
	defer observer.Close()
	clients := func() int {
		list, err := observer.ClientList(t.Context()).Result()
		require.NoError(t, err)
		return strings.Count(list, "\n") - 1
	}

	s := newSource(t)
	run := s.into("drop: {}", fmt.Sprintf("redis: {url: %q}", url))
	run.awaitLog("snapshot read")
	run.stopOnce("a connection", func() bool { return clients() > 0 })
	s.requireNothingLeft()
	require.Eventually(t, func() bool { return clients() == 0 }, settleTime, 5*time.Millisecond, "connections to Redis are left")
}

func TestKafkaOutput(t *testing.T) {
	const rows, notices = "sqlserver.shop.dbo.t", "sqlserver.shop.notices"
	startCluster := func(t *testing.T) (*kfake.Cluster, string) {
		cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, rows, notices))
		require.NoError(t, err)
		t.Cleanup(cluster.Close)
		return cluster, fmt.Sprintf("cdc_kafka: {brokers: [%q]}", cluster.ListenAddrs()[0])
	}

	t.Run("graceful", func(t *testing.T) {
		cluster, output := startCluster(t)
		s := newSource(t)
		s.into(output, fileCache).stopOnce("the snapshot's end", func() bool { return cluster.PartitionInfos(notices)[0].HighWatermark > 0 })
		s.requireNothingLeft()
	})
	t.Run("forced while the broker is silent", func(t *testing.T) {
		cluster, output := startCluster(t)
		s, silence := newSource(t), newGate(t)
		cluster.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
			cluster.KeepControl()
			silence.reach()
			return nil, nil, true
		})
		run := s.into(output, fileCache)
		silence.awaitArrival()
		run.force()
		s.requireNothingLeft()
	})
}

func TestS3Output(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_PROFILE", "")
	output := func(endpoint, format string) string {
		return fmt.Sprintf("cdc_s3: {bucket: %s, endpoint: %q, %s, credentials: {id: %s, secret: %s}}",
			objectstore.Bucket, endpoint, format, objectstore.AccessKey, objectstore.SecretKey)
	}

	for _, format := range []string{"format: parquet", "compression: zstd"} {
		t.Run("graceful, "+format, func(t *testing.T) {
			store := objectstore.Start(t)
			require.Empty(t, store.Keys())
			s := newSource(t)
			s.into(output(store.Endpoint, format), fileCache).stopOnce("an object", func() bool { return len(store.DataKeys()) > 0 })
			s.requireNothingLeft()
		})
	}
	t.Run("forced while the store is silent", func(t *testing.T) {
		silence := newGate(t)
		store := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
			_, _ = io.Copy(io.Discard, request.Body) // only then does the server notice a hang-up
			silence.reach()
			<-request.Context().Done()
		}))
		defer store.Close()
		defer store.CloseClientConnections()
		s := newSource(t)
		run := s.into(output(store.URL, "format: jsonl"), fileCache)
		silence.awaitArrival()
		run.force()
		s.requireNothingLeft()
	})
}
