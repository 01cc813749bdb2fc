package topology

import (
	"slices"
	"strings"
)

// exactlyOnceWays returns, for each output with exactly_once, those that hold it and then itself.
func (c *Config) exactlyOnceWays(way []*Component) (ways [][]*Component) {
	output := way[len(way)-1]
	if output.Name == "cdc_kafka" && read(output, struct {
		ExactlyOnce bool `yaml:"exactly_once"`
	}{}).ExactlyOnce {
		return [][]*Component{way}
	}
	for _, child := range c.inside(output, kindOutput, way) {
		ways = append(ways, c.exactlyOnceWays(append(slices.Clone(way), child))...)
	}
	return ways
}

// ExactlyOnce reports whether an output has exactly_once, and returns the components that would keep it from holding for an input.
func (c *Config) ExactlyOnce(input *Component) (asked bool, faults []Hazard) {
	if c.output == nil {
		return false, nil
	}
	ways := c.exactlyOnceWays([]*Component{c.output})
	if len(ways) == 0 {
		return false, nil
	}
	s := &survey{config: c}
	label := strings.TrimSpace(read(input, struct {
		Cache string `yaml:"checkpoint_cache"`
	}{}).Cache)
	if cache := c.resource(kindCache, label); cache != nil && cache.Name != "kafka" {
		s.certain(cache, "exactly_once commits the checkpoint in a Kafka transaction, and %q is a %s cache. Use a kafka cache with the output's brokers.", label, cache.Name)
	}
	if c.buffer != nil && c.buffer.Name != "none" {
		s.certain(c.buffer, "exactly_once commits a batch when it is acknowledged, which a buffer does before it is written. Take the buffer out.")
	}
	if strings.HasPrefix(input.Path, "input_resources.") {
		s.certain(input, "an input among input_resources starts before the output can tell it of exactly_once. Move it to input.")
	}
	for _, way := range ways[1:] {
		s.certain(way[len(way)-1], "a batch has one transaction, so only one output may have exactly_once. Let one output choose among topics with its topic.")
	}
	s.aroundExactlyOnce(ways[0][:len(ways[0])-1])
	return true, s.found
}

// aroundExactlyOnce allows one switch or broker. Anything more may write a batch again
// after another output has failed, and a consumer would then see it twice in one transaction.
func (s *survey) aroundExactlyOnce(around []*Component) {
	around = filter(around, func(each *Component) bool { return each.Name != "resource" })
	for i, each := range around {
		copies := read(each, struct{ Copies int }{1}).Copies
		if i > 0 || copies > 1 || each.Name != "switch" && each.Name != "broker" {
			s.certain(each, "this %s can write a part of a batch twice, or acknowledge one that was not written, so exactly_once cannot hold. "+
				"Make cdc_kafka the output, or put it directly into one switch or broker.", each.Name)
		}
	}
}
