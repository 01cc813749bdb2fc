// Package delivery hands batches to the host, and sends rejected ones again before
// anything later. Benthos's own retry wrapper would send them after later ones.
// It also tells when that has come to a halt: see Watch.
package delivery

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
)

// leasePoll is how often a batch that waits for the checkpoint's lock looks again.
const leasePoll = 20 * time.Millisecond

// ErrEnded tells that the input has ended.
var ErrEnded = errors.New("the input has ended")

// Logger is the part of the host's logger that delivery uses.
type Logger interface {
	Infof(format string, args ...any)
	Warnf(format string, args ...any)
	Errorf(format string, args ...any)
}

// Attempt is the host's messages for one sending of a batch.
type Attempt interface {
	// Failed returns the indexes of the messages that err names, in ascending order. It is empty if err names none.
	Failed(err error) []int
}

// Sender is who sends a batch.
type Sender struct {
	Tenure change.Tenure
	// Generation is that of the batch's checkpoint.
	Generation int
	// Round counts the rejections of atomic batches, so that a late write of a rejected attempt stays out of the next transaction.
	Round int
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
	// IsDirect returns Host.Direct.
	IsDirect func() bool
	// IsAtomic reports whether batches commit with their checkpoints, through Conclude, which is checkpoint.Keeper.Conclude. Both may be nil.
	IsAtomic func() bool
	Conclude func(generation, round int, answer error) error
	// Delivered is told of the messages that have arrived, from any goroutine.
	Delivered func([]format.Message)
	Watch     *Watch
	Log       Logger
	// Wanted is set if several deliveries serve one host. Next returns a batch only in exchange for a token from it, so
	// that the lock is checked when the batch really goes. Those that wait for a token get one in the order of asking.
	Wanted chan struct{}
}

// Delivery belongs to the goroutine that calls Next. Acknowledgements reach it through a channel.
type Delivery[A Attempt] struct {
	config  Config[A]
	batches <-chan batch.Batch

	// ready is prepared while the batch before it is in flight.
	ready *outgoing[A]
	// unfinished batches have been sent, and have messages to send again.
	unfinished []*outgoing[A]
	retryAt    time.Time
	pauses     *backoff.ExponentialBackOff
	round      int

	// inFlight counts the batches from their first sending to their last acknowledgement.
	inFlight int
	answered chan *outgoing[A]
	drained  chan struct{}
	// isDrained tells that drained is closed.
	isDrained bool
}

// outgoing is a batch on its way. While an attempt is out, it belongs to the goroutine that answers.
type outgoing[A Attempt] struct {
	// messages are those not known to have arrived. An attempt sends the first `part` of them. If that is
	// the front of a rejected attempt, `rest` counts the others of that attempt, which go next.
	messages    []format.Message
	part, rest  int
	generation  int
	acknowledge func()
	leaving     chan<- struct{}
	// wait is nil until the first of the messages is sent.
	wait *wait
	// attempt was prepared for sender, and err is its answer.
	sender  Sender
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
		drained:  make(chan struct{}),
	}
}

// Drained is closed once the reader has ended and all its batches are acknowledged.
func (d *Delivery[A]) Drained() <-chan struct{} { return d.drained }

// Next returns the next batch to send with the function that takes its answer, or ErrEnded once `ended` is closed.
func (d *Delivery[A]) Next(ctx context.Context, ended <-chan struct{}) (none A, _ func(error), _ error) {
	mayGo := d.config.Wanted == nil
	putBack := func() {
		if mayGo && d.config.Wanted != nil {
			mayGo = false
			d.config.Wanted <- struct{}{}
		}
	}
	for {
		select {
		case <-ended: // an input that has stopped for a refusal must not send that batch again
			putBack()
			return none, nil, ErrEnded
		default:
		}
		var incoming <-chan batch.Batch
		var lookAgain <-chan time.Time
		var wanted <-chan struct{}
		tenure, held := d.config.Tenure()
		waiting := len(d.unfinished) > 0 || d.ready != nil && d.inFlight < d.config.MaxInFlight
		switch {
		case len(d.answered) > 0: // a rejection must be seen before anything later is sent
			d.takeAnswer(<-d.answered)
			continue
		case len(d.unfinished) > 0 && time.Now().Before(d.retryAt):
			lookAgain = time.After(time.Until(d.retryAt))
		case waiting && !held:
			lookAgain = time.After(leasePoll)
		case waiting && !mayGo:
			wanted = d.config.Wanted
		case waiting:
			next := d.takeNext()
			if next.generation == d.config.Keeper.Generation() {
				d.send(next, tenure)
				return next.attempt, func(err error) { d.answer(next, err) }, nil
			}
			// Reading has started again from the checkpoint since this was read.
			d.config.Watch.end(next.wait)
			d.inFlight--
			continue
		case d.ready == nil && d.batches == nil && d.inFlight == 0 && !d.isDrained:
			d.isDrained = true
			close(d.drained)
		case d.ready == nil:
			incoming = d.batches
		}

		putBack()
		select {
		case <-wanted:
			mayGo = true
		case next, open := <-incoming:
			if open {
				d.receive(next)
			} else {
				d.batches = nil
			}
		case sent := <-d.answered:
			d.takeAnswer(sent)
		case <-lookAgain:
		case <-ended:
		case <-ctx.Done():
			return none, nil, ctx.Err()
		}
	}
}

// takeNext returns the batch whose turn it is.
func (d *Delivery[A]) takeNext() (next *outgoing[A]) {
	if len(d.unfinished) > 0 {
		next, d.unfinished = d.unfinished[0], d.unfinished[1:]
		return next
	}
	next, d.ready = d.ready, nil
	d.inFlight++
	if next.leaving != nil {
		close(next.leaving)
	}
	return next
}

func (d *Delivery[A]) receive(next batch.Batch) {
	acknowledge := d.config.Keeper.Track(next.State, len(next.Messages) > 0)
	if len(next.Messages) == 0 {
		acknowledge()
		return
	}
	d.ready = &outgoing[A]{messages: next.Messages, part: len(next.Messages), generation: next.State.Generation, acknowledge: acknowledge, leaving: next.Leaving}
	if tenure, held := d.config.Tenure(); held {
		d.prepare(d.ready, tenure)
	}
}

func (d *Delivery[A]) prepare(next *outgoing[A], tenure change.Tenure) {
	if sender := (Sender{tenure, next.generation, d.round}); next.sender != sender {
		next.sender, next.attempt = sender, d.config.Prepare(next.messages[:next.part], sender)
	}
}

func (d *Delivery[A]) isAtomic() bool { return d.config.IsAtomic != nil && d.config.IsAtomic() }

func (d *Delivery[A]) send(next *outgoing[A], tenure change.Tenure) {
	d.prepare(next, tenure)
	if next.wait == nil {
		next.wait = d.config.Watch.begin(next.messages)
	}
}

// answer runs in the output's goroutine. It acknowledges at once, because Next is not called during shutdown.
func (d *Delivery[A]) answer(sent *outgoing[A], err error) {
	if d.isAtomic() {
		err = d.config.Conclude(sent.generation, sent.sender.Round, err)
	}
	sent.err = err
	if err == nil {
		d.arrived(sent, sent.part)
		if len(sent.messages) == 0 {
			sent.acknowledge()
		}
	}
	d.answered <- sent
}

// arrived takes the first n messages off a batch.
func (d *Delivery[A]) arrived(sent *outgoing[A], n int) {
	d.config.Delivered(sent.messages[:n])
	d.config.Watch.end(sent.wait)
	sent.messages, sent.wait = sent.messages[n:], nil
	sent.part, sent.rest = cmp.Or(sent.rest, len(sent.messages)), 0
}

func (d *Delivery[A]) takeAnswer(sent *outgoing[A]) {
	if sent.err == nil {
		d.pauses.Reset()
	} else {
		d.takeRejection(sent)
	}
	if len(sent.messages) == 0 {
		d.inFlight--
		return
	}
	sent.sender = Sender{} // the next attempt is prepared anew
	d.unfinished = append(d.unfinished, sent)
}

// takeRejection decides what the next attempt holds.
//
// Unless the pipeline is direct, the messages that an error names are only a hint. A processor may have folded
// others into them, a broker's other output may have got nothing, and behind a split Benthos names the
// first message whichever has failed. The only proof is an acknowledgement, so the batch goes again in parts.
// Sending it whole would be safe too, but a long one may never pass an output that fails now and then.
func (d *Delivery[A]) takeRejection(sent *outgoing[A]) {
	tried, failed, direct := sent.messages[:sent.part], sent.attempt.Failed(sent.err), d.config.IsDirect()
	rejected := rejection{text: sent.err.Error(), candidates: tried, named: tried}
	if len(failed) > 0 {
		rejected.named = make([]format.Message, len(failed))
		for i, index := range failed {
			rejected.named[i] = tried[index]
		}
	}
	if direct {
		rejected.candidates = rejected.named
	}
	candidates, explained := d.config.Watch.reject(sent.wait, rejected)

	switch {
	case d.isAtomic(): // nothing has arrived, and a part would have no checkpoint
		d.round++
	case len(failed) == 0: // the output takes a batch as a whole, so it stays one
	case direct && failed[0] > 0:
		d.arrived(sent, failed[0])
	case direct:
	case failed[0] > 0:
		sent.part, sent.rest = failed[0], sent.part-failed[0]
	case explained && len(failed) > 1: // one of our outputs behind a switch, whose transactions must stay whole
	case sent.part > 1:
		// Halving ends at the message that is at fault.
		sent.part, sent.rest = sent.part/2, sent.part-sent.part/2
		d.pauses.Reset()
	}

	pause := d.pauses.NextBackOff()
	d.retryAt = time.Now().Add(pause)
	d.config.Log.Warnf("The output rejected %s %s: %s Trying again in %s.",
		list(tablesOf(candidates)), place(candidates), sentence(rejected.text), pause.Round(time.Millisecond))
}
