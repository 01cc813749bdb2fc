package command

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"strings"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// environment gives the values for ${NAME}. Its zero value is the process's own.
type environment struct {
	// fromEnvFiles wins over the process's variables.
	fromEnvFiles map[string]string

	// mu guards the rest, since Benthos reads a watched config on another goroutine.
	mu sync.Mutex
	// piped keeps, by path, what can be read only once, such as <(vault read …).
	piped map[string]string
	// failures has the error of each variable whose file lookUp could not read.
	failures map[string]error
}

func loadEnvironment(envFiles []string) (*environment, error) {
	env := &environment{fromEnvFiles: map[string]string{}}
	for _, name := range envFiles {
		text, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		found, err := service.ParseEnvFile(text)
		if err != nil {
			return nil, fmt.Errorf("%s is not a list of NAME=value lines", name)
		}
		maps.Copy(env.fromEnvFiles, found)
	}
	return env, nil
}

func (e *environment) variable(name string) (value string, set bool) {
	if value, set = e.fromEnvFiles[name]; set {
		return value, true
	}
	return os.LookupEnv(name)
}

// read returns a variable or, if that is unset or empty, the content of the file that NAME_FILE names.
func (e *environment) read(name string) (value string, set bool, err error) {
	value, set = e.variable(name)
	path, _ := e.variable(name + "_FILE")
	if value != "" || path == "" {
		return value, set, nil
	}
	if value, err = e.content(path); err != nil {
		// The path stays out of the message, in case it is the secret itself.
		if failed, ok := errors.AsType[*fs.PathError](err); ok {
			err = failed.Err
		}
		return "", false, fmt.Errorf("%s_FILE names a file that cannot be read: %w. Mend the path or the file's permissions, or set %s", name, err, name)
	}
	return strings.TrimRight(value, "\r\n"), true, nil
}

func (e *environment) content(path string) (string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if text, known := e.piped[path]; known {
		return text, nil
	}
	text, err := readFile(path)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		if e.piped == nil {
			e.piped = map[string]string{}
		}
		e.piped[path] = text
	}
	return text, nil
}

// lookUp is read for Benthos, which takes no error. Call failed afterwards.
func (e *environment) lookUp(name string) (value string, set bool) {
	value, set, err := e.read(name)
	if err != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.failures == nil {
			e.failures = map[string]error{}
		}
		e.failures[name] = err
	}
	return value, set
}

// failed returns the errors of lookUp since the last call.
func (e *environment) failed() (all error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, err := range e.failures {
		all = errors.Join(all, err)
	}
	clear(e.failures)
	return all
}
