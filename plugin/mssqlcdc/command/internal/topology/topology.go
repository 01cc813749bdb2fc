// Package topology reads a Benthos config as a tree of components, to tell where
// an input's messages go and what can happen to them on the way. It starts nothing.
package topology

import (
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
	"gopkg.in/yaml.v3"
)

// The kinds of component that messages pass through.
const (
	kindInput     = "input"
	kindBuffer    = "buffer"
	kindProcessor = "processor"
	kindOutput    = "output"
	kindCache     = "cache"
)

// Component is one input, processor, output or cache of a config.
type Component struct {
	Name, Label string
	// Path is its place in its file, such as output.switch.cases.0.output.
	Path string
	// YAML is all of it, with its label.
	YAML string
	// Fields is what stands under its name, with each value as it was written.
	Fields yaml.Node

	kind     string
	children []*Component
}

// FieldsYAML returns Fields as text.
func (c *Component) FieldsYAML() (string, error) {
	text, err := yaml.Marshal(&c.Fields)
	return string(text), err
}

// read returns a component's fields over their defaults. A value of the wrong type is for the linter to report, and keeps its default here.
func read[T any](c *Component, defaults T) T {
	_ = c.Fields.Decode(&defaults)
	return defaults
}

// Config is a pipeline file with its resource files.
type Config struct {
	all                   []*Component
	input, buffer, output *Component
	processors            []*Component
	// threads is pipeline.threads. Below 1 there is one for each CPU.
	threads int
}

// Add reads one file, whose variables and aliases have been filled in.
func (c *Config) Add(text string) error {
	var root struct{ Pipeline struct{ Threads *int } }
	if err := yaml.Unmarshal([]byte(text), &root); err != nil {
		return err
	}
	if root.Pipeline.Threads != nil {
		c.threads = *root.Pipeline.Threads
	}

	var ancestors []*Component
	walker := service.GlobalEnvironment().FullConfigSchema("", "").NewStreamConfigWalker()
	return walker.WalkComponentsYAML([]byte(text), func(walked *service.WalkedComponent) error {
		component := &Component{Name: walked.Name, Label: walked.Label, Path: walked.Path, YAML: walked.ConfigYAML(), kind: walked.ComponentType}
		var keys map[string]yaml.Node
		if err := yaml.Unmarshal([]byte(component.YAML), &keys); err != nil {
			return err
		}
		component.Fields = keys[component.Name]
		c.all = append(c.all, component)

		ancestors = slices.DeleteFunc(ancestors, func(other *Component) bool { return !strings.HasPrefix(component.Path, other.Path+".") })
		if len(ancestors) == 0 {
			c.addRoot(component)
		} else {
			parent := ancestors[len(ancestors)-1]
			parent.children = append(parent.children, component)
		}
		ancestors = append(ancestors, component)
		return nil
	})
}

func (c *Config) addRoot(component *Component) {
	switch {
	case component.Path == kindInput:
		c.input = component
	case component.Path == kindBuffer:
		c.buffer = component
	case component.Path == kindOutput:
		c.output = component
	case strings.HasPrefix(component.Path, "pipeline."):
		c.processors = append(c.processors, component)
	}
}

// Inputs returns the mssql_cdc inputs.
func (c *Config) Inputs() []*Component {
	return filter(c.all, func(each *Component) bool { return each.kind == kindInput && each.Name == "mssql_cdc" })
}

// Outputs returns them all, in the order in which Benthos builds them: the resources first.
func (c *Config) Outputs() []*Component {
	among := func(prefix string) []*Component {
		return filter(c.all, func(each *Component) bool { return each.kind == kindOutput && strings.HasPrefix(each.Path+".", prefix) })
	}
	return slices.Concat(among("output_resources."), among("output."))
}

// UsedOutputResources returns the labels of the output resources that the output leads to.
func (c *Config) UsedOutputResources() (labels []string) {
	var visit func(way []*Component)
	visit = func(way []*Component) {
		output := way[len(way)-1]
		for _, child := range c.inside(output, kindOutput, way) {
			if output.Name == "resource" {
				labels = append(labels, child.Label)
			}
			visit(append(slices.Clone(way), child))
		}
	}
	if c.output != nil {
		visit([]*Component{c.output})
	}
	return labels
}

// Caches returns the cache resources.
func (c *Config) Caches() []*Component {
	return filter(c.all, func(each *Component) bool { return each.kind == kindCache && each.Label != "" })
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(each T) bool { return !keep(each) })
}

// resource returns nil if there is none with the label.
func (c *Config) resource(kind, label string) *Component {
	for _, each := range c.all {
		if each.kind == kind && each.Label == label && strings.HasPrefix(each.Path, kind+"_resources.") {
			return each
		}
	}
	return nil
}

// inside returns the components of a kind that one holds, or that it names as a resource.
// Those on `way` are left out, since resources can name each other in a circle.
func (c *Config) inside(parent *Component, kind string, way []*Component) []*Component {
	found := filter(parent.children, func(child *Component) bool { return child.kind == kind })
	if parent.Name != "resource" || parent.kind != kind {
		return found
	}
	named := c.resource(kind, parent.Fields.Value)
	if named == nil || slices.Contains(way, named) {
		return found
	}
	return append(found, named)
}

// inputsAround returns an input and then those that wrap it, such as a broker, from the inside out.
func (c *Config) inputsAround(input *Component) []*Component {
	var search func(way []*Component) []*Component
	search = func(way []*Component) []*Component {
		if way[0] == input {
			return way
		}
		for _, child := range c.inside(way[0], kindInput, way) {
			if found := search(append([]*Component{child}, way...)); found != nil {
				return found
			}
		}
		return nil
	}
	if c.input == nil {
		return nil
	}
	return search([]*Component{c.input})
}

// step is a processor that messages pass through.
type step struct {
	*Component
	// rejoined tells that a processor around it makes one batch of its results.
	rejoined bool
}

// steps lists processors along with all that they hold.
func (c *Config) steps(processors []*Component) []step {
	var all []step
	var add func(processor *Component, rejoined bool, way []*Component)
	add = func(processor *Component, rejoined bool, way []*Component) {
		all = append(all, step{processor, rejoined})
		way = append(slices.Clone(way), processor)
		rejoins := !slices.Contains([]string{"processors", "resource", "while"}, processor.Name)
		for _, child := range c.inside(processor, kindProcessor, way) {
			add(child, rejoined || rejoins, way)
		}
	}
	for _, processor := range processors {
		add(processor, false, nil)
	}
	return all
}

// stepsOf lists the processors of an input or output, those of its batching policy among them.
func (c *Config) stepsOf(component *Component) []step {
	return c.steps(c.inside(component, kindProcessor, nil))
}
