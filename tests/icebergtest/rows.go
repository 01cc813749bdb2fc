package icebergtest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"
	"github.com/parquet-go/parquet-go"
	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// Row has the JSON of each column's value, as an envelope would, but for the digits of times.
type Row map[string]json.RawMessage

// dataFile has the rows that no position delete names.
type dataFile struct {
	parquet *parquet.File
	rows    []parquet.Row
}

// Files returns what the manifests of a snapshot say of its files. The ID 0 is the current one.
func (t Table) Files(id int64) (files []iceberg.DataFile) {
	for _, entry := range t.entries(snapshotIn(t.Metadata(), id)) {
		files = append(files, entry.DataFile())
	}
	return files
}

func (t Table) entries(snapshot gjson.Result) (entries []iceberg.ManifestEntry) {
	if !snapshot.Exists() {
		return nil
	}
	manifests, err := iceberg.ReadManifestList(bytes.NewReader(t.client.ReadFile(snapshot.Get("manifest-list").Str)))
	require.NoError(t.t, err)
	for _, manifest := range manifests {
		live, err := iceberg.ReadManifest(manifest, bytes.NewReader(t.client.ReadFile(manifest.FilePath())), true)
		require.NoError(t.t, err)
		entries = append(entries, live...)
	}
	return entries
}

func (t Table) readFile(about iceberg.DataFile) (f dataFile) {
	body := t.client.ReadFile(about.FilePath())
	require.Len(t.t, body, int(about.FileSizeBytes()))
	var err error
	f.parquet, err = parquet.OpenFile(bytes.NewReader(body), int64(len(body)))
	require.NoError(t.t, err)
	reader := parquet.NewGenericReader[any](f.parquet)
	defer reader.Close()
	for buffer := make([]parquet.Row, 256); err == nil; {
		var n int
		n, err = reader.ReadRows(buffer)
		for _, row := range buffer[:n] {
			f.rows = append(f.rows, row.Clone())
		}
	}
	require.Len(t.t, f.rows, int(about.Count()), "%v", err)
	return f
}

func (t Table) liveFiles(snapshot gjson.Result) (files []dataFile) {
	type place struct {
		path string
		row  int64
	}
	entries, deletedAt := t.entries(snapshot), map[place]int64{}
	for _, entry := range entries {
		require.NotEqual(t.t, iceberg.EntryContentEqDeletes, entry.DataFile().ContentType())
		if entry.DataFile().ContentType() != iceberg.EntryContentPosDeletes {
			continue
		}
		for _, row := range t.readFile(entry.DataFile()).rows {
			deletedAt[place{row[0].String(), row[1].Int64()}] = entry.SequenceNum()
		}
	}
	for _, entry := range entries {
		if entry.DataFile().ContentType() != iceberg.EntryContentData {
			continue
		}
		f := t.readFile(entry.DataFile())
		live := f.rows[:0]
		for i, row := range f.rows {
			// A delete applies only to files that are no newer.
			if deletedAt[place{entry.DataFile().FilePath(), int64(i)}] < entry.SequenceNum() {
				live = append(live, row)
			}
		}
		files = append(files, dataFile{f.parquet, live})
	}
	return files
}

// LiveRows is Count for a large table. It reads only the delete files.
func (t Table) LiveRows() (count int64) {
	files := t.Files(0)
	isData, deleted := map[string]bool{}, map[string]map[int64]bool{}
	for _, file := range files {
		if file.ContentType() == iceberg.EntryContentData {
			isData[file.FilePath()], deleted[file.FilePath()] = true, map[int64]bool{}
			count += file.Count()
		}
	}
	for _, file := range files {
		if isData[file.FilePath()] {
			continue
		}
		for _, row := range t.readFile(file).rows {
			if rows := deleted[row[0].String()]; rows != nil && !rows[row[1].Int64()] {
				rows[row[1].Int64()] = true
				count--
			}
		}
	}
	return count
}

// Count returns the number of current rows, after reading all of them.
func (t Table) Count() (count int) {
	for _, f := range t.liveFiles(snapshotIn(t.Metadata(), 0)) {
		count += len(f.rows)
	}
	return count
}

// Rows returns those of the current snapshot, and none if the table does not exist.
func (t Table) Rows() []Row { return t.RowsAt(0) }

// RowsAt returns those of a snapshot, under the current schema.
func (t Table) RowsAt(id int64) (rows []Row) {
	t.t.Helper()
	metadata := t.Metadata()
	snapshot := snapshotIn(metadata, id)
	require.True(t.t, id == 0 || snapshot.Exists(), "the snapshot has expired")
	for _, f := range t.liveFiles(snapshot) {
		first := len(rows)
		for range f.rows {
			rows = append(rows, Row{})
		}
		for _, field := range fieldsIn(metadata) {
			at := slices.IndexFunc(f.parquet.Root().Columns(), func(c *parquet.Column) bool { return int64(c.ID()) == field.Get("id").Int() })
			name, kind := field.Get("name").Str, field.Get("type").Str
			for i, stored := range f.rows {
				var value any
				if at >= 0 && !stored[at].IsNull() {
					value = decode(kind, stored[at])
				}
				text, err := json.Marshal(value)
				require.NoError(t.t, err)
				rows[first+i][name] = text
			}
		}
	}
	return rows
}

func decode(kind string, v parquet.Value) any {
	switch kind {
	case "boolean":
		return v.Boolean()
	case "int", "long":
		return integer(v)
	case "float":
		return v.Float()
	case "double":
		if v.Kind() == parquet.Float {
			return float64(v.Float())
		}
		return v.Double()
	case "date":
		return time.Unix(0, 0).UTC().AddDate(0, 0, int(v.Int32())).Format(time.DateOnly)
	case "time":
		return time.UnixMicro(v.Int64()).UTC().Format("15:04:05.999999")
	case "timestamp":
		return time.UnixMicro(v.Int64()).UTC().Format("2006-01-02T15:04:05.999999")
	case "timestamptz":
		return time.UnixMicro(v.Int64()).UTC().Format(time.RFC3339Nano)
	case "uuid":
		return uuid.UUID(v.ByteArray())
	case "binary":
		return append([]byte{}, v.ByteArray()...)
	case "string":
		return string(v.ByteArray())
	}
	var precision, scale int32
	if _, err := fmt.Sscanf(strings.ReplaceAll(kind, " ", ""), "decimal(%d,%d)", &precision, &scale); err != nil {
		panic("the type " + kind + " is not modelled")
	}
	return decimal.NewFromBigInt(integer(v), -scale).StringFixed(scale)
}

func integer(v parquet.Value) *big.Int {
	switch v.Kind() {
	case parquet.Int32:
		return big.NewInt(int64(v.Int32()))
	case parquet.Int64:
		return big.NewInt(v.Int64())
	}
	n := new(big.Int).SetBytes(v.ByteArray())
	if v.ByteArray()[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(v.ByteArray()))))
	}
	return n
}

// Compact does to a local table what another engine's compaction would: every row gets another file and place, and no deletes are left.
func (t Table) Compact() { t.rewrite("replace", true) }

// Truncate removes all rows of a local table.
func (t Table) Truncate() { t.rewrite("delete", false) }

// rewrite starts again if the output's upkeep has committed first, as an engine would.
func (t Table) rewrite(operation string, keepsRows bool) {
	t.t.Helper()
	status := http.StatusConflict
	var answer []byte
	for status == http.StatusConflict {
		status, answer = t.client.send(http.MethodPost, t.path, commitOf(t.rewritten(operation, keepsRows)))
	}
	require.Equal(t.t, http.StatusOK, status, "%s", answer)
}

// rewritten writes the files, and returns the updates that commit them.
func (t Table) rewritten(operation string, keepsRows bool) []string {
	t.t.Helper()
	metadata := t.Metadata()
	id, parent, sequence := rand.Int64(), metadata.Get("current-snapshot-id").Int(), metadata.Get("last-sequence-number").Int()+1
	store := func(folder, suffix string, body []byte) string {
		location := fmt.Sprint(metadata.Get("location"), "/", folder, "/", uuid.New(), suffix)
		require.NoError(t.t, os.WriteFile(LocalPath(location), body, 0o600))
		return location
	}
	var entries []iceberg.ManifestEntry
	for _, f := range t.liveFiles(snapshotIn(metadata, 0)) {
		if !keepsRows {
			break
		}
		var body bytes.Buffer
		// Many row groups and small pages, as larger files have.
		writer := parquet.NewGenericWriter[any](&body, f.parquet.Schema(), parquet.MaxRowsPerRowGroup(int64(len(f.rows)/3+1)), parquet.PageBufferSize(256))
		slices.Reverse(f.rows)
		_, err := writer.WriteRows(f.rows)
		require.NoError(t.t, err)
		require.NoError(t.t, writer.Close())
		about, err := iceberg.NewDataFileBuilder(*iceberg.UnpartitionedSpec, iceberg.EntryContentData, store("data", ".parquet", body.Bytes()),
			iceberg.ParquetFile, nil, nil, nil, int64(len(f.rows)), int64(body.Len()))
		require.NoError(t.t, err)
		entries = append(entries, iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &id, nil, nil, about.Build()))
	}
	var manifests []iceberg.ManifestFile
	if len(entries) > 0 {
		var body bytes.Buffer
		location := store("metadata", "-m0.avro", nil)
		manifest, err := iceberg.WriteManifest(location, &body, 2, *iceberg.UnpartitionedSpec, iceberg.NewSchema(0), id, entries)
		require.NoError(t.t, err)
		require.NoError(t.t, os.WriteFile(LocalPath(location), body.Bytes(), 0o600))
		manifests = append(manifests, manifest)
	}
	var list bytes.Buffer
	require.NoError(t.t, iceberg.WriteManifestList(2, &list, id, &parent, &sequence, 0, manifests))
	return []string{fmt.Sprintf(`{"action":"add-snapshot","snapshot":{"snapshot-id":%d,"parent-snapshot-id":%d,"sequence-number":%d,"timestamp-ms":%d,`+
		`"manifest-list":%q,"summary":{"operation":%q,"total-data-files":"%d"}}}`,
		id, parent, sequence, time.Now().UnixMilli(), store("metadata", ".avro", list.Bytes()), operation, len(entries)), setRef("main", "branch", id)}
}
