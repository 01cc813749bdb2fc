// Package delivery hands batches to the host, and sends rejected ones again before
// anything later. Benthos's own retry wrapper would send them after later ones.
package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/logging"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
)

// A batch that waits this long for its acknowledgement is logged, at first soon and then rarely.
const (
	slowAck       = 10 * time.Second
	slowAckRepeat = time.Minute
)

// leasePoll is how often a batch that waits for the checkpoint's lock looks again.
const leasePoll = 20 * time.Millisecond

// ErrEnded tells that the input has ended.
var ErrEnded = errors.New("the input has ended")

// Attempt is the host's messages for one sending of a batch.
type Attempt interface {
	// FirstFailed returns how many messages at the front are known to have arrived, although the batch was rejected with err.
	FirstFailed(err error) int
}

// Sender is who sends a batch.
type Sender struct {
	Tenure change.Tenure
	// Generation is that of the batch's checkpoint.
	Generation int
}

// Keeper stores what has been acknowledged. See checkpoint.Keeper.
type Keeper interface {
	Track(state checkpoint.State, hasMessages bool) (acknowledge func())
	Generation() int
}

// Config is what a Delivery works with.
type Config[A Attempt] struct {
	Batches <-chan batch.Batch
	Keeper  Keeper
	// Tenure is lease.Lease.Current.
	Tenure      func() (change.Tenure, bool)
	MaxInFlight int
	// Prepare builds fresh messages for each attempt, since the pipeline is free to change the ones it gets.
	Prepare func([]format.Message, Sender) A
	// Delivered is told of the messages that have arrived, from any goroutine.
	Delivered func([]format.Message)
	Log       logging.Logger
}

// Delivery belongs to the goroutine that calls Next. Acknowledgements reach it through a channel.
type Delivery[A Attempt] struct {
	config  Config[A]
	batches <-chan batch.Batch

	// ready is prepared while the batch before it is in flight.
	ready    *outgoing[A]
	rejected []*outgoing[A]
	retryAt  time.Time
	pauses   *backoff.ExponentialBackOff

	inFlight int
	answered chan *outgoing[A]
	slow     *time.Timer
	drained  chan struct{}
	// isDrained tells that drained is closed.
	isDrained bool
}

// outgoing is a batch on its way.
type outgoing[A Attempt] struct {
	messages    []format.Message
	generation  int
	acknowledge func()
	// attempt was prepared in tenure, and err is its answer.
	tenure  change.Tenure
	attempt A
	err     error
}

// New returns a Delivery.
func New[A Attempt](config Config[A]) *Delivery[A] {
	return &Delivery[A]{
		config:   config,
		batches:  config.Batches,
		pauses:   retry.Loop{First: 10 * time.Millisecond}.Pauses(),
		answered: make(chan *outgoing[A], config.MaxInFlight),
		slow:     time.NewTimer(slowAck),
		drained:  make(chan struct{}),
	}
}

// Drained is closed once the reader has ended and all its batches are acknowledged.
func (d *Delivery[A]) Drained() <-chan struct{} { return d.drained }

// Next returns the next batch to send with the function that takes its answer, or ErrEnded once `ended` is closed.
func (d *Delivery[A]) Next(ctx context.Context, ended <-chan struct{}) (none A, _ func(error), _ error) {
	for {
		var incoming <-chan batch.Batch
		var lookAgain <-chan time.Time
		tenure, held := d.config.Tenure()
		waiting := len(d.rejected) > 0 || d.ready != nil && d.inFlight < d.config.MaxInFlight
		switch {
		case len(d.answered) > 0: // a rejection must be seen before anything later is sent
			d.takeAnswer(<-d.answered)
			continue
		case len(d.rejected) > 0 && time.Now().Before(d.retryAt):
			lookAgain = time.After(time.Until(d.retryAt))
		case waiting && !held:
			lookAgain = time.After(leasePoll)
		case waiting:
			next := d.takeNext()
			if next.generation == d.config.Keeper.Generation() {
				d.prepare(next, tenure)
				d.slow.Reset(slowAck)
				return next.attempt, func(err error) { d.answer(next, err) }, nil
			}
			d.inFlight-- // reading has started again from the checkpoint since this was read
			continue
		case d.ready == nil && d.batches == nil && d.inFlight == 0 && !d.isDrained:
			d.isDrained = true
			close(d.drained)
		case d.ready == nil:
			incoming = d.batches
		}

		select {
		case next, open := <-incoming:
			if open {
				d.receive(next)
			} else {
				d.batches = nil
			}
		case sent := <-d.answered:
			d.takeAnswer(sent)
		case <-lookAgain:
		case <-d.slow.C:
			d.warnIfWaiting()
		case <-ended:
			return none, nil, ErrEnded
		case <-ctx.Done():
			return none, nil, ctx.Err()
		}
	}
}

// takeNext returns the batch whose turn it is.
func (d *Delivery[A]) takeNext() (next *outgoing[A]) {
	if len(d.rejected) > 0 {
		next, d.rejected = d.rejected[0], d.rejected[1:]
		return next
	}
	next, d.ready = d.ready, nil
	d.inFlight++
	return next
}

func (d *Delivery[A]) receive(next batch.Batch) {
	acknowledge := d.config.Keeper.Track(next.State, len(next.Messages) > 0)
	if len(next.Messages) == 0 {
		acknowledge()
		return
	}
	d.ready = &outgoing[A]{messages: next.Messages, generation: next.State.Generation, acknowledge: acknowledge}
	if tenure, held := d.config.Tenure(); held {
		d.prepare(d.ready, tenure)
	}
}

func (d *Delivery[A]) prepare(next *outgoing[A], tenure change.Tenure) {
	if next.tenure != tenure {
		next.tenure, next.attempt = tenure, d.config.Prepare(next.messages, Sender{tenure, next.generation})
	}
}

// answer runs in the output's goroutine. It acknowledges at once, because Next is not called during shutdown.
func (d *Delivery[A]) answer(sent *outgoing[A], err error) {
	sent.err = err
	if err == nil {
		sent.acknowledge()
		d.config.Delivered(sent.messages)
	}
	d.answered <- sent
}

func (d *Delivery[A]) takeAnswer(sent *outgoing[A]) {
	if sent.err == nil {
		d.inFlight--
		d.pauses.Reset()
		return
	}
	failed := sent.attempt.FirstFailed(sent.err)
	d.config.Delivered(sent.messages[:failed])
	sent.messages, sent.tenure = sent.messages[failed:], change.Tenure{}
	pause := d.pauses.NextBackOff()
	d.rejected, d.retryAt = append(d.rejected, sent), time.Now().Add(pause)
	first := sent.messages[0]
	d.config.Log.Warnf("The output rejected a change of %s at %s: %v. It and the %d behind it are sent again in %s.",
		first.Table.Info, first.Position.LSN, sent.err, len(sent.messages)-1, pause.Round(time.Millisecond))
}

func (d *Delivery[A]) warnIfWaiting() {
	if d.inFlight > len(d.rejected) {
		d.config.Log.Warnf("A batch has waited over %s for its acknowledgement. The output is slow or down, or its batching policy "+
			"cannot fill: that waits for messages which are only sent after this batch. Give the policy a period, or gather with batch.wait instead.", slowAck)
		d.slow.Reset(slowAckRepeat)
	}
}
