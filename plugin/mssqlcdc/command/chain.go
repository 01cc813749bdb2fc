package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"gopkg.in/yaml.v3"
)

// chain is the processors on one way to an output, built anew so that verify can pass rows through them beside a running pipeline.
// Those that only wait or report are left out, and caches are only read: a dedupe must not learn of rows that were never delivered.
type chain struct {
	resources *service.Resources
	close     func(context.Context) error
}

// chainLabel is that of the processor which holds the others.
const chainLabel = "mssql_cdc_verify"

// metaIndex is the metadata that tells which message of a batch a processor's result comes from.
const metaIndex = "mssql_cdc_verify_index"

func (p *pipeline) newChain(processors []string) (*chain, error) {
	environment, err := quietEnvironment(p.resources)
	if err != nil {
		return nil, err
	}
	builder := environment.NewResourceBuilder()
	// The variables are filled in already, and the config has been linted as it was written.
	builder.SetEnvVarLookupFunc(func(_ context.Context, name string) (string, bool) { return "${" + name + "}", true })
	builder.DisableLinting()
	var failures []error
	for _, cache := range p.config.Resources("cache") {
		failures = append(failures, builder.AddCacheYAML(fmt.Sprintf("{label: %s, read_only: {cache: %[1]s}}", quote(cache.Label))))
	}
	for _, processor := range p.config.Resources("processor") {
		failures = append(failures, builder.AddProcessorYAML(processor.YAML))
	}
	for _, limit := range p.config.Resources("rate_limit") {
		failures = append(failures, builder.AddRateLimitYAML(limit.YAML))
	}
	whole := struct {
		Label      string
		Processors []*yaml.Node
	}{Label: chainLabel}
	for _, text := range processors {
		var document yaml.Node
		failures = append(failures, yaml.Unmarshal([]byte(text), &document))
		whole.Processors = append(whole.Processors, document.Content...)
	}
	text, err := yaml.Marshal(whole)
	if err := errors.Join(append(failures, err, builder.AddProcessorYAML(string(text)))...); err != nil {
		return nil, err
	}
	c := &chain{}
	c.resources, c.close, err = builder.Build()
	return c, err
}

func quietEnvironment(caches *service.Resources) (*service.Environment, error) {
	environment := service.NewEnvironment()
	var failures []error
	for _, name := range []string{"benchmark", "dedupe", "log", "metric", "rate_limit", "sleep"} {
		failures = append(failures, environment.RegisterBatchProcessor(name, service.NewConfigSpec().Field(service.NewAnyField("")),
			func(*service.ParsedConfig, *service.Resources) (service.BatchProcessor, error) {
				return unchanged{}, nil
			}))
	}
	failures = append(failures, environment.RegisterCache("read_only", service.NewConfigSpec().Field(service.NewStringField("cache")),
		func(parsed *service.ParsedConfig, _ *service.Resources) (service.Cache, error) {
			label, err := parsed.FieldString("cache")
			return readOnlyCache{caches, label}, err
		}))
	return environment, errors.Join(failures...)
}

func (c *chain) process(ctx context.Context, batch service.MessageBatch) (_ service.MessageBatch, err error) {
	var results []service.MessageBatch
	missing := c.resources.AccessProcessor(ctx, chainLabel, func(processor *service.ResourceProcessor) {
		results, err = processor.ProcessBatch(ctx, batch)
	})
	return slices.Concat(results...), cmp.Or(missing, err)
}

// indexOf returns a message's metaIndex, or -1 if a processor has removed that.
func indexOf(message *service.Message) int {
	value, _ := message.MetaGetMut(metaIndex)
	if index, ok := value.(int64); ok {
		return int(index)
	}
	return -1
}

type unchanged struct{}

func (unchanged) ProcessBatch(_ context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	return []service.MessageBatch{batch}, nil
}

func (unchanged) Close(context.Context) error { return nil }

// readOnlyCache reads one of the pipeline's caches, and drops every write.
type readOnlyCache struct {
	caches *service.Resources
	label  string
}

func (r readOnlyCache) Get(ctx context.Context, key string) (value []byte, err error) {
	missing := r.caches.AccessCache(ctx, r.label, func(cache service.Cache) { value, err = cache.Get(ctx, key) })
	return value, cmp.Or(missing, err)
}

func (readOnlyCache) Set(context.Context, string, []byte, *time.Duration) error { return nil }
func (readOnlyCache) Add(context.Context, string, []byte, *time.Duration) error { return nil }
func (readOnlyCache) Delete(context.Context, string) error                      { return nil }
func (readOnlyCache) Close(context.Context) error                               { return nil }
