package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// pipeline is a saved config with an empty cache.
type pipeline struct{ dir string }

func newPipeline(input, output string) (pipeline, error) {
	return newPipelineWith(input, output, fileCache)
}

func fileCache(dir string) string { return fmt.Sprintf("file: {directory: %q}", dir) }

// newPipelineWith takes a function that returns the cache's YAML, given the pipeline's directory.
func newPipelineWith(input, output string, cache func(dir string) string) (pipeline, error) {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return pipeline{}, err
	}
	p := pipeline{dir}
	return p, os.WriteFile(p.path(), fmt.Appendf(nil, `http: {enabled: false}
metrics: {logger: {}}
input: %s
output: %s
cache_resources: [{label: state, %s}]
`, input, output, cache(dir)), 0o600)
}

func (p pipeline) path() string { return filepath.Join(p.dir, "pipeline.yaml") }

func (p pipeline) remove() { _ = os.RemoveAll(p.dir) }

// process is a running binary. It is watched through /proc, so the benchmark needs Linux.
type process struct {
	*exec.Cmd
	log   bytes.Buffer
	began time.Time
}

func start(binary string, args ...string) (*process, error) {
	p := &process{Cmd: exec.Command(binary, args...), began: time.Now()}
	p.Env = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true", "AWS_REGION=us-east-1", "AWS_ACCESS_KEY_ID=bench", "AWS_SECRET_ACCESS_KEY=bench")
	p.Stdout, p.Stderr = &p.log, &p.log
	return p, p.Start()
}

// cost is what one run took, from the start of the process to its exit.
type cost struct {
	wall, cpu time.Duration
	peakMB    int
	// examined counts the rows that the server looked at.
	examined int64
}

// patience ends a run that is stuck, as one is whose output refuses a batch.
const patience = 2 * time.Minute

// wait fails unless the process exits with 0.
func (p *process) wait() (c cost, _ error) {
	exited := make(chan error)
	go func() { exited <- p.Wait() }()
	stuck := time.After(patience)
	for sampling := time.Tick(10 * time.Millisecond); ; {
		select {
		case <-stuck:
			_ = p.Process.Kill()
			<-exited
			return c, fmt.Errorf("it had not ended after %s:\n%s", patience, &p.log)
		case <-sampling:
			c.peakMB = max(c.peakMB, p.peakMB())
		case err := <-exited:
			c.wall, c.cpu = time.Since(p.began), p.ProcessState.UserTime()+p.ProcessState.SystemTime()
			if err != nil {
				err = fmt.Errorf("%w:\n%s", err, &p.log)
			}
			return c, err
		}
	}
}

func (p *process) kill() {
	_ = p.Process.Kill()
	_ = p.Wait()
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakMB is 0 once the process has exited. The figure in its exit status would include its parent's memory.
func (p *process) peakMB() int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	return numberIn(status, highWaterMark) >> 10
}

// cpuSoFar has a resolution of 10 ms.
func (p *process) cpuSoFar() (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Process.Pid))
	if err != nil {
		return 0, err
	}
	const userTicksField = 13
	var user, system int64
	_, err = fmt.Sscan(strings.Join(strings.Fields(string(stat))[userTicksField:], " "), &user, &system)
	return time.Duration(user+system) * 10 * time.Millisecond, err
}

// numberIn returns 0 if the pattern finds nothing.
func numberIn(text []byte, pattern *regexp.Regexp) int {
	match := pattern.FindSubmatch(text)
	if match == nil {
		return 0
	}
	n, _ := strconv.Atoi(string(match[1]))
	return n
}
