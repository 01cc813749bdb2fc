package s3

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
)

// TestMain keeps the machine's own AWS settings and identity out of the tests.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_ACCESS_KEY_ID": objectstore.AccessKey, "AWS_SECRET_ACCESS_KEY": objectstore.SecretKey, "AWS_SESSION_TOKEN": "",
		"AWS_PROFILE": "", "AWS_REGION": "", "AWS_DEFAULT_REGION": "", "AWS_ENDPOINT_URL": "", "AWS_ENDPOINT_URL_S3": "",
	} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

func tableOf(name string, columns ...change.Column) change.Table {
	return change.Table{Database: "shop", Schema: "dbo", Name: name, Columns: columns, Key: []string{"id"}, Stream: change.Stream{Format: change.Envelope}}
}

func messageOf(table change.Table, body string) *service.Message {
	info, _ := json.Marshal(table)
	message := service.NewMessage([]byte(body))
	message.MetaSet(change.MetaTableInfo, string(info))
	return message
}

func insert(day int, row string) string {
	return fmt.Sprintf(`{"op":"insert","position":"01","commit_time":"2027-01-%02dT23:59:59.997Z","key":{},"after":%s}`, day, row)
}

const snapshotEnd = `{"op":"snapshot_end","position":"02","began":"01"}`

func open(t *testing.T, config string) (*output, error) {
	conf, err := spec().ParseYAML(config, nil)
	require.NoError(t, err)
	return newOutput(conf, service.MockResources().Logger())
}

func outputTo(t *testing.T, endpoint, fields string) *output {
	out, err := open(t, fmt.Sprintf("bucket: %s\nendpoint: %s\n%s", objectstore.Bucket, endpoint, fields))
	require.NoError(t, err)
	return out
}

// TestStore shares one store, which is slow to start under the tag interop. Each part has its own prefix.
func TestStore(t *testing.T) {
	t.Parallel()
	store := objectstore.Start(t)
	keysUnder := func(prefix string) (keys []string) {
		for _, key := range store.Keys() {
			if strings.HasPrefix(key, prefix+"/") {
				keys = append(keys, key)
			}
		}
		return keys
	}
	write := func(t *testing.T, fields string, batch ...*service.Message) {
		require.NoError(t, outputTo(t, store.Endpoint, fields).WriteBatch(t.Context(), batch))
	}

	t.Run("an object for each table, description and date", func(t *testing.T) {
		a, altered := tableOf("a"), tableOf("a", change.Column{Name: "n"})
		write(t, "prefix: /p/q/", messageOf(a, insert(1, "{}")), messageOf(tableOf("b"), insert(1, "{}")), messageOf(a, insert(1, "{}")),
			messageOf(a, insert(2, "{}")), messageOf(altered, insert(2, `{"n":1}`)), messageOf(a, snapshotEnd))
		var folders []string
		for _, key := range keysUnder("p/q") {
			folders = append(folders, strings.TrimPrefix(path.Dir(key), "p/q/shop/dbo/"))
		}
		assert.Equal(t, []string{
			"a/cdc_date=1970-01-01", "a/cdc_date=2027-01-01", "a/cdc_date=2027-01-02", "a/cdc_date=2027-01-02", "b/cdc_date=2027-01-01",
		}, folders)
	})

	t.Run("a retry overwrites itself and no other rows", func(t *testing.T) {
		for _, format := range []string{"jsonl", "parquet"} {
			for _, row := range []string{`{"a":1,"b":2}`, `{"a":1,"b":2}`, `{"a":1,"b":3}`} {
				write(t, "prefix: "+format+"\nformat: "+format, messageOf(tableOf("t"), insert(1, row)))
			}
			assert.Len(t, keysUnder(format), 2)
		}
	})

	t.Run("odd names have folders of their own", func(t *testing.T) {
		var batch service.MessageBatch
		for _, name := range []string{"a b", "a%20b", "a_b", "a/b", "a$b", "a]b", `a"'b`, "aèb", "a=b", "a+b", ".", ".."} {
			batch = append(batch, messageOf(tableOf(name), insert(1, "{}")))
		}
		write(t, "prefix: odd\ncompression: none", batch...)
		keys := keysUnder("odd")
		assert.Len(t, keys, len(batch))
		for _, key := range keys {
			assert.Regexp(t, `^odd/shop/dbo/[\w%è]+/cdc_date=2027-01-01/01-[0-9a-f]{32}\.jsonl$`, key)
			assert.Equal(t, insert(1, "{}")+"\n", string(store.Read(key)))
		}
	})

	t.Run("each message is one line, in every compression", func(t *testing.T) {
		for compression, unpack := range map[string]func(io.Reader) (io.Reader, error){
			"gzip": func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
			"zstd": func(r io.Reader) (io.Reader, error) { return zstd.NewReader(r, zstd.WithDecoderConcurrency(1)) },
		} {
			write(t, "prefix: "+compression+"\ncompression: "+compression,
				messageOf(tableOf("t"), insert(1, "{\n  \"a\": \"<b> c\"\n}")), messageOf(tableOf("t"), insert(1, "{}")))
			reader, err := unpack(bytes.NewReader(store.Read(keysUnder(compression)[0])))
			require.NoError(t, err)
			text, err := io.ReadAll(reader)
			require.NoError(t, err)
			assert.Equal(t, insert(1, `{"a":"<b> c"}`)+"\n"+insert(1, "{}")+"\n", string(text))
		}
	})

	t.Run("nothing is stored from an unusable message on", func(t *testing.T) {
		table, rowFormat := tableOf("t"), tableOf("t")
		rowFormat.Stream.Format = change.FlatRow
		failed := messageOf(table, insert(1, `{"a":"secret"}`))
		failed.SetError(errors.New("no mask"))
		for want, bad := range map[string]*service.Message{
			"a processor failed":     failed,
			"needs format: envelope": messageOf(rowFormat, `{"a":"secret"}`),
			"no longer an RFC 3339":  messageOf(table, `{"op":"insert","position":"01","commit_time":"secret","key":{},"after":{}}`),
			`cannot be named "_OP"`:  messageOf(table, insert(1, `{"a":"secret","b":"secret","_OP":1}`)),
		} {
			batch := service.MessageBatch{messageOf(table, insert(1, `{"a":1}`)), bad, messageOf(table, insert(1, `{"a":3}`))}
			err := outputTo(t, store.Endpoint, "prefix: bad\nformat: parquet").WriteBatch(t.Context(), batch)
			var rejection *service.BatchError
			require.ErrorAs(t, err, &rejection)
			assert.Equal(t, 2, rejection.IndexedErrors())
			assert.Regexp(t, "^dbo.t: .*"+want, err.Error())
			assert.NotContains(t, err.Error(), "secret")
		}
		keys := keysUnder("bad")
		require.Len(t, keys, 1)
		assert.Equal(t, []string{"INT(64,true)", "1"}, readColumns(t, store.Read(keys[0]))["a"])
	})
}

func TestFailedUploadRejectsTheWholeBatchAndHoldsBackTheEndOfASnapshot(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var asked []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		assert.Contains(t, r.Header.Get("Authorization"), "Credential=own-id/")
		asked = append(asked, path.Dir(r.URL.Path))
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprint(w, "<Error><Code>AccessDenied</Code></Error>")
	}))
	batch := service.MessageBatch{messageOf(tableOf("t"), insert(1, "{}")), messageOf(tableOf("t"), snapshotEnd)}
	err := outputTo(t, server.URL, "credentials: {id: own-id, secret: hunter2}").WriteBatch(t.Context(), batch)
	server.Close()

	require.Error(t, err)
	assert.Regexp(t, `^dbo\.t: uploading to s3://lake/shop/dbo/t: .*grant s3:PutObject`, err.Error())
	assert.NotErrorAs(t, err, new(*service.BatchError))
	assert.Equal(t, []string{"/lake/shop/dbo/t/cdc_date=2027-01-01"}, asked)
}

func TestSilentStoreTimesOut(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	defer server.Close()
	defer close(release)
	err := outputTo(t, server.URL, "timeout: 50ms").WriteBatch(t.Context(), service.MessageBatch{messageOf(tableOf("t"), snapshotEnd)})
	assert.ErrorContains(t, err, "raise timeout")
}

func TestBadConfigNamesTheField(t *testing.T) {
	const base = "bucket: lake\nendpoint: http://127.0.0.1:1\n"
	for config, want := range map[string]string{
		"bucket: s3://lake":                   "without s3://",
		"bucket: lake":                        "set region or AWS_REGION",
		"bucket: lake\nendpoint: 127.0.0.1:1": "endpoint: give a URL",
		"bucket: lake\nendpoint: http://u:hunter2@127.0.0.1:1": "endpoint: give a URL",
		base + "prefix: a/../b":                                `prefix: "a/../b" has`,
		base + "prefix: ${! @table }":                          "prefix is not interpolated",
		base + "compression: snappy":                           "JSON lines take none, gzip or zstd",
		base + "credentials: {secret: hunter2}":                "needs both id and secret",
		base + "timeout: 0s":                                   `timeout: "0s" is not a duration`,
	} {
		_, err := open(t, config)
		require.ErrorContains(t, err, want, config)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
