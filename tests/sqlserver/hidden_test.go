package sqlserver

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func masked(t *testing.T) database {
	db := withTable(t, "id int PRIMARY KEY, v nvarchar(max) MASKED WITH (FUNCTION = 'email()'), n int MASKED WITH (FUNCTION = 'default()')")
	db.Commit("INSERT t VALUES (1, N'secret@example.org', 7), (2, NULL, NULL)")
	return db
}

func TestMaskedColumnIsFlaggedAndMaskedOnEveryReadPathUntilUnmaskIsGranted(t *testing.T) {
	db := masked(t)
	const mayUnmask = "HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK')"
	paths := []string{"dbo.t", "cdc.dbo_t_CT", allChanges(minLSN, maxLSN)}
	db.reader.expect("SELECT name FROM sys.columns"+ofTheTable+" AND is_masked = 1 ORDER BY column_id", "v", "n")
	assert.Equal(t, "0", db.reader.value(mayUnmask))
	for _, rows := range paths {
		db.reader.expect("SELECT v, n FROM "+rows+" ORDER BY id", "sXXX@XXXX.com|0", "NULL|NULL")
	}

	db.Exec("GRANT UNMASK TO reader")
	assert.Equal(t, "1", db.reader.value(mayUnmask))
	for _, rows := range paths {
		db.reader.expect("SELECT v, n FROM "+rows+" ORDER BY id", "secret@example.org|7", "NULL|NULL")
	}
}

func TestExpressionOverAMaskedColumnHasTheDefaultMaskAndAConditionSeesTheValue(t *testing.T) {
	db := masked(t)
	db.reader.expect("SELECT id, CAST(v AS nvarchar(100)), DATALENGTH(v), n + 1 FROM t WHERE n = 7", "1|xxxx|0|0")
	db.reader.expect("SELECT d.v, (SELECT n FROM t WHERE id = 1), (SELECT id FROM t WHERE n = 7) FROM (SELECT id, v FROM t) AS d WHERE d.id = 1", "sXXX@XXXX.com|0|1")
}

func TestUnmaskOnASourceColumnDoesNotReachTheChangeTable(t *testing.T) {
	db := masked(t)
	db.needVersion(2022)
	db.Exec("GRANT UNMASK ON dbo.t (n) TO reader")
	db.reader.expect("SELECT HAS_PERMS_BY_NAME(N'dbo.t', 'OBJECT', 'UNMASK', N'[n]', 'COLUMN'), HAS_PERMS_BY_NAME(N'dbo.t', 'OBJECT', 'UNMASK', N'[v]', 'COLUMN')", "1|0")
	db.reader.expect("SELECT n FROM t WHERE id = 1", "7")
	db.reader.expect("SELECT n FROM cdc.dbo_t_CT WHERE id = 1", "0")
}

func TestMaskAddedOrDroppedLaterReachesTheChangeTable(t *testing.T) {
	db := withTable(t, idAndValue)
	db.Exec(`ALTER TABLE t ALTER COLUMN v ADD MASKED WITH (FUNCTION = 'partial(1, "-", 1)')`)
	db.Commit("INSERT t VALUES (1, 'secret')")
	db.reader.expect("SELECT v FROM cdc.dbo_t_CT", "s-t")
	db.Exec("ALTER TABLE t ALTER COLUMN v DROP MASKED")
	db.Commit("DELETE t")
	db.reader.expect("SELECT v FROM cdc.dbo_t_CT", "secret", "secret")
}

// filtered has three rows, of which a security policy shows the reader one.
func filtered(t *testing.T) database {
	db := withTable(t, "id int PRIMARY KEY, tenant int")
	db.Commit("INSERT t VALUES (1, 1), (2, 2), (3, 2)")
	db.Exec("CREATE FUNCTION dbo.visible (@tenant int) RETURNS TABLE WITH SCHEMABINDING AS RETURN SELECT 1 AS yes WHERE @tenant = 1 OR USER_NAME() = N'dbo'")
	db.Exec("CREATE SECURITY POLICY dbo.tenants ADD FILTER PREDICATE dbo.visible(tenant) ON dbo.t WITH (STATE = ON)")
	return db
}

func TestFilterPredicateHidesRowsOfTheTableButNotItsChangesOrItsRowCount(t *testing.T) {
	db := filtered(t)
	db.reader.expect("SELECT id FROM t", "1")
	db.admin.expect("SELECT COUNT(*) FROM t", "3")
	db.reader.expect("SELECT COUNT(*) FROM "+allChanges(minLSN, maxLSN), "3")
	db.reader.expect("SELECT SUM([rows]) FROM sys.partitions"+ofTheTable, "3")
	db.Exec("ALTER SECURITY POLICY dbo.tenants WITH (STATE = OFF)")
	db.reader.expect("SELECT COUNT(*) FROM t", "3")
}

func TestSecurityPolicyIsInTheCatalogOnlyWithViewDefinitionOnIt(t *testing.T) {
	db := filtered(t)
	const policies = "SELECT y.name, y.is_enabled, p.predicate_type FROM sys.security_predicates AS p JOIN sys.security_policies AS y ON y.object_id = p.object_id " +
		"WHERE p.target_object_id = OBJECT_ID(N'dbo.t')"
	db.reader.expect(policies)
	db.Exec("GRANT VIEW DEFINITION ON dbo.tenants TO reader")
	db.reader.expect(policies, "tenants|true|0")
	db.Exec("DROP SECURITY POLICY dbo.tenants")
	db.reader.expect(policies)
}
