package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/command"
)

func readUnit(t *testing.T) string {
	text, err := os.ReadFile("../../config/examples/systemd/mssql-cdc.service")
	require.NoError(t, err)
	return string(text)
}

func TestUnitRestartsAfterAFaultButNotAfterALoss(t *testing.T) {
	_, service, _ := strings.Cut(readUnit(t), "\n[Service]\n")
	service, _, _ = strings.Cut(service, "\n[")
	settings := map[string]string{}
	for line := range strings.Lines(service) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		settings[name] = value
	}
	assert.Equal(t, "on-failure", settings["Restart"])
	assert.Equal(t, strconv.Itoa(command.ExitPossibleLoss), settings["RestartPreventExitStatus"])
	assert.Empty(t, settings["SuccessExitStatus"], "a loss must leave the unit failed")

	credential, _, _ := strings.Cut(settings["LoadCredential"], ":")
	assert.Equal(t, "MSSQL_PASSWORD_FILE=/run/credentials/%n/"+credential, settings["Environment"])
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		t.Skip("systemd-analyze is not installed")
	}
	// It looks for the program, so the test's own stands in.
	program, err := os.Executable()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "mssql-cdc.service")
	require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(readUnit(t), "/usr/local/bin/connect", program)), 0o644))

	output, err := exec.Command("systemd-analyze", "verify", path).CombinedOutput()
	require.NoError(t, err, string(output))
	// A setting that it does not know is only a warning.
	assert.NotContains(t, string(output), "mssql-cdc.service")
}
