package mssqlcdc

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
)

func TestTheConfigOverridesWhatAnOutputAsksFor(t *testing.T) {
	limits := func(fields string, asked link.Gathering) batch.Limits {
		parsed, err := spec().ParseYAML("{connection_string: a, capture_instances: [b], checkpoint_cache: c, "+fields+"}", nil)
		require.NoError(t, err)
		return readBatch(conf.NewReader(parsed)).limits(asked)
	}
	asked := link.Gathering{Rows: 7, Bytes: 8, Wait: time.Minute}
	assert.Equal(t, batch.Limits{Rows: 5000, Bytes: 8 << 20}, limits("", link.Gathering{}))
	assert.Equal(t, batch.Limits{Rows: asked.Rows, Bytes: asked.Bytes, Wait: asked.Wait}, limits("", asked))
	assert.Equal(t, batch.Limits{Rows: 1, Bytes: 8}, limits("batch: {rows: 1, wait: 0s}", asked))
}
