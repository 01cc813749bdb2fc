package mssqlcdc

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/capture"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/encode"
)

// A batch that waits this long for its acknowledgement is logged, at first soon and then rarely.
const (
	slowAck       = 10 * time.Second
	slowAckRepeat = time.Minute
)

var errEnded = errors.New("the input has ended")

// delivery hands batches to Benthos and sends rejected ones again before
// anything later. Benthos's own retry wrapper would send them after later ones.
// Only acknowledgements run outside the goroutine that calls next.
type delivery struct {
	batches  <-chan capture.Batch
	keeper   *checkpoint.Keeper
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
	messages    []encode.Message
	acknowledge func()
	batch       service.MessageBatch
	index       *service.Indexer
	err         error
}

func newDelivery(batches <-chan capture.Batch, keeper *checkpoint.Keeper, maxInFlight int, log *service.Logger) *delivery {
	return &delivery{
		batches:     batches,
		keeper:      keeper,
		log:         log,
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
		switch {
		case len(d.landed) > 0: // a rejection must be seen before anything later is sent
			d.land(<-d.landed)
			continue
		case len(d.rejected) > 0:
			retry = time.After(time.Until(d.retryAt))
		case d.ready != nil && d.inFlight < d.maxInFlight:
			f := d.ready
			d.ready = nil
			d.inFlight++
			return d.send(f)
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
			f := d.rejected[0]
			d.rejected = d.rejected[1:]
			return d.send(f)
		case <-d.slow.C:
			d.warnIfWaiting()
		case <-ended:
			return nil, nil, errEnded
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

func (d *delivery) take(batch capture.Batch) {
	acknowledge := d.keeper.Track(batch.State, len(batch.Messages) > 0)
	if len(batch.Messages) == 0 {
		acknowledge()
		return
	}
	d.ready = &flight{messages: batch.Messages, acknowledge: acknowledge}
	d.prepare(d.ready)
}

// prepare builds fresh messages, since the pipeline is free to change the ones it gets.
func (d *delivery) prepare(f *flight) {
	f.batch = d.metadata.attach(f.messages)
	f.index = f.batch.Index()
}

func (d *delivery) send(f *flight) (service.MessageBatch, service.AckFunc, error) {
	d.slow.Reset(slowAck)
	return f.batch, func(_ context.Context, err error) error {
		// This is done here because next is not called during shutdown.
		if f.err = err; err == nil {
			f.acknowledge()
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
	f.messages = f.messages[firstFailed(f):]
	d.prepare(f)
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
