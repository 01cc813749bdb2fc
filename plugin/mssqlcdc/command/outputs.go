package command

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/command/internal/topology"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin"
)

// outputTime bounds the check of one output, since a destination can accept a connection and then say nothing.
const outputTime = 2 * time.Minute

// openOutput returns nil for an output that is not one of ours.
func (p *pipeline) openOutput(output *topology.Component) (sink.Inspector, error) {
	open := sink.InspectorFor(output.Name)
	if open == nil {
		return nil, nil
	}
	fields, err := output.FieldsYAML()
	if err != nil {
		return nil, err
	}
	if output.Label == "" {
		return open(fields, p.resources)
	}
	resources, err := labelled(output.Label)
	if err != nil {
		return nil, err
	}
	return open(fields, resources)
}

// labelled returns resources with a label, by which an output names its receipts. Benthos
// gives those only to a component that it builds, so this has it build one that does nothing.
func labelled(label string) (resources *service.Resources, err error) {
	environment := service.NewEnvironment()
	err = environment.RegisterRateLimit("label_holder", service.NewConfigSpec(), func(_ *service.ParsedConfig, given *service.Resources) (service.RateLimit, error) {
		resources = given
		return noLimit{}, nil
	})
	if err != nil {
		return nil, err
	}
	builder := environment.NewResourceBuilder()
	if err := builder.AddRateLimitYAML("{label: " + quote(label) + ", label_holder: {}}"); err != nil {
		return nil, err
	}
	holder, _, err := builder.Build() // it has nothing to close
	if err != nil {
		return nil, err
	}
	// A resource is built at its first use.
	err = holder.AccessRateLimit(context.Background(), label, func(service.RateLimit) {})
	return resources, err
}

type noLimit struct{}

func (noLimit) Access(context.Context) (time.Duration, error) { return 0, nil }
func (noLimit) Close(context.Context) error                   { return nil }

// openDestinations returns the outputs that keep receipts, and sets Logs. They last until release.
func (p *pipeline) openDestinations() (destinations []link.Destination, err error) {
	if p.config == nil {
		return nil, nil
	}
	for _, output := range p.config.Outputs() {
		inspector, err := p.openOutput(output)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", output.Path, err)
		}
		if inspector == nil {
			continue
		}
		p.outputs = append(p.outputs, inspector)
		if log, appends := inspector.(link.Log); appends {
			p.Logs = append(p.Logs, log)
		}
		if destination, keepsReceipts := inspector.(link.Destination); keepsReceipts {
			// As in a run, an output's name depends on those that are taken.
			link.RegistryOf(p.resources).Add(destination)
			destinations = append(destinations, destination)
		}
	}
	return destinations, nil
}

// checkOutputs asks each of our outputs about the tables that reach it.
func (p *pipeline) checkOutputs(ctx context.Context, subject admin.Subject) []admin.Finding {
	routes, hazards := p.config.Routes(p.input, subject.Tables)
	findings := findingsOf(hazards)
	for _, route := range routes {
		findings = append(findings, p.checkOutput(ctx, subject.Owner, route)...)
	}
	return findings
}

func (p *pipeline) checkOutput(ctx context.Context, owner link.Owner, route topology.Route) (findings []admin.Finding) {
	add := func(level admin.Level, format string, args ...any) {
		findings = append(findings, admin.Finding{Level: level, Subject: route.Output.Path, Detail: route.Output.Name + " " + fmt.Sprintf(format, args...)})
	}
	inspector, err := p.openOutput(route.Output)
	if err != nil {
		add(admin.Failure, "has a bad setting: %v", err)
	}
	if inspector == nil || err != nil {
		return findings
	}
	ctx, cancel := context.WithTimeout(ctx, outputTime)
	defer cancel()
	defer func() { _ = inspector.Close(ctx) }()

	refusals, err := inspector.Check(ctx, owner, route.Certain)
	if err != nil {
		add(admin.Failure, "cannot be used: %v", err)
		return findings
	}
	for _, refusal := range refusals {
		add(admin.Failure, "would refuse %s", &sink.Error{Refusal: refusal})
	}
	if len(refusals) == 0 {
		add(admin.Passed, "can be reached, and refuses nothing that is sure to get there.")
	}
	if len(route.Possible) == 0 {
		return findings
	}

	possible, err := inspector.Check(ctx, owner, slices.Concat(route.Certain, route.Possible))
	if err != nil {
		possible = []link.Refusal{{Reason: err.Error()}}
	}
	for _, refusal := range possible {
		if !slices.Contains(refusals, refusal) {
			add(admin.Note, "would refuse this, unless a processor or a check changes it or keeps it away: %s", &sink.Error{Refusal: refusal})
		}
	}
	return findings
}
