package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// reader is a binary and the input to run in it.
type reader struct {
	name, binary, input string
}

// cost is what one run took, from the start of the process to its exit.
type cost struct{ wall, cpu time.Duration }

var sentCounter = regexp.MustCompile(`name=output_sent .*value=(\d+)`)

// run drains the input into the output, and fails unless `want` messages arrive.
func (r reader) run(output string, want int) (cost, error) {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return cost{}, err
	}
	defer os.RemoveAll(dir)
	config := filepath.Join(dir, "pipeline.yaml")
	text := fmt.Sprintf("http: {enabled: false}\nmetrics: {logger: {}}\ninput: %s\noutput: %s\ncache_resources: [{label: state, file: {directory: %q}}]\n",
		r.input, output, dir)
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		return cost{}, err
	}

	var log bytes.Buffer
	command := exec.Command(r.binary, "run", config)
	command.Stdout, command.Stderr = &log, &log
	began := time.Now()
	err = command.Run()
	wall := time.Since(began)
	if sent := sentCounter.FindSubmatch(log.Bytes()); err != nil || sent == nil || string(sent[1]) != strconv.Itoa(want) {
		return cost{}, fmt.Errorf("%s did not deliver %d messages and exit 0 (%s):\n%s", r.name, want, command.ProcessState, &log)
	}
	return cost{wall, command.ProcessState.UserTime() + command.ProcessState.SystemTime()}, nil
}

// race runs the readers in turn, so that noise hits them alike, and returns each one's median.
func race(readers []reader, output string, want, runs int) ([]cost, error) {
	costs := make([][]cost, len(readers))
	for range runs {
		for i, r := range readers {
			one, err := r.run(output, want)
			if err != nil {
				return nil, err
			}
			costs[i] = append(costs[i], one)
		}
	}
	medians := make([]cost, len(readers))
	for i, all := range costs {
		slices.SortFunc(all, func(a, b cost) int { return cmp.Compare(a.wall, b.wall) })
		medians[i] = all[len(all)/2]
	}
	return medians, nil
}
