package stored

import (
	"fmt"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/outputtest"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

// layouts has the fields of an output for each way to keep a table, by the source's schema.
var layouts = map[string]string{
	"replica":  "names: snake_case, on_reject: dead_letter",
	"soft":     "names: snake_case, deletes: soft",
	"versions": "names: snake_case, mode: scd2",
	"history":  "names: snake_case, mode: history",
}

// layoutChange is the nth message of a table with a key, or of one without.
func layoutChange(input *outputtest.Input, schema string, keyed bool, n int, op change.Op, fields string) *service.Message {
	table := change.Table{Database: "shop", Schema: schema, Name: "Heap", Stream: change.Stream{Format: change.Envelope, FromSnapshot: n < 4}, Columns: []change.Column{
		{Name: "ID", Type: change.Type{Base: "int"}}, {Name: "Xmin", Type: change.Type{Base: "nchar", Length: 2}},
	}}
	if keyed {
		table.Name, table.Key = "KeyedRows", []string{"ID"}
	}
	if n < 4 {
		table.Stream.Pass = outputtest.Position(1)
	}
	return input.Message(table, fmt.Sprintf(`{"op":%q,"position":%q,%s}`, op, outputtest.Position(n), fields))
}

// The fixture is a dump after the messages up to 5: a snapshot of the rows 1 and 2, an update of 1 to "b", and an insert that a check in the schema replica refused.
func TestPostgresLayoutsAndReceiptsAreTakenUpAgain(t *testing.T) {
	t.Parallel()
	db := servers.NewPostgres(t).Database(t)
	db.Exec(fixture(t, "receipts/postgres.sql"))
	for schema, fields := range layouts {
		input := outputtest.NewInput("first")
		output, err := outputtest.Open(t, "cdc_postgres", fmt.Sprintf("dsn: %q, %s", db.DSN, fields))
		require.NoError(t, err)
		for _, keyed := range []bool{true, false} {
			_, err := output.Write(service.MessageBatch{
				layoutChange(input, schema, keyed, 4, change.Update, `"key":{"ID":1},"before":{"ID":1,"Xmin":"a "},"after":{"ID":1,"Xmin":"b "}`),
				layoutChange(input, schema, keyed, 6, change.Delete, `"key":{"ID":2},"before":{"ID":2,"Xmin":"a "}`),
				layoutChange(input, schema, keyed, 7, change.Insert, `"key":{"ID":4},"after":{"ID":4,"Xmin":"no"}`),
			})
			require.NoError(t, err, schema)
			_, held, _ := input.Receipts()
			require.Len(t, held, 1)
			assert.Equal(t, outputtest.Receipt{Table: held[0].Table, Serial: 3, Position: outputtest.Position(5)}, held[0], schema)
		}
		assert.NotRegexp(t, "CREATE|ALTER", output.Log(), schema)

		_, err = output.Write(service.MessageBatch{layoutChange(outputtest.NewInput("second"), schema, true, 8, change.Delete, `"key":{"ID":1}`)})
		require.ErrorContains(t, err, "another pipeline feeds it", schema)
	}

	all := []string{"1|b ", "3|no", "4|no"}
	for query, want := range map[string][]string{
		"replica.keyed_rows": all[:1], "replica.heap": all, "versions.heap": all,
		"soft.keyed_rows WHERE _cdc_deleted_at IS NULL": all, "soft.heap WHERE _cdc_deleted_at IS NULL": all,
		"versions.keyed_rows WHERE _cdc_valid_to IS NULL":     all,
		"versions.keyed_rows WHERE _cdc_valid_to IS NOT NULL": {"1|a ", "2|a "},
		"history.keyed_rows WHERE _cdc_pass IS NULL":          {"1|b ", "2|a ", "3|no", "4|no"},
		"history.heap WHERE _cdc_pass IS NULL":                {"1|b ", "2|a ", "3|no", "4|no"},
	} {
		assert.Equal(t, want, db.Rows("SELECT id, xmin_ FROM "+query+" ORDER BY id"), query)
	}
	assert.Equal(t, []string{"3", "4"}, db.Rows("SELECT message->'key'->'ID' FROM replica._cdc_rejected ORDER BY position"))
}
