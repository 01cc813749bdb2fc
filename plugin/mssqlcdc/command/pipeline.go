package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/command/internal/topology"
)

// configFlags mean what they do for `run`.
var configFlags = []cli.Flag{
	&cli.StringSliceFlag{Name: "resources", Aliases: []string{"r"}, Usage: "a file with more resources"},
	&cli.StringSliceFlag{Name: "env-file", Aliases: []string{"e"}, Usage: "a file with environment variables"},
	&cli.StringFlag{Name: "key", Usage: "the checkpoint_key of the input that is meant, if the file has several"},
}

var zoneFlag = &cli.StringFlag{Name: "server-time-zone", Usage: "with a connection string: the IANA zone of a server before 2022"}

// pipeline is the one input of a config that a command works on.
type pipeline struct {
	mssqlcdc.Inspection
	// config and input are nil if the command was given a connection string.
	config    *topology.Config
	input     *topology.Component
	resources *service.Resources
	outputs   []sink.Inspector
	close     func(context.Context) error
}

// release closes the outputs and caches. The command's outcome is known by then, so an error changes nothing.
func (p *pipeline) release(ctx context.Context) {
	for _, output := range p.outputs {
		_ = output.Close(ctx)
	}
	_ = p.close(ctx)
}

// openPipeline starts a config's caches, and nothing else of it.
func openPipeline(c *cli.Context, path string) (*pipeline, error) {
	config, err := loadConfig(c, path)
	if err != nil {
		return nil, err
	}
	caches := service.NewResourceBuilder()
	// The variables are filled in already, and what their values hold must stay as it is.
	caches.SetEnvVarLookupFunc(func(_ context.Context, name string) (string, bool) { return "${" + name + "}", true })
	for _, cache := range config.Caches() {
		if err := caches.AddCacheYAML(cache.YAML); err != nil {
			return nil, fmt.Errorf("%s: %w", cache.Path, err)
		}
	}

	p := &pipeline{config: config}
	if p.resources, p.close, err = caches.Build(); err != nil {
		return nil, err
	}
	if err := p.pick(c.String("key")); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), p.close(c.Context))
	}
	if err := p.chooseDatabase(c); err != nil {
		p.release(c.Context)
		return nil, err
	}
	return p, nil
}

// pick chooses the input with a checkpoint_key, or the only one.
func (p *pipeline) pick(key string) error {
	inputs := p.config.Inputs()
	if len(inputs) == 0 {
		return errors.New("it has no mssql_cdc input")
	}
	var keys []string
	for _, input := range inputs {
		fields, err := input.FieldsYAML()
		if err != nil {
			return err
		}
		inspection, err := mssqlcdc.Inspect(fields, p.resources)
		if err != nil {
			return err
		}
		if inspection.Key == key || key == "" && len(inputs) == 1 {
			p.Inspection, p.input = inspection, input
			return nil
		}
		keys = append(keys, inspection.Key)
	}
	return fmt.Errorf("choose an input with --key, which is one of: %s", strings.Join(keys, ", "))
}

// isConnectionString tells one from a path, also when it is malformed, so that no error quotes it as a missing file.
func isConnectionString(argument string) bool {
	_, err := os.Stat(argument)
	return err != nil && (strings.Contains(argument, "://") || strings.ContainsAny(argument, "=@"))
}

// openEither is for the commands that take a pipeline file or a connection string.
func openEither(c *cli.Context, argument string) (*pipeline, error) {
	if !isConnectionString(argument) {
		return openPipeline(c, argument)
	}
	p, err := openServer(c, argument)
	if err != nil {
		return nil, err
	}
	return p, p.chooseDatabase(c)
}

// openServer returns a pipeline that reads every table of a server, and has no checkpoint.
func openServer(c *cli.Context, dsn string) (*pipeline, error) {
	input := map[string]any{"connection_string": dsn, "capture_instances": []string{"*"}, "checkpoint_cache": "none", "server_time_zone": c.String(zoneFlag.Name)}
	if c.IsSet(databaseFlag.Name) {
		input["databases"] = []string{c.String(databaseFlag.Name)}
	}
	fields, err := json.Marshal(input)
	if err != nil {
		return nil, err
	}
	inspection, err := mssqlcdc.Inspect(string(fields), service.MockResources())
	inspection.NoCache = nil
	return &pipeline{Inspection: inspection, close: func(context.Context) error { return nil }}, err
}
