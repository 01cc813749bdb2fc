package sqlserver

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// withLeastGrants has dbo.t with one change, and a reader that may select only from the source table.
func withLeastGrants(t *testing.T, options ...string) database {
	t.Helper()
	db := empty(t)
	db.Table(harness.Function, "t", idAndValue, options...)
	db.Commit("INSERT t VALUES (1, 'a')")
	return db
}

func TestSelectOnTheSourceTableOpensBothFunctions(t *testing.T) {
	db := withLeastGrants(t)
	db.reader.expect("SELECT id FROM "+allChanges(minLSN, maxLSN), "1")
	db.reader.expect("SELECT id FROM "+netChanges(minLSN, maxLSN, "all"), "1")
}

func TestGatingRoleNeedsNoGrantOnTheCDCSchema(t *testing.T) {
	db := withLeastGrants(t, "@role_name = N'gate'")
	db.Exec("ALTER ROLE gate ADD MEMBER reader")
	db.reader.expect("SELECT id FROM "+allChanges(minLSN, maxLSN), "1")
	assert.Equal(t, []string{"gate"}, db.reader.columns(listInstances, 9))
}

func TestInstanceIsHiddenOutsideItsGatingRole(t *testing.T) {
	db := withLeastGrants(t, "@role_name = N'gate'")
	db.reader.expect(listInstances)
	db.reader.expect("SELECT "+minLSN, zeroLSN)
	db.reader.expectError(229, "SELECT id FROM "+allChanges(db.MaxLSN(), db.MaxLSN()))
}

func TestInstanceIsHiddenWithoutSelectOnItsTable(t *testing.T) {
	db := withTable(t, idAndValue)
	db.Exec("REVOKE SELECT ON dbo.t FROM reader")
	db.reader.expect(listInstances)
	db.reader.expect("SELECT "+minLSN, zeroLSN)
}

func TestChangeTableWithoutItsGrantIsMsg229EvenForNoRows(t *testing.T) {
	db := withLeastGrants(t)
	db.reader.expectError(229, "SELECT TOP (0) id FROM cdc.dbo_t_CT")
	db.Exec("GRANT SELECT ON cdc.dbo_t_CT TO reader")
	db.reader.expect("SELECT id FROM cdc.dbo_t_CT", "1")
}

func TestGrantOnTheCDCSchemaCoversLaterChangeTables(t *testing.T) {
	db := empty(t)
	db.Exec("GRANT SELECT ON SCHEMA::cdc TO reader")
	db.Table(harness.Function, "t", idAndValue)
	db.reader.expect("SELECT COUNT(*) FROM cdc.dbo_t_CT", "0")
}

func TestTimeMappingNeedsNoGrant(t *testing.T) {
	db := withLeastGrants(t)
	db.reader.expect("SELECT TOP (1) start_lsn FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC", db.MaxLSN())
}

func TestColumnWithoutItsGrantIsMsg230(t *testing.T) {
	db := empty(t)
	db.Exec("CREATE TABLE dbo.t (%s); GRANT SELECT ON dbo.t (id) TO reader", idAndValue)
	db.reader.expectError(230, "SELECT TOP (0) id, v FROM dbo.t")
}

func TestMissingCommandIDIsMsg207(t *testing.T) {
	db := withLeastGrants(t)
	db.reader.expectError(207, "SELECT TOP (0) c.[__$command_id] FROM "+allChanges(minLSN, maxLSN)+" AS c")
}

func TestDatabaseWithoutCDCIsMsg208OrMsg22901(t *testing.T) {
	t.Parallel()
	db := enter(t, harness.StartWithoutCDC(t, standin.Options{}))
	db.reader.expectError(208, "SELECT "+maxLSN)
	db.reader.expectError(22901, listInstances)
}

func TestUnknownDatabaseIsMsg4060(t *testing.T) {
	db := empty(t)
	err := db.Open(strings.Replace(db.ReaderURL(), "database=", "database=no_", 1)).Ping()
	assert.Contains(t, errorNumbers(t, err), int32(4060))
}

func TestWrongPasswordIsMsg18456Alone(t *testing.T) {
	db := empty(t)
	err := db.Open(strings.Replace(db.ReaderURL(), harness.ReaderPassword, "wrong", 1)).Ping()
	assert.Subset(t, []int32{18456}, errorNumbers(t, err))
}

func TestWrongColumnIsReportedBeforeAMissingGrant(t *testing.T) {
	withLeastGrants(t).reader.expectError(207, "SELECT TOP (0) id, absent FROM cdc.dbo_t_CT")
}

func TestLoginCanAskWhatItMaySelect(t *testing.T) {
	db := withLeastGrants(t)
	db.reader.expect("SELECT HAS_PERMS_BY_NAME(N'[dbo].[t]', 'OBJECT', 'SELECT'), HAS_PERMS_BY_NAME(N'cdc.dbo_t_CT', 'OBJECT', 'SELECT'), "+
		"HAS_PERMS_BY_NAME(N'dbo.absent', 'OBJECT', 'SELECT'), HAS_PERMS_BY_NAME(N'cdc', 'SCHEMA', 'SELECT')", "1|0|0|0")
}

func TestChangeTableIsInTheCatalogOnlyWithItsGrant(t *testing.T) {
	db := withLeastGrants(t)
	const columns = "SELECT name FROM sys.columns WHERE object_id = OBJECT_ID(N'cdc.dbo_t_CT') AND column_id > 5 ORDER BY column_id"
	db.reader.expect(columns)
	db.reader.expect("SELECT TYPE_NAME(user_type_id) FROM sys.columns WHERE object_id = OBJECT_ID(N'cdc.fn_cdc_get_all_changes_dbo_t') AND name = N'v'", "varchar")
	db.Exec("GRANT SELECT ON cdc.dbo_t_CT TO reader")
	db.reader.expect(columns, "id", "v", "__$command_id")
}

func TestScanSessionsNeedViewDatabaseState(t *testing.T) {
	db := withLeastGrants(t)
	const captured = "SELECT DISTINCT 1 FROM sys.dm_cdc_log_scan_sessions WHERE session_id > 0 AND tran_count > 0 AND scan_phase = N'Done'"
	db.reader.expectError(297, captured)
	db.Exec("GRANT VIEW DATABASE STATE TO reader")
	db.reader.expect(captured, "1")
}
