package resume

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

func TestNewCheckpointStartsWhereTheConfigSays(t *testing.T) {
	for name, c := range map[string]struct {
		from timeline.Bound
		at   lsn.Position
		says string
	}{
		"earliest":               {timeline.Bound{}, before(10), "oldest change kept"},
		"latest":                 {timeline.Bound{Latest: true}, after(50), "Earlier changes are not sent"},
		"snapshot":               {timeline.Bound{Snapshot: true}, after(50), "snapshot of every table"},
		"a commit":               {timeline.Bound{LSN: fake.LSN(30)}, before(30), "at start_from"},
		"an LSN between commits": {timeline.Bound{LSN: fake.LSN(35)}, after(30), "at start_from"},
		"a time":                 {timeline.Bound{Time: dawn.Add(2500 * time.Millisecond)}, before(30), "at start_from"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.policy.StartFrom = c.from
			plan := w.open()
			assert.True(t, plan.Fresh)
			assert.Contains(t, plan.DescribeStart(c.from), c.says)
			assert.Equal(t, "first", plan.Begin.Fork, "the fork is stored before any message")
			require.Len(t, plan.Sources(), 2)
			for _, entry := range plan.Begin.Tables {
				assert.Equal(t, c.at, entry.Position)
				assert.False(t, entry.Committed.IsZero())
				assert.Equal(t, c.from.Snapshot, Stream(change.Stream{}, entry).FromSnapshot)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	const fault, loss, passing = "fault", "loss", "passing"
	for name, c := range map[string]struct {
		happens    func(*world)
		kind, says string
	}{
		"another database": {func(w *world) { w.state.Database = "other" }, fault, `belongs to the database "other"`},
		"a typo":           {func(w *world) { w.selects([]string{"*", "dbo.b"}, nil, nil) }, fault, `"dbo.b" matches no capture instance`},
		"all excluded":     {func(w *world) { w.selects([]string{"*"}, []string{"*"}, nil) }, fault, "exclude takes out every table"},
		"no zone":          {func(w *world) { w.zone = "" }, fault, "Set server_time_zone"},
		"dropped":          {func(w *world) { w.disable("dbo_a") }, fault, "dbo.a was dropped"},
		"renamed out of the config": {func(w *world) {
			w.selects([]string{"dbo.a*", "dbo.heap"}, nil, nil)
			w.instances[0].Table, w.policy.Running = "b", true
		}, fault, "was renamed to dbo.b"},
		"a start that is gone": {func(w *world) {
			w.state, w.policy.StartFrom.LSN = checkpoint.State{}, fake.LSN(5)
		}, fault, "outside the window"},
		"a start in the future": {func(w *world) {
			w.state, w.policy.StartFrom.Time = checkpoint.State{}, w.now.Add(time.Hour)
		}, fault, "outside the window"},
		"a snapshot with a fixed end": {func(w *world) {
			w.state, w.policy.StartFrom.Snapshot, w.policy.StopAt.LSN = checkpoint.State{}, true, fake.LSN(30)
		}, fault, "unfinished snapshot"},
		"a mistyped column while another table is missing": {func(w *world) {
			w.policy.OnGap = Skip
			w.selects([]string{"*"}, nil, []string{"dbo.a.emial"})
			w.disable("dbo_heap")
		}, fault, "dbo.a.emial"},
		"unreadable": {func(w *world) { w.reshape = func(*sqlserver.Source) error { return stop.Faultf("no grant") } }, fault, "no grant"},
		"cleanup":    {func(w *world) { w.commit(2); w.cleanUp(70) }, loss, "cleanup has removed"},
		"a restore":  {func(w *world) { w.platform.Fork = "second" }, loss, "new recovery fork"},
		"a restore without a fork": {func(w *world) {
			w.platform.Fork, w.History = "", w.History[:3]
			w.commit(5)
		}, loss, "not in the database's history"},
		"made again in another case": {func(w *world) {
			w.disable("dbo_a")
			w.enable("A", "dbo_A", 3)
		}, loss, "the one created since"},
		"a replica that is behind": {func(w *world) { w.readOnly, w.History = true, w.History[:3] }, passing, "Until it catches up"},
		"no start yet": {func(w *world) {
			w.state, w.instances[0].Start, w.instances[1].Start = checkpoint.State{}, lsn.LSN{}, lsn.LSN{}
		}, passing, "not given the capture instances a start"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.catchUp()
			c.happens(w)
			err := w.decide().Refusal
			require.ErrorContains(t, err, c.says)
			assert.Equal(t, c.kind != passing, stop.Is(err))
			assert.Equal(t, c.kind == loss, stop.IsLoss(err))
		})
	}
}

func TestGapGoesOnAtTheOldestChangeKeptAndOnlyWithItsNotice(t *testing.T) {
	for policy, reloaded := range map[GapPolicy][]string{Skip: nil, Reload: {"a", "heap"}} {
		w := newWorld(t)
		w.policy.OnGap = policy
		w.catchUp()
		w.commit(5)
		w.cleanUp(70)
		plan := w.open()
		assert.Equal(t, reloaded, reloading(plan.State))
		assert.Equal(t, before(70), plan.State.Tables[0].Position)
		assert.Equal(t, after(50), plan.Begin.Tables[0].Position)
		assert.Equal(t, []lsn.LSN{fake.LSN(51), fake.LSN(69)}, []lsn.LSN{plan.Tables[0].LostFrom, plan.Tables[0].LostTo})
		assert.Zero(t, plan.State.Epoch)
	}
}

func TestRestoreIsRememberedUntilEachTableHasHadItsNotice(t *testing.T) {
	w := newWorld(t)
	w.policy.OnGap = Skip
	w.catchUp()
	w.platform.Fork = "second"
	w.selects([]string{"dbo.a"}, nil, nil)

	w.state = w.decide().Begin // and then a crash
	assert.True(t, w.open().Tables[0].Moved)

	w.selects([]string{"*"}, nil, nil)
	plan := w.open()
	assert.False(t, plan.Tables[0].Moved)
	assert.True(t, plan.Tables[1].Moved, "it was not being read at the time")
	assert.Zero(t, plan.Tables[1].LostFrom)
}

func TestTableThatJoinsLaterStartsAtItsOwnBeginning(t *testing.T) {
	w := newWorld(t)
	w.policy.StartFrom.Latest = true
	w.catchUp()
	w.enable("b", "dbo_b", 3)
	w.commit(2)

	w.instances[2].Start = lsn.LSN{}
	assert.Equal(t, []string{"dbo_b"}, w.open().Unready)
	w.instances[2].Start = fake.LSN(60)
	assert.Equal(t, before(60), w.open().State.Tables[2].Position)
}

func TestSecondInstanceTakesOverAtItsStart(t *testing.T) {
	w := newWorld(t)
	w.enable("a", "dbo_a_2", 1)
	w.commit(1)
	plan := w.decide()
	assert.Equal(t, "dbo_a", plan.Tables[0].Instance.Name)
	assert.Equal(t, fake.LSN(60), plan.SwitchAt)

	w.catchUp()
	plan = w.open()
	older, exists := plan.Tables[0].Older()
	assert.True(t, exists)
	assert.Equal(t, []string{"dbo_a", "dbo_a_2"}, []string{older.Name, plan.State.Tables[0].Instance})
	assert.Equal(t, lsn.Last, plan.SwitchAt)
	assert.False(t, plan.Tables[0].Moved)
}

func TestEntriesFollowTablesThatSwapNames(t *testing.T) {
	w := newWorld(t)
	w.catchUp()
	w.instances[0].Table, w.instances[1].Table = "heap", "a"
	plan := w.open()
	assert.Equal(t, "dbo_a", plan.State.Tables[0].Instance)
	assert.Equal(t, "heap", plan.State.Tables[0].Name)
	assert.Contains(t, plan.Tables[0].Notes[0].Detail, "was called dbo.a")
}

func TestKeylessCopyIsReloadedIfRepeatsWouldComeAtNewPositions(t *testing.T) {
	for name, c := range map[string]struct {
		happens  func(*world)
		reloaded []string
	}{
		"after a crash": {func(*world) {}, []string{"heap"}},
		"after a clean stop inside a transaction": {func(w *world) {
			w.state.Released, w.state.Tables[1].Position = true, inside(50)
		}, []string{"heap"}},
		"loaded by a reset or a gap": {func(w *world) { w.policy.StartFrom.Snapshot = false }, []string{"heap"}},
		"never loaded": {func(w *world) {
			w.policy.StartFrom.Snapshot, w.state.Tables[1].Loaded = false, lsn.LSN{}
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.policy.StartFrom.Snapshot = true
			w.catchUp()
			c.happens(w)
			w.policy.Read.Path = sqlserver.Function
			plan := w.open()
			assert.Equal(t, c.reloaded, reloading(plan.State))
			assert.EqualValues(t, 1, plan.Begin.Epoch)
			assert.False(t, plan.State.Tables[1].Position.Inside())
		})
	}
}

func TestOnlyAKeyedSnapshotIsResumed(t *testing.T) {
	w := newWorld(t)
	w.policy.StartFrom.Snapshot = true
	first := w.open().State
	w.commit(1)
	second := w.open().State
	assert.Same(t, first.Tables[0].Snapshot, second.Tables[0].Snapshot)
	assert.True(t, first.Tables[1].Snapshot.Start().Less(second.Tables[1].Snapshot.Start()))

	w.catchUp()
	w.state.Tables[1].Recounting = true
	assert.Equal(t, []string{"heap"}, reloading(w.open().State), "which rows were to be counted is not stored")
}

func TestNetModeKnowsWhenConsumersMayBeAhead(t *testing.T) {
	w := newWorld(t)
	w.catchUp()
	w.policy.Read.Path = sqlserver.Net
	assert.Equal(t, w.now, w.open().State.Tables[0].AheadUntil, "it comes from another mode")

	w.commit(1)
	w.state.OpenRange(fake.LSN(60), w.now)
	assert.NotEqual(t, w.now, w.open().State.Tables[0].AheadUntil)
	w.state.LastRangeTime = dawn
	assert.Equal(t, w.now, w.open().State.Tables[0].AheadUntil, "the open range's commit is another now")
}

func TestRunningSessionNoticesNewInstancesAndStalls(t *testing.T) {
	w := newWorld(t)
	facts, commits, err := Observe(t.Context(), w, w.state, w.policy)
	require.NoError(t, err)
	w.cleanUp(30)
	require.NoError(t, CheckInstances(t.Context(), w, &facts, w.policy))
	w.enable("b", "dbo_b", 3)
	require.ErrorIs(t, CheckInstances(t.Context(), w, &facts, w.policy), ErrInstancesChanged)

	w.now = w.now.Add(time.Hour)
	health, err := facts.HealthNow(t.Context(), w, commits)
	require.NoError(t, err)
	assert.Equal(t, time.Hour, health.CaptureAge())

	w.History = nil
	health, err = facts.HealthNow(t.Context(), w, commits)
	require.NoError(t, err)
	assert.True(t, health.Since.Equal(w.instances[0].Created), "without a commit, the oldest instance's age counts")

	w.now = w.now.In(time.FixedZone("", 3600))
	_, err = facts.HealthNow(t.Context(), w, commits)
	require.ErrorIs(t, err, errClockMoved)
}

func TestOutageWhileDescribingIsNoFaultOfTheTable(t *testing.T) {
	w := newWorld(t)
	w.reshape = func(*sqlserver.Source) error { return &sqlserver.Unavailable{} }
	_, _, err := Observe(t.Context(), w, w.state, w.policy)
	assert.True(t, sqlserver.IsUnavailable(err))
}

// happen does something to the server or the config.
func (w *world) happen(random *rand.Rand) {
	switch random.IntN(8) {
	case 0:
		w.cleanUp(w.head() - 10*random.IntN(3))
	case 1:
		w.platform.Fork += "'"
		// The restore undoes no instance and no cleanup.
		for len(w.History) > 1 && random.IntN(3) > 0 && !slices.ContainsFunc(w.instances, func(i sqlserver.Instance) bool { return i.Start == fake.LSN(w.head()) }) {
			w.History = w.History[:len(w.History)-1]
		}
	case 2:
		w.policy.Read.Path = []sqlserver.Path{sqlserver.ChangeTable, sqlserver.Function}[random.IntN(2)]
	case 3:
		old := w.instances[0]
		w.enable(old.Table, fmt.Sprint(old.Table, w.now.Unix()), old.TableID)
		w.disable(old.Name)
	}
	w.commit(random.IntN(3))
}

func TestNoPlanLosesAChangeUnreportedOrLetsPositionsFall(t *testing.T) {
	gaps := 0
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorld(t)
		w.policy.OnGap, w.policy.StartFrom.Snapshot = []GapPolicy{Skip, Reload}[random.IntN(2)], random.IntN(2) == 0
		w.catchUp()
		for range 12 {
			stored := w.state
			w.happen(random)
			plan := w.decide()
			require.NoError(t, plan.Refusal, "seed %d", seed)
			require.GreaterOrEqual(t, plan.Begin.Epoch, stored.Epoch, "seed %d", seed)
			for _, table := range plan.Tables {
				was, now := stored.Tables[table.Entry], plan.State.Tables[table.Entry]
				oldest := table.Oldest().Start
				lost := was.Restored || stored.Fork != w.platform.Fork || was.Position.Needs().Less(oldest)
				require.Equal(t, lost, table.Moved, "seed %d", seed)
				if now.Position.Less(was.Position) && table.Moved {
					require.Greater(t, plan.State.Epoch, stored.Epoch, "seed %d", seed)
				}
				if !table.Moved {
					require.Equal(t, was.Position.Needs(), now.Position.Needs(), "seed %d", seed)
					continue
				}
				gaps++
				require.Equal(t, oldest, now.Position.Needs(), "seed %d: every change that is kept is read", seed)
				require.Equal(t, was.Mark, plan.Begin.Tables[table.Entry].Mark, "seed %d: a gap is passed only with its notice", seed)
				if w.policy.OnGap == Reload {
					require.False(t, now.Snapshot.Began.Less(fake.LSN(w.head())), "seed %d: the reload sweeps all that was sent", seed)
					require.Equal(t, plan.State.Epoch, now.Snapshot.Epoch, "seed %d", seed)
				}
			}
			// The session crashes before its notices, or after them, or catches up.
			switch random.IntN(3) {
			case 0:
				w.state = plan.Begin
			case 1:
				w.state = plan.State
			default:
				w.catchUp()
			}
		}
	}
	assert.Greater(t, gaps, 100)
}
