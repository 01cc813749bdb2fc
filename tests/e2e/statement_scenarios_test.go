package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

// statementScenarios drive the product through everything that sends a request of its own.
// Most use the same table, so that a request is recorded once.
var statementScenarios = map[string]func(*testing.T, *requestLog){
	"change_table":       func(t *testing.T, sent *requestLog) { streamInEveryMode(t, sent, harness.ChangeTable) },
	"function":           func(t *testing.T, sent *requestLog) { streamInEveryMode(t, sent, harness.Function) },
	"without_command_id": resumeAtRowsWithoutCommandIDs,
	"text_key":           streamATextKey,
	"every_type":         streamEveryType,
	"large_transaction":  streamALargeTransaction,
	"live":               streamLive,
	"snapshots":          takeEveryKindOfSnapshot,
	"row_filters":        filterRows,
	"manage_instances":   manageInstances,
	"commands":           runEveryCommand,
	"databases":          listDatabases,
	"shared_connections": shareConnections,
	"verify":             verifyACopy,
}

// withOrders has dbo.orders, with 25 inserts in one transaction and then a shift of every key.
func withOrders(t *testing.T, sent *requestLog, path harness.Path) *harness.Server {
	s := sent.start(t)
	s.Table(path, "orders", idAndValue)
	s.InsertRange("orders", 1, 25, 25)
	s.Commit("UPDATE orders SET id = id + 1")
	return s
}

func streamInEveryMode(t *testing.T, sent *requestLog, path harness.Path) {
	s := withOrders(t, sent, path)
	for _, mode := range []string{"all", "all_with_old", "net", "net_with_mask", "net_with_merge"} {
		// Stopping inside a transaction makes the next run resume there, or read a net window with extra deletes.
		pipeline := s.Pipeline(batchesOf(10))
		takeBatches(t, pipeline, 1)
		require.NotEmpty(t, pipeline.With(settings{"mode": mode}).Drain())
		require.NotEmpty(t, s.Pipeline(settings{"mode": mode}).Drain())
	}
	s.SetClock(time.Date(2100, 1, 1, 12, 0, 0, 0, time.UTC))
	s.Commit("DELETE orders")
	require.NotEmpty(t, s.Pipeline(settings{"start_from": "2100-01-01T11:00:00Z"}).Drain())
}

func resumeAtRowsWithoutCommandIDs(t *testing.T, sent *requestLog) {
	s := sent.start(t)
	s.Table(harness.ChangeTable, "orders", idAndValue)
	s.InsertRange("orders", 1, 25, 25)
	require.NoError(t, s.ClearCommandIDs(s.Database, "dbo_orders"))
	pipeline := s.Pipeline(batchesOf(10))
	takeBatches(t, pipeline, 1)
	require.NotEmpty(t, pipeline.Drain())
}

func streamATextKey(t *testing.T, sent *requestLog) {
	s := sent.start(t)
	s.Table(harness.Function, "customers", "code varchar(8) PRIMARY KEY, v int")
	s.Commit("INSERT customers VALUES ('a', 1)")
	require.NotEmpty(t, s.Pipeline(settings{"mode": "net"}).Drain())
}

func streamEveryType(t *testing.T, sent *requestLog) {
	s := sent.start(t)
	s.Table(harness.ChangeTable, "types", "id int PRIMARY KEY, amount decimal(9,2), at datetimeoffset, guid uniqueidentifier, "+
		"code varchar(9), greek varchar(9) COLLATE Greek_CI_AS, utf8 varchar(max) COLLATE Latin1_General_100_CI_AS_SC_UTF8, "+
		"body nvarchar(max), bytes varbinary(max), legacy text, doc xml, j json, v vector(2), variant sql_variant, path hierarchyid, place geography")
	s.Commit("INSERT types (id) VALUES (1)")
	require.NotEmpty(t, s.Pipeline(nil).Drain())
	require.NotEmpty(t, s.Pipeline(fromSnapshot).Drain())
}

// streamALargeTransaction has one that is too large to hold, so it is checked while its rows still arrive.
func streamALargeTransaction(t *testing.T, sent *requestLog) {
	s := sent.start(t)
	s.Table(harness.Function, "documents", "id int PRIMARY KEY, body varchar(max)")
	body := strings.Repeat("x", 8<<10)
	require.NoError(t, s.BulkInsert(s.Database, "dbo.documents", 4500, 4500, func(i int) []any { return []any{i, body} }))
	require.Len(t, s.Pipeline(nil).Drain(), 4500)
}

func streamLive(t *testing.T, sent *requestLog) {
	s := sent.startKeeping(t, func(text string) bool {
		return statementTopic(text) != "check-altered" || strings.Contains(text, "dbo_orders")
	})
	s.Table(harness.ChangeTable, "orders", idAndValue)
	s.Table(harness.Function, "customers", "code varchar(8) PRIMARY KEY, v int")
	s.Capture()
	run := s.Pipeline(nil).Start(nil)
	run.AwaitStart()
	s.Commit("INSERT orders VALUES (1, 'a'); INSERT customers VALUES ('a', 1)")
	run.Await(2)
	for _, topic := range []string{"lock-confirm", "poll-changed-tables", "poll-min-lsns"} {
		sent.await(t, topic)
	}
	s.Exec("ALTER TABLE orders ALTER COLUMN v varchar(20)")
	s.Capture()
	sent.await(t, "check-altered")
	run.Stop()
}

func takeEveryKindOfSnapshot(t *testing.T, sent *requestLog) {
	s := withOrders(t, sent, harness.ChangeTable)
	s.Table(harness.ChangeTable, "lines", "region varchar(8), id int, PRIMARY KEY (region, id)")
	s.Table(harness.ChangeTable, "log", "id int, v varchar(20)")
	s.Table(harness.ChangeTable, "codes", "id int NOT NULL UNIQUE, v varchar(20)")
	s.Exec("CREATE PARTITION FUNCTION by_day (int) AS RANGE RIGHT FOR VALUES (1); CREATE PARTITION SCHEME days AS PARTITION by_day ALL TO ([PRIMARY])")
	s.Exec("CREATE TABLE dbo.events (id int, day int, PRIMARY KEY (id, day)) ON days (day); GRANT SELECT ON dbo.events TO reader")
	s.Enable(harness.ChangeTable, "events", "dbo_events")
	s.Commit("INSERT lines SELECT 'north', id FROM orders; INSERT lines VALUES ('south', 1); " +
		"INSERT log VALUES (1, 'a'); INSERT codes VALUES (1, 'a'); INSERT events SELECT id, id % 2 FROM orders")
	for _, table := range []string{"orders", "lines", "log", "codes", "events"} {
		require.NotEmpty(t, s.Pipeline(inChunksOfTen).With(settings{"capture_instances": []string{"dbo." + table}}).Drain())
	}
}

func runEveryCommand(t *testing.T, sent *requestLog) {
	for _, path := range []harness.Path{harness.ChangeTable, harness.Function} {
		s := withOrders(t, sent, path)
		pipeline := s.Pipeline(batchesOf(10))
		takeBatches(t, pipeline, 1)
		s.Exec("ALTER TABLE orders ADD note int")
		s.Capture()
		for _, args := range [][]string{{"check"}, {"status"}, {"reset", "--yes", "--to", "earliest"}, {"reset", "--yes", "--to", "snapshot"}, {"check"}} {
			code, printed := commandOn(t, pipeline, args...)
			require.Zero(t, code, printed)
		}
		code, printed := command(t, nil, "init", s.ReaderURL())
		require.Zero(t, code, printed)
		s.Exec("ALTER ROLE db_owner ADD MEMBER reader")
		code, printed = commandOn(t, pipeline, "setup")
		require.Zero(t, code, printed)
	}
}

// listDatabases leaves out a run, whose shared requests differ each time with the checkpoints' ids.
func listDatabases(t *testing.T, sent *requestLog) {
	s := withOrders(t, sent, harness.ChangeTable)
	code, printed := commandOn(t, s.Pipeline(settings{"databases": []string{s.Database}}), "status")
	require.Zero(t, code, printed)
}

// shareConnections records only what `databases` adds. With more databases, such a request has a line for each.
func shareConnections(t *testing.T, sent *requestLog) {
	s := sent.startKeeping(t, func(text string) bool { return strings.HasPrefix(statementTopic(text), "shared-") })
	addTenant(s, "tenant_a", 1)
	run := s.Pipeline(allTenants).Start(nil)
	run.Await(1)
	for _, topic := range []string{"shared-use", "shared-lock-take", "shared-lock-confirm", "shared-poll"} {
		sent.await(t, topic)
	}
	run.Stop()
}

func verifyACopy(t *testing.T, sent *requestLog) {
	s := withOrders(t, sent, harness.ChangeTable)
	c := newCopied(t, s.Pipeline(nil), toPostgres(servers.NewPostgres(t).Database(t), ""))
	c.drain()
	c.expect(0, nil)
}

func filterRows(t *testing.T, sent *requestLog) {
	for _, path := range []harness.Path{harness.ChangeTable, harness.Function} {
		s := sent.start(t)
		s.Table(path, "tenants", "id int PRIMARY KEY, tenant int, body nvarchar(max)")
		s.Capture()
		pipeline := s.Pipeline(settings{"row_filters": settings{"dbo.tenants": "tenant = 7"}})
		pipeline.Drain()
		s.Commit("INSERT tenants VALUES (1, 7, N'a'), (2, 7, N'b'); DELETE tenants WHERE id = 2")
		code, printed := commandOn(t, pipeline, "status")
		require.Zero(t, code, printed)
		require.NotEmpty(t, pipeline.Drain())
		require.NotEmpty(t, s.Pipeline(pipeline.Settings).With(fromSnapshot).Drain())
	}
}

func manageInstances(t *testing.T, sent *requestLog) {
	s := sent.start(t)
	s.Exec("CREATE PARTITION FUNCTION by_id (int) AS RANGE RIGHT FOR VALUES (1); CREATE PARTITION SCHEME ids AS PARTITION by_id ALL TO ([PRIMARY])")
	s.Exec("CREATE TABLE dbo.managed (id int PRIMARY KEY) ON ids (id); " + makeOwner)
	s.Enable(harness.Function, "managed", "dbo_managed")
	s.Exec("ALTER TABLE managed ADD note int")
	drainSeveralTimes(s, s.Pipeline(managed), 3)
	require.Equal(t, []string{"dbo_managed_2"}, instancesOf(t, s, "managed"))
}
