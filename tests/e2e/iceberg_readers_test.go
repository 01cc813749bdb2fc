//go:build interop

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/icebergtest"
)

func TestIcebergAsOthersReadIt(t *testing.T) {
	lake := icebergtest.StartLake(t)
	var names []string
	for _, table := range workloadTables {
		names = append(names, "shop.dbo_"+table)
	}
	s := icebergWorkload(t, lake.Client, lake.Fields(), func() { lake.CompactWithJava(names...) })
	assert.Positive(t, lake.Table("shop", "dbo_big").Summary().Get("total-position-deletes").Int())
	for reader, rows := range map[string]map[string][]icebergtest.Row{"PyIceberg": lake.ReadWithPython(names...), "Java": lake.ReadWithJava(names...)} {
		for i, table := range workloadTables {
			assert.Equal(t, sourceRows(t, s, table), lakeRows(t, rows[names[i]]), "%s reads %s", reader, table)
		}
	}
}
