package command

import (
	"fmt"
	"maps"
	"os"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/urfave/cli/v2"
	"gopkg.in/yaml.v3"
)

// walkConfig visits the components of a pipeline file and of its resource files, as `run` would see them.
func walkConfig(c *cli.Context, path string, visit func(*service.WalkedComponent) error) error {
	lookUp, err := variables(c.StringSlice("env-file"))
	if err != nil {
		return err
	}
	linter := service.NewStreamBuilder()
	linter.SetEnvVarLookupFunc(lookUp)
	walker := service.GlobalEnvironment().FullConfigSchema("", "").NewStreamConfigWalker()

	lint := linter.SetYAML
	for _, name := range append([]string{path}, c.StringSlice("resources")...) {
		raw, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		text := strings.TrimPrefix(string(raw), "\uFEFF")
		if err = lint(text); err == nil {
			text, err = fillIn(text, lookUp)
		}
		if err == nil {
			text, err = withoutAliases(text)
		}
		if err == nil {
			err = walker.WalkComponentsYAML([]byte(text), visit)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		lint = linter.AddResourcesYAML
	}
	return nil
}

func variables(files []string) (lookUp func(string) (string, bool), err error) {
	fromFiles := map[string]string{}
	for _, name := range files {
		text, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		found, err := service.ParseEnvFile(text)
		if err != nil {
			return nil, fmt.Errorf("%s is not a list of NAME=value lines", name)
		}
		maps.Copy(fromFiles, found)
	}
	return func(name string) (string, bool) {
		if value, ok := fromFiles[name]; ok {
			return value, true
		}
		return os.LookupEnv(name)
	}, nil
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
	var expand func(*yaml.Node)
	expand = func(node *yaml.Node) {
		node.Anchor = ""
		for i, child := range node.Content {
			if child.Kind == yaml.AliasNode {
				node.Content[i] = child.Alias
			} else {
				expand(child)
			}
		}
	}
	expand(&root)
	expanded, err := yaml.Marshal(&root)
	return string(expanded), err
}
