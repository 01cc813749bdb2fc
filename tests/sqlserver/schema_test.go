package sqlserver

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestAddedColumnIsNotCaptured(t *testing.T) {
	db := withTable(t, idAndValue)
	db.Exec("ALTER TABLE t ADD c int")
	db.Commit("INSERT t VALUES (1, 'a', 5)")
	assert.ElementsMatch(t, []string{"id", "v"}, db.reader.columns(listColumns, 3))
}

func TestDroppedColumnStaysCapturedAndItsNamesakeHasANewID(t *testing.T) {
	db := withTable(t, idAndValue)
	db.Commit("INSERT t VALUES (1, 'a')")
	db.Exec("ALTER TABLE t DROP COLUMN v")
	db.Exec("ALTER TABLE t ADD v varchar(20)")
	db.Commit("INSERT t VALUES (2, 'b')")
	assert.ElementsMatch(t, []string{"id|1|1", "v|2|2"}, db.reader.columns(listColumns, 3, 4, 5))
	db.reader.expect("SELECT column_id FROM sys.columns"+ofTheTable+" AND name = N'v'", "3")
	db.reader.expect("SELECT id, v FROM "+allChanges(minLSN, maxLSN)+bySeqval, "1|a", "2|NULL")
}

func TestNewTypeReachesEveryReadPathWhenCaptureDoes(t *testing.T) {
	db := withTable(t, "id int PRIMARY KEY, n int")
	db.Commit("INSERT t VALUES (1, 5)")
	db.Exec("ALTER TABLE t ALTER COLUMN n bigint")
	assert.Equal(t, []string{"INT"}, db.reader.types("SELECT TOP (0) n FROM cdc.dbo_t_CT"))

	db.Commit("INSERT t VALUES (2, 5000000000)")
	for _, rows := range []string{"cdc.dbo_t_CT", allChanges(minLSN, maxLSN), netChanges(minLSN, maxLSN, "all")} {
		assert.Equal(t, []string{"BIGINT"}, db.reader.types("SELECT TOP (0) n FROM "+rows), rows)
		db.reader.expect("SELECT n FROM "+rows+" ORDER BY id", "5", "5000000000")
	}
}

func TestSecondInstanceHasEveryCommitFromItsStartOn(t *testing.T) {
	db := withTable(t, idAndValue)
	db.Exec("INSERT t VALUES (1, 'a')")
	db.Enable(harness.ChangeTable, "t", "second")
	db.Commit("INSERT t VALUES (2, 'a')")
	const start = "sys.fn_cdc_get_min_lsn(N'second')"
	db.reader.expect("SELECT id FROM cdc.dbo_t_CT WHERE __$start_lsn < "+start, "1")
	db.reader.expect("SELECT id FROM cdc.second_CT WHERE __$start_lsn >= "+start, "2")
	db.reader.expect("SELECT id FROM cdc.dbo_t_CT WHERE __$start_lsn >= "+start, "2")
}

func TestEnablingWaitsForATransactionThatWroteTheTable(t *testing.T) {
	db := withTable(t, idAndValue)
	writer, committed := db.admin.begin("INSERT t VALUES (1, 'a')"), make(chan error, 1)
	time.AfterFunc(500*time.Millisecond, func() { committed <- writer.Commit() })
	db.Enable(harness.ChangeTable, "t", "second")
	require.NoError(t, <-committed)
	db.Commit("INSERT t VALUES (2, 'a')")
	db.reader.expect("SELECT id FROM cdc.dbo_t_CT WHERE __$start_lsn < sys.fn_cdc_get_min_lsn(N'second')", "1")
}

func TestDisabledInstanceHasAZeroMinLSNAndItsObjectsAreMsg208(t *testing.T) {
	db := withTable(t, idAndValue)
	at := db.commit("INSERT t VALUES (1, 'a')")
	db.Disable("t", "dbo_t")
	db.reader.expect("SELECT "+minLSN, zeroLSN)
	db.reader.expectError(208, "SELECT id FROM cdc.dbo_t_CT")
	db.reader.expectError(208, "SELECT id FROM "+allChanges(at, at))
}

func TestRecreatedInstanceHasALaterStartAndDateAndNoGrant(t *testing.T) {
	db := withTable(t, idAndValue)
	at := db.commit("INSERT t VALUES (1, 'a')")
	const createDate = "create_date FROM cdc.change_tables"
	created := db.admin.clock(createDate)
	db.Disable("t", "dbo_t")
	db.AdvanceClock(100 * time.Millisecond)
	db.Enable(harness.Function, "t", "dbo_t")
	db.Commit("INSERT t VALUES (2, 'a')")

	assert.Greater(t, db.reader.value(minLSN), at)
	assert.True(t, db.admin.clock(createDate).After(created))
	db.reader.expect("SELECT id FROM "+allChanges(minLSN, maxLSN), "2")
	db.reader.expectError(229, "SELECT id FROM cdc.dbo_t_CT")
}

func TestCleanupLeavesTheCreateDate(t *testing.T) {
	db := withTable(t, idAndValue)
	created := db.reader.columns(listInstances, 12)
	db.CleanUp("dbo_t", db.commit("INSERT t VALUES (1, 'a')"))
	assert.Equal(t, created, db.reader.columns(listInstances, 12))
}

func TestTruncateIsRefused(t *testing.T) {
	withTable(t, idAndValue).admin.expectError(4711, "TRUNCATE TABLE t")
}

func TestInstanceFollowsItsTableThroughARename(t *testing.T) {
	db := withTable(t, idAndValue)
	id := db.reader.columns(listInstances, 4)[0]
	db.Exec("EXEC sp_rename N'dbo.t', N'u'")
	db.Commit("INSERT u VALUES (1, 'a')")
	assert.Equal(t, []string{"u|dbo_t|" + id}, db.reader.columns(listInstances, 1, 2, 4))
	db.reader.expect("SELECT id FROM "+allChanges(minLSN, maxLSN), "1")
}

func TestOnlyAColumnThatIsNotCapturedCanBeRenamed(t *testing.T) {
	db := withTable(t, idAndValue+", left_out int", "@captured_column_list = N'id, v'")
	db.admin.expectError(4928, "EXEC sp_rename N'dbo.t.v', N'w', 'COLUMN'")
	db.Exec("EXEC sp_rename N'dbo.t.left_out', N'other', 'COLUMN'")
	db.reader.expect("SELECT name FROM sys.columns"+ofTheTable+" ORDER BY column_id", "id", "v", "other")
}

const listDDL = "EXEC sys.sp_cdc_get_ddl_history @capture_instance = N'dbo_t'"

func TestNarrowerScaleRoundsStoredValuesAndLeavesOnlyARowOfDDLHistory(t *testing.T) {
	db := withTable(t, "id int PRIMARY KEY, price decimal(9,3)")
	inserted := db.commit("INSERT t VALUES (1, 1.236)")
	const alter = "ALTER TABLE t ALTER COLUMN price decimal(9,2)"
	db.Exec(alter)
	db.reader.expect(listDDL)
	later := db.commit("INSERT t VALUES (2, 2)")

	db.reader.expect("SELECT CAST(price AS varchar(9)) FROM t WHERE id = 1", "1.24")
	db.reader.expect("SELECT __$operation, CAST(price AS varchar(9)) FROM cdc.dbo_t_CT WHERE id = 1", "2|1.24")
	require.Equal(t, []string{"dbo_t|true|" + alter}, db.reader.columns(listDDL, 2, 3, 4))
	assert.IsIncreasing(t, []string{inserted, db.reader.columns(listDDL, 5)[0], later})
}

func TestAddedColumnIsInTheDDLHistoryAndMovesTheModifyDate(t *testing.T) {
	db := withTable(t, idAndValue)
	const modifyDate, alter = "modify_date FROM sys.tables" + ofTheTable, "ALTER TABLE t ADD c int"
	before := db.reader.clock(modifyDate)
	db.AdvanceClock(100 * time.Millisecond)
	db.Exec(alter)
	db.Commit("INSERT t VALUES (1, 'a', 5)")
	assert.Equal(t, []string{"false|" + alter}, db.reader.columns(listDDL, 3, 4))
	assert.True(t, db.reader.clock(modifyDate).After(before))
	db.reader.expectError(229, "SELECT ddl_command FROM cdc.ddl_history")
}

func TestCaseSensitiveDatabaseTellsNamesApart(t *testing.T) {
	db := emptyWith(t, standin.Options{Collation: "Latin1_General_100_CS_AS"}).with("id int PRIMARY KEY, v varchar(9), V int")
	db.reader.expectError(208, "SELECT id FROM dbo.T")
	db.reader.expectError(207, "SELECT ID FROM dbo.t")
	db.reader.expect("SELECT sys.fn_cdc_get_min_lsn(N'DBO_T')", zeroLSN)
	db.Table(harness.ChangeTable, "T", "id int PRIMARY KEY")
	db.Commit("INSERT t VALUES (1, 'a', 5); INSERT T VALUES (2)")
	db.reader.expect("SELECT id, v, V FROM cdc.dbo_t_CT", "1|a|5")
	db.reader.expect("SELECT id FROM cdc.dbo_T_CT", "2")
	db.reader.expect("SELECT id FROM dbo.t WHERE v = 'A'")
	db.reader.expect("SELECT column_id FROM sys.columns"+ofTheTable+" AND name = N'V'", "3")
}

func TestLiteralsHaveTheDatabasesCollationAndGiveWayToAColumns(t *testing.T) {
	db := emptyWith(t, standin.Options{Collation: "Latin1_General_100_CS_AS"}).with("id int PRIMARY KEY, v varchar(9) COLLATE Greek_CI_AS")
	db.Commit("INSERT t VALUES (1, 'a')")
	db.reader.expect("DECLARE @a nvarchar(9) = N'a'; SELECT IIF(N'a' = N'A', 1, 0), IIF(@a = 'A', 1, 0), IIF(N'A' = v, 1, 0) FROM t", "0|0|1")
}
