package sink

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
)

func TestOnlyASuccessorWithASnapshotTakesATableOver(t *testing.T) {
	old := link.Owner{Checkpoint: "old", Key: "key", Server: "db:1433", Database: "shop"}
	successor := func() Claimant {
		owner := old
		owner.Checkpoint = "new"
		return Claimant{Owner: owner, FromSnapshot: true, IsReading: func(context.Context, string) (bool, error) { return false, nil }}
	}
	for differs, edit := range map[string]func(*Claimant){
		"key":      func(c *Claimant) { c.Owner.Key = "other" },
		"server":   func(c *Claimant) { c.Owner.Server = "other" },
		"database": func(c *Claimant) { c.Owner.Database = "other" },
		"snapshot": func(c *Claimant) { c.FromSnapshot = false },
		"reader":   func(c *Claimant) { c.IsReading = func(context.Context, string) (bool, error) { return true, nil } },
	} {
		claimant := successor()
		edit(&claimant)
		_, err := Holder{Owner: old}.Claim(t.Context(), claimant)
		require.ErrorAs(t, err, new(*ForeignError), differs)
	}

	unsure := successor()
	unsure.IsReading = func(context.Context, string) (bool, error) { return false, errors.New("down") }
	_, err := Holder{Owner: old}.Claim(t.Context(), unsure)
	require.ErrorContains(t, err, "down")

	taken, err := Holder{Owner: old}.Claim(t.Context(), successor())
	require.NoError(t, err)
	assert.Equal(t, Holder{Owner: successor().Owner, Replaced: []string{"old"}}, taken)
	returning := successor()
	returning.Owner = old
	_, err = taken.Claim(t.Context(), returning)
	require.ErrorContains(t, err, "taken it over from this one")

	moved := successor()
	moved.Owner.Server = "moved"
	kept, err := taken.Claim(t.Context(), moved)
	require.NoError(t, err)
	assert.Equal(t, Holder{Owner: moved.Owner, Replaced: []string{"old"}}, kept)
}
