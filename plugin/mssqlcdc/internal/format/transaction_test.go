package format

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

func debeziumTable(t *testing.T, source *sqlserver.Source) *Table {
	options := optionsFor(change.Debezium)
	options.Stream.Transactions, source.Database.Name = true, "shop"
	table, err := NewTable(source, 0, options)
	require.NoError(t, err)
	return table
}

// The orders are those of a java.util.HashMap, which has grown by the time it holds 14.
func TestEndListsTablesInDebeziumsOrder(t *testing.T) {
	for tables, want := range map[int]string{5: "28 0 21 7 14", 14: "91 70 84 63 42 21 77 56 35 14 49 28 0 7"} {
		x := debeziumTable(t, sourceOf("int")).ResumeTransaction(lsn.First, noon)
		for i := range tables {
			source := sourceOf("int")
			source.Table = fmt.Sprint("té", 7*i)
			x.Add(debeziumTable(t, source), 1)
		}
		var got []string
		for _, name := range gjson.GetBytes(x.Commit().Body, "data_collections.#.data_collection").Array() {
			got = append(got, strings.TrimPrefix(name.Str, "shop.dbo.té"))
		}
		assert.Equal(t, want, strings.Join(got, " "))
	}
}

func TestMarkersLeaveColumnsAndNeighboursAloneAndCopyNothing(t *testing.T) {
	source := sourceOf("int", "int", "int")
	source.Columns[1].Name, source.Columns[2].Name, source.Table = "transaction", "event_serial_no", `"event_serial_no":1`
	w := debeziumTable(t, source).NewWriter(func(*sqlserver.Row) (time.Time, error) { return noon, nil })
	for range 3 {
		require.NoError(t, w.Add(rowOf(sqlserver.OpInsert, int64(7), nil, int64(1))))
	}
	next, marked := string(w.Messages[2].Key)+string(w.Messages[2].Body), 0
	assert.Zero(t, testing.AllocsPerRun(1, func() {
		message := &w.Messages[marked]
		message.Number(120_000, 30_000)
		message.Follow(&message.Position)
		marked++
	}))
	assert.Equal(t, `[{"a":7,"transaction":null,"event_serial_no":1},2,{"id":"00000000:00000000:0001","total_order":120000,"data_collection_order":30000}]`,
		gjson.GetBytes(w.Messages[1].Body, "[after,source.event_serial_no,transaction]").Raw)
	assert.Equal(t, next, string(w.Messages[2].Key)+string(w.Messages[2].Body))
}
