package admin

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lease"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// Move is what a reset does to one table.
type Move struct {
	Table string `json:"table"`
	// From is zero if the table had no checkpoint.
	From window.Point `json:"from,omitzero"`
	To   window.Point `json:"to"`
	// Skipped and Repeated count the changes that the server still has between the two.
	Skipped  int64 `json:"changes_skipped"`
	Repeated int64 `json:"changes_repeated"`
	// PassesGap tells that it also gives up on changes that the server no longer has.
	PassesGap bool `json:"passes_gap"`
	// Reloads tells that a snapshot starts, of about Rows rows.
	Reloads bool  `json:"reloads"`
	Rows    int64 `json:"rows,omitempty"`
}

// Reset works out how the named tables, or all, would move to a bound, and stores that if apply is set.
func (in Inspector) Reset(ctx context.Context, to timeline.Bound, tables []string, apply bool) (moves []Move, err error) {
	client, done := in.connect(ctx)
	defer done()
	err = lease.Borrow(ctx, in.Server, in.Store, apply, func(now time.Time) (checkpoint.State, error) {
		reset := resume.Reset{To: to, Tables: tables}
		stored, err := in.Store.Load(ctx)
		// A damaged checkpoint may be replaced, but only as a whole.
		if stop.IsLoss(err) && len(tables) == 0 {
			stored, reset.Damaged, err = checkpoint.State{Epoch: epochAfterLoss(now)}, true, nil
		}
		if err != nil {
			return stored, err
		}
		policy := in.Policy
		policy.Reset = &reset
		if len(tables) == 0 {
			policy.StartFrom = timeline.Bound{}
		}
		v, err := lookSoundly(ctx, client, stored, policy)
		if err == nil {
			moves, err = v.moves(ctx)
		}
		return v.plan.State, err
	})
	if errors.Is(err, sqlserver.ErrLocked) {
		return nil, stop.Faultf("a reader holds %s. Stop it, and its standbys, first.", in.Store)
	}
	return moves, err
}

// epochAfterLoss is above any that a lost checkpoint can have had, so that positions still rise: it counts days.
func epochAfterLoss(now time.Time) uint16 { return uint16(now.Unix() / (24 * 60 * 60)) }

func (v *view) moves(ctx context.Context) ([]Move, error) {
	moves := make([]Move, len(v.plan.Tables))
	err := v.forEach(ctx, func(ctx context.Context, i int, t *resume.Table) (err error) {
		if t.Moved {
			moves[i], err = v.move(ctx, t)
		}
		return err
	})
	return slices.DeleteFunc(moves, func(move Move) bool { return move.Table == "" }), err
}

func (v *view) move(ctx context.Context, t *resume.Table) (move Move, err error) {
	entry := v.plan.State.Tables[t.Entry]
	move = Move{Table: t.Name(), To: entry.Point(), PassesGap: t.HasGap(), Reloads: entry.Snapshot != nil}
	if !t.Added {
		move.From = t.Was.Point()
	}
	// The instance that reaches back furthest counts the most of the way.
	from, next := t.Was.Position.Needs(), entry.Position.Needs()
	switch {
	case from.Less(next):
		move.Skipped, err = v.countChanges(ctx, t.Oldest(), from, next.Prev())
	case !move.PassesGap:
		move.Repeated, err = v.countChanges(ctx, t.Oldest(), next, from.Prev())
	}
	if err == nil && move.Reloads {
		move.Rows, err = v.client.CountRows(ctx, t.Source)
	}
	return move, err
}
