package mssqlcdc

import (
	"cmp"
	"context"
	"errors"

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
	reached := c.resources.AccessCache(ctx, c.label, func(cache service.Cache) { value, err = cache.Get(ctx, key) })
	if errors.Is(err, service.ErrKeyNotFound) {
		return nil, false, nil
	}
	return value, true, cmp.Or(reached, err)
}

func (c resourceCache) Add(ctx context.Context, key string, value []byte) (err error) {
	reached := c.resources.AccessCache(ctx, c.label, func(cache service.Cache) { err = cache.Add(ctx, key, value, nil) })
	if errors.Is(err, service.ErrKeyAlreadyExists) {
		return nil
	}
	return cmp.Or(reached, err)
}

func (c resourceCache) Set(ctx context.Context, key string, value []byte) (err error) {
	reached := c.resources.AccessCache(ctx, c.label, func(cache service.Cache) { err = cache.Set(ctx, key, value, nil) })
	return cmp.Or(reached, err)
}

func (c resourceCache) Delete(ctx context.Context, key string) (err error) {
	reached := c.resources.AccessCache(ctx, c.label, func(cache service.Cache) { err = cache.Delete(ctx, key) })
	return cmp.Or(reached, err)
}
