package sink

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
)

// Name names an output that keeps no receipts, by its label or else its place in the config: "cdc_http (output.broker.outputs.1)".
func Name(output string, resources *service.Resources) string {
	place := resources.Label()
	if place == "" {
		place = strings.Join(resources.Path(), ".")
	}
	if place == "" || place == "output" {
		return output
	}
	return output + " (" + place + ")"
}

// Reporting returns an output that tells each batch's input how its write went, through Block and Unblock.
// If the messages ahead of a RejectFrom come back, the output does not get them again.
func Reporting(name string, output service.BatchOutput, log *service.Logger) service.BatchOutput {
	return &reporter{name: name, output: output, log: log}
}

type reporter struct {
	name   string
	output service.BatchOutput
	log    *service.Logger
	// mustConnect tells that Benthos takes the output for connected, and it is not.
	mustConnect atomic.Bool
	resumer     resumer
}

// Connect leaves a lasting refusal for the first write to return. Benthos hands no batch
// to an output that is not connected, so the input would never learn of a wrong password.
func (r *reporter) Connect(ctx context.Context) error {
	err := r.output.Connect(ctx)
	r.mustConnect.Store(err != nil)
	if err != nil && RefusalOf(err).Lasting {
		r.log.Errorf("%s cannot connect: %v", r.name, err)
		return nil
	}
	return err
}

func (r *reporter) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	err := r.write(ctx, batch)
	if ctx.Err() != nil {
		// A write that a shutdown cuts short says nothing of the destination.
		return err
	}
	for _, input := range Inputs(batch) {
		if err == nil {
			input.Unblock(r.name)
		} else {
			input.Block(r.name, RefusalOf(err))
		}
	}
	return err
}

func (r *reporter) write(ctx context.Context, batch service.MessageBatch) error {
	if _, writesThem := r.output.(TransactionWriter); !writesThem {
		batch = withoutTransactions(batch)
	}
	if r.mustConnect.Load() {
		if err := r.output.Connect(ctx); err != nil {
			return err
		}
		r.mustConnect.Store(false)
	}
	return r.resumer.write(ctx, r.output, batch)
}

func (r *reporter) Close(ctx context.Context) error { return r.output.Close(ctx) }

// Inputs returns the inputs that a batch came from. A batching policy behind a broker can mix several.
func Inputs(batch service.MessageBatch) []link.Input {
	var inputs []link.Input
	for _, message := range batch {
		input, linked := link.InputOf(message.Context())
		if linked && !slices.Contains(inputs, input) {
			inputs = append(inputs, input)
		}
	}
	return inputs
}
