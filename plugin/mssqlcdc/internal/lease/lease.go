// Package lease makes a process the only reader of its checkpoint, by an
// application lock on the server. While another has the lock, this one stands by.
package lease

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/logging"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

const (
	// Time is how long a lock counts as held without being confirmed. A successor waits that long
	// before it reads the checkpoint, so that a reader which was frozen or cut off is out by then.
	Time = 4 * sqlserver.LockPulse
	// maxRefusals is how often in a row the server may refuse the first lock.
	maxRefusals = 5
)

// Config says what to lock.
type Config struct {
	Server *sqlserver.Server
	Keeper *checkpoint.Keeper
	// StandBy is false for a run that is meant to end, which fails rather than wait for another reader.
	StandBy bool
	Log     logging.Logger
	// Standing is told whether this process is standing by.
	Standing func(standby bool)
	// Failed is told of each error that is tried again.
	Failed func(error)
}

// Lease holds the lock. Only its own goroutine changes it.
type Lease struct {
	config      Config
	cacheWorked bool

	current atomic.Pointer[Tenure]
	// acquired is signalled when a tenure starts.
	acquired chan struct{}
	failed   chan struct{}
	err      error
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// Tenure is one unbroken holding of the lock.
type Tenure struct {
	// ID is what outputs see of it.
	ID change.Tenure
	// Context ends with the tenure.
	Context context.Context

	began     time.Time
	confirmed atomic.Pointer[time.Time]
}

func (t *Tenure) holds() bool {
	return t.Context.Err() == nil && time.Since(*t.confirmed.Load()) < Time
}

// New returns a Lease that does nothing until Start.
func New(config Config) *Lease {
	return &Lease{config: config, acquired: make(chan struct{}, 1), failed: make(chan struct{}), cancel: func() {}}
}

// Start takes the lock in the background, again and again if need be, until Stop.
func (l *Lease) Start() {
	var ctx context.Context
	ctx, l.cancel = context.WithCancel(context.Background())
	l.running.Go(func() {
		l.err = l.run(ctx)
		close(l.failed)
	})
}

// Stop gives the lock up.
func (l *Lease) Stop() {
	l.cancel()
	l.running.Wait()
}

// Failed is closed when the lock will not be taken again.
func (l *Lease) Failed() <-chan struct{} { return l.failed }

// Err says why, once Failed is closed.
func (l *Lease) Err() error { return l.err }

// Current returns the tenure in which a message may be sent at this moment, if there is one.
func (l *Lease) Current() (id change.Tenure, held bool) {
	tenure := l.current.Load()
	if tenure == nil || !tenure.holds() {
		return id, false
	}
	return tenure.ID, true
}

// Await waits until the lock is held. Only one goroutine may call it.
func (l *Lease) Await(ctx context.Context) (*Tenure, error) {
	for {
		tenure := l.current.Load()
		if tenure != nil && tenure.Context.Err() == nil {
			return tenure, nil
		}
		select {
		case <-l.acquired:
		case <-l.failed:
			return nil, l.err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// LockName returns the name of a checkpoint's lock.
func LockName(id string) string { return "mssql_cdc:" + id }

// lockOf puts all checkpoints with one key into a group. They may be different ones, in different caches.
func lockOf(id, key string) sqlserver.Lock {
	return sqlserver.Lock{Name: LockName(id), Group: fmt.Sprintf("mssql_cdc_key:%.16x", sha256.Sum256([]byte(key)))}
}

func (l *Lease) run(ctx context.Context) error {
	refusals := 0
	loop := retry.Loop{Failed: func(err error, pause time.Duration) {
		l.config.Failed(err)
		l.config.Log.Warnf("%v. Trying again in %s.", err, pause.Round(time.Millisecond))
	}}
	return loop.Run(ctx, func(recovered func()) error {
		before := l.current.Load()
		err := l.contend(ctx)
		if l.current.Load() != before {
			recovered()
		}
		// A lock that has worked before is waited for, whatever the error.
		passes := sqlserver.IsUnavailable(err) || errors.Is(err, checkpoint.ErrUnreachable) || errors.Is(err, checkpoint.ErrIDChanged)
		if l.current.Load() != nil || passes || stop.Is(err) {
			return err
		}
		refusals++
		if refusals == maxRefusals {
			return stop.Faultf("cannot lock %s: %v. Every database user may run sys.sp_getapplock by default; check that it is not denied.", l.config.Keeper, err)
		}
		return err
	})
}

// contend stands by until it gets the lock, and returns when that is lost.
func (l *Lease) contend(ctx context.Context) error {
	client := l.config.Server.Client(ctx, 1)
	defer client.Close()
	for standby := false; ; standby = true {
		switch err := l.hold(ctx, client, standby); {
		case !errors.Is(err, sqlserver.ErrLocked):
			return err
		case !l.config.StandBy:
			return stop.Faultf("another reader holds %s. Let it finish, or give this pipeline its own checkpoint_key.", l.config.Keeper)
		case !standby:
			l.config.Standing(true)
			l.config.Log.Infof("Another reader holds %s. Standing by to take over. (If this is a copy of another pipeline's cache, delete its %s key.)",
				l.config.Keeper, checkpoint.IDSuffix)
		}
	}
}

// hold tries for one tenure, and returns when that is over.
func (l *Lease) hold(ctx context.Context, client *sqlserver.Client, wasStandby bool) error {
	id, err := l.config.Keeper.Identify(ctx)
	if err != nil {
		return l.cacheError(err)
	}
	held, lose := context.WithCancel(ctx)
	defer lose()
	tenure := &Tenure{ID: change.Tenure{Checkpoint: id}, Context: held, began: time.Now().UTC().Truncate(time.Second)}
	err = client.WithLock(ctx, lockOf(id, l.config.Keeper.Key()), func(confirmed sqlserver.Confirmation) error {
		if tenure.confirmed.Load() != nil {
			return l.renew(ctx, tenure, confirmed)
		}
		tenure.confirmed.Store(&confirmed.Asked)
		if err := l.takeOver(ctx, tenure, confirmed); err != nil {
			return l.cacheError(err)
		}
		if wasStandby {
			l.config.Log.Infof("The other reader has gone. Taking over.")
		}
		l.config.Standing(false)
		l.cacheWorked = true
		l.current.Store(tenure)
		select {
		case l.acquired <- struct{}{}:
		default:
		}
		return nil
	})
	l.cacheWorked = l.cacheWorked || errors.Is(err, sqlserver.ErrLocked)
	return err
}

// renew extends a tenure. The lock's name comes from an id in the cache, so the lock counts only while the cache has that id.
func (l *Lease) renew(ctx context.Context, tenure *Tenure, confirmed sqlserver.Confirmation) error {
	if took := time.Since(confirmed.Asked); took > Time {
		l.config.Log.Warnf("The server took %s to confirm the lock. Nothing is sent or stored until it answers within %s.", took.Round(time.Second), Time)
	}
	limited, cancel := context.WithTimeout(ctx, sqlserver.LockPulse)
	defer cancel()
	// Any other error is the cache's own. A second reader could not start from it either, and the next write says so.
	restored, err := l.config.Keeper.KeepID(limited)
	if errors.Is(err, checkpoint.ErrIDChanged) {
		return err
	}
	if restored {
		l.config.Log.Warnf("%s had lost its id, as a cache that is flushed or has a time to live does. It is written again.", l.config.Keeper)
	}
	tenure.confirmed.Store(&confirmed.Asked)
	return nil
}

// cacheError has a cache that has worked before waited for, rather than taken for misconfigured.
func (l *Lease) cacheError(err error) error {
	if l.cacheWorked && stop.Is(err) && !stop.IsLoss(err) {
		return fmt.Errorf("%w: %s", checkpoint.ErrUnreachable, err.Error())
	}
	return err
}

// takeOver reads the checkpoint, which the last holder may have written until a moment ago.
func (l *Lease) takeOver(ctx context.Context, tenure *Tenure, confirmed sqlserver.Confirmation) error {
	keeper := l.config.Keeper
	generation := keeper.Generation()
	state, err := keeper.TakeOver(ctx, confirmed.Now, tenure.holds)
	if err != nil {
		return err
	}
	if state.Generation != generation && mayHaveReader(state, confirmed) {
		if err := outwait(ctx, keeper, tenure.ID.Checkpoint); err != nil {
			return err
		}
		state, err = keeper.TakeOver(ctx, confirmed.Now, tenure.holds)
	}
	tenure.ID.Number = state.Tenure
	return err
}

// mayHaveReader reports whether another process can be reading, although we have the lock. One that
// has lost it may not know yet. And if the cache has lost its keys, the id was new, and so is the lock.
func mayHaveReader(stored checkpoint.State, confirmed sqlserver.Confirmation) bool {
	if stored.Tables == nil {
		return confirmed.Others
	}
	return !stored.Released
}

type identifier interface {
	Identify(ctx context.Context) (string, error)
}

// outwait waits until such a reader has either noticed that it is out, or put its own id back.
func outwait(ctx context.Context, store identifier, id string) error {
	if err := retry.Sleep(ctx, Time); err != nil {
		return err
	}
	now, err := store.Identify(ctx)
	if err == nil && now != id {
		return checkpoint.ErrIDChanged
	}
	return err
}
