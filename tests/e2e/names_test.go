package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

func TestInstanceIsFoundByEitherName(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path, "other")
		s.Exec("CREATE TABLE dbo.t (" + idAndValue + "); GRANT SELECT ON dbo.t TO reader")
		s.Enable(path, "t", "audit7")
		s.Commit("INSERT t VALUES (1, 'a'); INSERT other VALUES (2, 'b')")

		for _, names := range [][]string{{"audit7"}, {"dbo.t"}, {" [DBO] . [T] "}, {"AUDIT7", `"dbo"."t"`}} {
			messages := s.Pipeline(settings{"capture_instances": names}).Drain()
			require.Equal(t, inserts(1, 1), harness.Briefs(messages), names)
			assert.Equal(t, "dbo.t", messages[0].Table)
			assert.Equal(t, "audit7", messages[0].Meta["capture_instance"])
		}
	})
}

func TestOddNamesStayNames(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		const table, key = `o'dd]; DROP TABLE t --"è.$%s`, `k], [x "y"'`
		s := serverWith(t, path, "t")
		s.Table(path, table, harness.Quote(key)+" int PRIMARY KEY, [select] varchar(5)")
		s.Commit("INSERT %[1]s VALUES (1, 'a'), (2, 'b'); UPDATE %[1]s SET %[2]s = %[2]s + 1", harness.Quote(table), harness.Quote(key))

		messages := s.Pipeline(settings{"capture_instances": []string{"dbo." + harness.Quote(table), "dbo.t"}}).Drain()
		require.Len(t, messages, 6)
		assert.Equal(t, "dbo."+table, messages[0].Table)
		assert.Equal(t, harness.Row{key: "1"}, harness.ParseRow(messages[0].Key))
	})
}

func TestWildcardsAndExclude(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "order_1", "order_2", "order_tmp", "orderX", "other")
	for id, table := range []string{"order_1", "order_2", "order_tmp", "orderX", "other"} {
		s.InsertRange(table, id+1, 1, 1)
	}
	run := s.Pipeline(settings{"capture_instances": []string{"dbo.order_*"}, "exclude": []string{"*_TMP", "dbo.ordr_2"}}).Start(nil)
	run.Await(2)
	awaitPolls(t, s)
	assert.Equal(t, inserts(1, 2), harness.Briefs(run.Stop()))
	assert.Contains(t, run.Log(), `ordr_2\" matches no capture instance (nearest: dbo_order_2`)
}
