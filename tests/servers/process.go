// Package servers starts PostgreSQL, Redis and Kafka on loopback, for
// tests and benchmarks. install.sh installs the first two.
package servers

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"
)

const startTime = 30 * time.Second

// supervisor runs a server until its own standard input closes, which also happens when a test panics or is killed.
const supervisor = `signal=$1; shift; "$@" & read -r _; kill -s "$signal" $!; wait`

// process is a running server.
type process struct {
	command  *exec.Cmd
	lifeline io.Closer
}

// start runs a server that `signal` ends, and waits until `ready` succeeds. A nil user is the current one.
func start(dir string, user *syscall.Credential, signal string, ready func() error, args ...string) (*process, error) {
	return startWithin(startTime, dir, user, signal, ready, args...)
}

func startWithin(limit time.Duration, dir string, user *syscall.Credential, signal string, ready func() error, args ...string) (*process, error) {
	var log bytes.Buffer
	command := exec.Command("sh", append([]string{"-c", supervisor, "sh", signal}, args...)...)
	command.Dir, command.Stdout, command.Stderr = dir, &log, &log
	// In a group of its own, the supervisor outlives a Ctrl-C and can end the server.
	command.SysProcAttr = &syscall.SysProcAttr{Credential: user, Setpgid: true}
	lifeline, err := command.StdinPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return nil, err
	}
	p := &process{command, lifeline}
	for deadline := time.Now().Add(limit); ; time.Sleep(10 * time.Millisecond) {
		if err := ready(); err == nil {
			return p, nil
		} else if time.Now().After(deadline) {
			p.stop()
			return nil, fmt.Errorf("%s did not start: %w\n%s", args[0], err, &log)
		}
	}
}

// stop may be called more than once.
func (p *process) stop() {
	_ = p.lifeline.Close()
	_ = p.command.Wait()
}

// Ports are handed out in turn, since a server may take seconds to bind its own. Each process starts at another place.
const lowestPort, portCount = 20000, 12000

var (
	firstPort  = rand.Int64N(portCount)
	portsGiven atomic.Int64
)

// FreePort stays below the ports that outgoing connections get, so that none takes it during a start or a restart.
func FreePort() (string, error) {
	for range 100 {
		port := fmt.Sprint(lowestPort + (firstPort+portsGiven.Add(1))%portCount)
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			return port, listener.Close()
		}
	}
	return "", errors.New("no free port on loopback")
}

func notInstalled(program string) error {
	return fmt.Errorf("%s is not installed; run tests/servers/install.sh", program)
}
