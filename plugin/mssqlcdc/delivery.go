package mssqlcdc

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/capture"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
)

// A batch that waits this long for its acknowledgement is logged, at first soon and then rarely.
const (
	slowAck       = 10 * time.Second
	slowAckRepeat = time.Minute
)

// leasePoll is how often a batch that waits for the checkpoint's lock looks again.
const leasePoll = 20 * time.Millisecond

var errEnded = errors.New("the input has ended")

// delivery hands batches to Benthos and sends rejected ones again before
// anything later. Benthos's own retry wrapper would send them after later ones.
// Only acknowledgements run outside the goroutine that calls next.
type delivery struct {
	batches  <-chan capture.Batch
	keeper   *checkpoint.Keeper
	lease    *capture.Lease
	metrics  *metrics
	log      *service.Logger
	metadata metadata

	// ready is prepared while the batch before it is in flight.
	ready    *flight
	rejected []*flight
	retryAt  time.Time
	pauses   backoff.ExponentialBackOff

	inFlight, maxInFlight int
	landed                chan *flight
	slow                  *time.Timer
	// drained is closed once the reader has ended and all its batches are acknowledged.
	drained chan struct{}
}

// flight is a batch on its way.
type flight struct {
	messages    []format.Message
	generation  int
	acknowledge func()
	// batch and index are for one attempt, in one tenure.
	tenure *capture.Tenure
	batch  service.MessageBatch
	index  *service.Indexer
	err    error
}

func newDelivery(batches <-chan capture.Batch, keeper *checkpoint.Keeper, lease *capture.Lease, maxInFlight int, log *service.Logger, metrics *metrics) *delivery {
	return &delivery{
		batches:     batches,
		keeper:      keeper,
		log:         log,
		lease:       lease,
		metrics:     metrics,
		pauses:      backoff.ExponentialBackOff{InitialInterval: 10 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.2, MaxInterval: 5 * time.Second},
		maxInFlight: maxInFlight,
		landed:      make(chan *flight, maxInFlight),
		slow:        time.NewTimer(slowAck),
		drained:     make(chan struct{}),
	}
}

// next returns the next batch to send, or errEnded once `ended` is closed.
func (d *delivery) next(ctx context.Context, ended <-chan struct{}) (service.MessageBatch, service.AckFunc, error) {
	for {
		var incoming <-chan capture.Batch
		var retry <-chan time.Time
		tenure := d.lease.Current()
		switch {
		case len(d.landed) > 0: // a rejection must be seen before anything later is sent
			d.land(<-d.landed)
			continue
		case len(d.rejected) > 0 && time.Now().Before(d.retryAt):
			retry = time.After(time.Until(d.retryAt))
		case len(d.rejected) > 0 || d.ready != nil && d.inFlight < d.maxInFlight:
			if tenure == nil {
				retry = time.After(leasePoll)
				break
			}
			f := d.board()
			if f.generation == tenure.Generation() {
				return d.send(f, tenure)
			}
			d.inFlight-- // another reader has gone on from the checkpoint since this was read
			continue
		case d.ready == nil && d.batches == nil && d.inFlight == 0 && !isClosed(d.drained):
			close(d.drained)
		case d.ready == nil:
			incoming = d.batches
		}

		select {
		case batch, open := <-incoming:
			if !open {
				d.batches = nil
			} else {
				d.take(batch)
			}
		case f := <-d.landed:
			d.land(f)
		case <-retry:
		case <-d.slow.C:
			d.warnIfWaiting()
		case <-ended:
			return nil, nil, errEnded
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

// board returns the flight whose turn it is.
func (d *delivery) board() (f *flight) {
	if len(d.rejected) > 0 {
		f, d.rejected = d.rejected[0], d.rejected[1:]
		return f
	}
	f, d.ready = d.ready, nil
	d.inFlight++
	return f
}

func (d *delivery) take(batch capture.Batch) {
	acknowledge := d.keeper.Track(batch.State, len(batch.Messages) > 0)
	if len(batch.Messages) == 0 {
		acknowledge()
		return
	}
	d.ready = &flight{messages: batch.Messages, generation: batch.State.Generation, acknowledge: acknowledge}
	d.prepare(d.ready, d.lease.Current())
}

// prepare builds fresh messages, since the pipeline is free to change the ones it gets.
func (d *delivery) prepare(f *flight, tenure *capture.Tenure) {
	if tenure != nil && f.tenure != tenure {
		f.tenure, f.batch = tenure, d.metadata.attach(f.messages, tenure.Tenure)
		f.index = f.batch.Index()
	}
}

func (d *delivery) send(f *flight, tenure *capture.Tenure) (service.MessageBatch, service.AckFunc, error) {
	d.prepare(f, tenure)
	d.slow.Reset(slowAck)
	return f.batch, func(_ context.Context, err error) error {
		// This is done here because next is not called during shutdown.
		if f.err = err; err == nil {
			f.acknowledge()
			d.metrics.delivered(f.messages)
		}
		d.landed <- f
		return nil
	}, nil
}

func (d *delivery) land(f *flight) {
	if f.err == nil {
		d.inFlight--
		d.pauses.Reset()
		return
	}
	failed := firstFailed(f)
	d.metrics.delivered(f.messages[:failed])
	f.messages, f.tenure = f.messages[failed:], nil
	pause := d.pauses.NextBackOff()
	d.rejected, d.retryAt = append(d.rejected, f), time.Now().Add(pause)
	first := f.messages[0]
	d.log.Warnf("The output rejected a change of %s at %s: %v. It and the %d behind it are sent again in %s.",
		first.Table.Info, first.Position.LSN, f.err, len(f.messages)-1, pause.Round(time.Millisecond))
}

// firstFailed is 0 unless the error can be traced to messages of this batch.
func firstFailed(f *flight) int {
	first := len(f.messages)
	if batchErr, ok := errors.AsType[*service.BatchError](f.err); ok && batchErr.IndexedErrors() > 0 {
		batchErr.WalkMessagesIndexedBy(f.index, func(i int, _ *service.Message, err error) bool {
			if err != nil {
				first = min(first, i)
			}
			return true
		})
	}
	return first % len(f.messages)
}

func (d *delivery) warnIfWaiting() {
	if d.inFlight > len(d.rejected) {
		d.log.Warnf("A batch has waited over %s for its acknowledgement. The output is slow or down, or its batching policy "+
			"cannot fill: that waits for messages which are only sent after this batch. Give the policy a period, or gather with batch.wait instead.", slowAck)
		d.slow.Reset(slowAckRepeat)
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
