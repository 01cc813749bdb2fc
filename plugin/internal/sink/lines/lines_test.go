package lines

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestEachMessageEndsItsLineOnce(t *testing.T) {
	assert.Equal(t, "{\"a\":\"b c\"}\nx,y\n\n", string(Add(Add(Add(nil, []byte("{\n \"a\": \"b c\"\n}")), []byte("x,y\n")), nil)))
}

func TestHalfAMessageThatACrashLeftIsCutOff(t *testing.T) {
	for found, kept := range map[string]string{
		"":           "",
		"{}\n":       "{}\n",
		`{"a":`:      "",
		"{}\n\x00":   "{}\n",
		"{}\n{}":     "{}\n{}\n",
		"{}\nheader": "{}\nheader\n",
		"{}\n{\"a\":\"" + strings.Repeat("x", 5000): "{}\n",
	} {
		path := filepath.Join(t.TempDir(), "f")
		require.NoError(t, os.WriteFile(path, []byte(found), 0o600))
		require.NoError(t, Append(path, []byte("[1]\n"), 0o600))
		assert.Equal(t, kept+"[1]\n", read(t, path))
	}
}

func TestFullDiskLeavesNoPartOfAWrite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "folders", "f")
	require.NoError(t, Append(path, []byte("first\n"), 0o600))

	const limit = 1 << 20 // the limit also holds for the files of go test
	var before syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: limit, Max: before.Max}))
	err := Append(path, []byte(strings.Repeat("line\n", limit)), 0o600)
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before))

	require.ErrorContains(t, err, "free space")
	assert.Equal(t, "first\n", read(t, path))
}

func TestCheckLeavesNothingBehind(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, Check(filepath.Join(dir, "a", "b")))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, entries)

	file := filepath.Join(dir, "f")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	require.NoError(t, Check(file))
	require.ErrorContains(t, Check(filepath.Join(file, "under")), "not a directory")
	require.ErrorContains(t, Check(dir), "not a regular file")
}
