package topology

import (
	"encoding/json"
	"slices"
	"strings"
)

// Way is one path from an input to an output that holds no other.
type Way struct {
	Output *Component
	// Processors has the YAML of each one on the way, in order. The case of a switch is one that drops the other cases' messages.
	Processors []string
}

// Ways lists those that carry every message which meets their conditions. It leaves out
// the later outputs of a fallback and those that a broker takes in turns, which get only some.
func (c *Config) Ways(input *Component) []Way {
	if c.output == nil {
		return nil
	}
	var processors []*Component
	for _, each := range c.inputsAround(input) {
		processors = append(processors, c.inside(each, kindProcessor, nil)...)
	}
	return c.waysThrough([]*Component{c.output}, yamlOf(append(processors, c.processors...)))
}

func yamlOf(components []*Component) (texts []string) {
	for _, each := range components {
		texts = append(texts, each.YAML)
	}
	return texts
}

// waysThrough goes on from the last of some outputs, each of which holds the next.
func (c *Config) waysThrough(outputs []*Component, processors []string) (ways []Way) {
	output := outputs[len(outputs)-1]
	processors = slices.Concat(processors, yamlOf(c.inside(output, kindProcessor, nil)))
	inside := c.inside(output, kindOutput, outputs)
	fields := read(output, struct {
		Pattern string
		Cases   []switchCase
	}{Pattern: "fan_out"})
	switch {
	case len(inside) == 0:
		return []Way{{output, processors}}
	case output.Name == "fallback":
		inside = inside[:1]
	case output.Name == "broker" && len(inside) > 1 && !strings.HasPrefix(fields.Pattern, "fan_out"):
		return nil
	}
	for i, child := range inside {
		further := processors
		if output.Name == "switch" && i < len(fields.Cases) {
			further = append(slices.Clone(processors), caseFilter(fields.Cases[:i+1]))
		}
		ways = append(ways, c.waysThrough(append(slices.Clone(outputs), child), further)...)
	}
	return ways
}

// caseFilter returns a processor that keeps the messages which get to the last of a switch's cases.
func caseFilter(cases []switchCase) string {
	type processorCase struct {
		Check      string            `json:"check"`
		Processors []json.RawMessage `json:"processors"`
	}
	keep, drop := []json.RawMessage{[]byte(`{"noop":{}}`)}, []json.RawMessage{[]byte(`{"mapping":"root = deleted()"}`)}
	var tests []processorCase
	for _, earlier := range cases[:len(cases)-1] {
		if !earlier.Continue {
			tests = append(tests, processorCase{earlier.Check, drop})
		}
	}
	tests = append(tests, processorCase{cases[len(cases)-1].Check, keep}, processorCase{"", drop})
	text, _ := json.Marshal(map[string][]processorCase{"switch": tests}) // strings cannot fail
	return string(text)
}

// Resources returns the resources of a kind: cache, processor or rate_limit.
func (c *Config) Resources(kind string) []*Component {
	return filter(c.all, func(each *Component) bool {
		return c.resource(kind, each.Label) == each && strings.Count(each.Path, ".") == 1
	})
}
