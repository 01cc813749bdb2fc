package iceberg

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyWhatIsUsedIsLinked(t *testing.T) {
	t.Parallel()
	imports := func(packages ...string) string {
		list, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps"}, packages...)...).Output()
		require.NoError(t, err)
		return string(list)
	}
	assert.NotRegexp(t, "iceberg|arrow-go|bbolt", imports("../mssqlcdc", "../mssqlcdc/command"))
	own := imports(".")
	assert.Contains(t, own, "apache/iceberg-go\n")
	assert.NotRegexp(t, "iceberg-go/(table|catalog)|gocloud|service/glue|substrait", own)
}
