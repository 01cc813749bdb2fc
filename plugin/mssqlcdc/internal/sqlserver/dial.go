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
	maxPatience     = 30 * time.Minute
)

// patience is how long the server may stay silent before its connection is
// given up. A hung server looks like a slow query, so each timeout doubles it:
// a query that is merely slow gets through in the end.
type patience struct {
	base  time.Duration
	grown atomic.Int64
}

func (p *patience) current() time.Duration { return max(p.base, time.Duration(p.grown.Load())) }

// dialer makes sockets that time out on silence and close when their lifetime ends.
// The driver heeds no context while it logs in, and takes up to 10 s to cancel a query.
type dialer struct {
	net.Dialer
	lifetime context.Context
	patience *patience
}

func (d *dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := d.Dialer.DialContext(ctx, network, address)
	if err != nil || network != "tcp" {
		return conn, err
	}
	return &socket{Conn: conn, patience: d.patience, release: context.AfterFunc(d.lifetime, func() { _ = conn.Close() })}, nil
}

type socket struct {
	net.Conn
	patience *patience
	release  func() bool
}

func (s *socket) Read(p []byte) (int, error) { return s.patiently(s.SetReadDeadline, s.Conn.Read, p) }
func (s *socket) Write(p []byte) (int, error) {
	return s.patiently(s.SetWriteDeadline, s.Conn.Write, p)
}

func (s *socket) patiently(setDeadline func(time.Time) error, transfer func([]byte) (int, error), p []byte) (int, error) {
	limit := s.patience.current()
	if err := setDeadline(time.Now().Add(limit)); err != nil {
		return 0, err
	}
	n, err := transfer(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.patience.grown.Store(int64(min(2*limit, maxPatience)))
		_ = s.Close()
		err = fmt.Errorf("the server was silent for %s: %w", limit, err)
	}
	return n, err
}

func (s *socket) Close() error {
	s.release()
	return s.Conn.Close()
}
