package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

func TestMergedDatabasesEachMendTheirOwnRows(t *testing.T) {
	t.Parallel()
	s, db := serverWith(t, harness.ChangeTable), servers.NewPostgres(t).Database(t)
	tenants := []*harness.Server{addTenant(s, "tenant_a", 3), addTenant(s, "tenant_b", 2)}
	for _, tenant := range tenants {
		tenant.Table(harness.ChangeTable, "heap", keylessColumns)
		tenant.Commit("INSERT heap VALUES (1, 'a'), (1, 'a'), (2, 'a')")
	}
	pipeline := s.Pipeline(allTenants).With(snapshotOnce).With(settings{"on_gap": "snapshot"})
	drain := func(when string) {
		require.Equal(t, 0, pipeline.Spawn(toPostgres(db, "merge_databases: true")).Wait(), when)
		for _, tenant := range tenants {
			for _, table := range []string{"t", "heap"} {
				copied := db.Rows("SELECT id, v FROM dbo." + table + " WHERE _cdc_database = '" + tenant.Database + "'")
				assert.Equal(t, sourcePairs(t, tenant, table), slices.Sorted(slices.Values(copied)), "%s of %s %s", table, tenant.Database, when)
			}
		}
	}
	drain("at first")

	dump := db.Dump()
	tenants[0].Commit("DELETE heap WHERE id = 1; UPDATE t SET v = 'changed' WHERE id = 1")
	tenants[1].Commit("INSERT heap VALUES (2, 'a'); DELETE t WHERE id = 1")
	drain("after changes")
	db.Restore(dump)
	drain("after a restore")

	db.Exec("TRUNCATE dbo.t; DELETE FROM dbo.heap WHERE _cdc_database = 'tenant_b'")
	drain("after rows were removed")
}
