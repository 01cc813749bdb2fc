package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/replica"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/command/internal/topology"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin/verify"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
)

// verifiedOutput is an output that keeps copies, with all that lies between it and the input.
type verifiedOutput struct {
	pipeline *pipeline
	verifier sink.Verifier
	// components have the same fields, as when two cases of a switch lead to one database.
	components []*topology.Component
	fields     string
	// chains has one for each way, or nil for one without processors.
	chains []*chain
}

// openVerified returns the outputs even with an error, so that they can be closed.
func (p *pipeline) openVerified() (outputs []*verifiedOutput, _ error) {
	for _, way := range p.config.Ways(p.input) {
		fields, err := way.Output.FieldsYAML()
		if err != nil {
			return outputs, err
		}
		i := slices.IndexFunc(outputs, func(o *verifiedOutput) bool { return o.components[0].Name == way.Output.Name && o.fields == fields })
		if i < 0 {
			inspector, err := p.openOutput(way.Output)
			if err != nil {
				return outputs, fmt.Errorf("%s: %w", way.Output.Path, err)
			}
			if inspector != nil {
				p.outputs = append(p.outputs, inspector)
			}
			verifier, keepsCopies := inspector.(sink.Verifier)
			if !keepsCopies {
				continue
			}
			i, outputs = len(outputs), append(outputs, &verifiedOutput{pipeline: p, verifier: verifier, fields: fields})
		}
		if err := outputs[i].addWay(way); err != nil {
			return outputs, fmt.Errorf("the processors ahead of %s: %w", way.Output.Path, err)
		}
	}
	if len(outputs) == 0 {
		return nil, errors.New("the pipeline has no output that keeps a copy of its tables, as cdc_postgres and cdc_iceberg do, so there is nothing to compare")
	}
	return outputs, nil
}

func (o *verifiedOutput) addWay(way topology.Way) (err error) {
	var processors *chain
	if len(way.Processors) > 0 {
		if processors, err = o.pipeline.newChain(way.Processors); err != nil {
			return err
		}
	}
	o.components, o.chains = append(o.components, way.Output), append(o.chains, processors)
	return nil
}

func (o *verifiedOutput) close(ctx context.Context) {
	for _, each := range o.chains {
		if each != nil {
			_ = each.close(ctx) // the outcome is known by now
		}
	}
}

func (o *verifiedOutput) Name() string { return cmp.Or(o.components[0].Label, o.components[0].Path) }

func (o *verifiedOutput) Open(ctx context.Context, owner link.Owner, table change.Table) (verify.Copy, error) {
	routes, _ := o.pipeline.config.Routes(o.pipeline.input, []change.Table{table})
	arrives := slices.ContainsFunc(routes, func(route topology.Route) bool {
		return slices.Contains(o.components, route.Output) && len(route.Certain)+len(route.Possible) > 0
	})
	if !arrives {
		return nil, nil
	}
	stored, err := o.verifier.OpenCopy(ctx, owner, table)
	if err != nil {
		return nil, err
	}
	return &processedCopy{Copy: stored, chains: o.chains}, nil
}

// processedCopy is a copy behind its processors.
type processedCopy struct {
	sink.Copy
	chains   []*chain
	messages mssqlcdc.Messages
}

func (c *processedCopy) Expect(ctx context.Context, messages []format.Message, visit func(replica.Effect) error) error {
	if len(c.chains) == 1 && c.chains[0] == nil {
		return c.Effects(ctx, c.messages.Batch(messages), visit)
	}
	var arrived service.MessageBatch
	for _, processors := range c.chains {
		batch := c.messages.Batch(messages)
		for i, message := range batch {
			message.MetaSetMut(metaIndex, int64(i))
		}
		if processors != nil && len(batch) > 0 {
			var err error
			if batch, err = processors.process(ctx, batch); err != nil {
				return err
			}
		}
		arrived = append(arrived, batch...)
	}
	slices.SortStableFunc(arrived, func(a, b *service.Message) int { return cmp.Compare(indexOf(a), indexOf(b)) })
	return c.Effects(ctx, arrived, func(effect replica.Effect) error {
		effect.Message = indexOf(arrived[effect.Message])
		return visit(effect)
	})
}
