package iceberg

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/icebergtest"
)

func (r *rig) churn(commits int) {
	for i := range commits {
		r.write(r.change(change.Update, fmt.Sprintf(`"id":%d,"v":"%d"`, i*7%100, r.position)))
	}
}

func (r *rig) fill() {
	var rows []string
	for id := range 100 {
		rows = append(rows, fmt.Sprintf(`"id":%d,"v":"a"`, id))
	}
	r.write(r.snapshot(rows...)...)
}

func (r *rig) folder() string { return icebergtest.LocalPath(r.stored.Metadata().Get("location").Str) }

func (r *rig) files(folder string) []string {
	paths, err := filepath.Glob(filepath.Join(r.folder(), folder, "*"))
	require.NoError(r.t, err)
	return paths
}

func (r *rig) snapshots() int { return int(r.stored.Metadata().Get("snapshots.#").Int()) }

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		require.True(r.t, time.Now().Before(deadline), "waiting for %s\n%s", what, r.output.Log())
	}
}

func (r *rig) isClean() bool {
	return r.stored.Metadata().Get(`properties.cdc\.cleanup|@fromstr|done`).Bool()
}

func TestSmallCommitsLeaveTheTableSmall(t *testing.T) {
	t.Parallel()
	r := newRig(t, ", max_snapshots: 20")
	r.fill()
	early := r.stored.Files(0)
	for range 15 {
		r.churn(10)
		summary := r.stored.Summary()
		require.Less(t, summary.Get("total-data-files").Int(), int64(8))
		require.Less(t, summary.Get("total-delete-files").Int(), int64(8))
		require.Less(t, r.snapshots(), 30)
	}
	assert.Len(t, r.rows("id"), 100)
	for _, id := range r.stored.Metadata().Get("snapshots.#.snapshot-id").Array() {
		assert.Len(t, r.stored.RowsAt(id.Int()), 100)
	}
	assert.FileExists(t, icebergtest.LocalPath(early[0].FilePath()), "a query that began within time_travel may still read it")
}

func TestAnIdleTableKeepsOnlyWhatIsNeeded(t *testing.T) {
	t.Parallel()
	r := newRig(t, ", time_travel: 1s")
	r.fill()
	r.churn(3)
	tagged, taggedRows := r.stored.Head(), r.rows("id", "v")
	r.stored.Tag("audit")
	foreign := filepath.Join(r.folder(), "data", "0a1b2c3d-0000-4000-8000-000000000000.parquet")
	require.NoError(t, os.WriteFile(foreign, nil, 0o600))
	r.churn(30)
	rows := r.rows("id", "v")

	r.await("the cleanup", func() bool { return r.isClean() && r.snapshots() == 2 })
	needed := []string{foreign}
	for _, file := range append(r.stored.Files(0), r.stored.Files(tagged)...) {
		needed = append(needed, icebergtest.LocalPath(file.FilePath()))
	}
	slices.Sort(needed)
	r.await("the last files to go", func() bool { return slices.Equal(slices.Compact(slices.Clone(needed)), r.files("data")) })
	assert.LessOrEqual(t, len(r.files("metadata")), 6, "two snapshots have a list and two manifests each")
	assert.Equal(t, rows, r.rows("id", "v"))
	assert.Equal(t, taggedRows, textsOf(r.stored.RowsAt(tagged), "id", "v"))
	assert.NotContains(t, r.output.Log(), "WARN")
}

func TestNothingIsRemovedWhereTheOwnerForbidsIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, ", time_travel: 1s, max_snapshots: 1")
	r.fill()
	first := r.stored.Head()
	r.stored.SetProperty("gc.enabled", "false")
	r.churn(20)
	assert.Len(t, r.stored.RowsAt(first), 100)
}

func TestExpiryKeepsTheSnapshotsThatRuleOutARollback(t *testing.T) {
	t.Parallel()
	r := newRig(t, ", time_travel: 1s")
	r.fill()
	r.churn(1)
	last := r.stored.Head()
	for range 3 {
		r.stored.Compact()
	}
	r.await("the first snapshot to expire", func() bool { return r.snapshots() < 5 && r.isClean() })
	assert.Equal(t, 4, r.snapshots())
	assert.Len(t, r.stored.RowsAt(last), 100)
}
