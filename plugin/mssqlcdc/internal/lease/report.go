package lease

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
)

const (
	reportInterval = time.Second
	// reportRefresh puts back a report that the cache has lost.
	reportRefresh = time.Minute
	reportTime    = 2 * time.Second
)

// Reporter tells the status command where the lock's holder runs, and what last went wrong there. It is safe for concurrent use.
type Reporter struct {
	save func(context.Context, checkpoint.Reader) error

	// mu guards reader.
	mu     sync.Mutex
	reader checkpoint.Reader

	// saving guards the following, and lets one write run at a time.
	saving  sync.Mutex
	saved   checkpoint.Reader
	savedAt time.Time
}

// NewReporter takes checkpoint.Store.SaveReader.
func NewReporter(save func(context.Context, checkpoint.Reader) error) *Reporter {
	host, _ := os.Hostname() // the process id is still of use without it
	return &Reporter{save: save, reader: checkpoint.Reader{Host: host, Process: os.Getpid()}}
}

// Failed records an error.
func (r *Reporter) Failed(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reader.LastError, r.reader.LastErrorAt = err.Error(), time.Now().UTC().Truncate(time.Second)
}

// Run reports until ctx ends.
func (r *Reporter) Run(ctx context.Context, lease *Lease) {
	for retry.Sleep(ctx, reportInterval/10) == nil {
		if r.Report(ctx, lease) != nil {
			_ = retry.Sleep(ctx, reportInterval) // the loop's own Sleep sees the end of ctx
		}
	}
}

// Report stores what is new, while the lock is held. A cache that cannot be written is logged by whoever writes the checkpoint.
func (r *Reporter) Report(ctx context.Context, lease *Lease) error {
	tenure := lease.current.Load()
	if tenure == nil || !tenure.holds() {
		return nil
	}
	r.saving.Lock()
	defer r.saving.Unlock()
	r.mu.Lock()
	reader := r.reader
	r.mu.Unlock()
	reader.Since = tenure.began
	if reader == r.saved && time.Since(r.savedAt) < reportRefresh {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, reportTime)
	defer cancel()
	err := r.save(ctx, reader)
	if err == nil {
		r.saved, r.savedAt = reader, time.Now()
	}
	return err
}
