package sqlserver

import (
	"sync"
	"sync/atomic"
)

// HugeRowBytes is the size from which rows are read one at a time. Smaller ones are worth reading ahead.
const HugeRowBytes = 8 << 20

// brake keeps a connection's socket shut while a huge row is being visited.
// The driver would otherwise read six rows ahead, which for 100 MB of text each is 1.2 GB.
type brake struct {
	// received counts the bytes that have arrived since the last row was fetched.
	received atomic.Int64
	shut     sync.Mutex
	// applied tells that shut is locked. It belongs to the goroutine that fetches rows.
	applied bool
}

// afterRow is called for each row that has been fetched.
func (b *brake) afterRow() {
	switch received := b.received.Load(); {
	case received >= HugeRowBytes:
		b.shut.Lock()
		b.applied = true
		fallthrough
	case received > 0:
		b.received.Store(0)
	}
}

// release must be called before the next row is fetched.
func (b *brake) release() {
	b.applied = false
	b.shut.Unlock()
}

// pass waits for the socket to be open, and then counts what read returns.
func (b *brake) pass(read func() (int, error)) (int, error) {
	b.shut.Lock()
	b.shut.Unlock() //nolint:staticcheck // held during the read, it would keep afterRow waiting for the server
	n, err := read()
	b.received.Add(int64(n))
	return n, err
}
