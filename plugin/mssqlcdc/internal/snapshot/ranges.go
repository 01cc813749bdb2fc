package snapshot

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
)

// lockPause is how long a range that met a writer's lock is left alone.
const lockPause = time.Second

// pendingRange is a range that is still to be cut into chunks.
type pendingRange struct {
	load      *load
	rows      *keyrange.Range
	notBefore time.Time
	// fromHigh has it cut from its high end, since a lock was in the way at the low one.
	fromHigh bool
}

// rangeQueue holds the pending ranges. One goroutine takes them, and the tasks put some back.
type rangeQueue struct {
	// mu guards ranges, whose values are of the type pendingRange.
	mu     sync.Mutex
	ranges list.List
	added  chan struct{}
}

func newRangeQueue() *rangeQueue { return &rangeQueue{added: make(chan struct{}, 1)} }

// append is for the ranges that a load starts with.
func (q *rangeQueue) append(r pendingRange) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ranges.PushBack(r)
	signal(q.added)
}

// putBack puts a range at the front, so that one table is finished before the next is begun.
func (q *rangeQueue) putBack(r pendingRange) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ranges.PushFront(r)
	signal(q.added)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// take waits for a range whose time has come.
func (q *rangeQueue) take(ctx context.Context) (pendingRange, error) {
	for {
		next, found, others := q.takeDue()
		if found {
			return next, nil
		}
		var lookAgain <-chan time.Time
		if others {
			lookAgain = time.After(lockPause / 10)
		}
		select {
		case <-lookAgain:
		case <-q.added:
		case <-ctx.Done():
			return pendingRange{}, ctx.Err()
		}
	}
}

func (q *rangeQueue) takeDue() (next pendingRange, found, others bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for each := q.ranges.Front(); each != nil; each = each.Next() {
		if r := each.Value.(pendingRange); time.Now().After(r.notBefore) {
			q.ranges.Remove(each)
			return r, true, q.ranges.Len() > 0
		}
	}
	return next, false, q.ranges.Len() > 0
}
