// Package capture wires the parts of the input together, polls the server and decides what is tried again.
//
// A Reader runs one session at a time. A session works from a fixed picture of
// the server. When anything goes wrong or changes, the session ends, and the next
// one checks everything afresh and goes on behind the last batch handed out.
package capture

import (
	"context"
	"errors"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lease"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/logging"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/manage"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/receipts"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

const (
	// batchesAhead wait, read and formatted, for the output.
	batchesAhead = 2
	// largeBatch is the memory from which a batch waits alone. Those of the default size stay below it.
	largeBatch = 16 << 20
	// messageOverhead is about what a message takes beside its body, here and in the host.
	messageOverhead = 400
)

// Reader produces the batches of one input. All that changes in it belongs to the goroutine that calls Run.
type Reader struct {
	config    Config
	keeper    *checkpoint.Keeper
	lease     *lease.Lease
	receipts  *receipts.Tracker
	log, once logging.Logger
	metrics   Metrics
	manager   *manage.Manager
	batches   chan batch.Batch
	started   chan struct{}

	// state is that of the last batch handed out, and begun tells that its generation has been stored.
	state checkpoint.State
	begun bool
	// running tells that started is closed.
	running bool
	// stopAt starts as configured, and becomes an LSN once that is known.
	stopAt timeline.Bound
	// described is each table's last schema notice.
	described map[string]string
	sizes     batch.RowSizes
	// left is what the last session has left to the next. It is zero as a rule.
	left handover
}

// NewReader returns a Reader that reads while the lease is held.
func NewReader(config Config, keeper *checkpoint.Keeper, lease *lease.Lease, receipts *receipts.Tracker, log logging.Logger, metrics Metrics) *Reader {
	return &Reader{
		config:    config,
		keeper:    keeper,
		lease:     lease,
		receipts:  receipts,
		log:       log,
		once:      logging.NewOnce(log),
		metrics:   metrics,
		manager:   manage.New(log),
		batches:   make(chan batch.Batch, batchesAhead),
		started:   make(chan struct{}),
		stopAt:    config.Policy.StopAt,
		described: map[string]string{},
		sizes:     batch.RowSizes{},
	}
}

// Batches is closed when Run returns.
func (r *Reader) Batches() <-chan batch.Batch { return r.batches }

// Started is closed once the config has been checked against the server and the checkpoint is stored.
func (r *Reader) Started() <-chan struct{} { return r.started }

// Run reads until stop_at is reached and acknowledged (nil), ctx ends (its error) or it must stop (a *stop.Error).
func (r *Reader) Run(ctx context.Context) error {
	defer close(r.batches)
	failures := newFailures(r.log)
	report := func(err error, pause time.Duration) {
		failures.report(err, pause)
		if !errors.Is(err, resume.ErrInstancesChanged) && !errors.Is(err, sqlserver.ErrSchemaChanged) {
			r.config.Failed(err)
		}
	}
	return retry.Loop{Failed: report}.Run(ctx, func(recovered func()) error {
		for {
			tenure, err := r.lease.Await(ctx)
			if err != nil {
				return retry.Final(err)
			}
			start, generation := r.keeper.StartingState()
			if start.Generation != r.state.Generation {
				r.state, r.begun = start, false
			}
			began, batches := time.Now(), r.state.Batches
			err = r.runSession(ctx, tenure, generation)
			if err == nil || stop.Is(err) || ctx.Err() != nil {
				return err
			}
			// Only reading shows that a fault has passed, and a session's first batch only opens it.
			managed := errors.Is(err, manage.ErrStepTaken)
			if managed || r.state.Batches > batches+1 || time.Since(began) > healthySession {
				recovered()
				failures.recovered()
			}
			// When the lock is lost, the lease says why and does the waiting. A new generation is no failure, nor is a managed switch.
			if tenure.Context.Err() == nil && generation.Err() == nil && !managed {
				return failures.count(err, r.state)
			}
		}
	})
}

func (r *Reader) runSession(ctx context.Context, tenure *lease.Tenure, generation context.Context) error {
	ctx, end := context.WithCancelCause(ctx)
	defer context.AfterFunc(tenure.Context, func() { end(checkpoint.ErrNotHeld) })()
	defer context.AfterFunc(generation, func() { end(checkpoint.ErrRestarted) })()
	defer end(nil)
	connected, hangUp := context.WithCancel(ctx)
	client := r.config.Server.Client(connected, r.config.Policy.Connections)
	defer client.Close()
	defer hangUp()

	left := r.left
	r.left = handover{}
	s, err := r.open(ctx, client, left)
	if err != nil {
		return err
	}
	r.metrics.Reading(true)
	defer r.metrics.Reading(false)
	err = s.run(ctx, hangUp)
	r.stopAt = s.poller.stopAt
	if s.announced && r.sendsSchemas() {
		for _, t := range s.tables {
			r.described[t.Source.QuotedTable()] = describeForNotice(t.Encoder)
		}
	}
	if errors.Is(err, resume.ErrInstancesChanged) {
		r.left = s.handOver()
	}
	if !errors.Is(err, errFinished) {
		return err
	}

	if err := r.keeper.AwaitAcknowledged(ctx, r.state); err != nil {
		return err
	}
	if err := r.receipts.CompareAtEnd(ctx); err != nil {
		return err
	}
	if generation.Err() != nil {
		return checkpoint.ErrRestarted
	}
	return nil
}

// emit hands out a batch. It blocks while the output is behind.
func (r *Reader) emit(ctx context.Context, next batch.Batch) error {
	leaving := make(chan struct{})
	if isLarge(next) {
		next.Leaving = leaving
	} else {
		close(leaving)
	}
	select {
	case r.batches <- next:
		r.state = next.State
	case <-ctx.Done():
		return ctx.Err()
	}
	// Behind a large batch, the next is filled only while this one is written. Otherwise five would be in memory.
	select {
	case <-leaving:
	case <-ctx.Done(): // the batch is out all the same
	}
	return nil
}

func isLarge(b batch.Batch) bool {
	size := len(b.Messages) * messageOverhead
	for i := range b.Messages {
		size += len(b.Messages[i].Body)
	}
	return size >= largeBatch
}
