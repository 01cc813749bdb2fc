package resume

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

var tableA = link.Table{Schema: "dbo", Name: "a"}

func TestResetMovesOnlyTheTablesThatItNames(t *testing.T) {
	for name, c := range map[string]struct {
		to     timeline.Bound
		at     lsn.Position
		replay int
	}{
		"back":                     {timeline.Bound{LSN: fake.LSN(20)}, before(20), 1},
		"ahead":                    {timeline.Bound{Latest: true}, after(70), 0},
		"a reload skips no change": {timeline.Bound{Snapshot: true}, after(50), 0},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.catchUp()
			w.commit(2)
			w.state.Serials.Set("copy", tableA, 4)
			plan := w.reset(Reset{To: c.to, Tables: []string{"dbo.a"}})
			require.Empty(t, plan.Problems)
			entry := plan.State.Tables[0]
			assert.Equal(t, c.at, entry.Position)
			assert.Equal(t, c.replay, entry.Replay)
			assert.Equal(t, c.to.Snapshot, entry.Snapshot != nil)
			assert.Equal(t, w.state.Tables[1], plan.State.Tables[1])
			assert.Zero(t, plan.State.Epoch, "a history must go on dropping the repeats")
			assert.Empty(t, plan.State.Serials["copy"])
		})
	}
}

func TestResetPassesARestoreInANewEpoch(t *testing.T) {
	w := newWorld(t)
	w.catchUp()
	w.platform.Fork = "second"
	w.state = w.reset(Reset{To: timeline.Bound{Snapshot: true}}).State
	plan := w.open()
	assert.EqualValues(t, 1, plan.State.Epoch)
	assert.Equal(t, before(10), plan.State.Tables[0].Position)
	assert.False(t, plan.Tables[0].Moved)
}

func TestResetThatCannotBeDoneChangesNothing(t *testing.T) {
	for subject, r := range map[string]Reset{"--table": {Tables: []string{"dbo.b"}}, "--to": {To: timeline.Bound{LSN: fake.LSN(90)}}} {
		w := newWorld(t)
		w.catchUp()
		plan := w.reset(r)
		require.Len(t, plan.Problems, 1)
		assert.Equal(t, subject, plan.Problems[0].Subject)
		assert.Equal(t, w.state, plan.State)
	}
}

func TestInputGoesBackToWhatADestinationHolds(t *testing.T) {
	text := func(p lsn.Position, epoch uint16) string { return string(p.Append(nil, epoch)) }
	for name, c := range map[string]struct {
		held      link.Receipt
		unordered bool
		at        lsn.Position
		reloaded  []string
	}{
		"some changes":          {held: link.Receipt{Serial: 2, Position: text(inside(70), 0)}, at: before(70)},
		"a quiet time too":      {held: link.Receipt{Serial: 2, Position: text(inside(60), 0), Through: text(after(80), 0)}, at: after(80)},
		"nothing":               {at: after(50), reloaded: []string{"a"}},
		"a part of the rows":    {held: link.Receipt{Serial: 1}, at: after(50), reloaded: []string{"a"}},
		"another epoch":         {held: link.Receipt{Serial: 2, Position: text(inside(70), 3)}, at: after(50), reloaded: []string{"a"}},
		"batches out of order ": {held: link.Receipt{Serial: 2, Position: text(inside(70), 0)}, unordered: true, at: after(50), reloaded: []string{"a"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.policy.StartFrom.Snapshot = true
			w.catchUp()
			w.commit(4)
			w.catchUp()
			w.state.Serials.Set("copy", tableA, 5)
			acknowledged := w.state

			c.held.Table = tableA
			w.state = GoBack(acknowledged, "copy", []link.Receipt{c.held}, !c.unordered)
			assert.Equal(t, after(90), acknowledged.Tables[0].Position)
			assert.EqualValues(t, 5, acknowledged.Serials["copy"][tableA])

			state := w.open().State
			assert.Equal(t, c.at, state.Tables[0].Position)
			assert.Equal(t, c.reloaded, reloading(state))
			assert.Equal(t, c.held.Serial, state.Serials["copy"][tableA])
			assert.Equal(t, acknowledged.Tables[1], state.Tables[1])
		})
	}
}

func TestDestinationThatGoesBackBehindAReloadGetsItsChangesToo(t *testing.T) {
	w := newWorld(t)
	w.catchUp()
	w.state = w.reset(Reset{To: timeline.Bound{Snapshot: true}}).State
	w.catchUp()
	w.state = GoBack(w.state, "copy", []link.Receipt{{Table: tableA, Position: string(inside(30).Append(nil, 0))}}, true)
	state := w.open().State
	assert.Equal(t, before(30), state.Tables[0].Position)
	assert.Equal(t, []string{"a"}, reloading(state))
}

func TestDestinationThatGoesBackBehindCleanupIsAGap(t *testing.T) {
	w := newWorld(t)
	w.catchUp()
	w.cleanUp(40)
	w.state = GoBack(w.state, "copy", []link.Receipt{{Table: tableA, Position: string(inside(20).Append(nil, 0))}}, true)
	err := w.decide().Refusal
	assert.True(t, stop.IsLoss(err))
	assert.ErrorContains(t, err, "The destination copy has gone back")
}
