// Package redis adds the redis cache.
package redis

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
)

const (
	fieldURL    = "url"
	fieldPrefix = "prefix"
)

func spec() *service.ConfigSpec {
	return service.NewConfigSpec().
		Summary("Keeps values in Redis, such as checkpoints on a machine without a disk.").
		Description("A lost checkpoint looks like a first start, so turn on `appendonly` and set `maxmemory-policy` to `noeviction`.").
		Fields(
			service.NewStringField(fieldURL).Secret().
				Description("The server. `rediss://` uses TLS.").
				Example("redis://:password@cache:6379/0"),
			service.NewStringField(fieldPrefix).Default("").
				Description("Put before every key."),
		)
}

func init() {
	service.MustRegisterCache("redis", spec(), func(parsed *service.ParsedConfig, _ *service.Resources) (service.Cache, error) {
		return newCache(parsed)
	})
}

type cache struct {
	client *redis.Client
	prefix string
}

func newCache(parsed *service.ParsedConfig) (*cache, error) {
	fields := conf.NewReader(parsed)
	url, prefix := fields.String(fieldURL), fields.String(fieldPrefix)
	if err := fields.Err(); err != nil {
		return nil, err
	}
	options, err := redis.ParseURL(url)
	// The parser's error may quote the password. After a bare #, the start of the password would pass for the address.
	if err != nil || strings.Contains(url, "#") {
		return nil, errors.New("url is not valid: write redis://user:password@host:6379/0, or rediss:// for TLS, and percent-encode the password")
	}
	options.ContextTimeoutEnabled = true
	return &cache{client: redis.NewClient(options), prefix: prefix}, nil
}

func (c *cache) Get(ctx context.Context, key string) ([]byte, error) {
	value, err := c.client.Get(ctx, c.prefix+key).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, service.ErrKeyNotFound
	}
	return value, explain(err)
}

func (c *cache) Set(ctx context.Context, key string, value []byte, ttl *time.Duration) error {
	return explain(c.client.Set(ctx, c.prefix+key, value, expiry(ttl)).Err())
}

func (c *cache) Add(ctx context.Context, key string, value []byte, ttl *time.Duration) error {
	added, err := c.client.SetNX(ctx, c.prefix+key, value, expiry(ttl)).Result()
	if err == nil && !added {
		return service.ErrKeyAlreadyExists
	}
	return explain(err)
}

func (c *cache) Delete(ctx context.Context, key string) error {
	return explain(c.client.Del(ctx, c.prefix+key).Err())
}

func (c *cache) Close(context.Context) error { return c.client.Close() }

// expiry is 0 for a value that is kept for ever.
func expiry(ttl *time.Duration) time.Duration {
	if ttl == nil {
		return 0
	}
	return max(*ttl, 0)
}
