package keyindex

import (
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// rows is a table, and what its index should say.
type rows map[Place]Key

func (r rows) IsLive(place Place) bool {
	_, live := r[place]
	return live
}

func (rows) SnapshotID() int64 { return 7 }

func (r rows) addFile(x *Index, count int, key func() Key) {
	number := x.Number()
	var entries []Entry
	for row := range uint32(count) {
		entries = append(entries, Entry{key(), Place{number, row}})
		r[Place{number, row}] = entries[row].Key
	}
	x.Add(entries)
}

func (r rows) check(t *testing.T, x *Index, absent ...Key) {
	t.Helper()
	keys := slices.Compact(slices.SortedFunc(slices.Values(append(slices.Collect(maps.Values(r)), absent...)), Key.Compare))
	found, visits := rows{}, 0
	require.NoError(t, x.Find(keys, func(key int, place Place) { found[place], visits = keys[key], visits+1 }))
	require.True(t, maps.Equal(r, found), "%d rows of %d were found", len(found), len(r))
	require.Len(t, r, visits)
}

func newFolder(t *testing.T) *Folder {
	folder := NewFolder(t.TempDir(), "output")
	t.Cleanup(folder.Close)
	return folder
}

func TestFindsEveryLiveRowOnce(t *testing.T) {
	random, rising := rand.New(rand.NewPCG(1, 2)), uint64(0)
	for name, key := range map[string]func() Key{
		"random keys":           func() Key { return Key{random.Uint64(), random.Uint64()} },
		"rising keys":           func() Key { rising++; return Key{High: rising} },
		"many rows with a key":  func() Key { return Key{Low: random.Uint64N(5)} },
		"a few rows with a key": func() Key { return Key{High: random.Uint64N(2000)} },
	} {
		t.Run(name, func(t *testing.T) {
			folder, table := newFolder(t), rows{}
			x := Open(folder, "t", "subject", table)
			for round := range 20 {
				table.addFile(x, random.IntN(1500), key)
				maps.DeleteFunc(table, func(Place, Key) bool { return random.IntN(5) == 0 })
				table.check(t, x, key(), key())
				if round%3 == 0 {
					require.NoError(t, x.Save())
					x = Open(folder, "t", "subject", table)
					table.check(t, x, key())
				}
			}
		})
	}
}

func TestWorksInSeveralTransactions(t *testing.T) {
	table, random := rows{}, rand.New(rand.NewPCG(1, 2))
	x := Open(newFolder(t), "t", "subject", table)
	for _, count := range []int{blocksAtOnce*blockEntries + 20_000, 20_000} {
		table.addFile(x, count, func() Key { return Key{High: random.Uint64()} })
		require.NoError(t, x.Save())
	}
	table.check(t, x)
	assert.Len(t, table, int(x.Stored))
}

func TestDamageIsNoticed(t *testing.T) {
	for name, damage := range map[string]func(path string, content []byte) error{
		"removed":   func(path string, _ []byte) error { return os.Remove(path) },
		"emptied":   func(path string, _ []byte) error { return os.Truncate(path, 0) },
		"cut short": func(path string, _ []byte) error { return os.Truncate(path, 20_000) },
		"flipped": func(path string, content []byte) error {
			for i := 3 * os.Getpagesize(); i < len(content); i += 1999 {
				content[i]++
			}
			return os.WriteFile(path, content, 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			folder, table, last := newFolder(t), rows{}, uint64(0)
			x := Open(folder, "t", "subject", table)
			table.addFile(x, 20_000, func() Key { last++; return Key{High: last} })
			x.Files["file"] = 1
			require.NoError(t, x.Save())
			path, err := folder.path("t")
			require.NoError(t, err)
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, damage(path, content))

			require.ErrorIs(t, x.Find(slices.SortedFunc(maps.Values(table), Key.Compare), func(int, Place) {}), ErrLost)
			assert.Empty(t, x.Files)
			clear(table)
			table.addFile(x, 10, func() Key { return Key{} })
			require.NoError(t, x.Save())
			table.check(t, x)
		})
	}
}

func TestAnIndexOfAnotherSubjectIsEmpty(t *testing.T) {
	folder := newFolder(t)
	x := Open(folder, "t", "by id", rows{})
	x.Files["file"] = x.Number()
	require.NoError(t, x.Save())
	assert.Len(t, Open(folder, "t", "by id", rows{}).Files, 1)
	assert.Empty(t, Open(folder, "t", "by name", rows{}).Files)
}

func TestTwoOutputsNeverShareAFolder(t *testing.T) {
	parent := t.TempDir()
	open := func() (*Folder, string) {
		folder := NewFolder(parent, "output")
		t.Cleanup(folder.Close)
		path, err := folder.path("t")
		require.NoError(t, err)
		return folder, path
	}
	first, taken := open()
	_, second := open()
	assert.NotEqual(t, taken, second)
	first.Close()
	_, again := open()
	assert.Equal(t, taken, again)
}

func TestWithoutAHomeTheFolderIsPrivateAndTemporary(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	t.Setenv("HOME", "")
	t.Setenv("XDG_CACHE_HOME", "")
	folder := NewFolder("", "output")
	require.NoError(t, folder.Check())
	require.NoError(t, Open(folder, "t", "subject", rows{}).Save())
	made, err := os.ReadDir(temporary)
	require.NoError(t, err)
	require.Len(t, made, 1)
	info, err := made[0].Info()
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), info.Mode().Perm())
	folder.Close()
	made, err = os.ReadDir(temporary)
	require.NoError(t, err)
	assert.Empty(t, made)
}
