package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

func TestAnotherModuleCanBuildThePluginIn(t *testing.T) {
	t.Parallel()
	const module = "github.com/benthosmssqlcdc/benthos-mssql-cdc"
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/host")))
	run := func(program string, args ...string) string {
		command := exec.Command(program, args...)
		command.Dir = dir
		var stderr harness.Log
		command.Stderr = &stderr
		output, err := command.Output()
		require.NoError(t, err, stderr.String())
		return string(output)
	}

	// Our checksums spare the build a trip to the network.
	sums, err := os.ReadFile(filepath.Join(checkout, "go.sum"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go.sum"), sums, 0o600))
	run("go", "mod", "init", "example.com/host")
	run("go", "mod", "edit", "-require", module+"@v0.0.0", "-replace", module+"="+checkout)
	run("go", "build", "-mod=mod", "-o", "host", ".")

	packages := run("go", "list", "-deps", ".")
	assert.Contains(t, packages, module+"/plugin/mssqlcdc\n")
	assert.Empty(t, regexp.MustCompile(`.*(aws-sdk-go|parquet-go|franz-go|jackc/pgx|go-redis|prometheus/client|teesql|`+module+`/tests).*`).FindAllString(packages, -1))

	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 2, 1)
	printed := run(filepath.Join(dir, "host"), "run", harness.WriteConfig(t, s.Pipeline(settings{"stop_at": "latest"}).YAML()+toStdout))
	assert.Equal(t, inserts(1, 2), harness.Briefs(harness.ParseLines(t, printed)))
}
