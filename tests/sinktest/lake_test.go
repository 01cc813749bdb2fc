//go:build interop

package sinktest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/outputtest"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
)

// releasedLake has what the first release wrote of two tables: a snapshot of two rows, and an update.
const releasedLake = "../stored/testdata/format1/lake"

// textRows are rows with each value as a reader prints it, or nil.
type textRows []map[string]any

// column returns a column's values, but for those of notices.
func (rows textRows) column(name string) (values []any) {
	for _, row := range rows {
		if row["_notice"] == nil {
			values = append(values, row[name])
		}
	}
	return values
}

func lakeTrial(t *testing.T, store *objectstore.Store, format string) *trial {
	fields := fmt.Sprintf("bucket: lake, prefix: cdc, endpoint: %q, format: %s, credentials: {id: %s, secret: %s}",
		store.Endpoint, format, objectstore.AccessKey, objectstore.SecretKey)
	return newTrial(t, Subject{Output: "cdc_s3", Start: func(*testing.T) Target { return Target{Fields: fields} }})
}

// runReader returns a list of rows for each JSON value that a program prints.
func runReader(t *testing.T, program string, args ...string) (lists []textRows) {
	t.Helper()
	command := exec.Command(program, args...)
	var log bytes.Buffer
	command.Stderr, command.Env = &log, append(os.Environ(), "TZ=UTC", "SPARK_LOCAL_IP=127.0.0.1")
	output, err := command.Output()
	require.NoError(t, err, "see .ci/install-interop.sh for %s\n%s", program, &log)
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var rows textRows
		require.NoError(t, decoder.Decode(&rows), string(output))
		lists = append(lists, rows)
	}
	return lists
}

// duckDB runs SQL on a directory, which stands for s3://lake.
func duckDB(t *testing.T, lake, sql string) textRows {
	t.Helper()
	sql = "SET autoinstall_known_extensions = false; " + strings.ReplaceAll(sql, "s3://lake", lake)
	return slices.Concat(runReader(t, "duckdb", "-json", "-bail", "-init", os.DevNull, "-c", sql)...)
}

// documented returns the first SQL of docs/s3.md that has each text, in that order.
func documented(t *testing.T, texts ...string) string {
	page, err := os.ReadFile("../../docs/s3.md")
	require.NoError(t, err)
	sql := regexp.MustCompile("```sql\n([^`]*" + strings.Join(texts, "[^`]*") + "[^`]*)```").FindSubmatch(page)
	require.NotNil(t, sql, texts)
	return string(sql[1])
}

// parquetFolders are tables that readers have trouble with.
type parquetFolders struct {
	// everyType has only a snapshot, startedEmpty has a snapshot with no rows and then an insert, and mixed also has the release's files.
	everyType, startedEmpty, mixed string
}

func writeParquetFolders(t *testing.T) parquetFolders {
	store := objectstore.Start(t)
	r := lakeTrial(t, store, "parquet")
	r.position = 10

	table, values, _ := sampleTable()
	table.Stream.Pass = outputtest.Position(r.position)
	r.write(r.change(table, change.Read, 1, "a", values), r.message(table, change.SnapshotEnd, `"began":`+quote(table.Stream.Pass)))

	empty := tableOf("empty")
	r.write(r.reload(empty, 0, "")[1])
	r.write(r.insert(empty, 1, "a"))

	shifts := change.Table{Database: "shop", Schema: "dbo", Name: "Turni", Key: []string{"ID"}, Stream: table.Stream, Columns: []change.Column{
		{Name: "ID", Type: change.Type{Base: "int"}}, {Name: "Badge", Type: change.Type{Base: "uniqueidentifier"}},
		{Name: "Inizio", Type: change.Type{Base: "time", Scale: 3}}, {Name: "Fine", Type: change.Type{Base: "time", Scale: 7}},
	}}
	r.write(r.message(shifts, change.Read, `"key":{"ID":3},"after":{"ID":3,"Badge":"33333333-4455-6677-8899-aabbccddeeff","Inizio":"03:00:00.500","Fine":"04:00:00.0000000"}`))

	lake := store.Download()
	folders := parquetFolders{lake + "/cdc/shop/dbo/t", lake + "/cdc/shop/dbo/empty", lake + "/cdc/shop/dbo/Turni"}
	require.NoError(t, os.CopyFS(lake, os.DirFS(releasedLake)))
	lines, err := filepath.Glob(folders.mixed + "/*/*.jsonl.gz")
	require.NoError(t, err)
	for _, path := range lines {
		require.NoError(t, os.Remove(path))
	}
	return folders
}

// sampleColumn returns the name of the first sample of a type.
func sampleColumn(t *testing.T, declaration string) string {
	table, _, _ := sampleTable()
	i := slices.IndexFunc(table.Columns, func(c change.Column) bool { return c.Declaration() == declaration })
	require.GreaterOrEqual(t, i, 0, declaration)
	return table.Columns[i].Name
}

// readWithPython runs a script of testdata on the folders. `want` has the text of some samples.
func readWithPython(t *testing.T, script string, want map[string]string) (mixed textRows) {
	folders := writeParquetFolders(t)
	lists := runReader(t, cmp.Or(os.Getenv("PYTHON"), "python3"), "testdata/"+script, folders.everyType, folders.startedEmpty, folders.mixed)
	require.Len(t, lists, 3)
	for declaration, text := range want {
		assert.Equal(t, []any{text}, lists[0].column(sampleColumn(t, declaration)), declaration)
	}
	assert.Equal(t, []any{"a"}, lists[1].column("v"))
	return lists[2]
}

var mixedBadges = []any{
	"00112233-4455-6677-8899-aabbccddeeff", "ffeeddcc-bbaa-9988-7766-554433221100", "00112233-4455-6677-8899-aabbccddeeff", "33333333-4455-6677-8899-aabbccddeeff",
}

func TestLakeOpensInPyarrow(t *testing.T) {
	t.Parallel()
	mixed := readWithPython(t, "read_pyarrow.py", map[string]string{
		"uniqueidentifier": "00112233-4455-6677-8899-aabbccddeeff", "time(3)": "09:15:00.100000", "time(7)": "23:59:59.999999",
		"money": "-922337203685477.5808", "date": "0001-01-01", "datetime2(6)": "9999-12-31 23:59:59.999999",
	})
	assert.Equal(t, mixedBadges, mixed.column("Badge"))
	assert.Equal(t, []any{"09:15:00.100000", "00:00:00", "09:30:00.250000", "03:00:00.500000"}, mixed.column("Inizio"))
}

func TestLakeOpensInDuckDB(t *testing.T) {
	t.Parallel()
	folders := writeParquetFolders(t)
	read := func(folder, order string) textRows {
		return duckDB(t, folder, "SELECT COLUMNS(*)::VARCHAR FROM 's3://lake/*/*.parquet' ORDER BY _position"+order)
	}
	assert.Equal(t, []any{"09:15:00.1"}, read(folders.everyType, "").column(sampleColumn(t, "time(3)")))
	assert.Equal(t, []any{"a"}, read(folders.startedEmpty, "").column("v"))
	mixed := read(folders.mixed, ", ID")
	assert.Equal(t, mixedBadges, mixed.column("Badge"))
	assert.Equal(t, []any{"09:15:00.1", "00:00:00", "09:30:00.25", "03:00:00.5"}, mixed.column("Inizio"))
}

func TestLakeViewsGoOnFromTheReleasedObjects(t *testing.T) {
	t.Parallel()
	store := objectstore.Start(t)
	products := change.Table{Database: "shop", Schema: "dbo", Name: "Prodotti", Key: []string{"ID"}, Stream: change.Stream{Format: change.Envelope}, Columns: []change.Column{
		{Name: "ID", Type: change.Type{Base: "int"}}, {Name: "Prezzo", Type: change.Type{Base: "decimal", Precision: 10, Scale: 2}},
	}}
	pass := products
	pass.Stream.Pass = outputtest.Position(11)
	for format, query := range map[string]string{
		"parquet": documented(t, "read_parquet") + "SELECT concat(ID, '=', Prezzo) AS r FROM prodotti ORDER BY r",
		"jsonl":   documented(t, "read_ndjson") + "SELECT concat(after->>'ID', '=', after->>'Prezzo') AS r FROM prodotti ORDER BY r",
	} {
		current := func() []any {
			lake := store.Download()
			require.NoError(t, os.CopyFS(lake, os.DirFS(releasedLake)))
			return duckDB(t, lake, query).column("r")
		}
		r := lakeTrial(t, store, format)
		r.position = 10
		r.write(r.message(pass, change.Read, `"key":{"ID":3},"after":{"ID":3,"Prezzo":"3.00"}`))
		assert.Equal(t, []any{"1=1.20", "2=2.00", "3=3.00"}, current(), format)
		r.write(r.message(pass, change.SnapshotEnd, `"began":`+quote(pass.Stream.Pass)))
		assert.Equal(t, []any{"3=3.00"}, current(), format)
	}
}

// keylessSource is a table without a key, and the messages that the input would send of it.
type keylessSource struct {
	*trial
	random *rand.Rand
	table  change.Table
	rows   []int
	sent   service.MessageBatch
}

func (s *keylessSource) send(table change.Table, op change.Op, fields string) {
	if table.Stream.Pass == "" {
		fields += `,"commit_time":"2027-01-02T09:15:00.123Z"`
	}
	s.sent = append(s.sent, s.message(table, op, fields))
}

// The server records no text column in an old row.
func oldRow(v int) string { return fmt.Sprintf(`"before":{"v":%d}`, v) }
func newRow(v int) string { return fmt.Sprintf(`"after":{"v":%d,"note":"long"}`, v) }

// changeRows makes random changes, and returns the values that they touched.
func (s *keylessSource) changeRows(count int) (touched []int) {
	for range count {
		v, i := s.random.IntN(6), s.random.IntN(len(s.rows)+1)
		switch {
		case i == len(s.rows), s.random.IntN(3) == 0:
			s.send(s.table, change.Insert, newRow(v))
			s.rows, touched = append(s.rows, v), append(touched, v)
		case s.random.IntN(2) == 0:
			s.send(s.table, change.Update, oldRow(s.rows[i])+","+newRow(v))
			touched = append(touched, s.rows[i], v)
			s.rows[i] = v
		default:
			s.send(s.table, change.Delete, oldRow(s.rows[i]))
			touched = append(touched, s.rows[i])
			s.rows = slices.Delete(s.rows, i, i+1)
		}
	}
	return touched
}

// snapshot sends a pass that changes overtake, so that it counts some rows twice, and then counts those values again.
func (s *keylessSource) snapshot() (end func()) {
	s.position++
	pass := s.table
	pass.Stream.Pass = outputtest.Position(s.position)
	touched := s.changeRows(2)
	for _, v := range s.rows {
		s.send(pass, change.Read, newRow(v))
	}
	for _, changed := range touched {
		s.send(pass, change.Delete, `"all_copies":true,`+oldRow(changed))
		for _, v := range s.rows {
			if v == changed {
				s.send(pass, change.Read, newRow(v))
			}
		}
	}
	return func() { s.send(pass, change.SnapshotEnd, `"began":`+quote(pass.Stream.Pass)) }
}

func TestLakeViewCountsTheRowsOfATableWithoutAKey(t *testing.T) {
	t.Parallel()
	store, view := objectstore.Start(t), documented(t, "CREATE VIEW log")
	for format, query := range map[string]string{
		"parquet": documented(t, "VIEW messages", "read_parquet") + view + "SELECT concat(v, note) AS r FROM log",
		"jsonl":   documented(t, "VIEW messages", "read_ndjson") + view + "SELECT concat(after->>'v', after->>'note') AS r FROM log",
	} {
		s := &keylessSource{trial: lakeTrial(t, store, format), random: rand.New(rand.NewPCG(3, 4)), rows: []int{1, 1, 1, 2, 3, 3, 4, 5, 5, 9}}
		s.table = change.Table{Database: "shop", Schema: "dbo", Name: "Log", Stream: change.Stream{Format: change.Envelope}, Columns: []change.Column{
			{Name: "v", Type: change.Type{Base: "int"}}, {Name: "note", Type: change.Type{Base: "text"}},
		}}
		requireEqual := func(when string) {
			// Each message is stored twice, in batches that are cut differently.
			s.write(s.sent...)
			s.write(s.sent[:len(s.sent)/2]...)
			s.write(s.sent[len(s.sent)/2:]...)
			s.sent = nil
			var want []any
			for _, v := range s.rows {
				want = append(want, fmt.Sprint(v, "long"))
			}
			require.ElementsMatch(t, want, duckDB(t, store.Download(), query).column("r"), "%s, %s", format, when)
		}

		s.snapshot()
		end := s.snapshot()
		requireEqual("in the first snapshot, which has started over")
		end()
		s.changeRows(30)
		requireEqual("after changes")
		s.snapshot()
		s.changeRows(5)
		requireEqual("in a reload")
		s.rows = s.rows[2:] // lost in a gap
		s.snapshot()()
		s.changeRows(30)
		requireEqual("after a reload")
	}
}
