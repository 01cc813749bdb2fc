package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
)

const (
	// saveGap lets a burst of acknowledgements share one write.
	saveGap = 20 * time.Millisecond
	// idleSave is how often positions that moved without a message are saved, and a failed write is retried.
	idleSave = 2 * time.Second
	// refresh rewrites an unchanged checkpoint, ahead of any time to live that the cache has.
	refresh = time.Minute
)

// ErrRestarted tells that a generation has ended.
var ErrRestarted = errors.New("reading starts again from the checkpoint")

// ErrNotHeld tells that the checkpoint's lock is lost, or may be.
var ErrNotHeld = errors.New("the server has not confirmed its lock")

// Keeper saves the state of the newest batch that is acknowledged along with all before it.
type Keeper struct {
	wake chan struct{}
	// moved is signalled when the acknowledged state has changed.
	moved chan struct{}

	// mu guards the fields below, down to savedAt. It is never held during a write.
	mu        sync.Mutex
	pending   []*tracked
	acked     *State
	lastSaved State
	// ranges are the open net ranges that acked does not know of yet, and epoch may be ahead of it too.
	ranges []openRange
	epoch  uint16

	// seed is what the id was last made from, and id that.
	seed       []byte
	id         string
	generation int
	// start is the state that this generation starts from.
	start             State
	generationContext context.Context
	endGeneration     context.CancelFunc
	serials           Serials
	extents           Extents
	savedAt           time.Time

	// saving guards the fields below, and so lets one write run at a time. It is taken before mu.
	saving   sync.Mutex
	store    *Store
	saved    *State
	tenure   int64
	released bool
	// sequence is that of the last state that a producer has read or committed.
	sequence     uint64
	transactions transactions
}

type openRange struct {
	number    int
	bound     lsn.LSN
	committed time.Time
}

type tracked struct {
	state State
	acked bool
}

// NewKeeper returns a Keeper, which from now on is the store's only user.
func NewKeeper(store *Store) *Keeper {
	return &Keeper{store: store, wake: make(chan struct{}, 1), moved: make(chan struct{}, 1), endGeneration: func() {}}
}

// String names the checkpoint in errors.
func (k *Keeper) String() string { return k.store.String() }

// Place names where the checkpoint is kept.
func (k *Keeper) Place() string { return k.store.place() }

// TakeOver reads the checkpoint, after its lock has been taken. From now on the keeper
// saves only while `holds` is true. The state's Generation is as before if no other
// reader has stored anything since this one did, and then what this one knows still counts.
func (k *Keeper) TakeOver(ctx context.Context, now time.Time, holds func() bool) (State, error) {
	k.saving.Lock()
	defer k.saving.Unlock()
	state, overtaken, err := k.load(ctx)
	if err != nil {
		return state, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	ours := k.isOurs(state) && !overtaken
	k.tenure, k.store.mayWrite, k.saved = NextTenure(max(state.Tenure, k.tenure), now), holds, nil
	if k.acked == nil || !ours {
		k.lastSaved = state
		k.startGeneration(state)
	}
	state.Tenure, state.Generation = k.tenure, k.generation
	return state, nil
}

// startGeneration forgets all that is under way. The caller holds k.mu.
func (k *Keeper) startGeneration(start State) {
	k.endGeneration()
	k.generation++
	k.generationContext, k.endGeneration = context.WithCancel(context.Background())
	start.Generation, start.Batches = k.generation, 0
	k.start, k.serials, k.extents = start, start.Serials.Clone(), maps.Clone(start.Extents)
	k.acked, k.pending, k.ranges, k.epoch = nil, nil, nil, 0
}

// isOurs reports whether no other reader has stored anything since this one did. The caller holds both locks.
func (k *Keeper) isOurs(stored State) bool {
	return stored.Tables == nil || stored.Tenure == k.tenure || stored.Tenure == k.lastSaved.Tenure
}

// Generation is the State.Generation of the batches that may be sent.
func (k *Keeper) Generation() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.generation
}

// StartingState returns the state that a reader of the current generation starts from, and a context that ends with the generation.
func (k *Keeper) StartingState() (State, context.Context) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.start, k.generationContext
}

// NextTenure goes by the clock, so that numbers rise even after a checkpoint was deleted.
func NextTenure(last int64, now time.Time) int64 { return max(last+1, now.UnixMilli()) }

// Begin stores the state that reading starts from, and so proves that the cache works.
func (k *Keeper) Begin(ctx context.Context, state State) error {
	k.mu.Lock()
	if state.Generation == k.generation {
		k.acked = &state
	}
	k.mu.Unlock()
	err := k.flush(ctx)
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrNotHeld) {
		return k.store.unwritable(err)
	}
	return err
}

// Track registers a batch, in the order of sending, with the state that holds
// once it is delivered. The function that it returns acknowledges the batch and never blocks.
func (k *Keeper) Track(state State, hasMessages bool) (acknowledge func()) {
	batch := &tracked{state: state}
	k.mu.Lock()
	defer k.mu.Unlock()
	if state.Generation == k.generation {
		k.pending = append(k.pending, batch)
	}
	return func() {
		k.acknowledge(batch)
		if hasMessages {
			signal(k.wake)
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
		signal(k.moved)
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// AwaitAcknowledged waits until the batch with this state is acknowledged, along with all before it.
// Only one goroutine may call it, with a ctx that ends with the generation.
func (k *Keeper) AwaitAcknowledged(ctx context.Context, state State) error {
	for {
		k.mu.Lock()
		reached := k.acked != nil && k.acked.Generation == state.Generation && k.acked.Batches >= state.Batches
		k.mu.Unlock()
		if reached {
			return nil
		}
		select {
		case <-k.moved:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// StoreRange stores a net range's upper bound in both copies, ahead of the
// acknowledged state. `state` has this bound counted in its RangesOpened.
func (k *Keeper) StoreRange(ctx context.Context, state State, bound lsn.LSN, committed time.Time) error {
	return k.storeAhead(ctx, state, func() { k.ranges = append(k.ranges, openRange{state.RangesOpened, bound, committed}) })
}

// StoreEpoch stores the state's epoch in the same way, so that no restart can fall below positions that were sent.
func (k *Keeper) StoreEpoch(ctx context.Context, state State) error {
	return k.storeAhead(ctx, state, func() { k.epoch = state.Epoch })
}

func (k *Keeper) storeAhead(ctx context.Context, state State, note func()) error {
	k.mu.Lock()
	current := k.acked != nil && state.Generation == k.generation
	if current {
		note()
		changed := *k.acked
		k.acked = &changed
	}
	k.mu.Unlock()
	if !current {
		return ErrNotHeld
	}
	return k.Flush(ctx)
}

// Saved returns the last state that was written, which a restart would go on from, and when that was.
func (k *Keeper) Saved() (State, time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.lastSaved, k.savedAt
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
		pause := max(saveGap, min(k.store.rest(), idleSave))
		if err := k.Flush(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, ErrNotHeld) {
			failed(err)
			pause = idleSave
		}
		if retry.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// Release is the last Flush. It spares the next reader the wait for this one to notice that it is out.
func (k *Keeper) Release(ctx context.Context) error {
	k.saving.Lock()
	k.released, k.saved = true, nil
	if k.transactions.open {
		k.dropProducer(ErrNotHeld)
	}
	k.saving.Unlock()
	return k.Flush(ctx)
}

// Flush saves what has been acknowledged.
func (k *Keeper) Flush(ctx context.Context) error {
	if err := k.flush(ctx); err != nil {
		return fmt.Errorf("cannot write %s: %w", k, err)
	}
	return nil
}

func (k *Keeper) flush(ctx context.Context) error {
	k.saving.Lock()
	defer k.saving.Unlock()
	if due, err := k.prepareTransaction(ctx); !due {
		return err
	}
	k.mu.Lock()
	acked := k.acked
	if acked == nil || acked == k.saved && time.Since(k.savedAt) < refresh {
		k.mu.Unlock()
		return nil
	}
	state := k.acknowledged()
	k.mu.Unlock()
	return k.save(ctx, acked, state)
}

// save stores the complete form of an acknowledged state. The caller holds k.saving.
func (k *Keeper) save(ctx context.Context, acked *State, state State) error {
	write := k.store.Save
	if k.transactions.transactor != nil {
		write = k.commit
	}
	state.Tenure, state.Released = k.tenure, k.released
	if err := write(ctx, state); err != nil {
		k.saved = nil
		return err
	}
	before, _ := k.Saved()
	k.store.dropRequests(ctx, before.Requests, state.Requests)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.saved, k.lastSaved, k.savedAt = acked, state, time.Now()
	return nil
}

func (k *Keeper) withAhead(state State) State {
	k.ranges = slices.DeleteFunc(k.ranges, func(p openRange) bool { return p.number <= state.RangesOpened })
	for _, p := range k.ranges {
		state.OpenRange(p.bound, p.committed)
	}
	state.Epoch = max(state.Epoch, k.epoch)
	return state
}
