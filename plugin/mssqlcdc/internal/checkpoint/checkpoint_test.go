package checkpoint

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// tearingCache cuts a value short, and fails, once its writes are used up.
type tearingCache struct {
	values map[string][]byte
	writes int
}

func newCache() *tearingCache { return &tearingCache{values: map[string][]byte{}, writes: 1000} }

func (c *tearingCache) Get(_ context.Context, key string) ([]byte, bool, error) {
	value, found := c.values[key]
	return value, found, nil
}

func (c *tearingCache) Set(_ context.Context, key string, value []byte) error {
	if c.writes--; c.writes < 0 {
		c.values[key] = value[:len(value)/2]
		return errors.New("torn")
	}
	c.values[key] = value
	return nil
}

func (c *tearingCache) Add(ctx context.Context, key string, value []byte) error {
	if _, found := c.values[key]; found {
		return nil
	}
	return c.Set(ctx, key, value)
}

func (c *tearingCache) Delete(_ context.Context, key string) error {
	delete(c.values, key)
	return nil
}

func stateAt(n byte) State {
	return State{Database: "shop", Tables: []Table{{Identity: Identity{Name: "t", Instance: "dbo_t"}, Mark: Mark{Position: lsn.After(lsn.LSN{9: n})}}}}
}

func load(t *testing.T, cache Cache) State {
	state, err := NewStore(cache, "state", "key").Load(t.Context())
	require.NoError(t, err)
	return state
}

func TestEveryKindOfPositionReadsBack(t *testing.T) {
	at := lsn.LSN{3: 0x2A, 9: 4}
	for _, position := range []lsn.Position{lsn.Before(at), lsn.After(at), {LSN: at, Command: 7, Seq: lsn.LSN{9: 2}, Step: 4}} {
		state := stateAt(1)
		state.Epoch, state.Tables[0].Mark = 3, Mark{Position: position, Committed: time.Date(2027, 1, 2, 9, 15, 0, 3e6, time.UTC)}
		cache := newCache()
		require.NoError(t, NewStore(cache, "state", "key").Save(t.Context(), state))
		assert.Equal(t, state, load(t, cache))
	}
}

func TestTornWritesInARowKeepAGoodCopy(t *testing.T) {
	// Each bit of the schedule decides whether a save tears its first write or its second.
	for schedule := range 16 {
		for _, restart := range []bool{false, true} {
			cache := newCache()
			store, want := NewStore(cache, "state", "key"), stateAt(1)
			require.NoError(t, store.Save(t.Context(), want))
			for step := range 4 {
				if restart {
					store = NewStore(cache, "state", "key")
					_, err := store.Load(t.Context())
					require.NoError(t, err)
				}
				next := stateAt(byte(step + 2))
				if cache.writes = schedule >> step & 1; cache.writes == 1 {
					want = next
				}
				require.Error(t, store.Save(t.Context(), next))
				require.Equal(t, want, load(t, cache))
			}
		}
	}
}

func TestKeeperSavesOnlyUnbrokenAcknowledgements(t *testing.T) {
	cache := newCache()
	keeper := NewKeeper(NewStore(cache, "state", "key"))
	taken, err := keeper.TakeOver(t.Context(), time.Now(), func() bool { return true })
	require.NoError(t, err)
	stateAt := func(n byte) State {
		taken.Database, taken.Tables = "shop", stateAt(n).Tables
		return taken
	}
	require.NoError(t, keeper.Begin(t.Context(), stateAt(1)))
	acknowledge := map[byte]func(){}
	for n := byte(2); n <= 6; n++ {
		acknowledge[n] = keeper.Track(stateAt(n), true)
	}
	for _, step := range []struct{ acknowledged, saved byte }{{4, 1}, {3, 1}, {6, 1}, {2, 4}, {5, 6}} {
		acknowledge[step.acknowledged]()
		require.NoError(t, keeper.Flush(t.Context()))
		assert.Equal(t, stateAt(step.saved).Tables, load(t, cache).Tables)
	}
}

func TestReaderThatThawsInMidSaveCannotUndoItsSuccessor(t *testing.T) {
	cache := newCache()
	frozen, successor := NewStore(cache, "state", "key"), NewStore(cache, "state", "key")
	stale, newer := stateAt(1), stateAt(2)
	stale.Tenure, newer.Tenure = 1, 2
	require.NoError(t, frozen.Save(t.Context(), stale))

	// The lease is good at the first look, and has run out by the second.
	looks := 0
	frozen.mayWrite = func() bool {
		if looks++; looks == 1 {
			_, err := successor.Load(t.Context())
			require.NoError(t, errors.Join(err, successor.Save(t.Context(), newer)))
		}
		return looks == 1
	}
	require.ErrorIs(t, frozen.Save(t.Context(), stale), ErrNotHeld)
	assert.Equal(t, newer, load(t, cache))
}

func TestFirstWriteThatALostConnectionCutsShortIsNotAFault(t *testing.T) {
	cache := newCache()
	keeper := NewKeeper(NewStore(cache, "state", "key"))
	state, err := keeper.TakeOver(t.Context(), time.Now(), func() bool { return true })
	require.NoError(t, err)
	cache.writes = 0
	require.ErrorAs(t, keeper.Begin(t.Context(), state), new(*stop.Error))

	lost, cancel := context.WithCancel(t.Context())
	cancel()
	err = keeper.Begin(lost, state)
	require.Error(t, err)
	assert.NotErrorAs(t, err, new(*stop.Error))
}
