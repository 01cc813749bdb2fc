package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

// activity counts looks at Postgres, and those that found it working rather than waiting for its client.
// The server's active_time would not do: it includes the waits inside a COPY or a pipeline.
type activity struct{ looks, working int }

func (a activity) String() string {
	return fmt.Sprintf("Postgres's own: %.0f%% of %d samples", 100*float64(a.working)/float64(a.looks), a.looks)
}

// createSampler makes a function that looks until it gets a lock. It runs in the server, so that our own load cannot choose its moments.
const createSampler = `CREATE FUNCTION pg_temp.sample(OUT looks int, OUT working int) LANGUAGE plpgsql AS $$
BEGIN
	looks := 0; working := 0;
	LOOP
		PERFORM pg_sleep(0.002), pg_stat_clear_snapshot();
		EXIT WHEN pg_try_advisory_lock(1);
		looks := looks + 1;
		working := working + EXISTS (SELECT FROM pg_stat_get_activity(NULL)
			WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() AND wait_event_type IS DISTINCT FROM 'Client')::int;
	END LOOP;
END $$`

// sample adds to the counts until stop is called. `holder` keeps the lock until then.
func (a *activity) sample(ctx context.Context, dsn string, holder *pgx.Conn) (stop func() error, _ error) {
	if _, err := holder.Exec(ctx, "SELECT pg_advisory_lock(1)"); err != nil {
		return nil, err
	}
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Exec(ctx, createSampler); err != nil {
		return nil, errors.Join(err, conn.Close(ctx))
	}
	var sampling errgroup.Group
	sampling.Go(func() error {
		defer conn.Close(ctx)
		return conn.QueryRow(ctx, "SELECT looks + $1, working + $2 FROM pg_temp.sample()", a.looks, a.working).Scan(&a.looks, &a.working)
	})
	return func() error {
		if _, err := holder.Exec(ctx, "SELECT pg_advisory_unlock(1)"); err != nil {
			return err
		}
		return sampling.Wait()
	}, nil
}
