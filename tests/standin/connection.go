package standin

import (
	"context"
	"net"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/tds"
)

type connection struct {
	socket net.Conn
	cancel context.CancelFunc
}

func (c *connection) drop() {
	c.cancel()
	_ = c.socket.Close() // it may be closed already
}

// pending is a request with the context that the client's attention cancels.
type pending struct {
	tds.Request
	ctx context.Context
}

func (s *Server) serve(ctx context.Context, socket net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	c := &connection{socket, cancel}
	context.AfterFunc(ctx, c.drop)
	s.mu.Lock()
	s.connections[c] = struct{}{}
	s.mu.Unlock()
	defer func() {
		c.drop()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.connections, c)
	}()

	conn, login, err := tds.Accept(socket, s.tls)
	if err != nil {
		return
	}
	out := tds.NewResponse(conn)
	if fault := s.faultForLogin(login.User); fault != nil {
		if fault.Reach != sqlerr.EndsConnection {
			out.Message(fault)
			out.Done(tds.Done{Token: tds.DoneInBatch, Status: tds.StatusError})
			_ = out.Finish() // the connection ends either way
		}
		return
	}
	session := s.engine.Connect(login, out, c.drop)
	if session != nil {
		defer session.Close()
	}
	if out.Finish() != nil || session == nil {
		return
	}

	requests := make(chan pending)
	go c.readRequests(ctx, conn, requests)
	for request := range requests {
		s.delay(request)
		if request.Kind == tds.Attention {
			out.Done(tds.Done{Token: tds.DoneInBatch, Status: tds.StatusAttention})
		} else if !session.Execute(request.ctx, request.Request, s.faultFor(session.Login(), request.Request)) {
			out.Flush()
			return
		}
		if out.Finish() != nil {
			return
		}
	}
}

// delay ends early on an attention, so that a client can give up on a slow server.
func (s *Server) delay(request pending) {
	if s.latency > 0 && request.Kind != tds.Attention {
		select {
		case <-time.After(s.latency):
		case <-request.ctx.Done():
		}
	}
}

// readRequests keeps reading while a request runs, so that an attention or a lost client stops it.
func (c *connection) readRequests(ctx context.Context, conn *tds.Conn, requests chan<- pending) {
	defer close(requests)
	defer c.drop()
	cancelPrevious := func() {}
	for {
		request, err := conn.ReadRequest()
		cancelPrevious()
		if err != nil {
			return
		}
		requestCtx, cancel := context.WithCancel(ctx)
		cancelPrevious = cancel
		select {
		case requests <- pending{request, requestCtx}:
		case <-ctx.Done():
			cancel()
			return
		}
	}
}
