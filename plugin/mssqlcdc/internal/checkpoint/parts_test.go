package checkpoint

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

func TestShapesReceiptsAndReloadsReadBack(t *testing.T) {
	whole, text := ColumnType{Type: change.Type{Base: "int"}}, ColumnType{Type: change.Type{Base: "varchar", Length: change.Max}, Collation: "Greek_CI_AS"}
	state := stateAt(9)
	state.Fork, state.LogZone, state.Requests = "fork", "UTC", 3
	state.Tables = append(state.Tables, Table{
		Identity: Identity{Name: "u", Instance: "dbo_u"}, Mark: Mark{Position: lsn.Before(lsn.First)},
		Columns: []Column{{1, text}, {2, whole}, {1000, text}}, Key: []string{"b"},
		Restored: true, WentBack: "copy", Origin: lsn.LSN{9: 2}, Loaded: lsn.LSN{9: 3}, Recounting: true, Replay: 2,
		Snapshot: &Snapshot{Began: lsn.First, Number: 1<<63 + 1, Remaining: []*keyrange.Range{{}}, Where: "b = 1", Then: []string{"b = 2"}},
	})
	state.Tables[0].Columns = []Column{{1, whole}}
	for i, destination := range []string{"copy", "history"} {
		state.Serials.Set(destination, state.Tables[0].Table(), int64(i+1))
		state.Serials.Set(destination, state.Tables[1].Table(), int64(i+7))
	}
	raw, err := state.marshal(1)
	require.NoError(t, err)
	again, _, err := unmarshal(raw)
	require.NoError(t, err)
	assert.Equal(t, state, again)
	assert.Equal(t, 1, strings.Count(string(raw), "Greek_CI_AS"), "each type is stored once")

	for _, damage := range [][2]string{{"[1,0,1]", "[1,0,2]"}, {"[1,0,1]", "[1,0]"}, {"[1,0,1]", "[-1,0,1]"}, {"[7,8]", "[7]"}} {
		_, _, err := unmarshal([]byte(strings.Replace(string(raw), damage[0], damage[1], 1)))
		require.ErrorContains(t, err, "do not fit", damage[1])
	}
}

// reading returns a Keeper that has stored a state, and that state.
func reading(t *testing.T, cache Cache, now time.Time) (*Keeper, State) {
	keeper := NewKeeper(NewStore(cache, "state", "key"))
	_, err := keeper.Identify(t.Context())
	require.NoError(t, err)
	taken, err := keeper.TakeOver(t.Context(), now, func() bool { return true })
	require.NoError(t, err)
	state := stateAt(5)
	state.Generation = taken.Generation
	require.NoError(t, keeper.Begin(t.Context(), state))
	return keeper, state
}

func TestBatchOfAnEndedGenerationMovesNothing(t *testing.T) {
	cache := newCache()
	keeper, state := reading(t, cache, time.Now())
	_, generation := keeper.StartingState()
	later := stateAt(9)
	later.Generation = state.Generation
	acknowledge := keeper.Track(later, true)

	require.True(t, keeper.Restart(state.Generation, func(State) State { return stateAt(2) }))
	require.Error(t, generation.Err())
	assert.False(t, keeper.Restart(state.Generation, func(State) State { return stateAt(1) }))
	acknowledge()
	keeper.Track(later, true)()
	require.ErrorIs(t, keeper.StoreEpoch(t.Context(), later), ErrNotHeld)
	require.NoError(t, keeper.Flush(t.Context()))

	assert.Equal(t, stateAt(2).Tables, keeper.Acknowledged().Tables)
	assert.Equal(t, stateAt(5).Tables, load(t, cache).Tables, "the new state is stored only once reading begins")
}

func TestReaderPutsBackWhatTheCacheForgotUnlessAnotherReadsByNow(t *testing.T) {
	cache := newCache()
	keeper, state := reading(t, cache, time.Unix(1, 0))
	clear(cache.values)
	restored, err := keeper.KeepID(t.Context())
	require.NoError(t, err)
	assert.True(t, restored)
	require.NoError(t, keeper.Flush(t.Context()))
	assert.Equal(t, state.Tables, load(t, cache).Tables)
	id, err := NewStore(cache, "state", "key").Identify(t.Context())
	require.NoError(t, err)
	assert.Equal(t, keeper.ID(), id)

	clear(cache.values)
	reading(t, cache, time.Unix(2, 0))
	_, err = keeper.KeepID(t.Context())
	require.ErrorIs(t, err, ErrIDChanged)
}

func TestRequestsWaitInOrderAndATornOneBlocksNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := newCache()
		store := NewStore(cache, "state", "key")
		for i, name := range []string{"a", "b", "b", "c"} {
			number, err := store.AddRequest(t.Context(), 0, Request{Name: name})
			require.NoError(t, err)
			assert.Equal(t, i+1, number)
		}
		cache.values[store.requestKey(3)] = []byte(`{"table":"b`)
		requests, err := store.Requests(t.Context(), 1)
		require.NoError(t, err)
		var found []string
		for _, request := range requests {
			found = append(found, fmt.Sprint(request.Number, request.Name))
		}
		assert.Equal(t, []string{"2b", "3", "4c"}, found)
	})
}
