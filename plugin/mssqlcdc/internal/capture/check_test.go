package capture

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// The stand-in has no partitions, security policies or masks.
func TestEachBlindSpotHasItsRemedy(t *testing.T) {
	var source sqlserver.Source
	source.Schema, source.Table, source.Database.User = "dbo", "t", "reader"
	for remedy, traits := range map[string]sqlserver.Traits{
		"@allow_partition_switch = 0": {Partitioned: true},
		"Exempt that user":            {RowSecurity: true},
		"GRANT UNMASK TO [reader];":   {Masked: []string{"email"}},
	} {
		var found findings
		found.addBlindSpots(&source, traits)
		require.Len(t, found, 1)
		assert.Contains(t, fmt.Sprint(found[0]), remedy)
	}
}
