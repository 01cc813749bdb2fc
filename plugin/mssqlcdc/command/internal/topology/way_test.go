package topology

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWaysLeaveOutOutputsThatGetOnlySomeBatches(t *testing.T) {
	var config Config
	require.NoError(t, config.Add(`
input: {generate: {mapping: root = 1}, processors: [{noop: {}}]}
pipeline: {processors: [{noop: {}}]}
output:
  broker:
    outputs:
      - fallback: [{label: first, drop: {}}, {label: spare, drop: {}}]
      - broker: {pattern: round_robin, outputs: [{label: odd, drop: {}}, {label: even, drop: {}}]}
      - switch: {cases: [{check: this.a, output: {resource: named}}, {output: {label: rest, drop: {}}}]}
output_resources: [{label: named, drop: {}, processors: [{noop: {}}]}]
`))
	var ways []string
	for _, way := range config.Ways(config.input) {
		ways = append(ways, fmt.Sprint(way.Output.Label, " behind ", len(way.Processors)))
	}
	assert.Equal(t, []string{"first behind 2", "named behind 4", "rest behind 3"}, ways)
}
