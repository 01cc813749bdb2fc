// Package receipts notices a destination that has lost what it acknowledged, as after a restore, and takes the input back with it.
package receipts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/logging"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

const (
	// longestPause is the time between two comparisons. The first come sooner.
	longestPause = 20 * time.Second
	askTime      = 15 * time.Second
	// extendInterval is far below any retention that is in use.
	extendInterval = 5 * time.Minute
	// buildTime is how long after the input Benthos may take to build the outputs.
	buildTime = time.Second
	// finalTime is how long a run that is meant to end waits for a destination's answer.
	finalTime = 20 * time.Second
)

// Config is what a Tracker works with.
type Config struct {
	Keeper *checkpoint.Keeper
	// Find is link.Registry.Find.
	Find func(name string) (link.Destination, bool)
	// FindLog is link.FindLog.
	FindLog func(name string) (link.Log, bool)
	// Key and Server are those of link.Owner.
	Key, Server string
	// Ordered is false if batches may overtake each other.
	Ordered bool
	Log     logging.Logger
}

// Tracker is safe for concurrent use.
type Tracker struct {
	config Config
	built  time.Time
	// wentBack is signalled when one table has gone back, since the others will have too.
	wentBack chan struct{}
	history  history
	// compared has, for each log's name, the last generation in which it was compared before a write.
	compared sync.Map
}

// New returns a Tracker.
func New(config Config) *Tracker {
	return &Tracker{config: config, built: time.Now(), wentBack: make(chan struct{}, 1)}
}

// Owner returns whose rows the destinations hold.
func (t *Tracker) Owner(database string) link.Owner {
	return link.Owner{Checkpoint: t.config.Keeper.ID(), Key: t.config.Key, Server: t.config.Server, Database: database}
}

// Admit is link.Input.Admit for a batch of a generation.
func (t *Tracker) Admit(generation int, destination string, held []link.Receipt) bool {
	lost, current := t.config.Keeper.Lost(generation, destination, held)
	if current && len(lost) > 0 {
		t.goBack(generation, destination, lost)
		select {
		case t.wentBack <- struct{}{}:
		default:
		}
	}
	return current && len(lost) == 0
}

func (t *Tracker) goBack(generation int, destination string, lost []link.Receipt) {
	restarted := t.config.Keeper.Restart(generation, func(state checkpoint.State) checkpoint.State {
		return resume.GoBack(state, destination, lost, t.config.Ordered)
	})
	if !restarted {
		return
	}
	t.config.Log.Warnf("%s: the destination %s has lost changes that it had acknowledged, as after a restore or a failover. The input goes back with it.",
		andMore(lost[0].Table, len(lost)), destination)
}

// andMore names the first of some tables.
func andMore(first link.Table, count int) string {
	name := first.Schema + "." + first.Name
	if count > 1 {
		name += fmt.Sprintf(" and %d more tables", count-1)
	}
	return name
}

func compareTables(a, b link.Table) int {
	return cmp.Or(cmp.Compare(a.Schema, b.Schema), cmp.Compare(a.Name, b.Name))
}

// Run compares in the background until ctx ends, for a destination that goes back while nothing is written to it.
// It does so only while `reading` is true, since a standby knows nothing that is current.
func (t *Tracker) Run(ctx context.Context, reading func() bool) {
	pauses := retry.Loop{First: buildTime / 2, Longest: longestPause}.Pauses()
	var extended time.Time
	for {
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-t.wentBack:
		case <-ctx.Done():
			return
		}
		if !reading() {
			pauses.Reset()
			continue
		}
		extend := time.Since(extended) >= extendInterval
		// An output that cannot be reached says so itself, at its next write.
		if err := t.compare(ctx, extend); err != nil {
			t.config.Log.Debugf("%v", err)
		} else if extend {
			extended = time.Now()
		}
	}
}

// CompareAtEnd is for a run that has reached stop_at, which must not pass for a success over a copy that has gone back.
// If a destination has, the keeper's generation ends.
func (t *Tracker) CompareAtEnd(ctx context.Context) error {
	for name := range t.config.Keeper.Acknowledged().Serials {
		if _, found := t.config.Find(name); found {
			continue
		}
		if err := retry.Sleep(ctx, buildTime-time.Since(t.built)); err != nil {
			return err
		}
	}
	loop := retry.Loop{Limit: finalTime, Failed: func(err error, pause time.Duration) {
		t.config.Log.Warnf("%v. Trying again in %s.", err, pause.Round(time.Millisecond))
	}}
	err := loop.Run(ctx, func(func()) error { return t.compare(ctx, true) })
	if err != nil && ctx.Err() == nil {
		return stop.Faultf("%v. Everything up to stop_at was acknowledged, but it is unknown whether the destination still has it.", err)
	}
	return err
}

// compare asks each destination what it holds. The state is taken first, so that a write in between cannot look like a loss.
func (t *Tracker) compare(ctx context.Context, extend bool) error {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	state := t.config.Keeper.Acknowledged()
	owner := t.Owner(state.Database)
	var failures []error
	for name := range state.Extents.Logs() {
		if log, found := t.config.FindLog(name); found {
			failures = append(failures, t.compareLog(ctx, log))
		}
	}
	for name := range state.Serials {
		destination, found := t.config.Find(name)
		if !found {
			continue
		}
		lost, err := Lost(ctx, destination, owner, state)
		switch {
		case err != nil:
			failures = append(failures, err)
		case len(lost) > 0:
			t.goBack(state.Generation, name, lost)
			return nil
		case extend:
			if err := destination.Extend(ctx, owner, extensions(state, name)); err != nil {
				t.config.Log.Debugf("cannot bring the receipts of %s up to date: %v", name, err)
			}
		}
	}
	return errors.Join(failures...)
}

// Lost returns what a destination holds of each table of which it has lost something that the state counts as delivered.
func Lost(ctx context.Context, destination link.Destination, owner link.Owner, state checkpoint.State) ([]link.Receipt, error) {
	name := destination.Name()
	if len(state.Serials[name]) == 0 {
		return nil, nil
	}
	receipts, err := destination.Receipts(ctx, owner)
	if err != nil {
		return nil, fmt.Errorf("cannot ask the destination %s what it holds: %w", name, err)
	}
	held := map[link.Table]link.Receipt{}
	for _, receipt := range receipts {
		held[receipt.Table] = receipt
	}
	all := make([]link.Receipt, len(state.Tables))
	for i, entry := range state.Tables {
		all[i] = held[entry.Table()]
		all[i].Table = entry.Table()
	}
	return state.Serials.Lost(name, all), nil
}

// extensions says, for each table that is not being loaded, how far the destination's last receipt reaches.
func extensions(state checkpoint.State, destination string) (receipts []link.Receipt) {
	for _, entry := range state.Tables {
		serial := state.Serials[destination][entry.Table()]
		unfinished := entry.Snapshot != nil || entry.Recounting || entry.WentBack != ""
		if serial > 0 && !unfinished {
			receipts = append(receipts, link.Receipt{Table: entry.Table(), Serial: serial, Through: string(entry.Position.Append(nil, state.Epoch))})
		}
	}
	return receipts
}
