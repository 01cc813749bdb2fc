package mssqlcdc

import (
	"cmp"
	"context"
	"errors"

	"github.com/redpanda-data/benthos/v4/public/service"
)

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

func (c resourceCache) Set(ctx context.Context, key string, value []byte) (err error) {
	reached := c.resources.AccessCache(ctx, c.label, func(cache service.Cache) { err = cache.Set(ctx, key, value, nil) })
	return cmp.Or(reached, err)
}
