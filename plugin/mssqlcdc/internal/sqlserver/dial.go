package sqlserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"
)

const (
	defaultPatience = 15 * time.Second
	maxPatience     = time.Hour
	// patienceMemory is how long after a timeout the longer wait still applies.
	patienceMemory = 24 * time.Hour
)

// patience is how long the server may stay silent before its connection is
// given up. A hung server looks like a slow query, so each timeout doubles it:
// a query that is merely slow gets through in the end.
type patience struct {
	base time.Duration
	last atomic.Pointer[timeout]
}

type timeout struct {
	at    time.Time
	after time.Duration
}

func (p *patience) current() time.Duration {
	if last := p.last.Load(); last != nil && time.Since(last.at) < patienceMemory {
		return max(p.base, min(2*last.after, maxPatience))
	}
	return p.base
}

// dialer makes sockets that time out on silence and close when their lifetime ends.
// The driver heeds no context while it logs in, and takes up to 10 s to cancel a query.
type dialer struct {
	net.Dialer
	lifetime context.Context
	patience *patience
	// answered and failed tell whether any socket has received data, and whether any transfer has failed.
	answered, failed atomic.Bool
	// scan is set if the connection's last request is one.
	scan  atomic.Pointer[scan]
	brake brake
}

// networkWorked reports whether something other than the network must be to blame for a failed login.
func (d *dialer) networkWorked() bool { return d.answered.Load() && !d.failed.Load() }

func (d *dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := d.Dialer.DialContext(ctx, network, address)
	if err != nil && d.answered.Load() {
		d.failed.Store(true) // the server that we were redirected to
	}
	if err != nil || network != "tcp" {
		return conn, err
	}
	return &socket{Conn: conn, dialer: d, release: context.AfterFunc(d.lifetime, func() { _ = conn.Close() })}, nil
}

type socket struct {
	net.Conn
	dialer  *dialer
	release func() bool
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.dialer.brake.pass(func() (int, error) { return s.patiently(s.SetReadDeadline, s.Conn.Read, p) })
	if n > 0 {
		s.dialer.answered.Store(true)
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	return s.patiently(s.SetWriteDeadline, s.Conn.Write, p)
}

func (s *socket) patiently(setDeadline func(time.Time) error, transfer func([]byte) (int, error), p []byte) (int, error) {
	// Only a query can be slow. A server that has not said a word yet is just not there.
	patience, answered := s.dialer.patience, s.dialer.answered.Load()
	limit := patience.base
	if answered {
		limit = patience.current()
	}
	wait := limit
	if scan := s.dialer.scan.Load(); scan != nil {
		wait += scan.longestWait()
		defer time.AfterFunc(patience.base, scan.warn).Stop()
	}
	if err := setDeadline(time.Now().Add(wait)); err != nil {
		return 0, err
	}
	n, err := transfer(p)
	if err != nil {
		s.dialer.failed.Store(true)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		if answered {
			patience.last.Store(&timeout{time.Now(), limit})
		}
		_ = s.Close()
		err = fmt.Errorf("the server was silent for %s: %w", wait, err)
	}
	return n, err
}

func (s *socket) Close() error {
	s.release()
	return s.Conn.Close()
}
