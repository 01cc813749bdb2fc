package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
)

func cacheSpec() *service.ConfigSpec {
	return service.NewConfigSpec().
		Summary("Keeps values in a Postgres table, such as checkpoints on a machine without a disk.").
		Description("The table is created at the first write. Values never expire: a TTL is ignored.").
		Fields(
			dsnField(),
			service.NewStringField(fieldTable).Default("cdc_checkpoints").
				Description("The table's exact name. Its schema comes from the connection's `search_path`."),
		)
}

func init() {
	service.MustRegisterCache("postgres", cacheSpec(), func(parsed *service.ParsedConfig, _ *service.Resources) (service.Cache, error) {
		return newCache(parsed)
	})
}

type cache struct {
	pool *pgxpool.Pool
	// table is quoted.
	table string
}

func newCache(parsed *service.ParsedConfig) (*cache, error) {
	fields := conf.NewReader(parsed)
	dsn, table := fields.String(fieldDSN), fields.String(fieldTable)
	if table == "" || fitName(table) != table {
		fields.Check(fmt.Errorf("choose a name of 1 to %d bytes", maxNameBytes), fieldTable)
	}
	if err := fields.Err(); err != nil {
		return nil, err
	}
	pool, err := newPool(dsn)
	return &cache{pool: pool, table: quote(table)}, err
}

func (c *cache) Get(ctx context.Context, key string) (value []byte, err error) {
	err = callPatiently(ctx, c.pool, func(ctx context.Context) error {
		return c.pool.QueryRow(ctx, "SELECT value FROM "+c.table+" WHERE key = $1", key).Scan(&value)
	})
	if errors.Is(err, pgx.ErrNoRows) || hasState(err, undefinedTable) {
		return nil, service.ErrKeyNotFound
	}
	return value, explain(err)
}

func (c *cache) Set(ctx context.Context, key string, value []byte, _ *time.Duration) error {
	return explain(callPatiently(ctx, c.pool, func(ctx context.Context) error {
		_, err := c.insert(ctx, key, value, "UPDATE SET value = excluded.value")
		return err
	}))
}

// Add is tried once: after a lost reply, a second try would find its own value.
func (c *cache) Add(ctx context.Context, key string, value []byte, _ *time.Duration) error {
	var written bool
	err := callOnce(ctx, c.pool, callPatience, func(ctx context.Context) (err error) {
		written, err = c.insert(ctx, key, value, "NOTHING")
		return err
	})
	if err == nil && !written {
		return service.ErrKeyAlreadyExists
	}
	return explain(err)
}

func (c *cache) Delete(ctx context.Context, key string) error {
	err := callPatiently(ctx, c.pool, func(ctx context.Context) error {
		_, err := c.pool.Exec(ctx, "DELETE FROM "+c.table+" WHERE key = $1", key)
		return err
	})
	if hasState(err, undefinedTable) {
		return nil
	}
	return explain(err)
}

func (c *cache) Close(context.Context) error {
	c.pool.Close()
	return nil
}

// insert creates the table only when it is missing, so that a user without that right can use one made for it.
func (c *cache) insert(ctx context.Context, key string, value []byte, onConflict string) (written bool, _ error) {
	statement := "INSERT INTO " + c.table + " (key, value) VALUES ($1, coalesce($2::bytea, '')) ON CONFLICT (key) DO " + onConflict
	tag, err := c.pool.Exec(ctx, statement, key, value)
	if !hasState(err, undefinedTable) {
		return tag.RowsAffected() > 0, err
	}
	// This fails too if another process is creating it, and then the insert works.
	_, creation := c.pool.Exec(ctx, "CREATE TABLE IF NOT EXISTS "+c.table+" (key text PRIMARY KEY, value bytea NOT NULL)")
	tag, err = c.pool.Exec(ctx, statement, key, value)
	if err != nil && creation != nil {
		return false, creation
	}
	return tag.RowsAffected() > 0, err
}
