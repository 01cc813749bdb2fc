package outputtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	_ "github.com/redpanda-data/benthos/v4/public/components/pure" // the default tracer and metrics
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// patience bounds a write or a close, on a busy machine.
const patience = time.Minute

// Output is a running output.
type Output struct {
	t         testing.TB
	resources *service.Resources
	log       logBuffer
}

// Open starts an output that lasts as long as the test. The fields are YAML on one line, without the braces.
func Open(t testing.TB, name, fields string) (*Output, error) {
	o := &Output{t: t}
	builder := service.NewResourceBuilder()
	builder.DisableLinting() // slow, and outputs must not rely on it
	builder.SetLogger(slog.New(slog.NewTextHandler(&o.log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	if err := builder.AddOutputYAML(fmt.Sprintf("{label: tested, %s: {%s}}", name, fields)); err != nil {
		return nil, err
	}
	resources, stop, err := builder.Build()
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := stop(ctx); err != nil {
			t.Errorf("closing %s: %v", name, err)
		}
	})
	o.resources = resources
	// Benthos builds the output when it is first asked for.
	return o, resources.AccessOutput(t.Context(), "tested", func(*service.ResourceOutput) {})
}

// Write returns what the input would send again: the messages from the first rejected one on.
func (o *Output) Write(batch service.MessageBatch) (again service.MessageBatch, err error) {
	ctx, cancel := context.WithTimeout(o.t.Context(), patience)
	defer cancel()
	sent := batch.Copy()
	index := sent.Index()
	if missing := o.resources.AccessOutput(ctx, "tested", func(output *service.ResourceOutput) { err = output.WriteBatch(ctx, sent) }); missing != nil {
		return batch, missing
	}
	if err == nil {
		return nil, nil
	}
	rejection, partial := errors.AsType[*service.BatchError](err)
	if !partial || rejection.IndexedErrors() == 0 {
		return batch, err
	}
	first := len(batch)
	rejection.WalkMessagesIndexedBy(index, func(i int, _ *service.Message, err error) bool {
		if err != nil {
			first = min(first, i)
		}
		return true
	})
	return batch[first:], err
}

// Log returns all that the output has logged.
func (o *Output) Log() string { return o.log.String() }

// Destination finds an output that keeps receipts, as the input does.
func (o *Output) Destination(name string) (link.Destination, bool) {
	return link.RegistryOf(o.resources).Find(name)
}

// Check does with an output what the check command does.
func Check(t testing.TB, name, fields string, owner Owner, tables ...change.Table) ([]Refusal, error) {
	open := sink.InspectorFor(name)
	if open == nil {
		t.Fatalf("%s has no inspector", name)
	}
	inspector, err := open("{"+fields+"}", service.MockResources())
	if err != nil {
		return nil, err
	}
	refusals, err := inspector.Check(t.Context(), owner, tables)
	return refusals, errors.Join(err, inspector.Close(t.Context()))
}

type logBuffer struct {
	// mu guards text.
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
