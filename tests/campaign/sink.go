package campaign

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"
)

// lateBy is how long a stalled batch or checkpoint write takes.
const lateBy = 400 * time.Millisecond

// message is the envelope.
type message struct {
	Op, Table, LSN, Position, Began, Reason string
	Key, Before, After                      row
	Changed                                 []string
	AllCopies                               bool `json:"all_copies"`
	Lost                                    struct{ From, To string }
}

func (m message) table() string { return strings.TrimPrefix(m.Table, "dbo.") }

func (m message) String() string {
	if m.Op == "gap" {
		return fmt.Sprintf("gap %s %s %v", m.table(), m.Reason, m.Lost)
	}
	if m.AllCopies {
		return fmt.Sprintf("delete all %s %s@%s", m.table(), m.row().version(), m.LSN)
	}
	return fmt.Sprintf("%s %s %s@%s", m.Op, m.table(), m.row().version(), m.LSN)
}

// row is the new row, or for a delete the old one.
func (m message) row() row {
	if m.After != nil {
		return m.After
	}
	return m.Before
}

// sink is the HTTP endpoint, which gets one request for each batch.
type sink struct {
	server  *httptest.Server
	trap    *trap
	journal *journal

	mu       sync.Mutex
	received []message
}

func newSink(trap *trap, journal *journal, wire *wire) *sink {
	s := &sink{trap: trap, journal: journal}
	s.server = &httptest.Server{Listener: wire, Config: &http.Server{Handler: s}}
	s.server.Start()
	return s
}

func (s *sink) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var batch []message
	if err := json.NewDecoder(request.Body).Decode(&batch); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	// A batch that is held, and whose sender is gone by then, is dropped: it would overtake the successor's.
	if !s.survives(beforeApply) || request.Context().Err() != nil {
		http.Error(w, "rejected", http.StatusInternalServerError)
		return
	}
	s.mu.Lock()
	s.received = append(s.received, batch...)
	s.journal.note("  applied %v", batch)
	s.mu.Unlock()
	if !s.survives(beforeAck) {
		http.Error(w, "applied, but rejected", http.StatusInternalServerError)
	}
}

func (s *sink) survives(at moment) bool {
	switch s.trap.pass(at) {
	case fails:
		return false
	case breaks:
		panic(http.ErrAbortHandler)
	case stalls:
		time.Sleep(lateBy)
	}
	return true
}

// messages returns all that was applied, in that order, acknowledged or not.
func (s *sink) messages() []message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clip(s.received)
}

func (s *sink) close() {
	s.trap.clear()
	s.server.Close()
}
