// Package capture polls the server, reads ranges of changes in parallel and
// merges them into batches in commit order.
//
// A Reader runs one session at a time. A session works from a fixed picture of
// the server. When anything goes wrong or changes, the session ends, and the next
// one checks everything afresh and goes on behind the last batch handed out.
package capture

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

const (
	// batchesAhead wait, read and encoded, for the output.
	batchesAhead = 2
	// maxRefusals is how often in a row an error that is not known to pass is tried again.
	maxRefusals = 5
	// healthySession is how long a session must last for earlier failures to be forgotten.
	healthySession = time.Minute
)

var (
	errFinished         = errors.New("stop_at is reached")
	errInstancesChanged = errors.New("the capture instances to read have changed")
)

// Batch is a run of messages, with the checkpoint that holds once they and all
// before them are delivered. It has no messages when only positions have moved.
type Batch struct {
	Messages []format.Message
	State    checkpoint.State
}

// Reader produces the batches of one input.
type Reader struct {
	config  Config
	keeper  *checkpoint.Keeper
	lease   *Lease
	log     Logger
	metrics Metrics
	batches chan Batch
	started chan struct{}

	// state is that of the last batch handed out.
	state checkpoint.State
	// begun tells that this generation of the state has been stored.
	begun, progressed bool
	// stopAt starts as configured, and becomes an LSN once that is known.
	stopAt Bound
	// described is each table's last schema notice.
	described map[string]string
	retention time.Duration
	said      sync.Map
}

// NewReader returns a Reader that reads while the lease is held.
func NewReader(lease *Lease) *Reader {
	config := lease.config
	return &Reader{
		config:    config,
		keeper:    lease.keeper,
		lease:     lease,
		log:       lease.log,
		metrics:   lease.metrics,
		batches:   make(chan Batch, batchesAhead),
		started:   make(chan struct{}),
		stopAt:    config.StopAt,
		described: map[string]string{},
		retention: config.Retention,
	}
}

// Batches is closed when Run returns.
func (r *Reader) Batches() <-chan Batch { return r.batches }

// Started is closed once the config has been checked against the server and the checkpoint is stored.
func (r *Reader) Started() <-chan struct{} { return r.started }

func (r *Reader) starting() bool {
	select {
	case <-r.started:
		return false
	default:
		return true
	}
}

// Run reads until stop_at is reached (nil), ctx ends (its error) or it must stop (a *stop.Error).
func (r *Reader) Run(ctx context.Context) error {
	defer close(r.batches)
	pauses := newPauses()
	failures, refusals := 0, 0
	for {
		tenure, err := r.lease.await(ctx)
		if err != nil {
			return err
		}
		if tenure.state.Generation != r.state.Generation {
			r.state, r.begun = tenure.state, false
		}
		began := time.Now()
		r.progressed = false
		err = r.runSession(ctx, tenure)
		if _, final := errors.AsType[*stop.Error](err); final {
			return err
		}
		if errors.Is(err, errFinished) || ctx.Err() != nil {
			return ctx.Err()
		}

		if r.progressed || time.Since(began) > healthySession {
			failures, refusals = 0, 0
			pauses.Reset()
		}
		if tenure.lost.Err() != nil {
			continue // the lease says why, and does the waiting
		}
		_, unavailable := errors.AsType[*sqlserver.Unavailable](err)
		expected := errors.Is(err, errInstancesChanged) || errors.Is(err, sqlserver.ErrSchemaChanged) || errors.Is(err, checkpoint.ErrNotHeld)
		if !unavailable && !expected && !errors.Is(err, window.ErrMoved) {
			if refusals++; refusals == maxRefusals {
				return stop.Faultf("%v. It failed %d times in a row; nothing is lost, and a restart goes on from the checkpoint once that is mended.", err, refusals)
			}
		}

		// After one failure that is not the network's, the next session usually finds and says the cause.
		failures++
		pause := pauses.NextBackOff()
		logf := r.log.Warnf
		if failures == 1 && !unavailable {
			logf = r.log.Debugf
		}
		logf("%v. Trying again in %s.", err, pause.Round(time.Millisecond))
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func newPauses() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.2, MaxInterval: 5 * time.Second}
}

func (r *Reader) runSession(ctx context.Context, tenure *Tenure) error {
	ctx, end := context.WithCancelCause(ctx)
	defer context.AfterFunc(tenure.lost, func() { end(checkpoint.ErrNotHeld) })()
	client := r.config.Server.Client(ctx, r.config.Connections)
	defer client.Close()
	defer end(nil)

	s := &session{Reader: r, client: client}
	announce, err := s.open(ctx)
	if err != nil {
		return err
	}
	r.metrics.Reading(true)
	defer r.metrics.Reading(false)
	return s.run(ctx, end, announce)
}

// emit hands out a batch. It blocks while the output is behind.
func (r *Reader) emit(ctx context.Context, batch Batch) error {
	select {
	case r.batches <- batch:
		r.state, r.progressed = batch.State, true
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sayOnce logs what every session would find again.
func (r *Reader) sayOnce(logf func(string, ...any), format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if _, said := r.said.LoadOrStore(line, true); !said {
		logf("%s", line)
	}
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
