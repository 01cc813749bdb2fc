package iceberg

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/catalog"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/lake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const (
	// idleTime is how long no batch must have come before upkeep that can wait is done.
	idleTime = 2 * time.Second
	// restTime follows a failure of upkeep. Changes are written meanwhile.
	restTime = time.Minute
)

// pace is that of the upkeep which follows the writer's commit.
func (w *writer) pace() lake.Pace {
	if w.began == "" && slices.ContainsFunc(w.part.rows, func(r row) bool { return r.op == change.Read }) {
		return lake.Loading
	}
	return lake.Busy
}

// tidy is for a table that has just been committed to or refreshed.
func (o *output) tidy(ctx context.Context, t *target, pace lake.Pace) {
	now := time.Now()
	if now.Before(t.restUntil) || !t.table.NeedsUpkeep(pace, now) {
		return
	}
	// After a conflict it is simply due again.
	if err := t.table.Tidy(ctx, pace, now); ctx.Err() == nil && !errors.Is(err, catalog.ErrConflict) {
		o.warnOf(t, err)
	}
}

func (o *output) warnOf(t *target, err error) {
	if err != nil {
		t.restUntil = time.Now().Add(restTime)
		o.log.Warnf("%s: upkeep has failed and is tried again later; no change is lost: %v", t.table.Name, err)
	}
}

// keepUp looks after the tables while no batches come, until ctx ends.
func (o *output) keepUp(ctx context.Context) {
	ticker := time.NewTicker(idleTime / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// The turn is given up after each table, so a batch waits for one round at most.
		seen := map[*target]bool{}
		for more := true; more && o.takeTurn(ctx) == nil; o.endTurn() {
			more = o.tidyNext(ctx, seen)
		}
	}
}

// tidyNext does a round for one table that has not been seen, and reports whether there was one.
func (o *output) tidyNext(ctx context.Context, seen map[*target]bool) bool {
	now := time.Now()
	if now.Sub(o.lastWrite) < idleTime || ctx.Err() != nil {
		return false
	}
	for _, t := range o.targets {
		if seen[t] {
			continue
		}
		seen[t] = true
		if t.serial == 0 || now.Before(t.restUntil) || !t.table.NeedsUpkeep(lake.Idle, now) {
			continue
		}
		if err := t.refresh(ctx); err != nil {
			o.log.Debugf("%s: no upkeep for now: %v", t.table.Name, err)
			t.restUntil = now.Add(restTime)
			return true
		}
		// The table may be another reader's by now, or no one's.
		held, _ := o.destination.settings.receiptOf(t.table)
		if held == nil || (change.Tenure{Checkpoint: held.Checkpoint, Number: held.Tenure}) != t.tenure {
			t.restUntil = now.Add(restTime)
			return true
		}
		o.tidy(ctx, t, lake.Idle)
		return true
	}
	return false
}

// limitWaitingKeys bounds the memory of all indexes together.
func (o *output) limitWaitingKeys() {
	waiting := 0
	for _, t := range o.targets {
		waiting += t.table.WaitingKeys()
	}
	if waiting < lake.MostWaiting {
		return
	}
	mostFirst := func(a, b *target) int { return cmp.Compare(b.table.WaitingKeys(), a.table.WaitingKeys()) }
	for _, t := range slices.SortedFunc(maps.Values(o.targets), mostFirst) {
		if waiting < lake.MostWaiting/2 {
			return
		}
		waiting -= t.table.WaitingKeys()
		o.warnOf(t, t.table.SaveIndex())
	}
}
