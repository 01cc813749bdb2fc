package s3

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/outputtest"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
)

// writeAs writes an insert through a new output, and returns what that logs.
func writeAs(t *testing.T, input *outputtest.Input, fields, position string) (log string, err error) {
	out, err := outputtest.Open(t, outputName, "bucket: lake, "+fields)
	require.NoError(t, err)
	_, err = out.Write(service.MessageBatch{input.Message(tableOf("t"), fmt.Sprintf(`{"op":"insert","position":%q,"key":{},"after":{}}`, position))})
	return out.Log(), err
}

func elsewhere() *outputtest.Input {
	input := outputtest.NewInput("second")
	input.Identity.Server = "elsewhere:1433"
	return input
}

func TestOwners(t *testing.T) {
	t.Parallel()
	store := objectstore.Start(t)
	in := func(prefix string) string { return fmt.Sprintf("endpoint: %q, prefix: %s", store.Endpoint, prefix) }
	first := outputtest.NewInput("first")
	// refusing stands in front of the store, and answers some requests itself.
	refusing := func(t *testing.T, status int, code string, refuses func(*http.Request) bool) string {
		address, err := url.Parse(store.Endpoint)
		require.NoError(t, err)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !refuses(r) {
				httputil.NewSingleHostReverseProxy(address).ServeHTTP(w, r)
				return
			}
			w.WriteHeader(status)
			fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
		}))
		t.Cleanup(server.Close)
		return fmt.Sprintf("endpoint: %q, prefix: %s", server.URL, code)
	}

	t.Run("the refusal names the other pipeline and the file that hands the table over", func(t *testing.T) {
		_, err := writeAs(t, first, in("a"), "00001")
		require.NoError(t, err)
		assert.JSONEq(t, `{"checkpoint":"first","checkpoint_key":"mssql_cdc","server":"db:1433","database":"shop","epoch":"0000"}`, string(store.Read("a/shop/dbo/t/_owner-jsonl")))
		_, err = writeAs(t, elsewhere(), in("a"), "00002")
		require.Error(t, err)
		assert.Regexp(t, `^dbo\.t: another pipeline .* on db:1433.* delete s3://lake/a/shop/dbo/t/_owner-jsonl`, err.Error())
		_, err = writeAs(t, elsewhere(), in("a")+", format: parquet", "00002")
		require.NoError(t, err, "another format has other readers")
	})

	t.Run("a new or a restored checkpoint does not write below the rows of the old", func(t *testing.T) {
		out, err := outputtest.Open(t, outputName, "bucket: lake, "+in("b"))
		require.NoError(t, err)
		// The last batch has been overtaken.
		for _, position := range []string{"00001", "00011", "00002"} {
			_, err = out.Write(service.MessageBatch{first.Message(tableOf("t"), fmt.Sprintf(`{"op":"insert","position":%q,"key":{},"after":{}}`, position))})
			require.NoError(t, err)
		}
		for _, input := range []*outputtest.Input{first, outputtest.NewInput("second")} {
			_, err = writeAs(t, input, in("b"), "00009")
			require.ErrorContains(t, err, "at higher positions")
		}
	})

	t.Run("a login that may only write goes on, and is warned", func(t *testing.T) {
		fields := refusing(t, http.StatusForbidden, "AccessDenied", func(r *http.Request) bool { return r.Method != http.MethodPut })
		_, err := writeAs(t, first, fields, "00001")
		require.NoError(t, err)
		log, err := writeAs(t, elsewhere(), fields, "00002")
		require.NoError(t, err)
		assert.Contains(t, log, "Grant s3:GetObject")
		assert.Contains(t, string(store.Read("AccessDenied/shop/dbo/t/_owner-jsonl")), `"first"`)
	})

	t.Run("a store needs no conditional writes", func(t *testing.T) {
		fields := refusing(t, http.StatusNotImplemented, "NotImplemented", func(r *http.Request) bool { return r.Header.Get("If-None-Match") != "" })
		_, err := writeAs(t, first, fields, "00001")
		require.NoError(t, err)
		_, err = writeAs(t, elsewhere(), fields, "00002")
		require.ErrorContains(t, err, "another pipeline")
	})

	t.Run("check finds what a write would refuse", func(t *testing.T) {
		check := func(fields string, tables ...change.Table) ([]outputtest.Refusal, error) {
			return outputtest.Check(t, outputName, fields, first.Identity, tables...)
		}
		_, err := check("bucket: lake, " + refusing(t, http.StatusNotFound, "NoSuchBucket", func(*http.Request) bool { return true }))
		require.ErrorContains(t, err, "create the bucket")
		_, err = check("bucket: lake, " + refusing(t, http.StatusForbidden, "AccessDenied", func(*http.Request) bool { return true }))
		require.ErrorContains(t, err, "grant s3:PutObject")
		flat := tableOf("t")
		flat.Stream.Format = change.FlatRow
		_, err = check("bucket: lake, "+in("c"), flat)
		require.ErrorContains(t, err, "needs format: envelope")

		refusals, err := check("bucket: lake, format: parquet, "+in("c"), tableOf("t"), tableOf("odd", change.Column{Name: "_LSN"}))
		require.NoError(t, err)
		require.Len(t, refusals, 1)
		assert.Equal(t, "odd", refusals[0].Table.Name)
		assert.NotContains(t, strings.Join(store.Keys(), " "), "_check")
	})
}

func TestUploadOverHTTPSHasAChecksum(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		sum := md5.Sum(body)
		assert.Equal(t, base64.StdEncoding.EncodeToString(sum[:]), r.Header.Get("Content-MD5"))
	}))
	defer server.Close()
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	t.Setenv("AWS_CA_BUNDLE", bundle)
	require.NoError(t, outputTo(t, server.URL, "").WriteBatch(t.Context(), service.MessageBatch{messageOf(tableOf("t"), snapshotEnd)}))
}
