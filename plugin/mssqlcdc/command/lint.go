package command

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
	"gopkg.in/yaml.v3"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/command/internal/topology"
)

// unknown stands for a variable that is not set. YAML takes it as plain text wherever it stands.
const unknown = "UNSET_VARIABLE_7f3a"

var variableWithoutDefault = regexp.MustCompile(`\$\{([\w.]+)(\|\w+)?\}`)

// placeholders stand in for required fields whose values are unknown.
var placeholders = map[string]string{
	"connection_string": "'sqlserver://user:password@host?database=name'",
	"capture_instances": "['*']",
	"checkpoint_cache":  "state",
}

// lint returns what the input's own parser refuses in some files. Benthos's linter
// knows only the fields' types, and reports the files that cannot be read.
func lint(files []string, env *environment) error {
	var refusals []error
	for _, name := range files {
		for _, input := range inputsWithUnknowns(name, env) {
			if err := lintInput(input); err != nil {
				refusals = append(refusals, fmt.Errorf("%s: %s.mssql_cdc: %w", name, input.Path, err))
			}
		}
	}
	return errors.Join(refusals...)
}

// inputsWithUnknowns reads a file's inputs, with a mark in each value that needs an unset variable.
func inputsWithUnknowns(name string, env *environment) []*topology.Component {
	text, err := readFile(name)
	if err != nil || strings.HasPrefix(text, "# BENTHOS LINT DISABLE") {
		return nil
	}
	text = variableWithoutDefault.ReplaceAllStringFunc(text, func(reference string) string {
		if value, _ := env.lookUp(variableWithoutDefault.FindStringSubmatch(reference)[1]); value == "" {
			return unknown
		}
		return reference
	})
	config := &topology.Config{}
	if err := addText(config, text, env.lookUp); err != nil {
		return nil
	}
	return config.Inputs()
}

func lintInput(input *topology.Component) error {
	var fields map[string]yaml.Node
	if err := input.Fields.Decode(&fields); err != nil {
		return nil //nolint:nilerr // Benthos reports it
	}
	for name, value := range fields {
		if dropUnknowns(&value) {
			fields[name] = value
			continue
		}
		delete(fields, name)
		if placeholder, required := placeholders[name]; required {
			var document yaml.Node
			if err := yaml.Unmarshal([]byte(placeholder), &document); err != nil {
				return err
			}
			fields[name] = *document.Content[0]
		}
	}
	text, err := yaml.Marshal(fields)
	if err != nil {
		return err
	}
	_, err = mssqlcdc.Inspect(string(text), service.MockResources())
	return err
}

// dropUnknowns takes the unknown values out of a node, and reports whether anything is left of it.
func dropUnknowns(node *yaml.Node) (left bool) {
	if len(node.Content) == 0 {
		return !strings.Contains(node.Value, unknown)
	}
	width := 1
	if node.Kind == yaml.MappingNode {
		width = 2
	}
	var kept []*yaml.Node
	for entry := range slices.Chunk(node.Content, width) {
		if !slices.ContainsFunc(entry, func(part *yaml.Node) bool { return !dropUnknowns(part) }) {
			kept = append(kept, entry...)
		}
	}
	node.Content = kept
	return len(kept) > 0
}
