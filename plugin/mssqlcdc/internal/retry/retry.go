// Package retry is the input's one way to try something again.
package retry

import (
	"cmp"
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// defaultLongest is short enough for a failover to be noticed soon after it ends.
const defaultLongest = 5 * time.Second

// Loop tries something until it works, with pauses that double. The zero Loop goes on for ever, and says nothing.
type Loop struct {
	// First is the first pause, 50 ms by default. Longest is 5 s by default.
	First, Longest time.Duration
	// Limit, if set, is the time after which the last error is returned.
	Limit time.Duration
	// Failed, if set, is told of each error that is tried again.
	Failed func(err error, pause time.Duration)
}

// Pauses returns the Loop's pauses, for a caller that has other things to wait for too.
func (l Loop) Pauses() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     cmp.Or(l.First, 50*time.Millisecond),
		MaxInterval:         cmp.Or(l.Longest, defaultLongest),
		Multiplier:          2,
		RandomizationFactor: 0.2,
	}
}

// Run calls attempt until it returns nil, a *stop.Error or an error marked as Final, or ctx ends.
// An attempt that worked for a while before it failed calls recovered, so that the next pause is short again.
func (l Loop) Run(ctx context.Context, attempt func(recovered func()) error) error {
	pauses := l.Pauses()
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := attempt(pauses.Reset)
		if stop.Is(err) {
			err = Final(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(l.Limit), backoff.WithNotify(l.Failed))
	return err
}

// Final has Run return err instead of trying again.
func Final(err error) error { return backoff.Permanent(err) }

// Sleep returns early, with its error, if ctx ends.
func Sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
