package delivery

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
)

const (
	// failingTime is how long a batch may keep failing before it counts as a block. A reconnection takes less.
	failingTime = 5 * time.Second
	// slowTime and silentTime are how long a batch may go without an answer before a warning, and before it counts as a block.
	slowTime   = 10 * time.Second
	silentTime = 30 * time.Second
	// lastingTime lets a retry with a limit run out, so that a fallback around it can still catch the refusal.
	lastingTime = 10 * time.Second

	watchInterval    = 250 * time.Millisecond
	reminderInterval = time.Minute
)

// Block is a batch that does not get through, and holds up all behind it.
type Block struct {
	// Table is empty if no single one is at fault. Position is that of the first change that may be.
	Table, Position string
	Since           time.Time
	// Reason is one line, which opens with the table and ends with the way to see the row. It quotes no values.
	Reason string
	// Lasting tells that waiting will not mend it.
	Lasting bool
}

// Watch decides whether delivery is blocked. It goes by acknowledgements, and takes an output's refusal
// only as the explanation: a refused batch that a fallback has caught is acknowledged like any other.
type Watch struct {
	log Logger

	// mu guards unacknowledged and all that it points to.
	mu sync.Mutex
	// unacknowledged has the oldest first.
	unacknowledged []*wait
}

// wait is the time from the first sending of some messages to their acknowledgement.
type wait struct {
	since    time.Time
	messages []format.Message
	attempts int
	// rejected are the candidates of the last rejection.
	rejected []format.Message
	refusals map[string]*refusal
	// blocked stays set, or the state would come and go with each retry.
	blocked, warned bool
}

// refusal is the last that one destination has reported.
type refusal struct {
	link.Refusal
	destination string
	since       time.Time
	// attempt is the one that it was last reported in.
	attempt int
	// uncaught tells that it has reached the input, or has come twice. A write that a fallback has caught is not tried again.
	uncaught bool
	// cleared tells that a write has worked since.
	cleared bool
}

// NewWatch returns a Watch that logs once Run is called.
func NewWatch(log Logger) *Watch { return &Watch{log: log} }

func (w *Watch) begin(messages []format.Message) *wait {
	w.mu.Lock()
	defer w.mu.Unlock()
	fresh := &wait{since: time.Now(), messages: messages}
	w.unacknowledged = append(w.unacknowledged, fresh)
	return fresh
}

// end does nothing with nil.
func (w *Watch) end(over *wait) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unacknowledged = slices.DeleteFunc(w.unacknowledged, func(each *wait) bool { return each == over })
}

// rejection is an attempt's error.
type rejection struct {
	text string
	// candidates hold the message at fault for certain. named are those that the error points at, which may be wrong.
	candidates, named []format.Message
}

// reject ends an attempt. It returns the messages that may be at fault, and whether one of our outputs has said why.
func (w *Watch) reject(failed *wait, rejected rejection) (candidates []format.Message, explained bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A fallback may have caught our output's refusal, while another output has rejected something else.
	maps.DeleteFunc(failed.refusals, func(_ string, each *refusal) bool {
		fits := strings.Contains(rejected.text, each.Reason) || len(ofTable(rejected.named, each.Table)) > 0
		return each.attempt != failed.attempts || !fits
	})
	for _, each := range failed.refusals {
		// Behind a split, a later part of the batch can have been written after the refused one.
		each.cleared, each.uncaught = false, true
	}
	failed.rejected = rejected.candidates
	failed.attempts++
	if cause := failed.cause(); cause != nil {
		return failed.refused(cause.Refusal), true
	}
	return rejected.candidates, false
}

// Block is link.Input's.
func (w *Watch) Block(destination string, reported link.Refusal) {
	w.mu.Lock()
	defer w.mu.Unlock()
	failed := w.waitOf(reported)
	if failed == nil {
		return
	}
	known := failed.refusals[destination]
	if known == nil || known.Lasting != reported.Lasting {
		known = &refusal{destination: destination, since: time.Now()}
	}
	known.uncaught = known.uncaught || known.Refusal == reported
	known.Refusal, known.attempt, known.cleared = reported, failed.attempts, false
	if failed.refusals == nil {
		failed.refusals = map[string]*refusal{}
	}
	failed.refusals[destination] = known
}

// waitOf returns the wait that holds a refused message, or else the oldest. It is nil if a buffer has acknowledged them all.
func (w *Watch) waitOf(reported link.Refusal) *wait {
	if len(w.unacknowledged) == 0 {
		return nil
	}
	for _, each := range w.unacknowledged[1:] {
		if len(atPosition(ofTable(each.messages, reported.Table), reported.Position)) > 0 {
			return each
		}
	}
	return w.unacknowledged[0]
}

// Unblock is link.Input's.
func (w *Watch) Unblock(destination string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, each := range w.unacknowledged {
		if known := each.refusals[destination]; known != nil {
			known.cleared = true
		}
	}
}

// Run logs each block, and calls observe several times a second until ctx ends. That gets nil unless delivery is blocked.
func (w *Watch) Run(ctx context.Context, observe func(*Block)) {
	tick := time.NewTicker(watchInterval)
	defer tick.Stop()
	var logged *Block
	var loggedAt time.Time
	for {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
		block := w.current()
		switch {
		case block == nil && logged != nil:
			w.log.Infof("Delivery is no longer blocked, after %s.", time.Since(logged.Since).Round(time.Second))
			logged = nil
		case block == nil:
		case logged == nil || block.Position != logged.Position || time.Since(loggedAt) >= reminderInterval:
			w.log.Errorf("%s", block.Reason)
			logged, loggedAt = block, time.Now()
		}
		observe(block)
	}
}

func (w *Watch) current() *Block {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, each := range w.unacknowledged {
		cause, waited := each.cause(), time.Since(each.since)
		failing := each.rejected != nil || cause.isUncaught()
		if each.blocked || waited >= silentTime || failing && waited >= failingTime {
			each.blocked = true
			block := each.explain(cause)
			block.Lasting = cause.isUncaught() && cause.Lasting && time.Since(cause.since) >= lastingTime
			return block
		}
		if waited >= slowTime && !each.warned {
			each.warned = true
			w.log.Warnf("A batch has waited over %s for its acknowledgement. %s", slowTime, silenceRemedy)
		}
	}
	return nil
}

func (r *refusal) isUncaught() bool { return r != nil && r.uncaught }

// cause returns the refusal that best explains the wait, or nil.
func (w *wait) cause() (best *refusal) {
	for _, destination := range slices.Sorted(maps.Keys(w.refusals)) {
		each := w.refusals[destination]
		if !each.cleared && each.weight() > best.weight() {
			best = each
		}
	}
	return best
}

func (r *refusal) weight() int {
	switch {
	case r == nil:
		return 0
	case !r.uncaught:
		return 1
	case !r.Lasting:
		return 2
	}
	return 3
}
