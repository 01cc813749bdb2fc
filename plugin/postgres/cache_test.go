package postgres

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func openCache(t *testing.T, dsn string) *cache {
	conf, err := cacheSpec().ParseYAML(fmt.Sprintf("dsn: %q\ntable: my \"state\"", dsn), nil)
	require.NoError(t, err)
	c, err := newCache(conf)
	require.NoError(t, err)
	t.Cleanup(c.pool.Close)
	return c
}

func TestCache(t *testing.T) {
	t.Parallel()
	db, ctx := server.Database(t), t.Context()
	c := openCache(t, db.DSN)
	_, err := c.Get(ctx, "it's")
	require.ErrorIs(t, err, service.ErrKeyNotFound)
	require.NoError(t, c.Delete(ctx, "it's"))

	require.NoError(t, c.Add(ctx, "it's", nil, nil))
	require.ErrorIs(t, c.Add(ctx, "it's", []byte("b"), nil), service.ErrKeyAlreadyExists)
	require.NoError(t, c.Set(ctx, "it's", []byte("\x00\xff\\"), nil))
	assert.Equal(t, []string{`it's|\x00ff5c`}, db.Rows(`SELECT * FROM "my ""state"""`))

	db.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'mssql_cdc'")
	value, err := c.Get(ctx, "it's")
	require.NoError(t, err)
	assert.Equal(t, []byte("\x00\xff\\"), value)

	require.NoError(t, c.Delete(ctx, "it's"))
	_, err = c.Get(ctx, "it's")
	require.ErrorIs(t, err, service.ErrKeyNotFound)
}

func TestCacheDoesNotTakeARefusalForAMissingKey(t *testing.T) {
	t.Parallel()
	_, err := openCache(t, strings.Replace(server.DSN("postgres"), server.Password, "secret", 1)).Get(t.Context(), "key")
	require.ErrorContains(t, err, "password authentication failed")
	assert.NotContains(t, err.Error(), "secret")
}
