package command

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/urfave/cli/v2"
	"gopkg.in/yaml.v3"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/command/internal/topology"
)

// loadConfig reads a pipeline file and its resource files, as `run` would see them.
func loadConfig(c *cli.Context, path string) (*topology.Config, error) {
	if isConnectionString(path) {
		return nil, errors.New("this command takes a pipeline file, not a connection string; mssql-cdc init prints one")
	}
	env, err := loadEnvironment(c.StringSlice("env-file"))
	if err != nil {
		return nil, err
	}
	linter := service.NewStreamBuilder()
	linter.SetEnvVarLookupFunc(env.lookUp)

	config, lint := &topology.Config{}, linter.SetYAML
	for _, name := range append([]string{path}, findFiles(c.StringSlice("resources"))...) {
		text, err := readFile(name)
		if err != nil {
			return nil, err
		}
		err = lint(text)
		if err == nil {
			err = addText(config, text, env.lookUp)
		}
		if err = cmp.Or(env.failed(), err); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		lint = linter.AddResourcesYAML
	}
	return config, nil
}

func readFile(name string) (string, error) {
	raw, err := os.ReadFile(name)
	return strings.TrimPrefix(string(raw), "\uFEFF"), err
}

func addText(config *topology.Config, text string, lookUp func(string) (string, bool)) error {
	text, err := fillIn(text, lookUp)
	if err != nil {
		return err
	}
	if text, err = withoutAliases(text); err != nil {
		return err
	}
	return config.Add(text)
}

// findFiles expands arguments as Benthos's commands do. A pattern can hold * and **, and a
// directory, also with /... behind it, stands for the YAML files in and below it.
func findFiles(arguments []string) (files []string) {
	for _, argument := range arguments {
		if argument == "..." || strings.HasSuffix(argument, "/...") {
			argument = filepath.Clean(strings.TrimSuffix(argument, "..."))
		}
		matches, _ := doublestar.FilepathGlob(argument)
		if len(matches) == 0 && !strings.Contains(argument, "*") {
			files = append(files, argument) // reading it gives the error
		}
		for _, match := range matches {
			_ = filepath.WalkDir(match, func(name string, entry fs.DirEntry, err error) error {
				isYAML := filepath.Ext(name) == ".yaml" || filepath.Ext(name) == ".yml"
				if err == nil && !entry.IsDir() && (isYAML || name == match) && !slices.Contains(files, name) {
					files = append(files, name)
				}
				return nil
			})
		}
	}
	return files
}

// fillIn has Benthos replace the environment variables in a file's text. It gives
// back a config that it has read only with the secrets scrubbed, so the text
// goes through it as the value of a field that is not secret.
func fillIn(text string, lookUp func(string) (string, bool)) (string, error) {
	builder := service.NewStreamBuilder()
	builder.SetEnvVarLookupFunc(lookUp)
	builder.DisableLinting()
	indented := strings.NewReplacer("\r\n", "\n  ", "\r", "\n  ", "\n", "\n  ").Replace(text)
	if err := builder.AddOutputYAML("reject: |2\n  " + indented + "\n"); err != nil {
		return "", err
	}
	var carrier struct{ Output struct{ Reject string } }
	whole, err := builder.AsYAML()
	if err == nil {
		err = yaml.Unmarshal([]byte(whole), &carrier)
	}
	return carrier.Output.Reject, err
}

// withoutAliases writes out what YAML aliases refer to, since each component is read apart from the rest.
func withoutAliases(text string) (string, error) {
	var root yaml.Node
	if err := yaml.Unmarshal([]byte(text), &root); err != nil {
		return "", err
	}
	// Decoding refuses an anchor that holds itself, which could never be written out.
	if err := root.Decode(new(any)); err != nil {
		return "", err
	}
	whole, err := yaml.Marshal(expanded(&root))
	return string(whole), err
}

func expanded(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return expanded(node.Alias)
	}
	plain := *node
	plain.Anchor, plain.Content = "", make([]*yaml.Node, len(node.Content))
	for i, child := range node.Content {
		plain.Content[i] = expanded(child)
	}
	return &plain
}
