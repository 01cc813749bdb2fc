package campaign

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

var errCut = errors.New("injected network fault")

// wire is the network in front of a server. Whatever the protocol, it can hold, delay or lose a request or its answer.
type wire struct {
	net.Listener
	trap *trap
	// rate, unless it is 0, is the most bytes a second of each connection's answers.
	rate int
	// down cuts each connection at its next request. silent lets requests wait instead.
	down, silent atomic.Bool
	// requests counts the reads that have brought something.
	requests atomic.Int64

	// mu guards open.
	mu   sync.Mutex
	open map[net.Conn]bool
}

func newWire(trap *trap) *wire {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	return &wire{Listener: listener, trap: trap, open: map[net.Conn]bool{}}
}

func (w *wire) Accept() (net.Conn, error) {
	conn, err := w.Listener.Accept()
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open[conn] = true
	return wireConn{conn, w}, nil
}

// forwardTo serves a destination that listens elsewhere, until the wire is closed.
func (w *wire) forwardTo(address string) {
	for client, err := w.Accept(); err == nil; client, err = w.Accept() {
		server, err := net.Dial("tcp", address)
		if err != nil {
			_ = client.Close()
			continue
		}
		pump := func(to, from net.Conn) {
			_, _ = io.Copy(to, from) // either side's end is the end of both
			_, _ = client.Close(), server.Close()
		}
		go pump(client, server)
		go pump(server, client)
	}
}

func (w *wire) cutAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for conn := range w.open {
		_ = conn.Close()
	}
	clear(w.open)
}

func (w *wire) mend() {
	w.down.Store(false)
	w.silent.Store(false)
}

func (w *wire) Close() error {
	w.mend()
	w.cutAll()
	return w.Listener.Close()
}

type wireConn struct {
	net.Conn
	wire *wire
}

func (c wireConn) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	if n == 0 {
		return 0, err
	}
	c.wire.requests.Add(1)
	for c.wire.silent.Load() {
		time.Sleep(20 * time.Millisecond)
	}
	if c.wire.down.Load() || !c.passes(toCopy) {
		return 0, errors.Join(errCut, c.Close())
	}
	return n, err
}

func (c wireConn) Write(answer []byte) (int, error) {
	if !c.passes(fromCopy) {
		return 0, errors.Join(errCut, c.Close())
	}
	if c.wire.rate == 0 {
		return c.Conn.Write(answer)
	}
	const piecesASecond = 20
	for piece := range slices.Chunk(answer, c.wire.rate/piecesASecond) {
		time.Sleep(time.Second * time.Duration(len(piece)) / time.Duration(c.wire.rate))
		if _, err := c.Conn.Write(piece); err != nil {
			return 0, err
		}
	}
	return len(answer), nil
}

func (c wireConn) passes(at moment) bool {
	result := c.wire.trap.pass(at)
	if result == stalls {
		time.Sleep(lateBy)
	}
	return result == goesOn || result == stalls
}
