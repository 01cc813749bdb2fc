package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redpanda-data/benthos/v4/public/service"
)

// cachePatience carries a cache call over a restart of the server.
const cachePatience = 10 * time.Second

const undefinedTable = "42P01"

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
	service.MustRegisterCache("postgres", cacheSpec(), func(conf *service.ParsedConfig, _ *service.Resources) (service.Cache, error) {
		return newCache(conf)
	})
}

type cache struct {
	pool *pgxpool.Pool
	// table is quoted.
	table string
}

func newCache(conf *service.ParsedConfig) (*cache, error) {
	table, err := conf.FieldString(fieldTable)
	if err != nil {
		return nil, err
	}
	if err := checkName(table); err != nil {
		return nil, fmt.Errorf("%s: %w; choose another", fieldTable, err)
	}
	pool, err := newPool(conf)
	return &cache{pool: pool, table: quote(table)}, err
}

func (c *cache) Get(ctx context.Context, key string) (value []byte, err error) {
	err = persevere(ctx, func() error {
		return c.pool.QueryRow(ctx, "SELECT value FROM "+c.table+" WHERE key = $1", key).Scan(&value)
	})
	if errors.Is(err, pgx.ErrNoRows) || sqlState(err) == undefinedTable {
		return nil, service.ErrKeyNotFound
	}
	return value, err
}

func (c *cache) Set(ctx context.Context, key string, value []byte, _ *time.Duration) error {
	return persevere(ctx, func() error {
		_, err := c.insert(ctx, key, value, "UPDATE SET value = excluded.value")
		return err
	})
}

// Add is tried once: after a lost reply, a second try would find its own value.
func (c *cache) Add(ctx context.Context, key string, value []byte, _ *time.Duration) error {
	written, err := c.insert(ctx, key, value, "NOTHING")
	if err == nil && !written {
		return service.ErrKeyAlreadyExists
	}
	return err
}

func (c *cache) Delete(ctx context.Context, key string) error {
	return persevere(ctx, func() error {
		if _, err := c.pool.Exec(ctx, "DELETE FROM "+c.table+" WHERE key = $1", key); sqlState(err) != undefinedTable {
			return err
		}
		return nil
	})
}

func (c *cache) Close(context.Context) error {
	c.pool.Close()
	return nil
}

// insert creates the table only when it is missing, so that a user without that right can use one made for it.
func (c *cache) insert(ctx context.Context, key string, value []byte, onConflict string) (written bool, err error) {
	statement := "INSERT INTO " + c.table + " (key, value) VALUES ($1, coalesce($2::bytea, '')) ON CONFLICT (key) DO " + onConflict
	tag, err := c.pool.Exec(ctx, statement, key, value)
	if sqlState(err) == undefinedTable {
		// This fails too if another process is creating it, and then the insert works.
		_, failure := c.pool.Exec(ctx, "CREATE TABLE IF NOT EXISTS "+c.table+" (key text PRIMARY KEY, value bytea NOT NULL)")
		if tag, err = c.pool.Exec(ctx, statement, key, value); err != nil && failure != nil {
			err = fmt.Errorf("cannot create the table %s: %w", c.table, failure)
		}
	}
	return tag.RowsAffected() > 0, err
}

// persevere repeats a call while the server is unreachable, stopping or starting.
func persevere(ctx context.Context, call func() error) error {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, Multiplier: 2, MaxInterval: time.Second}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := call()
		if state := sqlState(err); errors.Is(err, pgx.ErrNoRows) || state != "" && !strings.HasPrefix(state, "57P") {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(cachePatience))
	return err
}
