package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

const tenantColumns = "id int PRIMARY KEY, tenant int, v varchar(20)"

func filteredBy(condition string) settings {
	return settings{"row_filters": settings{"dbo.t": condition}}
}

func tenantServer(t *testing.T, path harness.Path, columns string) *harness.Server {
	s := harness.Start(t, standin.Options{})
	s.Table(path, "t", columns)
	s.Capture()
	return s
}

func rowsOfTenant(s *harness.Server, tenant string) harness.Replica {
	rows := s.Rows("t")
	maps.DeleteFunc(rows, func(_ string, row harness.Row) bool { return row["tenant"] != tenant })
	return rows
}

func TestUpdateAcrossAFilterIsADeleteOrAnInsert(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := tenantServer(t, path, tenantColumns)
		pipeline := s.Pipeline(filteredBy("tenant = 7 -- ours"))
		pipeline.Drain()
		s.Commit("INSERT t VALUES (1, 7, 'a'), (2, 8, 'other'), (3, NULL, 'other'), (4, 7, 'd')")
		s.Commit("UPDATE t SET v = 'b' WHERE id = 1; UPDATE t SET v = 'other too' WHERE id = 2")
		s.Commit("UPDATE t SET tenant = 7, v = 'c' WHERE id = 3")
		s.Commit("UPDATE t SET tenant = 8, v = 'other' WHERE id = 1")
		s.Commit("DELETE t WHERE id < 3")
		s.Commit("UPDATE t SET tenant = NULL WHERE id = 4")

		code, printed := commandOn(t, pipeline, "status", "--json")
		require.Zero(t, code, printed)
		assert.Regexp(t, `"changes_waiting": ?6\b`, printed)

		code, printed = commandOn(t, pipeline, "changes", "--table", "dbo.t")
		require.Zero(t, code, printed)
		assert.Contains(t, printed, "delete")
		assert.NotContains(t, printed, "other")

		messages := pipeline.Drain()
		require.Equal(t, []string{"insert 1", "insert 4", "update 1", "insert 3", "delete 1", "delete 4"}, harness.Briefs(messages))
		assert.JSONEq(t, `{"id":3,"tenant":7,"v":"c"}`, string(messages[3].After))
		assert.JSONEq(t, `{"id":1,"tenant":7,"v":"b"}`, string(messages[4].Before))
		for _, format := range []string{"envelope", "row", "debezium"} {
			all := s.Pipeline(filteredBy("tenant = 7")).With(settings{"format": format, "mode": "all_with_old"}).Drain()
			assert.GreaterOrEqual(t, len(all), len(messages))
			assert.False(t, slices.ContainsFunc(all, func(m message) bool { return strings.Contains(m.Body, "other") }), format)
		}
	})
}

func TestOtherRowsStayOnTheServer(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		const size = 1 << 20
		harness.NeedStandIn(t, "values of any size")
		s := tenantServer(t, path, "id int PRIMARY KEY, tenant int, kept nvarchar(max), changed varchar(max), doc xml")
		large := fmt.Sprintf("REPLICATE(CAST('x' AS varchar(max)), %d)", size)
		s.Commit("INSERT t VALUES (1, 7, N'ours', NULL, '<a/>'), (2, 8, NULL, %[1]s, NULL), (3, 8, NULL, %[1]s, NULL)", large)
		s.Commit("UPDATE t SET tenant = 8, changed = %s WHERE id = 1", large)
		s.Commit("UPDATE t SET tenant = 7, changed = 'small' WHERE id = 2")
		url, received := thinLink(t, s, 1<<30)
		given := settings{"connection_string": url, "row_filters": settings{"dbo.t": "tenant = 7"}}

		messages := s.Pipeline(given).Drain()
		require.Equal(t, []string{"insert 1", "delete 1", "insert 2"}, harness.Briefs(messages))
		assert.JSONEq(t, string(messages[0].After), string(messages[1].Before), "the old row has the large values that did not change, and no others")
		assert.Equal(t, []string{"read 2", "snapshot_end"}, harness.Briefs(s.Pipeline(given).With(fromSnapshot).Drain()))
		assert.Less(t, received.Load(), int64(size))
	})
}

func TestLargeValuesOfAFilteredUpdateAreFoundWithoutSearchingItsTransaction(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		const rows = 2000
		s := tenantServer(t, path, "id int PRIMARY KEY, tenant int, body nvarchar(max)")
		require.NoError(t, s.BulkInsert(s.Database, "dbo.t", rows, rows, func(i int) []any { return []any{i, 7 + i%2, "kept"} }))
		s.Commit("UPDATE t SET tenant = 15 - tenant")
		before := s.LoginStats(harness.Reader).RowsExamined
		messages := s.Pipeline(filteredBy("tenant = 7")).Drain()
		assert.Len(t, messages, rows*3/2)
		assert.False(t, slices.ContainsFunc(messages, func(m message) bool { return !strings.Contains(m.Body, "kept") }))
		assert.Less(t, s.LoginStats(harness.Reader).RowsExamined-before, int64(50*rows))
	})
}

// randomTenantStatement breaks no constraint. Each value of v is new, so that no two rows are alike.
func randomTenantStatement(random *rand.Rand) string {
	id, tenant, v := random.IntN(20), 7+random.IntN(2), random.IntN(1e9)
	insert := fmt.Sprintf("IF NOT EXISTS (SELECT 1 FROM t WHERE id = %[1]d) INSERT t VALUES (%[1]d, %[2]d, '%[3]d', N'long %[3]d')", id, tenant, v)
	statements := []string{
		insert, insert, insert,
		fmt.Sprintf("UPDATE t SET v = '%d' WHERE id = %d", v, id),
		fmt.Sprintf("UPDATE t SET tenant = 15 - tenant WHERE id BETWEEN %d AND %d", id, id+5),
		fmt.Sprintf("UPDATE t SET tenant = %d, body = NULL WHERE id = %d", tenant, id),
		fmt.Sprintf("DELETE t WHERE id = %d", id),
		fmt.Sprintf("UPDATE t SET id = id + 1 WHERE id >= %d", id),
		fmt.Sprintf("UPDATE t SET id = id - 1, tenant = 15 - tenant WHERE id <= %d", id),
	}
	return statements[random.IntN(len(statements))]
}

func commitRandomTenantChanges(s *harness.Server, random *rand.Rand, transactions int) {
	for range transactions {
		statements := make([]string, 1+random.IntN(6))
		for i := range statements {
			statements[i] = randomTenantStatement(random)
		}
		s.Commit(strings.Join(statements, "; "))
	}
}

func TestFilteredCopyEndsEqualUnderKeyShiftsAndCrashes(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		harness.OnEachSeqvalShape(t, func(t *testing.T, options standin.Options) {
			random := rand.New(rand.NewPCG(uint64(options.KeyUpdateSeqvals), uint64(len(path))))
			s := harness.Start(t, options)
			s.Table(path, "t", tenantColumns+", body nvarchar(max)")
			pipeline := s.Pipeline(filteredBy("tenant = 7")).With(batchesOf(1))
			var messages []message
			for range 4 {
				commitRandomTenantChanges(s, random, 25)
				messages = append(messages, takeBatches(t, pipeline, 3+random.IntN(10))...)
			}
			messages = append(messages, pipeline.With(batchesOf(100)).Drain()...)
			assert.Equal(t, rowsOfTenant(s, "7"), harness.Replica{}.Apply(messages...))
			assert.Equal(t, harness.Briefs(s.Pipeline(filteredBy("tenant = 7")).Drain()), harness.Briefs(withoutRepeats(messages)))
		})
	})
}

func TestFilteredTableWithoutAKeyEndsEqual(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		random := rand.New(rand.NewPCG(1, 0))
		s := tenantServer(t, path, "id int, tenant int, v varchar(20), body nvarchar(max)")
		commitRandomTenantChanges(s, random, 20)
		s.Exec("UPDATE t SET tenant = 15 - tenant WHERE id < 10") // the pass sees it before capture does
		pipeline := s.Pipeline(filteredBy("tenant = 7")).With(fromSnapshot)
		messages := pipeline.Drain()
		s.Capture()
		messages = append(messages, pipeline.Drain()...)
		s.AdvanceClock(time.Second)
		commitRandomTenantChanges(s, random, 20)

		held := harness.Replica{}
		for text, copies := range countRows(append(messages, pipeline.Drain()...)) {
			row := harness.ParseRow(json.RawMessage(text))
			assert.Equal(t, 1, copies)
			assert.NotContains(t, held, `dbo.t{"id":`+row["id"]+"}")
			held[`dbo.t{"id":`+row["id"]+"}"] = row
		}
		assert.Equal(t, rowsOfTenant(s, "7"), held)
	})
}

// A page of large rows holds two or three, so pages end at every kind of row.
func TestFilterHoldsAcrossThePagesOfATransaction(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		harness.NeedStandIn(t, "bulk insert of large values")
		s := tenantServer(t, path, "id int PRIMARY KEY, tenant int, body varchar(max)")
		body, tenants := strings.Repeat("x", 3<<19), []int{7, 7, 8, 9, 9, 7, 9, 8, 7}
		require.NoError(t, s.BulkInsert(s.Database, "dbo.t", len(tenants), 1, func(i int) []any { return []any{i, tenants[i], body} }))
		s.Commit("UPDATE t SET tenant = tenant + 1")
		briefs := harness.Briefs(s.Pipeline(filteredBy("tenant IN (7, 10) OR id = 2")).Drain())
		assert.Equal(t, []string{"insert 0", "insert 1", "insert 2", "insert 5", "insert 8"}, briefs[:5])
		assert.ElementsMatch(t, []string{"delete 0", "delete 1", "update 2", "insert 3", "insert 4", "delete 5", "insert 6", "delete 8"}, briefs[5:])
	})
}

func TestRowThatEntersAndLeavesAFilterInOneTransactionNeedsNoIndex(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := tenantServer(t, path, "id int, tenant int")
		s.Commit("INSERT t VALUES (1, 8)")
		s.Commit("UPDATE t SET tenant = 7; INSERT t VALUES (2, 7); UPDATE t SET tenant = 8 WHERE id = 1; UPDATE t SET tenant = 8 WHERE id = 2")
		messages := s.Pipeline(filteredBy("tenant = 7")).With(keyedBy("id")).Drain()
		assert.Equal(t, []string{"insert 1", "insert 2", "delete 1", "delete 2"}, harness.Briefs(messages))
	})
}

func TestChangedFilterReloadsTheTable(t *testing.T) {
	t.Parallel()
	s := tenantServer(t, harness.ChangeTable, tenantColumns)
	require.NoError(t, s.BulkInsert(s.Database, "dbo.t", 60, 60, func(i int) []any { return []any{i, 7 + i%2, "a"} }))
	s.Capture()
	pipeline := s.Pipeline(inChunksOfTen)
	messages := pipeline.Drain()
	for _, tenant := range []string{"7", "8"} {
		messages = append(messages, pipeline.With(filteredBy("tenant = "+tenant)).Drain()...)
		assert.Equal(t, rowsOfTenant(s, tenant), harness.Replica{}.Apply(messages...), "the snapshot sweeps the other rows")
	}
	same := pipeline.With(filteredBy("tenant=8 /* as before */"))
	assert.Empty(t, same.Drain())
	assert.NotContains(t, stored(t, pipeline), "tenant")

	reloadOn(t, same, "--table", "dbo.t", "--where", "id < 4 OR id = 58")
	assert.Equal(t, []string{"read 1", "read 3"}, harness.Briefs(same.Drain()))
	assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(append(messages, pipeline.Drain()...)...))

	run := pipeline.With(filteredBy("tenant = 7")).With(settings{"start_from": "earliest", "stop_at": "latest"}).Start(nil)
	assert.Empty(t, run.Finish())
	assert.Regexp(t, "has been given a row filter. To bring a copy up to date", run.Log())
}

func TestVerifyAndRepairKeepToTheFilter(t *testing.T) {
	t.Parallel()
	db := servers.NewPostgres(t).Database(t)
	s := watchedServer(t)
	s.Table(harness.ChangeTable, "t", tenantColumns)
	s.Commit("INSERT t VALUES (1, 7, 'a'), (2, 8, 'b'), (3, 8, 'c'), (4, 7, 'd')")
	c := newCopied(t, s.Pipeline(filteredBy("tenant = 7")), toPostgres(db, ""))
	c.drain()
	c.start()
	c.expect(0, nil)

	db.Exec("UPDATE dbo.t SET id = 2 WHERE id = 1")
	c.expectMended([]string{`dbo.t missing {"id":1}`, `dbo.t extra {"id":2}`})
	assert.Equal(t, rowsOfTenant(s, "7"), postgresRows(db, "t"))
}

func TestFilterMayUseAColumnThatIsNotSent(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := tenantServer(t, path, tenantColumns)
		s.Commit("INSERT t VALUES (1, 7, 'a'), (2, 8, 'b')")
		pipeline := s.Pipeline(settings{"row_filters": settings{"dbo.*": "[Tenant] = 7"}, "exclude_columns": []string{"dbo.t.tenant"}, "start_from": "snapshot"})
		assert.Equal(t, `{"id":1,"v":"a"}`, string(pipeline.Drain()[0].After))
		s.Commit("UPDATE t SET tenant = 15 - tenant")
		assert.ElementsMatch(t, []string{"delete 1", "insert 2"}, harness.Briefs(pipeline.Drain()))

		run := pipeline.Start(nil)
		run.AwaitStart()
		s.Exec("ALTER TABLE t DROP COLUMN tenant")
		s.Commit("DELETE t")
		assert.Contains(t, run.Stopped(), "the table has no column Tenant")
	})
}

func TestRenameDoesNotLiftAFilter(t *testing.T) {
	t.Parallel()
	s := tenantServer(t, harness.Function, tenantColumns)
	pipeline := s.Pipeline(filteredBy("tenant = 7")).With(fromSnapshot)
	pipeline.Drain()
	s.Exec("EXEC sp_rename 'dbo.t', 'archive'")
	s.Exec("CREATE TABLE t (%s); GRANT SELECT ON t TO %s", tenantColumns, harness.Reader)
	s.Enable(harness.Function, "t", "fresh")
	s.Commit("INSERT archive VALUES (1, 8, 'a')")
	requireFault(t, pipeline, "no entry matches its new name dbo.archive")
}

func TestFilterThatCannotBeExactIsRefused(t *testing.T) {
	t.Parallel()
	s := tenantServer(t, harness.Function, tenantColumns+", body nvarchar(max), twice AS id * 2")
	s.Exec("ALTER TABLE t ADD later int")
	s.Commit("INSERT t (id, v) VALUES (1, 'Hunter2')")
	for cause, given := range map[string]settings{
		"net changes have no old rows":     {"row_filters": settings{"dbo.t": "tenant = 7"}, "mode": "net"},
		"matches none of the tables":       {"row_filters": settings{"dbo.tt": "tenant = 7"}},
		"with different conditions":        {"row_filters": settings{"dbo.*": "tenant = 7", "*.t": "tenant = 8"}},
		"closes nothing":                   filteredBy("tenant = 7) OR (1 = 1"),
		"calls GETDATE":                    filteredBy("id < YEAR(GETDATE())"),
		"has a subquery":                   filteredBy("tenant IN (SELECT 7)"),
		"lacks the large column body":      filteredBy("body LIKE 'a%'"),
		"the computed column twice":        filteredBy("twice = 2"),
		"dbo_t lacks the column later":     filteredBy("later = 1"),
		"the server refuses the condition": filteredBy("tenant"),
		"fails on one of the rows":         filteredBy("v = 7"),
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			process := s.Pipeline(given).Spawn(toStdout)
			require.Equal(t, 1, process.Wait())
			assert.Contains(t, process.LastLine(), cause)
			assert.Empty(t, process.Stdout.String())
			assert.NotContains(t, process.Stderr.String(), "Hunter2")
		})
	}
}
