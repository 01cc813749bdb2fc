package campaign

import (
	"sync"
	"time"
)

// moment is a kind of point at which the product can be held up.
type moment struct {
	name string
	// spread is how many such points may pass first, and wait how long one is waited for.
	spread int
	wait   time.Duration
}

var (
	anyTime     = moment{"at any time", 1, 0}
	atRequest   = moment{"at a request", 6, 400 * time.Millisecond}
	atRow       = moment{"in mid-result", 4, 400 * time.Millisecond}
	beforeApply = moment{"before a batch is applied", 2, 400 * time.Millisecond}
	beforeAck   = moment{"before a batch is acknowledged", 2, 400 * time.Millisecond}
	atStore     = moment{"at a checkpoint write", 3, 400 * time.Millisecond}
	toCopy      = moment{"on the way to the destination", 8, 400 * time.Millisecond}
	fromCopy    = moment{"on the way back from the destination", 8, 400 * time.Millisecond}
)

// moments returns those that a schedule can have. Only an HTTP endpoint is the campaign's own, and knows what a batch is.
func (c config) moments() []moment {
	if c.destination == Witness || c.destination == httpEndpoint {
		return []moment{anyTime, atRequest, atRow, atRow, beforeApply, beforeAck, atStore}
	}
	return []moment{anyTime, atRequest, atRow, toCopy, toCopy, fromCopy, fromCopy, atStore}
}

// outcome is what becomes of a request that was held.
type outcome string

const (
	goesOn outcome = "goes on"
	// fails is an error in reply.
	fails outcome = "fails"
	// breaks is a cut connection. A checkpoint write is torn.
	breaks outcome = "breaks"
	stalls outcome = "stalls"
)

var outcomes = []outcome{goesOn, goesOn, goesOn, fails, breaks, stalls}

// trap holds one request of the product while the schedule acts.
type trap struct {
	mu     sync.Mutex
	at     moment
	skip   int
	sprung chan chan<- outcome
}

// set returns a channel that gives the way to release the request, once one is held.
func (t *trap) set(at moment, skip int) <-chan chan<- outcome {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.at, t.skip, t.sprung = at, skip, make(chan chan<- outcome, 1)
	return t.sprung
}

func (t *trap) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.at = moment{}
	if len(t.sprung) > 0 {
		<-t.sprung <- goesOn
	}
}

// pass is called at every point that is a moment.
func (t *trap) pass(at moment) outcome {
	t.mu.Lock()
	if t.at == at {
		t.skip--
	}
	if t.at != at || t.skip >= 0 {
		t.mu.Unlock()
		return goesOn
	}
	release := make(chan outcome, 1)
	t.at = moment{}
	t.sprung <- release
	t.mu.Unlock()
	return <-release
}
