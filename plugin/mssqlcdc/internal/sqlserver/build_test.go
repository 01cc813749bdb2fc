package sqlserver

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyBuildsWithoutTheOrderingFixAreRefused(t *testing.T) {
	const enterprise, azure, managedInstance = 3, 5, 8
	for _, version := range []string{"12.0.2000.8", "13.0.1601.5", "13.0.2193.0", "13.0.4001.0", "13.0.4411.0"} {
		require.ErrorContains(t, requireBuild(enterprise, version), "KB3030352", version)
	}
	for _, version := range []string{"13.0.2197.0", "13.0.4422.0", "13.0.5026.0", "14.0.1000.169", "17.0.1000.7", ""} {
		require.NoError(t, requireBuild(enterprise, version), version)
	}
	assert.NoError(t, requireBuild(azure, "12.0.2000.8"))
	assert.NoError(t, requireBuild(managedInstance, "12.0.2000.8"))
}
