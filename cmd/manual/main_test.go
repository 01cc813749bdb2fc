package main

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestArchiveLinksOnlyToWhatItHolds(t *testing.T) {
	directory := t.TempDir()
	require.NoError(t, write(os.DirFS("../.."), directory))
	archive, links := os.DirFS(directory), 0
	code, link := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`"), regexp.MustCompile(`\]\(([^)#]+)`)

	require.NoError(t, fs.WalkDir(archive, ".", func(page string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(page) != ".md" {
			return err
		}
		text, err := fs.ReadFile(archive, page)
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(string(text), ""), -1) {
			if !strings.Contains(match[1], "://") {
				links++
				_, missing := fs.Stat(archive, path.Join(path.Dir(page), match[1]))
				assert.NoError(t, missing, "a link in %s", page)
			}
		}
		return err
	}))
	assert.Greater(t, links, 50)
}

func TestLinkToSourceBecomesText(t *testing.T) {
	const kept = "[a](s3.md#x) [b](#y) [c](https://example.com/z) [d](../config/examples) `[t](id)`\n```\n[u](id)\n```"
	assert.Equal(t, kept, withoutOutsideLinks("docs/page.md", kept))
	assert.Equal(t, "the tests (`tests/README.md` in the source), `cmd/main.go` in the source",
		withoutOutsideLinks("docs/page.md", "[the tests](../tests/README.md#cost), [`cmd/main.go`](../cmd/main.go)"))
}
