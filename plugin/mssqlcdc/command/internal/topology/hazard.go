package topology

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Hazard is a component that can lose, reorder or stall an input's changes.
type Hazard struct {
	// Path is the component's.
	Path string
	// Detail gives the harm and the safe form.
	Detail string
	// Possible tells that the harm depends on more than the config shows.
	Possible bool
}

// survey follows the messages of one input.
type survey struct {
	config *Config
	found  []Hazard
}

func (s *survey) certain(at *Component, format string, args ...any) {
	s.add(Hazard{Path: at.Path, Detail: fmt.Sprintf(format, args...)})
}

func (s *survey) possible(at *Component, format string, args ...any) {
	s.add(Hazard{Path: at.Path, Detail: fmt.Sprintf(format, args...), Possible: true})
}

// add keeps one of each, since a resource can be reached in several ways.
func (s *survey) add(hazard Hazard) {
	if !slices.Contains(s.found, hazard) {
		s.found = append(s.found, hazard)
	}
}

// Hazards returns those on the way from one of Inputs to the outputs, and that of its cache.
func (c *Config) Hazards(input *Component) []Hazard {
	s := &survey{config: c}
	s.cache(input)

	// splitter is the first processor that makes several batches of one. From there on they can overtake each other.
	var splitter *Component
	for _, each := range c.inputsAround(input) {
		s.input(each)
		splitter = cmp.Or(splitter, s.processors(c.stepsOf(each)))
	}
	if c.buffer != nil && c.buffer.Name != "none" {
		s.certain(c.buffer, "the %s buffer acknowledges changes before they are delivered, so a crash loses them. Take it out; batch.wait gathers larger batches.", c.buffer.Name)
	}
	if splitter != nil && len(c.processors) > 0 && c.threads != 1 {
		s.certain(splitter, "%s makes several batches of one, and the pipeline's threads reorder them. Move it to the end of pipeline.processors, or set pipeline.threads: 1.", splitter.Name)
	}
	splitter = cmp.Or(splitter, s.processors(c.steps(c.processors)))
	if c.output != nil {
		s.outputs([]*Component{c.output}, splitter)
	}
	return s.found
}

func (s *survey) cache(input *Component) {
	fields := read(input, struct {
		Cache  string `yaml:"checkpoint_cache"`
		StopAt string `yaml:"stop_at"`
	}{StopAt: "never"})
	if !strings.EqualFold(strings.TrimSpace(fields.StopAt), "never") {
		return
	}
	cache := s.config.resource(kindCache, strings.TrimSpace(fields.Cache))
	if cache != nil && s.forgets(cache, nil) {
		s.possible(cache, "the %s cache %q forgets the checkpoint, so a restart begins at start_from again and can skip changes. "+
			"Use a file, postgres, redis or kafka cache, with no time to live.", cache.Name, cache.Label)
	}
}

func (s *survey) forgets(cache *Component, way []*Component) bool {
	switch cache.Name {
	case "memory", "lru", "ttlru", "noop", "ristretto", "memcached":
		return true
	case "multilevel":
		way = append(slices.Clone(way), cache)
		return !slices.ContainsFunc(read(cache, []string{}), func(label string) bool {
			level := s.config.resource(kindCache, label)
			return level != nil && !slices.Contains(way, level) && !s.forgets(level, way)
		})
	}
	// The caches of other builds give a time to live under these names.
	fields := read(cache, struct {
		TTL        string
		DefaultTTL string `yaml:"default_ttl"`
	}{})
	return fields.TTL != "" || fields.DefaultTTL != ""
}

func (s *survey) input(input *Component) {
	s.batching(input)
	if input.Name != "sequence" {
		return
	}
	fields := read(input, struct {
		Join struct{ Type string } `yaml:"sharded_join"`
	}{})
	if cmp.Or(fields.Join.Type, "none") != "none" {
		s.certain(input, "sharded_join acknowledges changes while it holds them in memory, and merges those of one id. Take it out, and join in the destination.")
	}
}

type batchPolicy struct {
	Count         int
	ByteSize      int `yaml:"byte_size"`
	Check, Period string
}

func (s *survey) batching(component *Component) {
	fields := read(component, struct{ Batching, Policy batchPolicy }{})
	policy := fields.Batching
	if component.Name == "batched" {
		policy = fields.Policy
	}
	waits := policy.Count > 1 || policy.ByteSize > 0 || policy.Check != ""
	if waits && policy.Count != 1 && policy.Period == "" {
		s.certain(component, "its batching has no period, so it waits for ever for messages that are only sent once it has acknowledged those before. "+
			"Take it out and set the input's batch.rows and batch.wait, or add a period.")
	}
}

// processors returns the first that makes several batches of one, or nil.
func (s *survey) processors(steps []step) (splitter *Component) {
	folded := false
	for _, each := range steps {
		s.processor(each.Component, folded)
		folded = folded || each.Name == "archive" || strings.Contains(each.YAML, "from_all(")
		if !each.rejoined && splitsAKey(each.Component) {
			splitter = cmp.Or(splitter, each.Component)
		}
	}
	return splitter
}

// splitsAKey reports whether a processor can put two changes of one row into different batches.
func splitsAKey(processor *Component) bool {
	switch processor.Name {
	case "split":
		return true
	case "group_by":
		return slices.ContainsFunc(read(processor, []struct{ Check string }{}), func(group struct{ Check string }) bool { return !readsOnlyTheRowsName(group.Check) })
	case "group_by_value":
		return !readsOnlyTheRowsName(expressionsIn(read(processor, struct{ Value string }{}).Value))
	}
	return false
}

// processor takes `folded`, which tells that one before it may have put a whole batch into one message.
func (s *survey) processor(processor *Component, folded bool) {
	switch processor.Name {
	case "dedupe":
		s.certain(processor, "dedupe marks a change as seen before it is delivered, so it drops one that is sent again after a rejection. Take it out, and drop repeats in the consumer.")
	case "cache":
		if read(processor, struct{ Operator string }{}).Operator == "add" {
			s.possible(processor, "add fails for a change that is sent again after a rejection. If that drops the change, it is lost: drop repeats in the consumer instead.")
		}
	case "bounds_check":
		s.certain(processor, "bounds_check drops a whole batch that is out of its bounds. Take it out, and set the input's batch.rows, batch.bytes and max_value_bytes.")
	case "select_parts":
		if !folded {
			s.certain(processor, "select_parts drops changes by their place in a batch, which is chance. Filter with a mapping and deleted() instead.")
		}
	case "group_by", "group_by_value":
		if splitsAKey(processor) {
			s.possible(processor, "%s sends one group after another, which reorders a row's changes if they fall into different groups. Group by @table or this.key only.", processor.Name)
		}
	}
}
