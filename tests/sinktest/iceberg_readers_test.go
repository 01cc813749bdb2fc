//go:build interop

package sinktest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/icebergtest"
)

func TestIcebergTypesAsOthersReadThem(t *testing.T) {
	lake := icebergtest.StartLake(t)
	r := newTrial(t, Subject{Output: "cdc_iceberg", Start: func(t *testing.T) Target {
		return Target{Fields: fmt.Sprintf("%s, index_directory: %q", lake.Fields(), t.TempDir())}
	}})
	table, values, nulls := sampleTable()
	r.write(r.change(table, change.Insert, 1, "", values), r.change(table, change.Insert, 2, "", values), r.change(table, change.Insert, 3, "", nulls))
	r.write(r.change(table, change.Delete, 1, "", values))

	const name = "shop.dbo_t"
	requireSamples := func(reader string, rows []icebergtest.Row) {
		require.Len(t, rows, 2, reader)
		for _, row := range rows {
			for i, column := range table.Columns[2:] {
				want := samples[i].json
				if string(row["id"]) == "3" {
					want = "null"
				}
				assert.Equal(t, canonical(column.Type, valueOf(t, []byte(want))), canonical(column.Type, valueOf(t, row[column.Name])), "%s: %s", reader, column.Declaration())
			}
		}
	}
	// A reader skips files by their bounds, so a wrong one would hide the row.
	asked := []string{name}
	for i, sample := range samples {
		switch value := valueOf(t, []byte(sample.json)); sample.sql.Kind() {
		case change.KindInt16, change.KindInt32, change.KindInt64:
			asked = append(asked, fmt.Sprintf("%s:c%d = %s", name, i, value))
		case change.KindDecimal, change.KindDate, change.KindDateTime, change.KindDateTimeOffset, change.KindXML:
			asked = append(asked, fmt.Sprintf("%s:c%d = '%s'", name, i, value))
		}
	}
	read := lake.ReadWithPython(asked...)
	requireSamples("PyIceberg", read[name])
	for _, filtered := range asked[1:] {
		assert.Len(t, read[filtered], 1, filtered)
	}
	requireSamples("Java", lake.ReadWithJava(name)[name])

	// The output must read every type back from Java's file: the update has none of their values.
	lake.CompactWithJava(name)
	r.write(r.change(table, change.Update, 2, "kept", ""))
	requireSamples("after a compaction", lake.Table("shop", "dbo_t").Rows())
}
