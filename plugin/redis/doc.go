// Package redis adds the redis cache.
package redis
