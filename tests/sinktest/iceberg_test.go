package sinktest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/icebergtest"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
)

func TestIceberg(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"replica", "history"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			Run(t, Subject{
				Output: "cdc_iceberg", IsReplica: mode == "replica", DropsNotices: true, HasOwners: true, KeepsReceipts: true,
				Start: func(t *testing.T) Target { return startCatalog(t, mode) },
			})
		})
	}
}

// startCatalog keeps a replica in S3 and a history in a local folder, so that the suite meets both.
func startCatalog(t *testing.T, mode string) Target {
	location, storage := "file://"+t.TempDir(), ""
	var store *objectstore.Store
	if mode == "replica" {
		store, location = objectstore.Start(t), "s3://"+objectstore.Bucket
		storage = ", " + store.Fields()
	}
	catalog := icebergtest.NewCatalog(location)
	var broken atomic.Bool
	var refused atomic.Pointer[string]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		commits := r.Method == http.MethodPost
		switch table := refused.Load(); {
		case strings.Contains(r.Header.Get("Authorization"), Secret):
			icebergtest.Refuse(w, http.StatusUnauthorized, "unknown token: "+r.Header.Get("Authorization"))
		case commits && broken.Load():
			icebergtest.Refuse(w, http.StatusServiceUnavailable, "restarting")
		case commits && table != nil && strings.HasSuffix(r.URL.Path, *table):
			icebergtest.Refuse(w, http.StatusForbidden, "read only")
		default:
			catalog.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	client := icebergtest.Connect(t, server.URL, "")
	if store != nil {
		client.ReadFile = store.ReadURL
	}
	fields := func(catalog string) string {
		return fmt.Sprintf("catalog: {%s}, mode: %s, index_directory: %q%s", catalog, mode, t.TempDir(), storage)
	}
	uri := fmt.Sprintf("uri: %q", server.URL)
	return Target{
		Fields: fields(uri),
		Misconfigured: []string{
			fields(uri + ", token: " + Secret),
			fields(uri + ", client_id: me, client_secret: " + Secret),
			fields(uri + ", warehouse: missing"),
			fields(strings.Replace(uri, "://", "://me:"+Secret+"@", 1)),
			fields(uri) + `, location: "gs://lake"`,
		},
		Read: func(table change.Table) []Record { return readCatalog(t, client, table) },
		Break: func() func() {
			broken.Store(true)
			return func() { broken.Store(false) }
		},
		Refuse: func(table change.Table) func() {
			refused.Store(new("/dbo_" + table.Name))
			return func() { refused.Store(nil) }
		},
	}
}

func readCatalog(t *testing.T, client *icebergtest.Client, table change.Table) (records []Record) {
	for _, name := range client.Names(table.Database) {
		stored := client.Table(table.Database, name)
		if stored.Receipt().Get("source.table").Str != table.Name {
			continue
		}
		for _, row := range stored.Rows() {
			record := Record{Row: row}
			if op, isHistory := row["_cdc_op"]; isHistory {
				record.Op, record.Position = change.Op(valueOf(t, op).String()), valueOf(t, row["_cdc_position"]).String()
			}
			records = append(records, record)
		}
	}
	slices.SortStableFunc(records, func(a, b Record) int { return strings.Compare(a.Position, b.Position) })
	return records
}
