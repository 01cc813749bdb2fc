package standin

import (
	"cmp"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/engine"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/tds"
)

// Fault is what a hook does to a request or a login. The zero value lets it go on.
// The rows sent so far reach the client first.
type Fault struct {
	// Disconnect closes the socket.
	Disconnect bool
	// ErrorNumber ends the batch, or refuses the login, with that error and Message.
	ErrorNumber int32
	Message     string
}

func (f Fault) asError() *sqlerr.Error {
	switch {
	case f.Disconnect:
		return &sqlerr.Error{Reach: sqlerr.EndsConnection}
	case f.ErrorNumber != 0:
		return sqlerr.Batch(f.ErrorNumber, "%s", cmp.Or(f.Message, "Injected fault."))
	}
	return nil
}

// Read is a point in a SELECT over a user table, or over an instance's change table or either function.
type Read struct {
	Login string
	// One of Instance and Table is set, and Instance if the SELECT reads both. Table has no schema.
	Instance, Table string
	// Row counts from 0 in the result.
	Row int
}

// OnRead calls hook before each row that such a SELECT sends, so never for TOP (0) or inside EXISTS.
// No lock is held: the hook may block, or run T-SQL on another connection. nil removes it.
func (s *Server) OnRead(hook func(Read) Fault) {
	if hook == nil {
		s.engine.OnRead(nil)
		return
	}
	s.engine.OnRead(func(login string, from engine.Subject, row int) *sqlerr.Error {
		return hook(Read{login, from.Instance, from.Table, row}).asError()
	})
}

// Request is a client's request.
type Request struct {
	Login string
	// Text is the batch, the statement passed to sp_executesql, or the name of another procedure.
	Text string
	// Reset tells that it asks for the connection to be reset first.
	Reset bool
	// Bytes is its size on the wire, with its parameters.
	Bytes int
}

// OnRequest calls hook, with no lock held, before each request is executed. nil removes it.
func (s *Server) OnRequest(hook func(Request) Fault) { s.requestHook.Store(&hook) }

func (s *Server) faultFor(login string, request tds.Request) *sqlerr.Error {
	hook := s.requestHook.Load()
	if hook == nil || *hook == nil {
		return nil
	}
	text := request.Text
	if text == "sp_executesql" && len(request.Arguments) > 0 && request.Arguments[0].Value != sqltype.Null {
		text = sqltype.DecodeUTF16(request.Arguments[0].Value.Bytes())
	}
	return (*hook)(Request{login, text, request.Reset, request.Bytes}).asError()
}

// OnLogin calls hook, with no lock held, before each login's password is checked. nil removes it.
func (s *Server) OnLogin(hook func(login string) Fault) { s.loginHook.Store(&hook) }

func (s *Server) faultForLogin(login string) *sqlerr.Error {
	hook := s.loginHook.Load()
	if hook == nil || *hook == nil {
		return nil
	}
	return (*hook)(login).asError()
}
