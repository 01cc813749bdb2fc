package sinktest

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/http"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func TestHTTP(t *testing.T) {
	for _, per := range []string{"batch", "message"} {
		t.Run("per "+per, func(t *testing.T) {
			t.Parallel()
			Run(t, Subject{Output: "cdc_http", Start: func(t *testing.T) Target { return startEndpoint(t, per) }})
		})
	}
}

// fault makes a server answer a status to the requests that have a text in them.
type fault struct {
	// mu guards the rest.
	mu     sync.Mutex
	text   string
	status int
}

func (f *fault) set(text string, status int) (mend func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.text, f.status = text, status
	return func() { f.set("", 0) }
}

// statusFor is 0 for a request that may pass.
func (f *fault) statusFor(request string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !strings.Contains(request, f.text) {
		return 0
	}
	return f.status
}

func startEndpoint(t *testing.T, per string) Target {
	var broken fault
	var mu sync.Mutex // guards accepted
	var accepted [][]byte
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		status := broken.statusFor(string(body))
		if r.URL.Path != "/changes" {
			status = http.StatusUnauthorized
		}
		if status != 0 {
			// Endpoints like to echo what they refuse.
			http.Error(w, fmt.Sprint(r.URL, r.Header, string(body)), status)
			return
		}
		messages := []json.RawMessage{body}
		if per == "batch" {
			messages = nil
			assert.NoError(t, json.Unmarshal(body, &messages))
		}
		mu.Lock()
		defer mu.Unlock()
		for _, message := range messages {
			accepted = append(accepted, message)
		}
	}))
	t.Cleanup(server.Close)
	address := server.Listener.Addr().String()
	return Target{
		Fields: fmt.Sprintf("url: %q, per: %s", server.URL+"/changes", per),
		Misconfigured: []string{
			fmt.Sprintf(`url: "http://user:%[1]s@%[2]s/%[1]s?token=%[1]s", headers: {X-Token: %[1]s}`, Secret, address),
			fmt.Sprintf(`url: "https://user:%[1]s@%[2]s/%[1]s?token=%[1]s"`, Secret, address),
			fmt.Sprintf(`url: "http://user:%s/x@%s"`, Secret, address),
			fmt.Sprintf(`url: %q, headers: {"Authorization: %s": ""}`, server.URL, Secret),
			fmt.Sprintf(`url: %q, headers: {Authorization: "%s\nb"}`, server.URL, Secret),
		},
		Read: func(table change.Table) []Record {
			mu.Lock()
			defer mu.Unlock()
			return RecordsOf(t, table, accepted)
		},
		Break:  func() func() { return broken.set("", http.StatusServiceUnavailable) },
		Refuse: func(table change.Table) func() { return broken.set(table.String(), http.StatusUnprocessableEntity) },
	}
}
