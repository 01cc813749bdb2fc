package verify

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMergeGivesRecordsByIDAndThenInOrder(t *testing.T) {
	type added struct {
		id     rowID
		sorter int
		record string
	}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		sorters := []*sorter{{limit: 1 + random.IntN(3000)}, {}, {limit: 500}}
		var want []added
		for i := range random.IntN(2000) {
			next := added{rowID{random.Uint64N(20), random.Uint64N(3)}, random.IntN(3), fmt.Sprintf("%*d", random.IntN(400), i)}
			if random.IntN(10) == 0 {
				next.record = ""
			}
			require.NoError(t, sorters[next.sorter].add(next.id, []byte(next.record)))
			want = append(want, next)
		}
		slices.SortStableFunc(want, func(a, b added) int { return cmp.Or(a.id.compare(b.id), cmp.Compare(a.sorter, b.sorter)) })
		for range 2 {
			var got []added
			require.NoError(t, merge(sorters, func(sorter int, id rowID, record []byte) error {
				got = append(got, added{id, sorter, string(record)})
				return nil
			}))
			require.Equal(t, want, got, "seed %d", seed)
		}
		for _, s := range sorters {
			s.reset()
		}
	}
}

func TestSorterKeepsLittleInMemoryAndNothingReadableOnDisk(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	s := sorter{limit: 4000}
	defer s.reset()
	for i := range uint64(10_000) {
		require.NoError(t, s.add(rowID{high: i}, []byte("secret")))
	}
	assert.Less(t, cap(s.data)+entryBytes*cap(s.entries), 3*s.limit)
	written, err := io.ReadAll(io.NewSectionReader(s.file, 0, 1<<30))
	require.NoError(t, err)
	assert.Greater(t, len(written), 9000*len("secret"))
	assert.NotContains(t, string(written), "secret")
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestSorterSaysWhereItNeedsRoom(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	s := sorter{limit: 1}
	assert.ErrorContains(t, s.add(rowID{}, nil), "Set TMPDIR")
}
