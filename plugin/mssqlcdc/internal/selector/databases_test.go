package selector

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPickDatabases(t *testing.T) {
	user, other := []string{"t_b", "T_a", "shop", "Shop", "tXa"}, []string{"master", "t_snapshot"}
	for entries, want := range map[string]struct{ picked, missing string }{
		"t_*":         {"T_a t_b", ""},
		"*":           {"Shop T_a shop tXa t_b", ""},
		"t_A t_*":     {"T_a t_b", ""},
		"shop master": {"master shop", ""},
		"t_* t_c":     {"T_a t_b", `"t_c" does not exist`},
		"x* y*":       {"", "No database matches x*, y*."},
	} {
		databases, err := NewDatabases(strings.Fields(entries))
		require.NoError(t, err)
		picked, missing := databases.Pick(user, other)
		assert.Equal(t, want.picked, strings.Join(picked, " "), entries)
		assert.Equal(t, want.missing == "", missing == nil, entries)
		assert.Contains(t, strings.Join(missing, " "), want.missing, entries)
	}
	_, err := NewDatabases([]string{" "})
	require.Error(t, err)
}
