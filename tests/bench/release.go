package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// releaseCommit is what today's code is compared with.
const releaseCommit = "e061928"

// buildRelease returns the release's binary, which it keeps in `bin` for later runs.
func buildRelease(bin string) (string, error) {
	binary, err := filepath.Abs(filepath.Join(bin, "connect-"+releaseCommit))
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(binary); err == nil {
		return binary, nil
	}
	tree, err := os.MkdirTemp("", "release")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(tree)
	archive := filepath.Join(tree, "tree.tar")
	for _, step := range [][]string{
		{"git", "archive", "--output", archive, releaseCommit},
		{"tar", "-C", tree, "-xf", archive},
		{"go", "build", "-C", tree, "-o", binary, "./cmd/connect"},
	} {
		if output, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("cannot build the release: %s: %w\n%sRun this at the top of a full clone, or name a binary with -release", step[0], err, output)
		}
	}
	return binary, nil
}

// released returns the same reader with the release's binary.
func (b bench) released(r reader) reader {
	r.name, r.binary = "the release", b.release
	return r
}

// raceRelease gives a reader's rate and CPU as ratios to the release's.
func (b bench) raceRelease(r reader) error { return b.race(b.released(r), r) }
