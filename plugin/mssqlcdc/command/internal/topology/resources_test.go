package topology

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUsedOutputResources(t *testing.T) {
	var config Config
	require.NoError(t, config.Add(`
output: {fallback: [{resource: a}, {resource: missing}]}
output_resources: [{label: a, fallback: [{resource: b}, {resource: a}]}, {label: b, drop: {}}, {label: unused, drop: {}}]`))
	assert.Equal(t, []string{"a", "b"}, config.UsedOutputResources())
}
