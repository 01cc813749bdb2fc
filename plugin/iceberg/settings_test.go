package iceberg

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/icebergtest"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
)

func settingsOf(t *testing.T, fields string) (*settings, error) {
	parsed, err := spec().ParseYAML("{"+fields+"}", nil)
	require.NoError(t, err)
	return parseSettings(parsed)
}

func TestBadSettingsNameTheirField(t *testing.T) {
	const catalog = `catalog: {uri: "http://127.0.0.1:1"`
	for fields, want := range map[string]string{
		`catalog: {uri: "127.0.0.1:1"}`:                         "catalog.uri: give a URL",
		catalog + ", token: a, client_id: b, client_secret: c}": "only one of",
		catalog + ", client_id: b}":                             "both client_id and client_secret",
		catalog + `, headers: {"a b": c}}`:                      "catalog.headers",
		catalog + `}, location: lake/cdc`:                       "location: ",
		catalog + `}, namespace: "${! @database_schema }"`:      "namespace may use only @database",
		catalog + `}, table: "${! @table }_${! @operation }"`:   "table may use only",
		catalog + `}, table: "${! this.table }"`:                "table may use only",
	} {
		_, err := settingsOf(t, fields)
		require.ErrorContains(t, err, want, fields)
	}
}

func TestNames(t *testing.T) {
	for name, want := range map[string]string{
		"dbo_Orders": "^dbo_orders$", "dbo_Order Details": "^dbo_order_details_[0-9a-f]{8}$", "..": "^[0-9a-f]{8}$", strings.Repeat("a", 200): "^a{100}_[0-9a-f]{8}$",
	} {
		assert.Regexp(t, want, plainName(name))
	}
	r := newRig(t, `, namespace: "raw.${! @database }", table: "${! @table } +%"`)
	r.write(r.snapshot(`"id":1,"v":"a"`)...)
	assert.Len(t, r.catalog.Table("raw.shop", "t +%").Rows(), 1)
	assert.Positive(t, r.held())
	r.source.Name = "../t"
	r.refused("a name cannot", r.snapshot()...)
}

// guarded serves a catalog to the output through a guard, and to the test without.
func guarded(t *testing.T, location string, guard func(http.ResponseWriter, *http.Request) (passes bool)) *icebergtest.Client {
	catalog := icebergtest.NewCatalog(location)
	open := httptest.NewServer(catalog)
	t.Cleanup(open.Close)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if guard(w, r) {
			catalog.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	client := icebergtest.Connect(t, open.URL, "")
	client.URI = front.URL
	return client
}

func TestOAuthGetsANewTokenWhenTheOldIsRefused(t *testing.T) {
	t.Parallel()
	var valid atomic.Int64
	catalog := guarded(t, "file://"+t.TempDir(), func(w http.ResponseWriter, r *http.Request) bool {
		token := fmt.Sprint("token-", valid.Load())
		switch {
		case r.URL.Path == "/v1/oauth/tokens" && r.FormValue("client_secret") == "s3cret" && r.FormValue("scope") == "catalog":
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"access_token":%q,"token_type":"bearer","expires_in":3600}`, token)
		case r.Header.Get("Authorization") != "Bearer "+token || r.Header.Get("Realm") != "eu":
			icebergtest.Refuse(w, http.StatusUnauthorized, r.Header.Get("Authorization"))
		default:
			return true
		}
		return false
	})
	r := rigOn(t, catalog, ", client_id: me, client_secret: s3cret, headers: {Realm: eu}", "")
	r.write(r.change(change.Insert, `"id":1,"v":"a"`))
	valid.Add(1)
	again, err := r.output.Write(service.MessageBatch{r.change(change.Insert, `"id":2,"v":"a"`)})
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "token-0")
	r.write(again...)
	assert.Len(t, r.rows("id"), 2)
}

var signedHeaders = regexp.MustCompile(`SignedHeaders=([^,]+)`)

// isSignedForGlue signs what has arrived once more, so a header or a byte that changed after the signing shows.
func isSignedForGlue(r *http.Request) bool {
	body, err := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	at, badTime := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	names := signedHeaders.FindStringSubmatch(r.Header.Get("Authorization"))
	if err != nil || badTime != nil || names == nil {
		return false
	}
	again := r.Clone(r.Context())
	again.Header = http.Header{}
	for name := range strings.SplitSeq(names[1], ";") {
		if name != "host" && name != "content-length" {
			again.Header.Set(name, r.Header.Get(name))
		}
	}
	sum := sha256.Sum256(body)
	credentials := aws.Credentials{AccessKeyID: objectstore.AccessKey, SecretAccessKey: objectstore.SecretKey}
	err = v4.NewSigner().SignHTTP(r.Context(), credentials, again, hex.EncodeToString(sum[:]), "glue", objectstore.Region, at)
	return err == nil && again.Header.Get("Authorization") == r.Header.Get("Authorization")
}

// The mock is Glue's REST endpoint as AWS describes it: below /iceberg, for signed requests, and with no place of its own for tables.
func TestGlue(t *testing.T) {
	t.Parallel()
	store := objectstore.Start(t)
	catalog := guarded(t, "", func(w http.ResponseWriter, r *http.Request) bool {
		signed := isSignedForGlue(r)
		path, isOwn := strings.CutPrefix(r.URL.Path, "/iceberg")
		if r.URL.Path = path; !signed || !isOwn {
			http.Error(w, `{"message":"The request signature we calculated does not match"}`, http.StatusForbidden)
		}
		return signed && isOwn
	})
	catalog.URI, catalog.ReadFile = catalog.URI+"/iceberg/", store.ReadURL
	signIn := ", aws_service: glue, warehouse: " + icebergtest.Warehouse

	r := rigOn(t, catalog, signIn, ", "+strings.Replace(store.Fields(), objectstore.SecretKey, "wrong", 1))
	r.refused("signature .* check the sign-in", r.snapshot()...)
	r = rigOn(t, catalog, signIn, ", "+store.Fields())
	r.refused("Location information", r.snapshot()...)
	r = rigOn(t, catalog, signIn, `, location: "s3://lake/cdc/", time_travel: 1s, `+store.Fields())
	r.fill()
	r.churn(10)
	assert.Len(t, r.rows("id"), 100)
	assert.Equal(t, "s3://lake/cdc/shop/dbo_t", r.stored.Metadata().Get("location").Str)
	r.await("unused objects to go", func() bool { return len(store.Keys()) <= len(r.stored.Files(0))+3 })
	assert.Len(t, r.rows("id"), 100)
}

func TestAnAddressOfAWSNeedsNoSignInSettings(t *testing.T) {
	s, err := settingsOf(t, `catalog: {uri: "https://glue.eu-west-1.amazonaws.com/iceberg", warehouse: 012345678901}, credentials: {id: a, secret: b}`)
	require.NoError(t, err)
	assert.Equal(t, []string{"glue", "eu-west-1", "012345678901"}, []string{s.catalog.SignIn.AWSService, s.catalog.SignIn.AWSRegion, s.catalog.Warehouse})
}

func TestAProxysNotFoundIsNoLostTable(t *testing.T) {
	t.Parallel()
	var restarting atomic.Bool
	r := rigOn(t, guarded(t, "file://"+t.TempDir(), func(w http.ResponseWriter, r *http.Request) bool {
		if restarting.Load() {
			http.NotFound(w, r)
			return false
		}
		return true
	}), "", "")
	r.fill()
	restarting.Store(true)
	name, _, _ := r.input.Receipts()
	destination, _ := r.output.Destination(name)
	_, err := destination.Receipts(t.Context(), r.input.Identity)
	require.ErrorContains(t, err, "404")
}
