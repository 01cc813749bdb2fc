package command

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/delivery"
)

// readiness makes /ready fail while an input is blocked, or one of its databases is not read.
//
// Benthos's own handler asks only whether components are connected. An input that
// called itself disconnected would have to connect for each retry, and /ready would flap.
type readiness struct {
	server endpoints

	// mu guards the following.
	mu sync.Mutex
	// blocks has the reason of each input that is blocked.
	blocks map[*delivery.Watch]string
	// faults has the reason for each database that is not read.
	faults map[string]string
	// streams is nil until they have started.
	streams *service.RunningStreamSummary
}

// endpoints is Benthos's HTTP server. Registering a path again replaces its handler.
type endpoints interface {
	RegisterEndpoint(path, description string, handler http.HandlerFunc)
}

func newReadiness(resources *service.Resources) (*readiness, error) {
	// The public API has no way to the server, and the type that Unwrap returns cannot be named from here.
	if unwrap := reflect.ValueOf(resources.XUnwrapper()).MethodByName("Unwrap"); unwrap.IsValid() {
		if server, ok := unwrap.Call(nil)[0].Interface().(endpoints); ok {
			return &readiness{server: server, blocks: map[*delivery.Watch]string{}, faults: map[string]string{}}, nil
		}
	}
	return nil, errors.New("this version of Benthos gives no access to /ready; build with the version in mssql_cdc's go.mod")
}

func (r *readiness) follow(streams *service.RunningStreamSummary) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.streams = streams
}

// observe is a delivery.Host's OnBlock.
func (r *readiness) observe(input *delivery.Watch, block *delivery.Block) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if block == nil {
		delete(r.blocks, input)
		return
	}
	r.blocks[input] = block.Reason
	r.register()
}

// observeFault is a delivery.Host's OnFault.
func (r *readiness) observeFault(subject, reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if reason == "" {
		delete(r.faults, subject)
		return
	}
	r.faults[subject] = reason
	r.register()
}

// register is called each time, since Benthos puts its own handler back when it reloads a config.
func (r *readiness) register() {
	r.server.RegisterEndpoint("/ready", "Returns 200 OK if all inputs and outputs are connected and none is blocked, otherwise a 503.", r.serve)
}

// connection has the fields that Benthos's handler gives.
type connection struct {
	Label     string `json:"label"`
	Path      string `json:"path"`
	Connected bool   `json:"connected"`
	Error     string `json:"error,omitempty"`
}

func (r *readiness) serve(w http.ResponseWriter, _ *http.Request) {
	r.mu.Lock()
	reasons, streams := slices.Sorted(maps.Values(r.blocks)), r.streams
	reasons = append(reasons, slices.Sorted(maps.Values(r.faults))...)
	r.mu.Unlock()

	page := struct {
		Error    string       `json:"error,omitempty"`
		Statuses []connection `json:"statuses"`
	}{Error: strings.Join(reasons, "\n")}
	ready := len(reasons) == 0
	if streams != nil {
		for _, status := range streams.ConnectionStatuses() {
			each := connection{Label: status.Label(), Path: strings.Join(status.Path(), "."), Connected: status.Active()}
			if status.Err() != nil {
				each.Error = status.Err().Error()
			}
			page.Statuses = append(page.Statuses, each)
			ready = ready && each.Connected
		}
	}
	w.Header().Set("Content-Type", "application/json")
	// There are no statuses before the streams start, or after they stop.
	if !ready || len(page.Statuses) == 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(page) // fails only if the caller has gone
}
