package snapshot

import (
	"slices"
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
)

const (
	// clockSlack covers the coarser clock that commits are timed by, which on Windows moves every 16 ms.
	clockSlack = 20 * time.Millisecond
	// A count starts once no row has become suspect for calmTime. If that does not happen, as with a row that
	// is inserted and deleted all day, counts start after pauses that double from firstPause to longestPause.
	calmTime     = time.Second
	firstPause   = 5 * time.Second
	longestPause = 5 * time.Minute
)

// mayPrecede reports whether a commit can have happened before a read that ended at the server's time `end`.
func mayPrecede(committed, end time.Time) bool { return !committed.After(end.Add(clockSlack)) }

// recount knows which rows of a table without a key a copy may hold too often or too seldom.
// A row is suspect if a change to it was committed before the read that last counted it had ended.
// Capture lags, so such a change can arrive long after that read. Rows are named by their identity: see format.Table.AppendIdentity.
type recount struct {
	// mu guards all fields. Tasks report changes and the end of each read; the goroutine that reads starts the counts.
	mu sync.Mutex
	// inPass tells that the pass has not ended. passEnd is when it did.
	inPass  bool
	passEnd time.Time
	// suspects wait for a count, and counting are in one.
	suspects, counting map[string]bool
	// counted has when each row's last count ended, and lastEnd the latest of those times and passEnd.
	counted map[string]time.Time
	lastEnd time.Time
	done    bool

	firstSuspect, lastSuspect time.Time
	pause                     time.Duration
	// asked tells that a command has asked for a count, and wheres are its conditions.
	asked  bool
	wheres []string
}

func newRecount(inPass bool, readUntil time.Time) *recount {
	return &recount{inPass: inPass, passEnd: readUntil, lastEnd: readUntil, suspects: map[string]bool{}, counted: map[string]time.Time{}, pause: firstPause}
}

// see is shown each change of the table, in order, as the rows that it may have touched.
func (r *recount) see(rows []string, committed time.Time) batch.Watching {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, row := range rows {
		if !r.isSuspect(row, committed) {
			continue
		}
		r.lastSuspect = time.Now()
		if len(r.suspects) == 0 {
			r.firstSuspect = r.lastSuspect
		}
		r.suspects[row] = true
	}
	switch {
	case r.waiting(), r.counting != nil:
		return batch.Recounting
	case r.inPass, mayPrecede(committed, r.lastEnd):
		return batch.StillWatching
	}
	r.done, r.counted = true, nil
	return batch.DoneWatching
}

func (r *recount) isSuspect(row string, committed time.Time) bool {
	if r.inPass || r.counting[row] || mayPrecede(committed, r.passEnd) {
		return true
	}
	end, counted := r.counted[row]
	return counted && mayPrecede(committed, end)
}

func (r *recount) endPass(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inPass, r.passEnd, r.lastEnd = false, now, now
}

// ask has rows counted again at once, and also those that a condition picks, if there is one.
func (r *recount) ask(rows []string, where string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.asked = true
	for _, row := range rows {
		r.suspects[row] = true
	}
	if where != "" {
		r.wheres = append(r.wheres, where)
	}
}

func (r *recount) conditions() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.wheres)
}

// replaceCondition takes the rows that the first of the conditions picks.
func (r *recount) replaceCondition(rows []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wheres = r.wheres[1:]
	for _, row := range rows {
		r.suspects[row] = true
	}
}

// due reports whether a count should start. hurried tells that no more changes will come.
func (r *recount) due(hurried bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inPass || r.counting != nil || !r.waiting() {
		return false
	}
	return hurried || r.asked || time.Since(r.lastSuspect) >= calmTime || time.Since(r.firstSuspect) >= r.pause
}

// waiting reports whether anything waits for a count. The caller holds r.mu.
func (r *recount) waiting() bool { return len(r.suspects) > 0 || r.asked }

// beginCount returns the rows to count. The caller may read the set until it calls endCount.
func (r *recount) beginCount() map[string]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counting, r.suspects, r.pause = r.suspects, map[string]bool{}, min(2*r.pause, longestPause)
	r.asked = len(r.wheres) > 0
	return r.counting
}

// endCount returns the rows that no change has touched since their count began, as far as is known, and whether others are left.
func (r *recount) endCount(now time.Time) (exact []string, more bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for row := range r.counting {
		if !r.suspects[row] {
			exact, r.counted[row] = append(exact, row), now
		}
	}
	slices.Sort(exact)
	r.counting, r.lastEnd = nil, now
	return exact, r.waiting()
}

func (r *recount) unfinished() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.waiting() || r.counting != nil
}

// over reports whether the stream has passed every read, so that no row can become suspect any more.
func (r *recount) over() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.done
}
