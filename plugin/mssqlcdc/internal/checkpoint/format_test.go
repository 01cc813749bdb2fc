package checkpoint

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

func FuzzWhatOpensIsStoredAlike(f *testing.F) {
	fixtures, err := filepath.Glob("../../../../tests/stored/testdata/*/*.json")
	require.NoError(f, err)
	require.NotEmpty(f, fixtures)
	for _, path := range fixtures {
		raw, err := os.ReadFile(path)
		require.NoError(f, err)
		f.Add(raw)
		// This damage is still JSON, which a fuzzer is slow to hit on.
		for _, edit := range [][2]string{
			{`"step":2`, `"step":0`}, {`"step":2`, `"step":255`}, {`"open_windows":[`, `"open_windows":["0xFF00002A000000180019",`},
			{"+01:00", "+24:00"}, {`"equal":["x"]`, `"equal":["x","1"]`}, {`"remaining":[`, `"remaining":[null,`},
		} {
			if damaged := strings.Replace(string(raw), edit[0], edit[1], 1); damaged != string(raw) {
				f.Add([]byte(damaged))
			}
		}
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		state, sequence, err := unmarshal(raw)
		if err != nil {
			require.Zero(t, state)
			return
		}
		require.True(t, slices.IsSortedFunc(state.OpenRanges, lsn.LSN.Compare), "the planner takes the first range that fits")

		stored, err := state.marshal(sequence)
		require.NoError(t, err)
		again, sameSequence, err := unmarshal(stored)
		require.NoError(t, err)
		require.Equal(t, sequence, sameSequence)
		for i, table := range state.Tables {
			require.Equal(t, table.Position, again.Tables[i].Position)
		}
		storedAgain, err := again.marshal(sequence)
		require.NoError(t, err)
		require.Equal(t, string(stored), string(storedAgain))

		_, _, err = unmarshal(stored[:len(raw)%len(stored)])
		require.Error(t, err, "a torn write never opens")
	})
}

// storedFields lists the JSON names in a type, at any depth.
func storedFields(of reflect.Type) (names []string) {
	for of.Kind() == reflect.Pointer || of.Kind() == reflect.Slice {
		of = of.Elem()
	}
	if of.Kind() != reflect.Struct {
		return nil
	}
	for field := range of.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" {
			names = append(names, name)
		}
		if field.IsExported() {
			names = append(names, storedFields(field.Type)...)
		}
	}
	return names
}

func TestEveryStoredFieldIsInAFixture(t *testing.T) {
	var all []byte
	for _, pattern := range []string{"*/*.json", "*/*/*.json"} {
		paths, err := filepath.Glob("../../../../tests/stored/testdata/" + pattern)
		require.NoError(t, err)
		for _, path := range paths {
			raw, err := os.ReadFile(path)
			require.NoError(t, err)
			all = append(all, raw...)
		}
	}
	fields := storedFields(reflect.TypeFor[storedState]())
	require.Contains(t, fields, "below")
	covered := func(name string) bool { return strings.Contains(string(all), `"`+name+`":`) }
	require.Empty(t, slices.DeleteFunc(fields, covered), "add a checkpoint with these to tests/stored")
}
