package sinktest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/parquet-go/parquet-go"
	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/s3"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
)

// TestMain keeps the machine's own AWS settings out of the tests, and the SDK's pauses between attempts.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_PROFILE": "", "AWS_MAX_ATTEMPTS": "1",
	} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

func TestS3(t *testing.T) {
	for _, format := range []string{"jsonl", "parquet"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			Run(t, Subject{Output: "cdc_s3", HasOwners: true, Start: func(t *testing.T) Target { return startStore(t, format) }})
		})
	}
}

func startStore(t *testing.T, format string) Target {
	store := objectstore.Start(t)
	address, err := url.Parse(store.Endpoint)
	require.NoError(t, err)
	var broken fault
	proxy := httputil.NewSingleHostReverseProxy(address)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := broken.statusFor(r.URL.Path)
		code := map[int]string{http.StatusForbidden: "AccessDenied", http.StatusServiceUnavailable: "SlowDown"}[status]
		token := r.Header.Get("X-Amz-Security-Token")
		if token != "" {
			status, code = http.StatusBadRequest, "InvalidToken"
		}
		if status == 0 {
			proxy.ServeHTTP(w, r)
			return
		}
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, token)
	}))
	t.Cleanup(server.Close)
	fields := func(bucket, endpoint, token string) string {
		return fmt.Sprintf("bucket: %s, endpoint: %q, format: %s, compression: none, credentials: {id: %s, secret: %s, token: %q}",
			bucket, endpoint, format, objectstore.AccessKey, objectstore.SecretKey, token)
	}
	return Target{
		Fields: fields(objectstore.Bucket, server.URL, ""),
		Misconfigured: []string{
			fields("missing", server.URL, ""),
			fields(objectstore.Bucket, server.URL, Secret),
			fields(objectstore.Bucket, strings.Replace(server.URL, "//", "//user:"+Secret+"@", 1), ""),
		},
		Read:   func(table change.Table) []Record { return readStore(t, store, format, table) },
		Break:  func() func() { return broken.set("", http.StatusServiceUnavailable) },
		Refuse: func(table change.Table) func() { return broken.set("/"+table.Name+"/", http.StatusForbidden) },
	}
}

// readStore sorts by position, as the documented queries do.
func readStore(t *testing.T, store *objectstore.Store, format string, table change.Table) (records []Record) {
	for _, key := range store.DataKeys() {
		name, err := url.PathUnescape(strings.Split(key, "/")[2])
		require.NoError(t, err)
		switch {
		case name != table.Name:
		case format == "parquet":
			records = append(records, readParquet(t, table, store.Read(key))...)
		default:
			records = append(records, RecordsOf(t, table, slices.Collect(bytes.Lines(store.Read(key))))...)
		}
	}
	slices.SortStableFunc(records, func(a, b Record) int { return strings.Compare(a.Position, b.Position) })
	return records
}

func readParquet(t *testing.T, table change.Table, object []byte) (records []Record) {
	reader := parquet.NewReader(bytes.NewReader(object))
	rows := make([]parquet.Row, reader.NumRows())
	if _, err := reader.ReadRows(rows); err != nil {
		require.ErrorIs(t, err, io.EOF)
	}
	declared := map[string]change.Type{}
	for _, column := range table.Columns {
		declared[column.Name] = column.Type
	}
	for _, row := range rows {
		values := map[string]json.RawMessage{}
		for i, field := range reader.Schema().Fields() {
			text, err := json.Marshal(fromParquet(declared[field.Name()], row[i]))
			require.NoError(t, err)
			values[field.Name()] = text
		}
		records = append(records, Record{change.Op(valueOf(t, values["_op"]).String()), valueOf(t, values["_position"]).String(), values})
	}
	return records
}

// fromParquet returns what an envelope would have, given the types that docs/s3.md lists.
func fromParquet(sql change.Type, v parquet.Value) any {
	if v.IsNull() {
		return nil
	}
	switch sql.Kind() {
	case change.KindBool:
		return v.Boolean()
	case change.KindInt16, change.KindInt32:
		return v.Int32()
	case change.KindInt64:
		return v.Int64()
	case change.KindFloat32:
		return v.Float()
	case change.KindFloat64:
		return v.Double()
	case change.KindDecimal:
		scale := int32(sql.FractionDigits())
		return decimal.NewFromBigInt(unscaledOf(v), -scale).StringFixed(scale)
	case change.KindDate:
		return time.Unix(0, 0).UTC().AddDate(0, 0, int(v.Int32())).Format(time.DateOnly)
	case change.KindTime:
		if sql.Scale == 7 {
			return time.Unix(0, v.Int64()).UTC().Format("15:04:05.0000000")
		}
		return time.UnixMicro(v.Int64()).UTC().Format("15:04:05.000000")
	case change.KindDateTime:
		return time.UnixMicro(v.Int64()).UTC().Format("2006-01-02T15:04:05.000000")
	case change.KindDateTimeOffset:
		return time.UnixMicro(v.Int64()).UTC()
	case change.KindBinary:
		return append([]byte{}, v.ByteArray()...)
	case change.KindGUID:
		return uuid.UUID(v.ByteArray())
	}
	return v.String()
}

func unscaledOf(v parquet.Value) *big.Int {
	switch v.Kind() {
	case parquet.Int32:
		return big.NewInt(int64(v.Int32()))
	case parquet.Int64:
		return big.NewInt(v.Int64())
	}
	n := new(big.Int).SetBytes(v.ByteArray())
	if n.Bit(127) == 1 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), 128))
	}
	return n
}
