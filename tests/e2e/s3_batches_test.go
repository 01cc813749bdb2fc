package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
)

func s3Output(store *objectstore.Store) string {
	return fmt.Sprintf("{cdc_s3: {bucket: lake, endpoint: %q}}", store.Endpoint)
}

func runWithStore(t *testing.T, pipeline harness.Pipeline, store *objectstore.Store, output string) *harness.Process {
	return harness.Connect(t, store.Env(), "run", harness.WriteConfig(t, pipeline.YAML()+"output: "+output))
}

func TestS3GetsLargeBatchesUnlessItSharesTheInput(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 12_000, 1000)
	for name, each := range map[string]struct {
		batch  settings
		output string
		least  int
	}{
		"alone":           {settings{}, "%s", 1},
		"with batch.rows": {settings{"rows": 6000}, "%s", 2},
		"beside another":  {settings{}, "{broker: {outputs: [%s, {drop: {}}]}}", 3},
	} {
		store := objectstore.Start(t)
		pipeline := s.Pipeline(settings{"stop_at": "latest", "batch": each.batch})
		require.Zero(t, runWithStore(t, pipeline, store, fmt.Sprintf(each.output, s3Output(store))).Wait())
		// Midnight, or a very slow machine, can add one.
		assert.GreaterOrEqual(t, len(store.DataKeys()), each.least, name)
		if each.least == 1 {
			assert.LessOrEqual(t, len(store.DataKeys()), 2, name)
		}
	}
}

func TestS3RefusesTheSameTableOfASecondServer(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "second server")
	first, second, store := serverWith(t, harness.ChangeTable, "t"), serverWith(t, harness.ChangeTable, "t"), objectstore.Start(t)
	first.InsertRange("t", 1, 1, 1)
	second.InsertRange("t", 2, 1, 1)
	snapshot := settings{"start_from": "snapshot", "stop_at": "latest"}
	require.Zero(t, runWithStore(t, first.Pipeline(snapshot), store, s3Output(store)).Wait())
	written := store.Keys()

	awaitLogged(t, runWithStore(t, second.Pipeline(snapshot), store, s3Output(store)), "another pipeline feeds it")
	assert.Equal(t, written, store.Keys())
}
