package e2e

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// drainingExample returns a function that runs an example up to the max LSN, each time from the same checkpoint.
func drainingExample(t *testing.T, s *harness.Server, name string, env ...string) func() {
	env = append(env, "STATE_DIR="+t.TempDir())
	return func() {
		t.Helper()
		require.Zero(t, s.Example(name, env...).Wait())
	}
}

// prodottiForExport starts a server whose table has rows from before CDC.
func prodottiForExport(t *testing.T) *harness.Server {
	s := harness.Start(t, standin.Options{})
	s.Exec("CREATE TABLE dbo.Prodotti (ID int PRIMARY KEY, Nome nvarchar(100), Prezzo decimal(10,2)); GRANT SELECT ON dbo.Prodotti TO reader")
	s.Exec("INSERT Prodotti VALUES (1, N'Caffè', 1.1), (2, N'Tè', 2)")
	s.Enable(harness.ChangeTable, "Prodotti", "dbo_Prodotti")
	s.Capture()
	return s
}

const changesForExport = "UPDATE Prodotti SET Prezzo = 1.2 WHERE ID = 1; DELETE Prodotti WHERE ID = 2; INSERT Prodotti VALUES (3, NULL, 3)"

// s3ExampleObjects runs an example for a snapshot and then for changes, and returns the object of each.
func s3ExampleObjects(t *testing.T, example, extension string) [][]byte {
	s, store := prodottiForExport(t), objectstore.Start(t)
	drain := drainingExample(t, s, example, store.Env()...)
	drain()
	s.Commit(changesForExport)
	drain()

	keys := store.DataKeys()
	require.Len(t, keys, 2)
	assert.Regexp(t, `^cdc/`+s.Database+`/dbo/Prodotti/cdc_date=\d{4}-\d\d-\d\d/[0-9A-F]{54}-[0-9a-f]{32}`+extension+`$`, keys[1])
	assert.Regexp(t, `/cdc_date=1970-01-01/[0-9A-F]{54}-[0-9a-f]{32}-pass-[0-9A-F]{54}`+extension+`$`, keys[0])
	return [][]byte{store.Read(keys[0]), store.Read(keys[1])}
}

func TestS3JSONLinesExample(t *testing.T) {
	t.Parallel()
	var messages []message
	for _, object := range s3ExampleObjects(t, "s3-jsonl.yaml", `\.jsonl\.gz`) {
		reader, err := gzip.NewReader(bytes.NewReader(object))
		require.NoError(t, err)
		text, err := io.ReadAll(reader)
		require.NoError(t, err)
		for line := range strings.Lines(string(text)) {
			m, err := harness.ParseMessage([]byte(line))
			require.NoError(t, err)
			messages = append(messages, m)
		}
	}
	require.Equal(t, []string{"read 1", "read 2", "snapshot_end", "update 1", "delete 2", "insert 3"}, harness.Briefs(messages))
	assert.JSONEq(t, `{"ID":1,"Nome":"Caffè","Prezzo":"1.20"}`, string(messages[3].After))
}

func TestS3ParquetExample(t *testing.T) {
	t.Parallel()
	type row struct {
		Op    string `parquet:"_op,optional"`
		ID    int32  `parquet:"ID,optional"`
		Name  string `parquet:"Nome,optional"`
		Cents int64  `parquet:"Prezzo,optional,decimal(2:10)"`
	}
	var rows []row
	for _, object := range s3ExampleObjects(t, "s3-parquet.yaml", `\.parquet`) {
		more, err := parquet.Read[row](bytes.NewReader(object), int64(len(object)))
		require.NoError(t, err)
		rows = append(rows, more...)
	}
	assert.Equal(t, []row{
		{"read", 1, "Caffè", 110}, {"read", 2, "Tè", 200}, {Op: "snapshot_end"},
		{"update", 1, "Caffè", 120}, {"delete", 2, "Tè", 200}, {"insert", 3, "", 300},
	}, rows)
}
