package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/icebergtest"
)

// sourceRows returns the JSON of each row of a table that has only integers and text, sorted.
func sourceRows(t *testing.T, s *harness.Server, table string) (texts []string) {
	rows, err := s.Admin.Query("SELECT * FROM dbo." + table)
	require.NoError(t, err)
	defer rows.Close()
	names, err := rows.Columns()
	require.NoError(t, err)
	for rows.Next() {
		row, values := map[string]any{}, make([]any, len(names))
		for i, name := range names {
			values[i] = new(any)
			row[name] = values[i]
		}
		require.NoError(t, rows.Scan(values...))
		text, err := json.Marshal(row)
		require.NoError(t, err)
		texts = append(texts, string(text))
	}
	require.NoError(t, rows.Err())
	slices.Sort(texts)
	return texts
}

// lakeRows is sourceRows for a copy.
func lakeRows(t *testing.T, rows []icebergtest.Row) (texts []string) {
	for _, row := range rows {
		delete(row, "_cdc_position")
		text, err := json.Marshal(row)
		require.NoError(t, err)
		texts = append(texts, string(text))
	}
	slices.Sort(texts)
	return texts
}

var workloadTables = []string{"a", "b", "log", "big"}

// icebergWorkload changes keys and columns beside a pipeline that is killed, replaced, robbed of its index and of its checkpoint, and
// whose tables someone else compacts. It ends with everything delivered. The fields are those that reach the catalog and the storage.
func icebergWorkload(t *testing.T, catalog *icebergtest.Client, fields string, compact func()) *harness.Server {
	s, random := watchedServer(t), rand.New(rand.NewPCG(1, 2))
	s.Table(harness.Function, "a", idAndValue+", body nvarchar(max)")
	s.Table(harness.Function, "b", "id varchar(5) PRIMARY KEY, v int")
	s.Table(harness.Function, "log", "kind int, n int")
	s.Table(harness.Function, "big", idAndValue)
	// An index is saved only from this size on.
	s.InsertRange("big", 1, 11_000, 1000)
	churn := func(times int) {
		for range times {
			s.Exec(randomTransaction(random))
			s.Commit(fmt.Sprintf("INSERT log (kind, n) VALUES (%[1]d, 0), (%[1]d, 0); UPDATE log SET n = n + 1 WHERE kind = %d; DELETE log WHERE kind = %d; "+
				"UPDATE big SET v = 'x%[1]d' WHERE id = %[4]d", random.IntN(5), random.IntN(5), random.IntN(9), 1+random.IntN(11_000)))
		}
	}
	churn(10)

	indexes := t.TempDir()
	pipeline := s.Pipeline(settings{"on_gap": "snapshot", "batch": settings{"wait": "0s"}})
	c := newCopied(t, pipeline, fmt.Sprintf("output: {cdc_iceberg: {%s, max_snapshots: 3, index_directory: %q}}", fields, indexes))
	// advance goes on until the log table has had some more commits, so that a kill falls among commits.
	advance := func(commits int64) {
		serial := func() int64 { return catalog.Table(s.Database, "dbo_log").Receipt().Get("serial").Int() }
		first := serial()
		harness.Eventually(t, "commits", func() bool {
			churn(1)
			return serial() >= first+commits
		})
	}
	for range 2 {
		process := c.start()
		advance(4)
		process.Kill()
	}

	leader := c.start()
	advance(9)
	standby := harness.Connect(t, nil, "run", c.config)
	saved, err := filepath.Glob(filepath.Join(indexes, "*", "*.db"))
	require.NoError(t, err)
	require.NotEmpty(t, saved)
	require.NoError(t, os.RemoveAll(indexes))
	s.Exec("ALTER TABLE b ALTER COLUMN v bigint; ALTER TABLE log ADD note varchar(10)")
	s.Enable(harness.Function, "log", "log_v2")
	s.Commit("INSERT b VALUES ('wide', 5000000000); INSERT log VALUES (1, 0, 'new'), (7, 0, 'kept')")
	advance(3)
	leader.Kill()
	advance(3)
	standby.Kill()
	assert.Contains(t, leader.Stdout.String()+leader.Stderr.String(), "the key index is lost")

	// The cache is lost, and with it some changes. A new checkpoint takes the tables over.
	require.NoError(t, os.RemoveAll(pipeline.StateDir))
	require.NoError(t, os.Mkdir(pipeline.StateDir, 0o700))
	churn(5)
	s.Commit("DELETE big WHERE id % 100 = 0")
	c.drain()

	compact()
	s.Exec("ALTER TABLE log ALTER COLUMN note varchar(20); ALTER TABLE b ALTER COLUMN v varchar(20)")
	process := c.start()
	advance(3)
	s.Commit("INSERT b VALUES ('text', 'words')")
	c.expect(0, nil)
	process.Kill()
	churn(3)
	c.drain()
	return s
}

func TestIcebergEndsEqualToTheSource(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "a database named shop")
	catalog := icebergtest.Start(t)
	s := icebergWorkload(t, catalog, fmt.Sprintf("catalog: {uri: %q}", catalog.URI), func() {
		for _, table := range workloadTables {
			catalog.Table("shop", "dbo_"+table).Compact()
		}
	})
	for _, table := range workloadTables {
		assert.Equal(t, sourceRows(t, s, table), lakeRows(t, catalog.Table("shop", "dbo_"+table).Rows()), table)
	}
}

func TestIcebergThatWentBackIsBroughtUpToDate(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "a database named shop")
	s, catalog := serverWith(t, harness.Function, "a"), icebergtest.Start(t)
	stored := catalog.Table("shop", "dbo_a")
	c := newCopied(t, s.Pipeline(settings{"on_gap": "snapshot"}), fmt.Sprintf("output: {cdc_iceberg: {catalog: {uri: %q}, index_directory: %q}}", catalog.URI, t.TempDir()))
	check := func() { require.Zero(t, harness.Connect(t, nil, "mssql-cdc", "check", c.config).Wait()) }
	s.Commit("INSERT a VALUES (1, 'a'), (2, 'a')")
	check()
	c.drain()
	s.Commit("UPDATE a SET v = 'b' WHERE id = 1")
	c.drain()
	early := stored.Head()
	s.Commit("DELETE a WHERE id = 2; INSERT a VALUES (3, 'c')")
	c.drain()
	check()
	for _, lose := range []func(){func() { stored.RollBack(early) }, stored.Truncate, stored.Drop} {
		lose()
		c.drain()
		assert.Equal(t, sourceRows(t, s, "a"), lakeRows(t, stored.Rows()))
	}
}

func TestIcebergIsVerifiedAndRepaired(t *testing.T) {
	t.Parallel()
	s, catalog := watchedServer(t), icebergtest.Start(t)
	s.Table(harness.Function, "a", "id int, at datetime2(3), v decimal(9,2), g uniqueidentifier, f real, PRIMARY KEY (id, at)")
	s.Table(harness.Function, "log", "n int, at datetime")
	const at = "'2027-01-02T09:15:00.100'"
	s.Commit(strings.ReplaceAll("INSERT a VALUES (1, @, 1.1, NEWID(), 0.1), (2, @, NULL, NULL, NULL); INSERT log VALUES (1, @), (1, @), (2, @)", "@", at))
	pipeline := s.Pipeline(settings{"batch": settings{"wait": "0s"}})
	output := fmt.Sprintf("output: {cdc_iceberg: {catalog: {uri: %q}, index_directory: %q}}\n", catalog.URI, t.TempDir())
	c := newCopied(t, pipeline, output)
	c.drain()
	c.expect(0, nil)

	s.Commit(strings.ReplaceAll("UPDATE a SET v = 2 WHERE id = 1; DELETE a WHERE id = 2; INSERT a (id, at) VALUES (3, @); DELETE log WHERE n = 2", "@", at))
	newCopied(t, pipeline, output+"pipeline: {processors: [{mapping: 'root = deleted()'}]}").drain()
	c.start()
	const rest = `,"at":"2027-01-02T09:15:00.100"}`
	differences := []string{`dbo.a different {"id":1` + rest + " v", `dbo.a extra {"id":2` + rest, `dbo.a missing {"id":3` + rest, "dbo.log extra "}
	c.expect(3, differences)
	c.expectMended(differences)
}

func TestIcebergExample(t *testing.T) {
	t.Parallel()
	s, catalog := shopServer(t), icebergtest.Start(t)
	require.Zero(t, s.Example("iceberg.yaml", "ICEBERG_CATALOG="+catalog.URI, "XDG_CACHE_HOME="+t.TempDir()).Wait())
	assert.Equal(t, []string{`{"ID":1,"Nome":"Espresso","Prezzo":"1.10"}`, `{"ID":3,"Nome":"Latte","Prezzo":"3.10"}`},
		lakeRows(t, catalog.Table(strings.ToLower(s.Database), "dbo_prodotti").Rows()))
}
