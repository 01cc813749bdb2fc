package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/urfave/cli/v2"
	"gopkg.in/yaml.v3"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/command/internal/topology"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/delivery"
)

// Hooks teach Benthos's own commands about the input. See cmd/connect for their use.
type Hooks struct {
	// command is the one that is running.
	command *cli.Context
	ready   *readiness
	env     environment
	// log is set once the config is accepted.
	log atomic.Pointer[service.Logger]
}

// LookUp is for service.CLIOptSetEnvVarLookup. With it, ${NAME} falls back to the content of the file that NAME_FILE names.
// OnConfig or AfterCommand returns the error of a file that cannot be read. Later, as when a watched config changes, it is logged.
func (h *Hooks) LookUp(_ context.Context, name string) (value string, set bool) {
	value, set = h.env.lookUp(name)
	if log := h.log.Load(); log != nil {
		if err := h.env.failed(); err != nil {
			log.Error(err.Error())
		}
	}
	return value, set
}

// OnCommand is for service.CLIOptCustomRunFlags. The other methods need it.
func (h *Hooks) OnCommand(c *cli.Context) { h.command = c }

// AfterCommand is to be called when service.RunCLIToCode returns. After `lint`, it returns what the input's own parser refuses.
func (h *Hooks) AfterCommand() error {
	c := h.command
	if c == nil || c.Command.Name != "lint" {
		return h.env.failed()
	}
	arguments := slices.Concat(c.Args().Slice(), h.resourceFiles())
	if main := c.String("config"); main != "" {
		arguments = append(arguments, main)
	}
	refused := lint(findFiles(arguments), &h.env)
	return errors.Join(h.env.failed(), refused)
}

// resourceFiles returns the values of --resources, which can stand before the command or behind it.
func (h *Hooks) resourceFiles() []string {
	for _, c := range h.command.Lineage() {
		if given := c.StringSlice("resources"); len(given) > 0 {
			return findFiles(given)
		}
	}
	return nil
}

// OnConfig is for service.CLIOptOnConfigParse. It warns of components
// that can lose, reorder or stall changes, and turns off a streams API that has no password.
func (h *Hooks) OnConfig(main *service.ParsedConfig) (err error) {
	resources := main.Resources()
	if h.ready, err = newReadiness(resources); err != nil {
		return err
	}
	host := delivery.Host{OnBlock: h.ready.observe, OnFault: h.ready.observeFault}
	if h.command.Command.Name == "streams" {
		for _, name := range findFiles(h.command.Args().Slice()) {
			if fault := prepareOutputs(h.survey(resources.Logger().With("file", name), main, name), resources); fault != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", name, fault))
			}
		}
		err = errors.Join(err, h.guardStreamsAPI(main))
	} else {
		// A config that is watched can turn into another.
		watched := slices.ContainsFunc(h.command.Lineage(), func(c *cli.Context) bool { return c.Bool("watcher") })
		config := h.survey(resources.Logger(), main)
		host.Direct, err = config.IsDirect() && !watched, prepareOutputs(config, resources)
	}
	resources.SetGeneric(delivery.HostKey{}, host)
	h.log.Store(resources.Logger())
	return errors.Join(err, h.env.failed())
}

// prepareOutputs builds the output resources that a config uses. Benthos would do that at
// their first message, which is too late for what they ask of the input, such as exactly_once.
func prepareOutputs(config *topology.Config, resources *service.Resources) error {
	if err := refuseExactlyOnce(config); err != nil {
		return err
	}
	for _, label := range config.UsedOutputResources() {
		if err := resources.AccessOutput(context.Background(), label, func(*service.ResourceOutput) {}); err != nil {
			return fmt.Errorf("the output resource %q: %w", label, err)
		}
	}
	return nil
}

// refuseExactlyOnce fails for a config that promises what it cannot keep.
func refuseExactlyOnce(config *topology.Config) error {
	for _, input := range config.Inputs() {
		if _, faults := config.ExactlyOnce(input); len(faults) > 0 {
			return fmt.Errorf("%s: %s", faults[0].Path, faults[0].Detail)
		}
	}
	return nil
}

// OnStart is for service.CLIOptOnStreamStart, and needs OnConfig. With it, /ready fails while an input is blocked.
func (h *Hooks) OnStart(streams *service.RunningStreamSummary) error {
	h.ready.follow(streams)
	return nil
}

// guardStreamsAPI runs before Benthos reads --no-api. That API shows configs with
// their passwords filled in, and lets a caller run any program through a new stream.
func (h *Hooks) guardStreamsAPI(main *service.ParsedConfig) error {
	// A field that cannot be read counts as false, which is the safe side.
	protected, _ := main.FieldBool("http", "basic_auth", "enabled")
	if protected || h.command.Bool("no-api") {
		return nil
	}
	main.Resources().Logger().Info("The streams API is off, since it would show passwords and run any caller's pipeline. Set http.basic_auth in the --observability file to turn it on.")
	return h.command.Set("no-api", "true")
}

// survey logs the hazards of a config, and returns it. It is empty if it cannot be read.
func (h *Hooks) survey(log *service.Logger, main *service.ParsedConfig, files ...string) *topology.Config {
	config, err := runningConfig(main, slices.Concat(files, h.resourceFiles()), &h.env)
	if err != nil {
		// The error could quote a secret. If the config is at fault, Benthos says how.
		log.Warn("The pipeline could not be searched for components that lose or reorder changes. Run: connect mssql-cdc check")
		return &topology.Config{}
	}
	var logged []topology.Hazard
	for _, input := range config.Inputs() {
		for _, hazard := range config.Hazards(input) {
			if !slices.Contains(logged, hazard) {
				log.Warnf("%s: %s", hazard.Path, hazard.Detail)
				logged = append(logged, hazard)
			}
		}
	}
	return config
}

// runningConfig joins the main config, as --set has left it, with other files.
func runningConfig(main *service.ParsedConfig, files []string, env *environment) (*topology.Config, error) {
	root, err := main.FieldAny()
	if err != nil {
		return nil, err
	}
	// The components in it are nodes of the file, whose aliases can refer to anchors that it no longer holds.
	encoded, err := yaml.Marshal(expandIn(root))
	if err != nil {
		return nil, err
	}
	config := &topology.Config{}
	if err := config.Add(string(encoded)); err != nil {
		return nil, err
	}
	for _, name := range files {
		text, err := readFile(name)
		if err != nil {
			return nil, err
		}
		if err := addText(config, text, env.lookUp); err != nil {
			return nil, err
		}
	}
	return config, nil
}

// expandIn returns a copy of a parsed config, in whose nodes the aliases are written out.
func expandIn(value any) any {
	switch typed := value.(type) {
	case *yaml.Node:
		return expanded(typed)
	case []any:
		list := make([]any, len(typed))
		for i, each := range typed {
			list[i] = expandIn(each)
		}
		return list
	case map[string]any:
		fields := map[string]any{}
		for name, each := range typed {
			fields[name] = expandIn(each)
		}
		return fields
	}
	return value
}
