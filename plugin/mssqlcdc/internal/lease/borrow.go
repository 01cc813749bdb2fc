package lease

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

var errBorrowed = errors.New("the lock has served")

// Borrow holds a checkpoint's lock while `rewrite` works out a new state, given the server's time.
// If apply is set, it then stores that. It fails with sqlserver.ErrLocked if a reader has the lock.
func Borrow(ctx context.Context, server *sqlserver.Server, store *checkpoint.Store, apply bool, rewrite func(now time.Time) (checkpoint.State, error)) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	id, err := store.Identify(ctx)
	if err != nil {
		return err
	}
	client := server.Client(ctx, 1)
	defer client.Close()

	var state checkpoint.State
	rewritten := false
	err = client.WithLock(ctx, lockOf(id, store.Key()), func(confirmed sqlserver.Confirmation) error {
		// The state is stored at the lock's next confirmation, since working it out can take long.
		if rewritten {
			// A reader that has lost its lock sees by the tenure that it must start from what is stored.
			state.Tenure, state.Released = checkpoint.NextTenure(state.Tenure, confirmed.Now), true
			return cmp.Or(store.Save(ctx, state), errBorrowed)
		}
		// If it cannot be read, rewrite meets that too, and decides.
		stored, _ := store.Load(ctx)
		if apply && mayHaveReader(stored, confirmed) {
			if err := outwait(ctx, store, id); err != nil {
				return err
			}
		}
		var err error
		state, err = rewrite(confirmed.Now)
		if err == nil && !apply {
			return errBorrowed
		}
		rewritten = true
		return err
	})
	switch {
	case errors.Is(err, errBorrowed):
		return nil
	case errors.Is(err, checkpoint.ErrIDChanged):
		return sqlserver.ErrLocked
	}
	return err
}
