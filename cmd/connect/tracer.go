package main

import (
	"context"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

// This replaces Benthos's default tracer, which records nothing but still makes a context for each message at each component.
func init() {
	spec := service.NewConfigSpec().Stable().Summary("Sends no traces.").Field(service.NewObjectField("").Default(map[string]any{}))
	service.MustRegisterOtelTracerProvider("none", spec, func(*service.ParsedConfig) (trace.TracerProvider, error) { return noTracing{}, nil })
}

type noTracing struct{ noop.TracerProvider }

func (noTracing) Tracer(string, ...trace.TracerOption) trace.Tracer { return noTracer{} }

type noTracer struct{ noop.Tracer }

// noSpan is boxed once.
var noSpan trace.Span = noop.Span{}

// Start leaves the context as it is, so a trace that a message came with is still passed on.
func (noTracer) Start(ctx context.Context, _ string, _ ...trace.SpanStartOption) (context.Context, trace.Span) {
	return ctx, noSpan
}
