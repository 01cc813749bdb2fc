package redis

import (
	"errors"
	"fmt"
	"io"

	"github.com/redis/go-redis/v9"
)

// unreachable is the error of a server that is starting, busy or failing over. The input waits for it.
// A refused connection needs no such mark, since the input knows network errors.
type unreachable struct{ error }

func (unreachable) Unreachable() bool { return true }
func (u unreachable) Unwrap() error   { return u.error }

// explain marks an error that waiting can mend, and adds the remedy to one that it cannot.
func explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return unreachable{fmt.Errorf("Redis closed the connection (%w); a server that wants TLS needs rediss://", err)}
	case redis.IsLoadingError(err), redis.IsReadOnlyError(err), redis.IsMasterDownError(err), redis.IsClusterDownError(err),
		redis.IsTryAgainError(err), redis.IsMaxClientsError(err), redis.IsNoReplicasError(err), redis.HasErrorPrefix(err, "BUSY "),
		errors.Is(err, redis.ErrPoolTimeout):
		return unreachable{err}
	case redis.IsAuthError(err):
		return fmt.Errorf("Redis refused the login (%w). Correct the user and password in the cache's url", err)
	case redis.IsPermissionError(err):
		return fmt.Errorf("%w. Let the cache's Redis user run GET, SET and SETNX on its keys", err)
	case redis.IsOOMError(err):
		return fmt.Errorf("Redis is full (%w). Raise its maxmemory", err)
	}
	return err
}
