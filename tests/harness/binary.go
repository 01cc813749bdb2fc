package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/binary"
)

// connectPath is set by Main.
var connectPath string

// Main builds the connect binary and calls RunTests. Call it from TestMain.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "connect")
	if err != nil {
		panic(err)
	}
	code := 1
	if connectPath, err = binary.Build(dir); err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = RunTests(m)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// Process is a run of the real binary.
type Process struct {
	Stdout, Stderr Log

	t       testing.TB
	command *exec.Cmd
	done    chan struct{}
}

// Connect starts the binary with arguments and more environment variables.
func Connect(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	p := &Process{t: t, command: exec.Command(connectPath, args...), done: make(chan struct{})}
	p.command.Dir = t.TempDir()
	p.command.Env = append(append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true", binary.Env), env...)
	p.command.Stdout, p.command.Stderr = &p.Stdout, &p.Stderr
	require.NoError(t, p.command.Start())
	go func() {
		defer close(p.done)
		_ = p.command.Wait() // Wait reports the exit code
	}()
	t.Cleanup(func() {
		p.Kill()
		if binary.ReportsRace(p.Stderr.String()) {
			t.Error("connect has a data race")
		}
		if t.Failed() {
			// Benthos logs to stdout unless the output is there.
			stdout := p.Stdout.String()
			t.Log(p.Stderr.String(), stdout[max(0, len(stdout)-4096):])
		}
	})
	return p
}

// WriteConfig saves a config and returns its path.
func WriteConfig(t testing.TB, config string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "pipeline.yaml")
	require.NoError(t, os.WriteFile(path, []byte(config), 0o600))
	return path
}

// Spawn runs the pipeline in the real binary. `rest` is the YAML after the input, with the output.
func (p Pipeline) Spawn(rest string) *Process {
	p.t.Helper()
	return Connect(p.t, nil, "run", WriteConfig(p.t, p.YAML()+rest))
}

// Example runs a file of config/examples as Reader, up to the latest change, with
// a fresh checkpoint. The variables in env override that. It is for packages in tests/.
func (s *Server) Example(name string, env ...string) *Process {
	s.t.Helper()
	path, err := filepath.Abs(filepath.Join("..", "..", "config", "examples", name))
	require.NoError(s.t, err)
	defaults := []string{"MSSQL_DSN=" + s.ReaderURL(), "CDC_STOP_AT=latest", "STATE_DIR=" + s.t.TempDir(), "MSSQL_TIME_ZONE=" + s.Zone}
	return Connect(s.t, append(defaults, env...), "run", "--set", "http.enabled=false", path)
}

// Wait returns the exit code.
func (p *Process) Wait() int {
	p.t.Helper()
	Eventually(p.t, "the process to exit", p.Exited)
	return p.command.ProcessState.ExitCode()
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal sends a signal.
func (p *Process) Signal(signal os.Signal) { require.NoError(p.t, p.command.Process.Signal(signal)) }

// Kill is kill -9.
func (p *Process) Kill() {
	_ = p.command.Process.Kill() // fails only if it has exited
	<-p.done
}

// Messages returns the complete lines of standard output.
func (p *Process) Messages() []Message { return ParseLines(p.t, p.Stdout.String()) }

// ParseLines reads a message from each complete line.
func ParseLines(t testing.TB, text string) (messages []Message) {
	t.Helper()
	for line := range strings.Lines(text) {
		if strings.HasSuffix(line, "\n") {
			message, err := ParseMessage([]byte(line))
			require.NoError(t, err, line)
			messages = append(messages, message)
		}
	}
	return messages
}

// LastLine returns the last line of standard error.
func (p *Process) LastLine() string {
	lines := strings.Split(strings.TrimSpace(p.Stderr.String()), "\n")
	return lines[len(lines)-1]
}
