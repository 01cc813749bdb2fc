// Package binary builds connect for the tests that run it as a process.
package binary

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// Env is for the process's environment. Without it, the race detector would add a second to every exit.
const Env = "GORACE=atexit_sleep_ms=0"

// Build puts connect into a directory and returns its path. It has the race detector if the calling test has.
func Build(dir string) (string, error) {
	path := filepath.Join(dir, "connect")
	build := exec.Command("go", "build", fmt.Sprint("-race=", RaceDetector), "-o", path, "github.com/benthosmssqlcdc/benthos-mssql-cdc/cmd/connect")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building connect: %w\n%s", err, output)
	}
	return path, nil
}

// ReportsRace looks for the race detector's report in standard error. The exit code would not do, since tests kill processes.
func ReportsRace(stderr string) bool { return strings.Contains(stderr, "WARNING: DATA RACE") }
