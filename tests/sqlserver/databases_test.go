package sqlserver

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestApplicationLockStaysInItsDatabaseWhenTheSessionMovesOn(t *testing.T) {
	s := harness.Start(t, standin.Options{})
	s.Tenant("other")
	conn, err := s.Open(s.ReaderURL()).Conn(t.Context())
	require.NoError(t, err)
	defer conn.Close()
	value := func(text string) (value string) {
		require.NoError(t, conn.QueryRowContext(t.Context(), text).Scan(&value), text)
		return value
	}
	inOther := func(text string) string { return value("EXEC other.sys.sp_executesql " + harness.Text(text)) }

	assert.Equal(t, "0", inOther(takeLock))
	assert.Equal(t, s.Database, value("SELECT DB_NAME()"))
	assert.Equal(t, "NoLock", value("SELECT "+lockMode))
	assert.Equal(t, "Exclusive", inOther("SELECT "+lockMode))
}

func TestOfflineDatabaseIsListedAndCannotBeEntered(t *testing.T) {
	s := harness.Start(t, standin.Options{})
	s.Tenant("other")
	s.Exec("ALTER DATABASE other SET OFFLINE WITH ROLLBACK IMMEDIATE")
	reader := s.Open(s.ReaderURL())
	var listed int
	require.NoError(t, reader.QueryRow("SELECT COUNT(*) FROM sys.databases WHERE name = 'other' AND is_distributor = 0 AND source_database_id IS NULL").Scan(&listed))
	assert.Equal(t, 1, listed)
	_, err := reader.Exec("USE other")
	require.ErrorContains(t, err, "offline")

	s.Exec("ALTER DATABASE other SET ONLINE")
	_, err = reader.Exec("USE other")
	require.NoError(t, err)
}

func TestAzureSQLDatabaseRefusesUse(t *testing.T) {
	s := harness.Start(t, standin.Options{EngineEdition: 5})
	s.Tenant("other")
	_, err := s.Admin.Exec("USE other")
	require.ErrorContains(t, err, "USE statement is not supported")
}
