package sinktest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/file"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func TestFile(t *testing.T) {
	t.Parallel()
	Run(t, Subject{Output: "cdc_file", Start: startDirectory})
}

func startDirectory(t *testing.T) Target {
	dir := filepath.Join(t.TempDir(), "export")
	pathOf := func(table change.Table) string {
		return filepath.Join(dir, fmt.Sprintf("%x", sha256.Sum256([]byte(table.Name))))
	}
	// A link to itself can be neither opened nor created, also by root.
	obstruct := func(path string) func() {
		require.NoError(t, os.Rename(path, path+".aside"))
		require.NoError(t, os.Symlink(path, path))
		return func() {
			require.NoError(t, os.Remove(path))
			require.NoError(t, os.Rename(path+".aside", path))
		}
	}
	return Target{
		Fields:        fmt.Sprintf(`path: '%s/${! @table.hash("sha256").encode("hex") }'`, dir),
		Misconfigured: []string{`path: ""`, fmt.Sprintf("path: %q", t.TempDir()), fmt.Sprintf(`path: '%s/${! this.after.v.number() }'`, dir)},
		Read: func(table change.Table) []Record {
			text, err := os.ReadFile(pathOf(table))
			if err != nil {
				require.ErrorIs(t, err, os.ErrNotExist)
			}
			return RecordsOf(t, table, slices.Collect(bytes.Lines(text)))
		},
		Break:  func() func() { return obstruct(dir) },
		Refuse: func(table change.Table) func() { return obstruct(pathOf(table)) },
	}
}
