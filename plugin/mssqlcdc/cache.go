package mssqlcdc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// store returns where the checkpoint is kept. It fails only at first use if the cache is missing.
func (s settings) store(resources *service.Resources) *checkpoint.Store {
	return checkpoint.NewStore(resourceCache{resources, s.cache}, s.cache, s.key)
}

func (s settings) requireCache(resources *service.Resources) error {
	if resources.HasCache(s.cache) {
		return nil
	}
	return stop.Faultf("checkpoint_cache: no cache resource has the label %[1]q. Add one, such as: "+
		"cache_resources: [{label: %[1]s, file: {directory: ./state}}]", s.cache)
}

// resourceCache keeps checkpoints in a Benthos cache resource.
type resourceCache struct {
	resources *service.Resources
	label     string
}

func (c resourceCache) Get(ctx context.Context, key string) (value []byte, found bool, err error) {
	err = c.access(ctx, func(ctx context.Context, cache service.Cache) (err error) {
		value, err = cache.Get(ctx, key)
		return err
	})
	if errors.Is(err, service.ErrKeyNotFound) {
		return nil, false, nil
	}
	return value, true, err
}

func (c resourceCache) Add(ctx context.Context, key string, value []byte) error {
	err := c.access(ctx, func(ctx context.Context, cache service.Cache) error { return cache.Add(ctx, key, value, nil) })
	if errors.Is(err, service.ErrKeyAlreadyExists) {
		return nil
	}
	return err
}

func (c resourceCache) Set(ctx context.Context, key string, value []byte) error {
	return c.access(ctx, func(ctx context.Context, cache service.Cache) error { return cache.Set(ctx, key, value, nil) })
}

// cacheTime bounds each call, since a server can accept a connection and then say nothing.
const cacheTime = 10 * time.Second

func (c resourceCache) access(ctx context.Context, use func(context.Context, service.Cache) error) error {
	ctx, cancel := context.WithTimeout(ctx, cacheTime)
	defer cancel()
	var err error
	reached := c.resources.AccessCache(ctx, c.label, func(cache service.Cache) { err = use(ctx, cache) })
	err = cmp.Or(reached, err)
	if isUnreachable(err) {
		return fmt.Errorf("%w: %w", checkpoint.ErrUnreachable, err)
	}
	if _, ofAFile := errors.AsType[*fs.PathError](err); ofAFile {
		return fmt.Errorf("%w. The directory of a file cache must exist and be writable", err)
	}
	return err
}

// isUnreachable reports whether waiting can mend a cache's error. A cache can say so itself, with a method
// Unreachable on the error. A test for net.Error would not do, since "no such file" passes it too.
func isUnreachable(err error) bool {
	var marked interface{ Unreachable() bool }
	if errors.As(err, &marked) {
		return marked.Unreachable()
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		// These two are how TLS reports that one side has refused the other.
		return network.Op != "remote error" && network.Op != "local error"
	}
	_, unresolved := errors.AsType[*net.DNSError](err)
	return unresolved || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
}

func (c resourceCache) Delete(ctx context.Context, key string) (err error) {
	reached := c.resources.AccessCache(ctx, c.label, func(cache service.Cache) { err = cache.Delete(ctx, key) })
	return cmp.Or(reached, err)
}
