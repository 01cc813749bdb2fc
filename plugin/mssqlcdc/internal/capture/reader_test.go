package capture

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
)

func TestNoBatchIsFilledWhileALargeOneWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &Reader{batches: make(chan batch.Batch, batchesAhead)}
		require.NoError(t, r.emit(t.Context(), batch.Batch{Messages: make([]format.Message, 5000)}))
		<-r.batches

		ctx, endSession := context.WithCancel(t.Context())
		for number, release := range []func(batch.Batch){
			func(waiting batch.Batch) { close(waiting.Leaving) },
			func(batch.Batch) { endSession() },
		} {
			emitted := make(chan error, 1)
			go func() {
				emitted <- r.emit(ctx, batch.Batch{Messages: make([]format.Message, 100_000), State: checkpoint.State{Batches: number + 1}})
			}()
			waiting := <-r.batches
			synctest.Wait()
			require.Empty(t, emitted)
			release(waiting)
			require.NoError(t, <-emitted)
			assert.Equal(t, number+1, r.state.Batches, "the next session goes on behind it")
		}
	})
}
