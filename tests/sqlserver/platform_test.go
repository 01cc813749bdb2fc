package sqlserver

import (
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

const recoveryFork = "SELECT recovery_fork_guid FROM sys.database_recovery_status WHERE database_id = DB_ID()"

func TestReaderSeesTheRecoveryForkChangeOnlyAtARestore(t *testing.T) {
	db := withTable(t, idAndValue)
	fork := db.reader.rows(recoveryFork)
	require.Len(t, fork, 1)
	db.BackUp("early")
	db.Commit("INSERT t VALUES (1, 'a')")
	db.reader.expect(recoveryFork, fork...)

	db.Restore("early")
	restored := enter(t, db.Server).reader.rows(recoveryFork)
	require.Len(t, restored, 1)
	assert.NotEqual(t, fork, restored)
}

func TestReaderMayAskWhatThePlatformIs(t *testing.T) {
	assert.Regexp(t, `^\d+\|1\d\.0\.\d+\.\d+\|0$`, empty(t).reader.value("CAST(SERVERPROPERTY('EngineEdition') AS int), "+
		"CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(128)), CAST(DATABASEPROPERTYEX(DB_NAME(), 'IsPublished') AS int)"))
}

// The tests below are of states that no T-SQL brings about on demand, so they need the stand-in's options.

func TestPlatformMayRefuseTheRecoveryFork(t *testing.T) {
	emptyWith(t, standin.Options{RecoveryStatus: standin.RecoveryStatusRefused}).reader.expectError(229, recoveryFork)
}

func TestPlatformMayShowNoRecoveryFork(t *testing.T) {
	emptyWith(t, standin.Options{RecoveryStatus: standin.RecoveryStatusEmpty}).reader.expect(recoveryFork)
}

func TestStartLSNMayBeNullUntilAScan(t *testing.T) {
	db := emptyWith(t, standin.Options{NullStartLSN: true})
	db.Table(harness.Function, "t", idAndValue)
	assert.Equal(t, []string{"NULL"}, db.reader.columns(listInstances, 5))
	db.admin.expect("SELECT start_lsn, "+minLSN+" FROM cdc.change_tables", "NULL|NULL")
	db.Capture()
	assert.Equal(t, []string{db.MaxLSN()}, db.reader.columns(listInstances, 5))
}

func TestLogMayKeepAnotherZoneThanTheSession(t *testing.T) {
	tokyo, err := time.LoadLocation("Asia/Tokyo")
	require.NoError(t, err)
	db := emptyWith(t, standin.Options{TimeZone: tokyo, LogTimeZone: time.UTC})
	db.SetClock(time.Date(2030, 1, 1, 3, 0, 0, 0, time.UTC))
	db.with(idAndValue).Commit("INSERT t VALUES (1, 'a')")
	assert.Equal(t, 3, db.reader.clock("sys.fn_cdc_map_lsn_to_time("+maxLSN+")").Hour())
	assert.Equal(t, 12, db.reader.clock("SYSDATETIMEOFFSET()").Hour())
	assert.Equal(t, "Tokyo Standard Time", db.reader.value("CURRENT_TIMEZONE_ID()"))
}

func TestMaxLSNMayStandStillOnAnIdleAzureDatabase(t *testing.T) {
	db := emptyWith(t, standin.Options{NoIdleMappingRows: true, EngineEdition: 5}).with(idAndValue)
	before := db.MaxLSN()
	db.AdvanceClock(time.Hour)
	db.Capture()
	db.reader.expect("SELECT "+maxLSN+", CAST(SERVERPROPERTY('EngineEdition') AS int)", before+"|5")
}

func TestOpenScanHoldsUpWhatNeedsTheNewestMappingRow(t *testing.T) {
	db := withTable(t, idAndValue)
	at := db.commit("INSERT t VALUES (1, 'a')")
	release := db.HoldScan(db.Database)
	defer release()
	db.reader.expect("SET LOCK_TIMEOUT 1")
	db.reader.expectError(1222, "SELECT "+maxLSN)
	db.reader.expectError(1222, "SELECT MAX(start_lsn) FROM cdc.lsn_time_mapping")
	db.reader.expectError(1222, "SELECT id FROM "+allChanges(at, at))
	db.reader.expect("SELECT start_lsn FROM cdc.lsn_time_mapping WHERE start_lsn = "+at, at)
	db.reader.expect("SELECT id FROM cdc.dbo_t_CT", "1")

	time.AfterFunc(50*time.Millisecond, release)
	db.admin.expect("SELECT "+maxLSN, at)
}

func TestBuildWithoutCommandIDGetsNetChangesOfAKeyShiftWrong(t *testing.T) {
	db := emptyWith(t, standin.Options{NoCommandID: true}).with(idAndValue)
	db.InsertRange("t", 1, 3, 3)
	at := db.commit("UPDATE t SET id = id + 1")
	db.reader.expect("SELECT CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(128))", "13.0.1601.5")
	db.reader.expectError(207, "SELECT TOP (0) __$command_id FROM cdc.dbo_t_CT")
	db.reader.expect("SELECT id FROM "+netChanges(at, at, "all")+" WHERE __$operation <> 1", "4")
}

func TestServerThatSignsWithSHA1HangsUpUnlessGoAllowsIt(t *testing.T) {
	harness.NeedStandIn(t, "options")
	server, err := standin.Start(standin.Options{SHA1Handshake: true})
	require.NoError(t, err)
	defer server.Close()
	pool, err := sql.Open("sqlserver", server.URL())
	require.NoError(t, err)
	defer pool.Close()

	t.Setenv("GODEBUG", "tlssha1=0")
	require.ErrorContains(t, pool.Ping(), "cannot read handshake packet: EOF")
	t.Setenv("GODEBUG", "tlssha1=1")
	require.NoError(t, pool.Ping())
}
