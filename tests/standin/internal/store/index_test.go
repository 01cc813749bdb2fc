package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

func TestEditsMatchASortedSliceAndLeaveOlderCopiesAlone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var index Index
	var model []sqltype.Row
	for range 40 {
		older, olderModel := index, slices.Clone(model)
		editor := index.Edit()
		for range 200 {
			row := sqltype.Row(fmt.Sprintf("%04d", random.IntN(3000)))
			at := editor.Search(func(other sqltype.Row) bool { return other >= row })
			if i, present := slices.BinarySearch(model, row); present {
				editor.Delete(at)
				model = slices.Delete(model, i, i+1)
			} else {
				editor.Insert(at, row)
				model = slices.Insert(model, i, row)
			}
		}
		index = editor.Index
		require.Equal(t, model, slices.Collect(index.All()))
		require.Equal(t, olderModel, slices.Collect(older.All()))
	}

	half := len(model) / 2
	middle := index.Search(func(row sqltype.Row) bool { return row >= model[half] })
	require.Equal(t, model[half:], slices.Collect(index.From(middle).All()))
	lower := index.Range(Position{}, middle)
	for _, want := range slices.Backward(model[:half]) {
		require.Equal(t, want, lower.PopLast())
	}
	require.Empty(t, lower.PopLast())
}
