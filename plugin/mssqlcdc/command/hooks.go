package command

import (
	"os"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/urfave/cli/v2"
	"gopkg.in/yaml.v3"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/command/internal/topology"
)

// Hooks teach Benthos's own commands about the input. Give each method to the CLI option that its comment names.
type Hooks struct {
	// command is the one that is running.
	command *cli.Context
}

// OnCommand is for service.CLIOptCustomRunFlags. It makes `lint` refuse what the input would.
func (h *Hooks) OnCommand(c *cli.Context) error {
	h.command = c
	if c.Command.Name != "lint" {
		return nil
	}
	arguments := slices.Concat(c.Args().Slice(), h.resourceFiles())
	if main := c.String("config"); main != "" {
		arguments = append(arguments, main)
	}
	return lint(findFiles(arguments))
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

// OnConfig is for service.CLIOptOnConfigParse, and needs OnCommand. It warns of components
// that can lose, reorder or stall changes, and turns off a streams API that has no password.
func (h *Hooks) OnConfig(main *service.ParsedConfig) error {
	log := main.Resources().Logger()
	if h.command.Command.Name != "streams" {
		h.warn(log, main)
		return nil
	}
	for _, name := range findFiles(h.command.Args().Slice()) {
		h.warn(log.With("file", name), main, name)
	}
	return h.guardStreamsAPI(main)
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

func (h *Hooks) warn(log *service.Logger, main *service.ParsedConfig, files ...string) {
	config, err := runningConfig(main, slices.Concat(files, h.resourceFiles()))
	if err != nil {
		// The error could quote a secret. If the config is at fault, Benthos says how.
		log.Warn("The pipeline could not be searched for components that lose or reorder changes. Run: connect mssql-cdc check")
		return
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
}

// runningConfig joins the main config, as --set has left it, with other files.
func runningConfig(main *service.ParsedConfig, files []string) (*topology.Config, error) {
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
		if err := addText(config, text, os.LookupEnv); err != nil {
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
