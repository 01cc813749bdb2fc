package standin_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestLoginFailures(t *testing.T) {
	c := start(t, standin.Options{})
	requireError(t, 18456, open(t, c.urlFor("sa", "wrong")).Ping())
	require.ErrorContains(t, open(t, strings.Replace(c.server.URL(), "shop", "missing", 1)).Ping(), `Cannot open database "missing"`)
}

func TestLeastPrivilegeReader(t *testing.T) {
	admin := startCapturing(t, narrow)
	admin.commit(`INSERT t (id) VALUES (1)`)
	reader := admin.newReader()
	const columns = `SELECT COUNT(*) FROM sys.columns WHERE object_id = OBJECT_ID('t')`

	reader.expect(`SELECT sys.fn_cdc_get_min_lsn('dbo_t'), COUNT(*) FROM cdc.lsn_time_mapping`, zeroLSN+"|2")
	reader.expect(`EXEC sys.sp_cdc_help_change_data_capture`)
	reader.expect(columns, "0")
	reader.expectError(22981, `EXEC sys.sp_cdc_get_captured_columns 'dbo_t'`)
	reader.expectError(229, `SELECT TOP (0) * FROM `+allChanges)

	admin.exec(`GRANT SELECT ON dbo.t TO reader`)
	reader.expect(`SELECT id FROM `+allChanges, "1")
	reader.expect(columns, "2")
	require.Len(t, reader.query(`EXEC sys.sp_cdc_help_change_data_capture`), 1)
	reader.expectError(229, `SELECT TOP (0) * FROM cdc.dbo_t_CT`)
	reader.expectError(229, `SELECT * FROM cdc.change_tables`)
	reader.expectError(229, `DELETE t`)
	reader.expectError(22904, `EXEC sys.sp_cdc_help_jobs`)
	require.Contains(t, admin.query(`EXEC sys.sp_cdc_help_jobs`)[1], "|cleanup|cdc.shop_cleanup|0|0|false|0|4320|5000")
	reader.expectError(262, `DROP TABLE t`)

	admin.exec(`GRANT SELECT ON SCHEMA::cdc TO reader`)
	reader.expect(`SELECT id FROM cdc.dbo_t_CT`, "1")
	admin.exec(`DENY SELECT ON cdc.dbo_t_CT TO reader; REVOKE SELECT ON OBJECT::dbo.t FROM reader; GRANT SELECT ON t (id) TO reader`)
	reader.expectError(229, `SELECT id FROM cdc.dbo_t_CT`)
	reader.expect(`SELECT id FROM t`, "1")
	reader.expectError(230, `SELECT v FROM t`)
}

func TestGatingRole(t *testing.T) {
	admin := start(t, standin.Options{})
	reader := admin.newReader()
	admin.commit(`CREATE TABLE t (id int); EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_enable_table 'dbo', 't', @role_name = 'gate';
		ALTER ROLE db_datareader ADD MEMBER reader; INSERT t VALUES (1)`)
	reader.expectError(229, `SELECT id FROM `+allChanges)
	reader.expect(`SELECT id FROM cdc.dbo_t_CT`, "1")
	admin.exec(`ALTER ROLE gate ADD MEMBER reader`)
	reader.expect(`SELECT id FROM `+allChanges, "1")
	admin.exec(`ALTER ROLE gate DROP MEMBER reader`)
	reader.expectError(229, `SELECT id FROM `+allChanges)
}
