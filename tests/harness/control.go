package harness

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// The methods here hide the stand-in's own. On the External server each does the same in T-SQL, or skips the test.

// NeedStandIn skips a test on the External server. `what` completes "needs the stand-in's".
func NeedStandIn(t testing.TB, what string) {
	t.Helper()
	if External() {
		Skip(t, "needs the stand-in's "+what)
	}
}

// HasStandIn guards one check of a test that is worth running without it. The tally lists what was left out.
func (s *Server) HasStandIn(what string) bool {
	s.t.Helper()
	if External() {
		s.t.Log("a check is left out: it needs the stand-in's " + what)
		tally.note(s.t, "ran without a check that needs the stand-in's "+what)
	}
	return !External()
}

// NeedSQLServer skips a test of something that the stand-in does not model.
func (s *Server) NeedSQLServer(what string) {
	s.t.Helper()
	if s.Server != nil || strings.Contains(external.version, "(stand-in)") {
		Skip(s.t, "the stand-in does not model "+what)
	}
}

func (s *Server) standIn(what string) *standin.Server {
	s.t.Helper()
	NeedStandIn(s.t, what)
	return s.Server
}

// OnRead needs the stand-in.
func (s *Server) OnRead(hook func(standin.Read) standin.Fault) { s.standIn("hooks").OnRead(hook) }

// OnRequest needs the stand-in.
func (s *Server) OnRequest(hook func(standin.Request) standin.Fault) {
	s.standIn("hooks").OnRequest(hook)
}

// OnLogin needs the stand-in.
func (s *Server) OnLogin(hook func(login string) standin.Fault) { s.standIn("hooks").OnLogin(hook) }

// HoldScan needs the stand-in.
func (s *Server) HoldScan(database string) (release func()) {
	return s.standIn("way to hold a scan open").HoldScan(database)
}

// DropConnections needs the stand-in.
func (s *Server) DropConnections() { s.standIn("sockets").DropConnections() }

// Close needs the stand-in.
func (s *Server) Close() error { return s.standIn("sockets").Close() }

// CertificatePEM needs the stand-in.
func (s *Server) CertificatePEM() []byte { return s.standIn("certificate").CertificatePEM() }

// Stats needs the stand-in.
func (s *Server) Stats() standin.Stats { return s.standIn("counters").Stats() }

// LoginStats needs the stand-in.
func (s *Server) LoginStats(login string) standin.Stats {
	return s.standIn("counters").LoginStats(login)
}

// ClearCommandIDs needs the stand-in.
func (s *Server) ClearCommandIDs(database, instance string) error {
	return s.standIn("way to clear command ids").ClearCommandIDs(database, instance)
}

// SetClock needs the stand-in.
func (s *Server) SetClock(t time.Time) { s.standIn("clock").SetClock(t) }

// AdvanceClock needs the stand-in for more than a second.
func (s *Server) AdvanceClock(d time.Duration) {
	if External() && d >= 0 && d <= time.Second {
		time.Sleep(d)
		return
	}
	s.standIn("clock").AdvanceClock(d)
}

// SetReadOnly makes the database refuse writes, or undoes that. The External server also ends the sessions in it.
func (s *Server) SetReadOnly(database string, readOnly bool) {
	s.t.Helper()
	if !External() {
		s.Server.SetReadOnly(database, readOnly)
		return
	}
	require.Equal(s.t, s.Database, database)
	access := map[bool]string{false: "READ_WRITE", true: "READ_ONLY"}[readOnly]
	s.administer(external.master, fmt.Sprintf("ALTER DATABASE %s SET %s WITH ROLLBACK IMMEDIATE", database, access))
	s.Reconnect()
}
