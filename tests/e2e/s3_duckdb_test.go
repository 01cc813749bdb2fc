//go:build interop

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// duckDB runs SQL on a copy of the store, which stands for s3://lake, and returns the rows.
func duckDB(t *testing.T, store *objectstore.Store, sql string) (rows []map[string]any) {
	t.Helper()
	command := exec.Command("duckdb", "-json", "-bail", "-init", os.DevNull, "-c",
		"SET autoinstall_known_extensions = false; "+strings.ReplaceAll(sql, "s3://lake", store.Download()))
	var log bytes.Buffer
	command.Stderr, command.Env = &log, append(os.Environ(), "TZ=UTC")
	output, err := command.Output()
	require.NoError(t, err, "DuckDB must be on PATH: see .ci/install-interop.sh\n%s", &log)
	if len(bytes.TrimSpace(output)) > 0 {
		require.NoError(t, json.Unmarshal(output, &rows), string(output))
	}
	return rows
}

// documentedView returns the view of docs/s3.md that calls a function.
func documentedView(t *testing.T, function string) string {
	page, err := os.ReadFile("../../docs/s3.md")
	require.NoError(t, err)
	view := regexp.MustCompile("```sql\n([^`]*" + function + "[^`]*)```").FindSubmatch(page)
	require.NotNil(t, view)
	return string(view[1])
}

// drainToS3 runs a pipeline into the store. `rest` is more YAML.
func drainToS3(t *testing.T, pipeline harness.Pipeline, store *objectstore.Store, format, rest string) {
	t.Helper()
	config := pipeline.With(settings{"stop_at": "latest"}).YAML() + rest +
		fmt.Sprintf("\noutput: {cdc_s3: {bucket: lake, prefix: cdc, format: %s, endpoint: %q}}", format, store.Endpoint)
	require.Zero(t, harness.Connect(t, store.Env(), "run", harness.WriteConfig(t, config)).Wait())
}

func TestS3ViewsHoldTheCurrentRows(t *testing.T) {
	t.Parallel()
	for format, query := range map[string]string{
		"parquet": documentedView(t, "read_parquet") + "SELECT concat_ws(' ', ID, Nome, Prezzo) AS r FROM prodotti ORDER BY r",
		"jsonl":   documentedView(t, "read_ndjson") + "SELECT concat_ws(' ', after->>'ID', after->>'Nome', after->>'Prezzo') AS r FROM prodotti ORDER BY r",
	} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			s, store := prodottiForExport(t), objectstore.Start(t)
			current := func() (rows []any) {
				for _, row := range duckDB(t, store, query) {
					rows = append(rows, row["r"])
				}
				return rows
			}
			pipeline := s.Pipeline(settings{"start_from": "snapshot", "on_gap": "snapshot"})
			drainToS3(t, pipeline, store, format, "")
			assert.Equal(t, []any{"1 Caffè 1.10", "2 Tè 2.00"}, current())

			s.Commit(changesForExport)
			drainToS3(t, pipeline, store, format, "")
			drainToS3(t, s.Pipeline(batchesOf(2)), store, format, "")
			require.Len(t, store.DataKeys(), 4, "the replay is cut differently")
			assert.Equal(t, []any{"1 Caffè 1.20", "3 3.00"}, current())

			// Only the second snapshot can tell that row 1 is gone.
			s.Commit("DELETE Prodotti WHERE ID = 1")
			s.Commit("INSERT Prodotti VALUES (4, N'Orzo', 4)")
			s.Commit("UPDATE Prodotti SET Prezzo = 5 WHERE ID = 4")
			s.CleanUp("dbo_Prodotti", s.MaxLSN())
			drainToS3(t, pipeline, store, format, "")
			assert.Equal(t, []any{"3 3.00", "4 Orzo 5.00"}, current())
		})
	}
}

func TestS3ViewCountsATableWithoutAKeyThatChangesDuringItsSnapshots(t *testing.T) {
	t.Parallel()
	query := documentedView(t, "VIEW messages[^`]*read_parquet") + documentedView(t, "CREATE VIEW log") +
		"SELECT id, v, count(*) AS copies FROM log GROUP BY ALL ORDER BY ALL"
	s, store := serverWith(t, harness.ChangeTable), objectstore.Start(t)
	s.Table(harness.ChangeTable, "Log", "id int, v varchar(20)")
	for range 2 {
		s.InsertRange("Log", 1, 300, 300)
	}
	for round := range 2 {
		// The rate makes the snapshot last while the rows change. The second round has a new checkpoint, and so is a reload.
		pipeline := s.Pipeline(settings{"start_from": "snapshot", "snapshot_rows_per_second": 400, "stop_at": "latest"})
		process := runWithStore(t, pipeline, store, fmt.Sprintf("{cdc_s3: {bucket: lake, prefix: cdc, format: parquet, endpoint: %q}}", store.Endpoint))
		for id := 1 + 50*round; id <= 50+50*round && !process.Exited(); id++ {
			s.Commit("UPDATE Log SET v = 'changed' WHERE id = %d; INSERT Log VALUES (%d, 'changed'); DELETE Log WHERE id = %d", id, id, 301-id)
			time.Sleep(40 * time.Millisecond)
		}
		require.Zero(t, process.Wait())
		drainToS3(t, pipeline, store, "parquet", "")

		var want []map[string]any
		rows, err := s.Admin.QueryContext(t.Context(), "SELECT id, v, COUNT(*) FROM Log GROUP BY id, v ORDER BY id, v")
		require.NoError(t, err)
		for rows.Next() {
			var id, copies float64
			var v string
			require.NoError(t, rows.Scan(&id, &v, &copies))
			want = append(want, map[string]any{"id": id, "v": v, "copies": copies})
		}
		require.NoError(t, rows.Err())
		assert.Equal(t, want, duckDB(t, store, query))
	}
}

func TestS3ParquetHoldsEveryType(t *testing.T) {
	t.Parallel()
	// DuckDB's type and text. What is not listed is a VARCHAR with the message's text.
	// It cuts the seventh digit of a time, which the file has.
	typed := map[string][]string{
		"bit": {"BOOLEAN true"}, "tinyint": {"SMALLINT 255"}, "smallint": {"SMALLINT -32768"}, "int": {"INTEGER 2147483647"},
		"bigint":         {"BIGINT -9223372036854775808"},
		"decimal(38,0)":  {"DECIMAL(38,0) " + strings.Repeat("9", 38)},
		"decimal(38,38)": {"DECIMAL(38,38) -." + strings.Repeat("0", 37) + "1"},
		"numeric(10,2)":  {"DECIMAL(10,2) 1.10"}, "decimal(5,2)": {"DECIMAL(5,2) 0.00"}, "dbo.price": {"DECIMAL(9,3) 2.500"},
		"money": {"DECIMAL(19,4) -922337203685477.5808"}, "smallmoney": {"DECIMAL(10,4) -0.5000"},
		"real": {"FLOAT 0.1", "FLOAT 3.4028235e+38"}, "float": {"DOUBLE 0.1", "DOUBLE -1.7976931348623157e+308"},
		"date":    {"DATE 0001-01-01", "DATE 9999-12-31"},
		"time(0)": {"TIME 09:15:00"}, "time(3)": {"TIME 09:15:00.1"}, "time": {"TIME 23:59:59.999999"},
		"smalldatetime": {"TIMESTAMP 2079-06-06 23:59:00"},
		"datetime":      {"TIMESTAMP 1753-01-01 00:00:00.003", "TIMESTAMP 9999-12-31 23:59:59.997"},
		"datetime2(0)":  {"TIMESTAMP 0001-01-01 00:00:00"}, "datetime2": {"TIMESTAMP 9999-12-31 23:59:59.999999"},
		"datetimeoffset(2)": {"TIMESTAMP WITH TIME ZONE 2027-01-02 09:15:00.12+00"},
		"datetimeoffset":    {"TIMESTAMP WITH TIME ZONE 2027-01-02 18:45:00+00"},
		"binary(3)":         {`BLOB \x01\x00\x00`}, "varbinary(10)": {"BLOB "}, "varbinary(max)": {`BLOB \xFF\xFE`}, "image": {`BLOB \x00`},
		"uniqueidentifier": {"UUID 00112233-4455-6677-8899-aabbccddeeff"},
	}
	s, store := serverWith(t, harness.ChangeTable), objectstore.Start(t)
	everyType(s, harness.ChangeTable)
	drainToS3(t, s.Pipeline(nil), store, "parquet", "")
	drainToS3(t, s.Pipeline(settings{"start_from": "snapshot"}), store, "parquet", "")

	rows := duckDB(t, store, `SELECT typeof(COLUMNS(*)) || ' ' || COLUMNS(*)::VARCHAR
		FROM read_parquet('s3://lake/cdc/shop/dbo/t/*/*.parquet') WHERE _notice IS NULL ORDER BY id, _op`)
	require.Len(t, rows, 4)
	assert.Equal(t, []any{"VARCHAR insert", "VARCHAR read"}, []any{rows[0]["_op"], rows[1]["_op"]})
	assert.Regexp(t, `^TIMESTAMP WITH TIME ZONE \d`, rows[0]["_commit_time"])
	assert.Regexp(t, ` \d{4}-\d\d-\d\d$`, rows[0]["cdc_date"])
	assert.Equal(t, "DATE 1970-01-01", rows[1]["cdc_date"])
	for i, each := range typeCases {
		name, want := fmt.Sprintf("%d %s", i, each[0]), each[2]
		if listed := typed[each[0]]; len(listed) > 0 {
			want, typed[each[0]] = listed[0], listed[1:]
		} else {
			if want[0] == '"' {
				require.NoError(t, json.Unmarshal([]byte(want), &want))
			}
			want = "VARCHAR " + want
		}
		assert.Equal(t, []any{want, want, nil, nil}, []any{rows[0][name], rows[1][name], rows[2][name], rows[3][name]}, name)
	}
}

func TestS3ParquetWithOddNamesMasksAndUnrecordedValues(t *testing.T) {
	t.Parallel()
	const table, column = `o'dd]/.. "è"$*`, `a.b, "c"`
	s, store := harness.Start(t, standin.Options{NullBitsInDeletes: true}), objectstore.Start(t)
	s.Table(harness.ChangeTable, table, harness.Quote(column)+" int PRIMARY KEY, note text NOT NULL, flag bit NOT NULL, pay money, debt decimal(30,2)")
	s.Commit("INSERT %[1]s VALUES (1, 'hello', 1, 1234, -5), (2, 'hi', 0, 1234, 5); DELETE %[1]s WHERE flag = 1", harness.Quote(table))
	drainToS3(t, s.Pipeline(nil), store, "parquet", `pipeline: {processors: [{mutation: 'if this.op == "delete" { root.before.pay = "***" } else { root.after.pay = "***" }'}]}`)

	require.Len(t, store.DataKeys(), 1)
	folder := filepath.Dir(filepath.Dir(store.DataKeys()[0]))
	assert.Equal(t, "cdc/shop/dbo/o%27dd%5D%2F%2E%2E%20%22è%22%24%2A", folder)
	// The filter is answered from statistics, which must order negative decimals first.
	assert.Equal(t, []map[string]any{
		{column: 1.0, "note": "hello", "flag": "true", "pay": "***", "_absent": nil},
		{column: 1.0, "note": nil, "flag": nil, "pay": "***", "_absent": `["note","flag"]`},
	}, duckDB(t, store, `SELECT "a.b, ""c""", note, flag::VARCHAR AS flag, pay, _absent FROM 's3://lake/`+folder+`/*/*.parquet' WHERE debt < 0 ORDER BY _position`))
}
