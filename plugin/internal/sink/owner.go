package sink

import (
	"context"
	"fmt"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
)

// Holder says whose rows a destination's table holds.
type Holder struct {
	Owner link.Owner
	// Replaced has the checkpoints from which the table was taken over.
	Replaced []string
}

// Claimant is a pipeline that is about to write to a table.
type Claimant struct {
	Owner link.Owner
	// FromSnapshot tells that it will send the whole table.
	FromSnapshot bool
	// IsReading is that of link.Input.
	IsReading func(ctx context.Context, checkpoint string) (bool, error)
}

// ForeignError refuses a table that another checkpoint feeds. The output adds the step that hands it over.
type ForeignError struct {
	holder link.Owner
	// why says what keeps the claimant from taking over by itself.
	why string
}

func (e *ForeignError) Error() string {
	return fmt.Sprintf("another pipeline feeds it (checkpoint %s, with checkpoint_key %s, from the database %s on %s)%s",
		e.holder.Checkpoint, e.holder.Key, e.holder.Database, e.holder.Server, e.why)
}

// Claim returns the holder to store with the claimant's rows, or a *ForeignError.
//
// A new checkpoint for the same key, server and database, as after a lost cache, takes the table over by a snapshot.
// The positions that the table holds then mean nothing: they may be from a higher epoch.
func (h Holder) Claim(ctx context.Context, claimant Claimant) (Holder, error) {
	old, next := h.Owner, claimant.Owner
	if old.Checkpoint == "" || old.Checkpoint == next.Checkpoint {
		return Holder{Owner: next, Replaced: h.Replaced}, nil
	}
	switch {
	case slices.Contains(h.Replaced, next.Checkpoint):
		return h, &ForeignError{old, ", which has taken it over from this one"}
	case old.Key != next.Key, old.Server != next.Server, old.Database != next.Database:
		return h, &ForeignError{old, ""}
	case !claimant.FromSnapshot:
		return h, &ForeignError{old, ", and this one has no snapshot to take it over with"}
	}
	reading, err := claimant.IsReading(ctx, old.Checkpoint)
	if err != nil {
		return h, fmt.Errorf("cannot tell whether the pipeline that fed the table is still running: %w", err)
	}
	if reading {
		return h, &ForeignError{old, ", which is running"}
	}
	return Holder{Owner: next, Replaced: append(slices.Clone(h.Replaced), old.Checkpoint)}, nil
}
