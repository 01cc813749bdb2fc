package sqlserver_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// A pipeline asks this only of a transaction of over 32 MiB, so the tests of odd names do not reach it.
func TestInsertsBeforeDeleteUnderOddNames(t *testing.T) {
	const odd = `'"], [;--%s è`
	s, name := harness.Start(t, standin.Options{}), harness.Quote(odd)
	s.Table(harness.Function, odd, name+" int PRIMARY KEY")
	server, err := sqlserver.NewServer(s.ReaderURL())
	require.NoError(t, err)
	client := server.Client(t.Context(), 1)
	defer client.Close()

	insertsFirst := func(transaction string) bool {
		s.Commit(transaction, name)
		instances, at, err := client.Instances(t.Context(), sqlserver.Database{})
		require.NoError(t, err)
		source, err := client.Describe(t.Context(), sqlserver.Database{}, instances[0],
			sqlserver.ReadOptions{Path: sqlserver.Function, Excludes: func(_, _, _ string) bool { return false }})
		require.NoError(t, err)
		found, err := client.InsertsBeforeDelete(t.Context(), source, at)
		require.NoError(t, err)
		return found
	}
	assert.False(t, insertsFirst("INSERT %s VALUES (1), (2)"))
	assert.True(t, insertsFirst("UPDATE %[1]s SET %[1]s = %[1]s + 1"))
}
