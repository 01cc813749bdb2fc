package standin_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestPrepareAndExecuteInOneCall(t *testing.T) {
	c := start(t, standin.Options{})
	var handle int64
	require.Equal(t, []string{"8"}, c.query(`sp_prepexec`, sql.Named("handle", sql.Out{Dest: &handle}), "@p4 int", "SELECT 2 * @p4", 4))
	require.EqualValues(t, 1, handle)
	c.expect(`EXEC sp_execute 1, 21`, "42")
	c.expectError(8178, `EXEC sp_execute 1`)
}

func TestOffsets(t *testing.T) {
	c := start(t, standin.Options{})
	c.exec(`CREATE TABLE t (at datetime); INSERT t VALUES ('2027-01-02 09:00:00.003')`)
	c.expect(`SELECT CAST(TODATETIMEOFFSET(at, -90) AS varchar(40)), DATEPART(TZOFFSET, TODATETIMEOFFSET(at, 120)), TODATETIMEOFFSET(at, NULL) FROM t`,
		"2027-01-02 09:00:00.003 -01:30|120|NULL")
	c.expectError(9812, `SELECT TODATETIMEOFFSET(at, 841) FROM t`)
	c.expectError(50000, `SELECT DATEPART(year, at) FROM t`)
}

func TestCapturedColumnsAreListed(t *testing.T) {
	c := startCapturing(t, "id int PRIMARY KEY, name nvarchar(9), twice AS id * 2")
	c.expect(`SELECT OBJECT_SCHEMA_NAME(t.source_object_id, DB_ID()), OBJECT_NAME(t.source_object_id, DB_ID(N'shop')), c.column_name, c.column_type, c.column_ordinal, c.is_computed
		FROM cdc.captured_columns AS c JOIN cdc.change_tables AS t ON t.object_id = c.object_id ORDER BY c.column_id`,
		"dbo|t|id|int|1|false", "dbo|t|name|nvarchar|2|false", "dbo|t|twice|int|3|true")
	c.newReader().expectError(229, `SELECT * FROM cdc.captured_columns`)
}

func TestRewriteReplacesBatchesAndStatements(t *testing.T) {
	c := start(t, standin.Options{})
	c.server.Rewrite(strings.NewReplacer("FETCH ME", "SELECT").Replace)
	c.expect(`FETCH ME 1`, "1")
	require.Equal(t, []string{"2"}, c.query(`FETCH ME @p1`, 2))
}
