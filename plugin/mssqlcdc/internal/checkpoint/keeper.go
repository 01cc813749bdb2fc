package checkpoint

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

const (
	// saveGap lets a burst of acknowledgements share one write.
	saveGap = 20 * time.Millisecond
	// idleSave is how often positions that moved without a message are saved, and a failed write is retried.
	idleSave = 2 * time.Second
	// refresh rewrites an unchanged checkpoint, ahead of any time to live that the cache has.
	refresh = time.Minute
)

// Keeper saves the state of the newest batch that is acknowledged along with all before it.
type Keeper struct {
	wake chan struct{}

	mu        sync.Mutex
	pending   []*tracked
	acked     *State
	lastSaved State
	// promises are the window bounds that acked does not know of yet.
	promises []promise

	saving  sync.Mutex
	store   *Store
	saved   *State
	savedAt time.Time
}

type promise struct {
	number int
	bound  lsn.LSN
}

type tracked struct {
	state State
	acked bool
}

// NewKeeper returns a Keeper, which from now on is the store's only user.
func NewKeeper(store *Store) *Keeper {
	return &Keeper{store: store, wake: make(chan struct{}, 1)}
}

// String names the checkpoint in errors.
func (k *Keeper) String() string {
	k.saving.Lock()
	defer k.saving.Unlock()
	return k.store.String()
}

// Load returns what an earlier run stored.
func (k *Keeper) Load(ctx context.Context) (State, error) {
	k.saving.Lock()
	defer k.saving.Unlock()
	return k.store.Load(ctx)
}

// Begin stores the state that reading starts from, and so proves that the cache works.
func (k *Keeper) Begin(ctx context.Context, state State) error {
	k.saving.Lock()
	defer k.saving.Unlock()
	if err := k.store.Prove(ctx, state); err != nil {
		return err
	}
	k.saved, k.savedAt = &state, time.Now()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.acked, k.lastSaved = &state, state
	return nil
}

// Track registers a batch, in the order of sending, with the state that holds
// once it is delivered. The function that it returns acknowledges the batch and never blocks.
func (k *Keeper) Track(state State, hasMessages bool) (acknowledge func()) {
	batch := &tracked{state: state}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pending = append(k.pending, batch)
	return func() {
		k.acknowledge(batch)
		if hasMessages {
			select {
			case k.wake <- struct{}{}:
			default:
			}
		}
	}
}

func (k *Keeper) acknowledge(batch *tracked) {
	k.mu.Lock()
	defer k.mu.Unlock()
	batch.acked = true
	// Of acknowledged neighbours only the later matters, so one stuck batch holds no growing tail.
	for i := len(k.pending) - 1; i > 0; i-- {
		if k.pending[i].acked && k.pending[i-1].acked {
			k.pending = slices.Delete(k.pending, i-1, i)
		}
	}
	if len(k.pending) > 0 && k.pending[0].acked {
		k.acked, k.pending = &k.pending[0].state, k.pending[1:]
	}
}

// Promise stores a net window's upper bound in both copies, ahead of the
// acknowledged state. `number` is State.Promises with this bound counted.
func (k *Keeper) Promise(ctx context.Context, number int, bound lsn.LSN) error {
	k.mu.Lock()
	k.promises = append(k.promises, promise{number, bound})
	changed := *k.acked
	k.acked = &changed
	k.mu.Unlock()
	return k.Flush(ctx)
}

// Saved returns the last state that was written, which a restart would go on from.
func (k *Keeper) Saved() State {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.lastSaved
}

// Run saves in the background until ctx ends.
func (k *Keeper) Run(ctx context.Context, failed func(error)) {
	idle := time.NewTicker(idleSave)
	defer idle.Stop()
	for {
		select {
		case <-k.wake:
		case <-idle.C:
		case <-ctx.Done():
			return
		}
		pause := saveGap
		if err := k.Flush(ctx); err != nil && ctx.Err() == nil {
			failed(err)
			pause = idleSave
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// Flush saves what has been acknowledged.
func (k *Keeper) Flush(ctx context.Context) error {
	k.saving.Lock()
	defer k.saving.Unlock()
	k.mu.Lock()
	acked := k.acked
	if acked == nil || acked == k.saved && time.Since(k.savedAt) < refresh {
		k.mu.Unlock()
		return nil
	}
	state := k.withPromises(*acked)
	k.mu.Unlock()

	if err := k.store.Save(ctx, state); err != nil {
		k.saved = nil
		return err
	}
	k.saved, k.savedAt = acked, time.Now()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lastSaved = state
	return nil
}

func (k *Keeper) withPromises(state State) State {
	k.promises = slices.DeleteFunc(k.promises, func(p promise) bool { return p.number <= state.Promises })
	for _, p := range k.promises {
		state.AddWindow(p.bound)
	}
	return state
}
