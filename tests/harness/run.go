package harness

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/require"
)

// Output decides on a batch before it counts as delivered. It may block until ctx ends.
type Output func(ctx context.Context, batch []Message, raw service.MessageBatch) error

// Run is a pipeline running in this process.
type Run struct {
	t      testing.TB
	stream *service.Stream
	log    *Log
	done   chan struct{}

	mu      sync.Mutex
	batches [][]Message
}

// Start runs the pipeline in a real Benthos stream. A nil output accepts everything.
func (p Pipeline) Start(output Output) *Run {
	p.t.Helper()
	run := &Run{t: p.t, log: &Log{}, done: make(chan struct{})}
	environment := service.NewEnvironment()
	require.NoError(p.t, environment.RegisterBatchOutput("test", service.NewConfigSpec(),
		func(*service.ParsedConfig, *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			return receiver{run, output}, service.BatchPolicy{}, 1, nil
		}))
	builder := environment.NewStreamBuilder()
	builder.DisableLinting() // slow under the race detector; runs of the binary do it
	require.NoError(p.t, builder.SetYAML(p.YAML()+"output: {test: {}}"))
	builder.SetLogger(slog.New(slog.NewTextHandler(run.log, nil)))
	for _, processor := range p.Processors {
		require.NoError(p.t, builder.AddProcessorYAML(processor))
		builder.SetThreads(p.Threads)
	}
	var err error
	run.stream, err = builder.Build()
	require.NoError(p.t, err)
	go func() {
		defer close(run.done)
		if err := run.stream.Run(context.Background()); err != nil {
			p.t.Errorf("the stream failed: %v", err)
		}
	}()
	p.t.Cleanup(func() {
		run.Abort()
		if p.t.Failed() {
			p.t.Log(run.Log())
		}
	})
	return run
}

// receiver is the output of a Run.
type receiver struct {
	*Run
	output Output
}

func (receiver) Connect(context.Context) error { return nil }
func (receiver) Close(context.Context) error   { return nil }

func (r receiver) WriteBatch(ctx context.Context, raw service.MessageBatch) error {
	batch := make([]Message, len(raw))
	for i, each := range raw {
		body, err := each.AsBytes()
		if err == nil {
			batch[i], err = ParseMessage(body)
		}
		if err != nil {
			r.t.Errorf("bad message %q: %v", body, err)
		}
		batch[i].Meta = map[string]string{}
		_ = each.MetaWalk(func(key, value string) error {
			batch[i].Meta[key] = value
			return nil
		})
	}
	if r.output != nil {
		if err := r.output(ctx, batch, raw); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.batches = append(r.batches, batch)
	return nil
}

// Batches returns the batches accepted so far.
func (r *Run) Batches() [][]Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.batches)
}

// Messages returns the messages accepted so far.
func (r *Run) Messages() []Message { return slices.Concat(r.Batches()...) }

// Log returns what has been logged so far.
func (r *Run) Log() string { return r.log.String() }

// Await waits for at least n messages and returns all there are.
func (r *Run) Await(n int) []Message {
	r.t.Helper()
	Eventually(r.t, fmt.Sprint(n, " messages"), func() bool {
		count := 0
		for _, batch := range r.Batches() {
			count += len(batch)
		}
		r.requireRunning()
		return count >= n
	})
	return r.Messages()
}

// AwaitLog waits for text to be logged.
func (r *Run) AwaitLog(text string) {
	r.t.Helper()
	Eventually(r.t, "the log line "+text, func() bool { return strings.Contains(r.Log(), text) })
}

// AwaitStart waits until the start is resolved and stored.
func (r *Run) AwaitStart() { r.AwaitLog("mssql_cdc is now active") }

const stoppedPrefix = "Failed to connect to mssql_cdc: "

// Stopped waits for the input to stop for good, ends the run and returns the reason.
func (r *Run) Stopped() string {
	r.t.Helper()
	Eventually(r.t, "the input to stop", func() bool {
		select {
		case <-r.done:
			r.t.Fatal("the input ended as if it had finished")
		default:
		}
		return strings.Contains(r.Log(), stoppedPrefix)
	})
	r.Abort()
	_, reason, _ := strings.Cut(r.Log(), stoppedPrefix)
	reason, _, _ = strings.Cut(reason, "\" label=")
	return strings.ReplaceAll(reason, `\"`, `"`)
}

func (r *Run) requireRunning() {
	r.t.Helper()
	require.NotContains(r.t, r.Log(), stoppedPrefix)
}

// Finish waits for the stream to end by itself and returns its messages.
func (r *Run) Finish() []Message {
	r.t.Helper()
	Eventually(r.t, "the stream to end", func() bool {
		r.requireRunning()
		select {
		case <-r.done:
			return true
		default:
			return false
		}
	})
	return r.Messages()
}

// Stop shuts down as on SIGTERM and returns the messages.
func (r *Run) Stop() []Message {
	r.t.Helper()
	require.NoError(r.t, r.stream.StopWithin(Patience))
	return r.Finish()
}

// Abort shuts down without waiting for the output.
func (r *Run) Abort() {
	// A forced stop reports a timeout, and one that comes before the stream runs is refused.
	Eventually(r.t, "the stream to close", func() bool {
		_ = r.stream.StopWithin(20 * time.Millisecond)
		select {
		case <-r.done:
			return true
		default:
			return false
		}
	})
}

// Eventually waits for a condition, which it checks in the test's own goroutine.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(3 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", Patience, what)
		}
	}
}

// Log is a buffer that one goroutine can write while another reads.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
