package format

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func TestTableServesAgainOnlyForWhatItWasMadeFrom(t *testing.T) {
	source, options := sourceOf("int", "nvarchar"), optionsFor(change.Envelope)
	table, err := NewTable(source, 1, options)
	require.NoError(t, err)
	assert.True(t, table.MadeFrom(source.Relisted(source.Database, source.Instance), 1, options))

	renamed, replayed := source.Database, options
	renamed.Name, replayed.Stream.Replay = "another", 1
	assert.False(t, table.MadeFrom(sourceOf("int", "nvarchar"), 1, options), "described again")
	assert.False(t, table.MadeFrom(source.Relisted(renamed, source.Instance), 1, options))
	assert.False(t, table.MadeFrom(source, 2, options))
	assert.False(t, table.MadeFrom(source, 1, replayed))
}
