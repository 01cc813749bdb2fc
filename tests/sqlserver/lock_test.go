package sqlserver

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

const (
	takeLock = "DECLARE @result int; EXEC @result = sys.sp_getapplock @Resource = N'lease', @LockMode = 'Exclusive', " +
		"@LockOwner = 'Session', @LockTimeout = 50; SELECT @result"
	lockMode = "APPLOCK_MODE('public', N'lease', 'Session')"
)

func TestApplicationLockNeedsNoGrantAndOutlastsItsRequest(t *testing.T) {
	db := empty(t)
	// With a parameter, the request runs inside sp_executesql, as the input's does.
	assert.Equal(t, []string{"0"}, db.reader.rows(takeLock, "unused"))
	assert.Equal(t, "Exclusive", db.reader.value(lockMode))
}

func TestApplicationLockKeepsOutOtherLogins(t *testing.T) {
	db := empty(t)
	db.reader.expect(takeLock, "0")
	db.admin.expect(takeLock, "-1")
	assert.Equal(t, "NoLock", db.admin.value(lockMode))
}

func TestApplicationLockEndsWithItsConnection(t *testing.T) {
	db := empty(t)
	pool := db.Open(db.ReaderURL())
	holder := connect(t, pool)
	holder.expect(takeLock, "0")
	require.NoError(t, holder.conn.Close())
	require.NoError(t, pool.Close())
	harness.Eventually(t, "the lock", func() bool { return db.reader.rows(takeLock)[0] != "-1" })
	assert.Equal(t, "Exclusive", db.reader.value(lockMode))
}

func TestSharedLocksAdmitEachOtherAndShowToATestForAnExclusiveOne(t *testing.T) {
	db := empty(t)
	const isFree = "APPLOCK_TEST('public', N'lease', 'Exclusive', 'Session')"
	const release = "EXEC sys.sp_releaseapplock @Resource = N'lease', @LockOwner = 'Session'"
	takeShared := strings.Replace(takeLock, "Exclusive", "Shared", 1)
	db.reader.expect(takeShared, "0")
	assert.Equal(t, "Shared", db.reader.value(lockMode))
	assert.Equal(t, "1", db.reader.value(isFree), "a session is not in its own way")
	assert.Equal(t, "0", db.admin.value(isFree))
	db.admin.expect(takeLock, "-1")
	db.admin.expect(takeShared, "0")

	db.reader.expect(release)
	assert.Equal(t, "0", db.reader.value(isFree))
	db.admin.expect(release)
	assert.Equal(t, "1", db.reader.value(isFree))
	db.admin.expectError(1223, release)
}

func TestExclusiveLockKeepsOutASharedOne(t *testing.T) {
	db := empty(t)
	db.admin.expect(takeLock, "0")
	db.reader.expect(strings.Replace(takeLock, "Exclusive", "Shared", 1), "-1")
	assert.Equal(t, "0", db.reader.value("APPLOCK_TEST('public', N'lease', 'Shared', 'Session')"))
}
