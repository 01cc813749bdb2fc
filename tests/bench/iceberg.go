package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/require"

	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/outputtest"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/icebergtest"
)

// scope lets a case use the tests' helpers, whose failures become panics.
type scope struct {
	testing.TB
	cleanups []func()
}

func (*scope) Helper()                                {}
func (*scope) Name() string                           { return "bench" }
func (*scope) Context() context.Context               { return context.Background() }
func (*scope) Errorf(format string, arguments ...any) { panic(fmt.Sprintf(format, arguments...)) }
func (s *scope) Cleanup(cleanup func())               { s.cleanups = append(s.cleanups, cleanup) }

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		panic(err)
	}
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (s *scope) end() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

// lake is a catalog whose tables are in an S3 store like that of intoS3, or in a local folder.
type lake struct {
	fields, indexes string
	table           icebergtest.Table
}

func newLake(t *scope, inS3 bool) lake {
	location, storage := "file://"+t.TempDir(), ""
	var endpoint string
	if inS3 {
		objects := s3mem.New()
		store := httptest.NewServer(gofakes3.New(objects).Server())
		t.Cleanup(store.Close)
		if err := objects.CreateBucket("lake"); err != nil {
			panic(err)
		}
		endpoint = store.URL
		location, storage = "s3://lake", fmt.Sprintf(", endpoint: %q, credentials: {id: bench, secret: bench}", store.URL)
	}
	catalog := httptest.NewServer(icebergtest.NewCatalog(location))
	t.Cleanup(catalog.Close)
	client := icebergtest.Connect(t, catalog.URL, "")
	if inS3 {
		client.ReadFile = func(location string) []byte { return download(t, strings.Replace(location, "s3:/", endpoint, 1)) }
	}
	l := lake{indexes: t.TempDir(), table: client.Table("shop", "dbo_t0")}
	l.fields = fmt.Sprintf("catalog: {uri: %q}, index_directory: %q%s", catalog.URL, l.indexes, storage)
	return l
}

func download(t *scope, url string) []byte {
	response, err := http.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return body
}

func (l lake) drop() error {
	if l.table.Metadata().Exists() {
		l.table.Drop()
	}
	return nil
}

// reader fails unless the table then has as many rows as the source.
func (l lake) reader(r reader) reader {
	r = r.into("{cdc_iceberg: {" + l.fields + "}}")
	r.arrived = func() (int, error) {
		var rows int64
		if err := r.shop.admin.QueryRow("SELECT COUNT_BIG(*) FROM dbo.t0").Scan(&rows); err != nil {
			return 0, err
		}
		if held := l.table.LiveRows(); held != rows {
			return 0, fmt.Errorf("the table has %d rows, and the source %d", held, rows)
		}
		return r.want, nil
	}
	return r
}

// continued has each run go on from the checkpoint of the last.
func continued(t *scope, r reader) reader {
	state := t.TempDir()
	r.cache = func(string) string { return fileCache(state) }
	return r
}

// iceberg times a snapshot, and then rounds of changes all over the table, beside cdc_s3's Parquet.
func (b bench) iceberg() error {
	t := new(scope)
	defer t.end()
	rows := b.rows(600_000)
	s, err := shopWith(backlog{narrow, rows, 1000})
	if err != nil {
		return err
	}
	defer s.close()
	l := newLake(t, true)
	parquet, stop := intoS3(b.connect("snapshot, cdc_s3 Parquet", s, fromSnapshot).wanting(rows+1), "parquet")
	defer stop()
	tables := l.reader(b.connect("snapshot, cdc_iceberg", s, fromSnapshot).wanting(rows + 1))
	tables.prepare = l.drop
	if err := b.race(parquet, tables); err != nil {
		return err
	}

	parquet, tables = continued(t, parquet), continued(t, tables)
	for _, r := range []reader{parquet, tables} {
		if _, err := r.run(); err != nil {
			return err
		}
	}
	// A round has 80% updates, 10% deletes and 10% inserts. Each statement's rows are spread over the whole table.
	const stride = 200
	each, round := rows/stride, 0
	parquet.name, parquet.want, tables.name, tables.prepare = "mixed, cdc_s3 Parquet", 100*each, "mixed, cdc_iceberg", nil
	tables.changes = parquet.want
	parquet.prepare = func() error {
		round++
		for i := range 10 {
			// The deletes take the high remainders, which no update asks for.
			first := (round*80 + i*8) % 160
			script := fmt.Sprintf("UPDATE dbo.t0 SET amount = amount + 1, name = N'Round %d' WHERE id < %d AND id %% %d BETWEEN %d AND %d; DELETE dbo.t0 WHERE id < %[2]d AND id %% %[3]d = %[6]d",
				round, rows, stride, first, first+7, 160+(round*10+i)%40)
			if err := errors.Join(s.commit(script, 0), s.insert(0, rows+(round*10+i)*each, backlog{narrow, each, 10})); err != nil {
				return err
			}
		}
		return nil
	}
	// There are deletes for four rounds.
	b.runs = min(b.runs, 4)
	return b.race(parquet, tables)
}

// icebergCommits compares what a commit and a read of the whole table cost after 10 small commits, and after 1,000. Each figure takes in upkeep.
func (b bench) icebergCommits() error {
	t := new(scope)
	defer t.end()
	l := newLake(t, true)
	output, err := outputtest.Open(t, "cdc_iceberg", l.fields)
	if err != nil {
		return err
	}
	const rows, window = 10_000, 16
	input, position := outputtest.NewInput("bench"), 0
	source := change.Table{Database: "shop", Schema: "dbo", Name: "t0", Key: []string{"id"}, Stream: change.Stream{Format: change.Envelope, FromSnapshot: true},
		Columns: []change.Column{{Name: "id", Type: change.Type{Base: "int"}}, {Name: "name", Type: change.Type{Base: "nvarchar", Length: 50}}}}
	commit := func(changes int) error {
		batch := make(service.MessageBatch, changes)
		for i := range batch {
			position++
			batch[i] = input.Message(source, fmt.Sprintf(`{"op":"upsert","position":%q,"key":{"id":%d},"after":{"id":%[2]d,"name":"Customer number %d"}}`,
				outputtest.Position(position), position*7919%rows, position))
		}
		_, err := output.Write(batch)
		return err
	}
	if err := commit(rows); err != nil {
		return err
	}
	var first [2]time.Duration
	done := 0
	for _, after := range []int{10, 1000} {
		var took [2]time.Duration
		for ; done < after+window; done++ {
			began := time.Now()
			if err := commit(5); err != nil {
				return err
			}
			if done < after {
				continue
			}
			committed := time.Now()
			if count := l.table.Count(); count != rows {
				return fmt.Errorf("the table has %d rows, not %d", count, rows)
			}
			took[0], took[1] = took[0]+committed.Sub(began), took[1]+time.Since(committed)
		}
		first = cmp.Or(first, took)
		fmt.Printf("  after %4d: a commit %6.2f ms %5.2fx, a read %6.2f ms %5.2fx; %d files, %d kB of metadata\n", after,
			took[0].Seconds()*1000/window, float64(took[0])/float64(first[0]), took[1].Seconds()*1000/window, float64(took[1])/float64(first[1]),
			len(l.table.Files(0)), len(l.table.Metadata().Raw)>>10)
	}
	return nil
}

// hashedKeys has a key that the index scatters, which is its worst case.
var hashedKeys = shape{"hashed keys", "id float PRIMARY KEY, v int", func(i int) []any { return []any{float64(i), i % 1000} }}

// icebergKeys shows the memory of a large snapshot, and of updates all over it that must first build the index again. Both take in compactions.
func (b bench) icebergKeys() error {
	t := new(scope)
	defer t.end()
	rows := b.rows(10_000_000)
	s, err := shopWith(backlog{hashedKeys, 0, 1})
	if err != nil {
		return err
	}
	defer s.close()
	// The rows are not captured, which would double the stand-in's work.
	const table = "@source_schema = N'dbo', @source_name = N't0'"
	err = errors.Join(s.commit("EXEC sys.sp_cdc_disable_table "+table+", @capture_instance = N'all'", 0), s.insert(0, 0, backlog{hashedKeys, rows, 100_000}),
		s.commit("EXEC sys.sp_cdc_enable_table "+table+", @role_name = NULL", 0))
	if err != nil {
		return err
	}
	l := newLake(t, false)
	snapshot := continued(t, l.reader(b.connect("snapshot", s, fromSnapshot).wanting(rows+1)))
	updates := snapshot
	updates.name, updates.changes = "updates, with the index lost", rows/100
	updates.prepare = func() error {
		return errors.Join(s.commit("UPDATE dbo.t0 SET v = v + 1 WHERE v % 100 = 0", 0), os.RemoveAll(l.indexes))
	}
	return b.race(snapshot, updates)
}
