package receipts

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

var table = link.Table{Schema: "dbo", Name: "t"}

type destination struct {
	held, extended []link.Receipt
	err            error
}

func (*destination) Name() string { return "copy" }

func (d *destination) Receipts(context.Context, link.Owner) ([]link.Receipt, error) {
	return d.held, d.err
}

func (d *destination) Extend(_ context.Context, _ link.Owner, receipts []link.Receipt) error {
	d.extended = receipts
	return nil
}

func receipt(serial int64, commit int) []link.Receipt {
	return []link.Receipt{{Table: table, Serial: serial, Position: string(lsn.Position{LSN: fake.LSN(commit), Step: 2}.Append(nil, 0))}}
}

// setUp gives a table that was read from the LSN 10 to 90, and a destination that has confirmed its fifth receipt, at 80.
func setUp(t *testing.T, edit func(*checkpoint.Table)) (*Tracker, *checkpoint.Keeper, *destination) {
	keeper := checkpoint.NewKeeper(checkpoint.NewStore(fake.Cache{}, "state", "key"))
	state, err := keeper.TakeOver(t.Context(), time.Now(), func() bool { return true })
	require.NoError(t, err)
	state.Database, state.Tables = "shop", []checkpoint.Table{{
		Identity: checkpoint.Identity{Schema: "dbo", Name: "t", Instance: "dbo_t"}, Origin: fake.LSN(10), Mark: checkpoint.Mark{Position: lsn.After(fake.LSN(90))},
	}}
	edit(&state.Tables[0])
	require.NoError(t, keeper.Begin(t.Context(), state))
	d := &destination{held: receipt(5, 80)}
	keeper.Confirm(state.Generation, "copy", d.held)
	find := func(string) (link.Destination, bool) { return d, true }
	return New(Config{Keeper: keeper, Find: find, Ordered: true, Log: &fake.Log{}}), keeper, d
}

func asItIs(*checkpoint.Table) {}

func position(keeper *checkpoint.Keeper) lsn.Position {
	return keeper.Acknowledged().Tables[0].Position
}

func TestWriteToADestinationThatWentBackTakesTheInputBack(t *testing.T) {
	tracker, keeper, _ := setUp(t, asItIs)
	generation := keeper.Generation()
	assert.True(t, tracker.Admit(generation, "copy", receipt(5, 80)))
	assert.True(t, tracker.Admit(generation, "copy", receipt(6, 95)), "it may hold a batch that was not confirmed")
	assert.True(t, tracker.Admit(generation, "another", receipt(0, 0)))

	assert.False(t, tracker.Admit(generation, "copy", receipt(3, 40)))
	assert.Equal(t, lsn.Before(fake.LSN(40)), position(keeper))

	keeper.Confirm(generation, "copy", receipt(6, 95))
	assert.False(t, tracker.Admit(generation, "copy", receipt(6, 95)), "a batch under way would leave a hole")
	assert.True(t, tracker.Admit(generation+1, "copy", receipt(3, 40)), "its late confirmation does not count")
}

func TestQuietDestinationThatWentBackIsNoticedWithinAMinute(t *testing.T) {
	for reading, want := range map[bool]lsn.Position{true: lsn.Before(fake.LSN(10)), false: lsn.After(fake.LSN(90))} {
		synctest.Test(t, func(t *testing.T) {
			tracker, keeper, d := setUp(t, asItIs)
			runFor := func(d time.Duration) {
				ctx, cancel := context.WithTimeout(t.Context(), d)
				defer cancel()
				tracker.Run(ctx, func() bool { return reading })
			}
			runFor(time.Hour)
			assert.Equal(t, lsn.After(fake.LSN(90)), position(keeper))

			// The table is dropped in the destination, long after the pauses have reached their longest.
			began := time.Now()
			tracker.config.Find = func(string) (link.Destination, bool) {
				if time.Since(began) > time.Hour {
					d.held = nil
				}
				return d, true
			}
			runFor(time.Hour + time.Minute)
			assert.Equal(t, want, position(keeper))
		})
	}
}

func TestReceiptIsExtendedOnlyOverAFinishedTable(t *testing.T) {
	tracker, _, d := setUp(t, asItIs)
	require.NoError(t, tracker.CompareAtEnd(t.Context()))
	assert.Equal(t, []link.Receipt{{Table: table, Serial: 5, Through: string(lsn.After(fake.LSN(90)).Append(nil, 0))}}, d.extended)

	for _, edit := range []func(*checkpoint.Table){
		func(entry *checkpoint.Table) { entry.Snapshot = &checkpoint.Snapshot{} },
		func(entry *checkpoint.Table) { entry.Recounting = true },
		func(entry *checkpoint.Table) { entry.WentBack = "copy" },
	} {
		tracker, _, d := setUp(t, edit)
		require.NoError(t, tracker.CompareAtEnd(t.Context()))
		assert.Empty(t, d.extended)
	}
}

func TestRunIsNoSuccessIfItsDestinationCannotBeAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker, _, d := setUp(t, asItIs)
		d.err = errors.New("connection refused")
		err := tracker.CompareAtEnd(t.Context())
		require.ErrorContains(t, err, "cannot ask the destination copy what it holds: connection refused")
		assert.True(t, stop.Is(err))
	})
}
