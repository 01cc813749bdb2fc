package kafka

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

// clusterWithLogin answers the SASL requests of a mechanism that kfake lacks. It counts the logins that it accepts.
func clusterWithLogin(t *testing.T, mechanism string, accepts func(message []byte) bool, welcome string) (cluster, *atomic.Int64) {
	c, accepted := startCluster(t, kfake.SeedTopics(1, topicOfT)), new(atomic.Int64)
	c.ControlKey(int16(kmsg.SASLHandshake), func(request kmsg.Request) (kmsg.Response, error, bool) {
		c.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
		if request.(*kmsg.SASLHandshakeRequest).Mechanism != mechanism {
			response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		}
		return response, nil, true
	})
	c.ControlKey(int16(kmsg.SASLAuthenticate), func(request kmsg.Request) (kmsg.Response, error, bool) {
		c.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		response.ErrorCode = kerr.SaslAuthenticationFailed.Code
		if accepts(request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes) {
			accepted.Add(1)
			response.ErrorCode, response.SASLAuthBytes = 0, []byte(welcome)
		}
		return response, nil, true
	})
	return c, accepted
}

func TestOAuthWithClientCredentials(t *testing.T) {
	t.Parallel()
	var issued atomic.Int64
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		id, secret, _ := r.BasicAuth()
		if id != "cdc" || secret != "right" || r.FormValue("grant_type") != "client_credentials" || r.FormValue("scope") != "kafka" {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprint(w, `{"error":"invalid_client","error_description":"hunter2 is wrong"}`)
			return
		}
		issued.Add(1)
		fmt.Fprint(w, `{"access_token":"abc","token_type":"Bearer","expires_in":3600}`)
	}))
	defer endpoint.Close()
	c, accepted := clusterWithLogin(t, mechanismOAuth, func(message []byte) bool {
		return string(message) == "n,,\x01auth=Bearer abc\x01logicalCluster=one\x01\x01"
	}, "")
	login := "sasl: {mechanism: oauthbearer, token_url: " + endpoint.URL + ", scopes: [kafka], extensions: {logicalCluster: one}, username: cdc, password: %s}"

	require.NoError(t, c.output(fmt.Sprintf(login, "right")).WriteBatch(t.Context(), rows("t", 1)))
	assert.Greater(t, accepted.Load(), int64(1))
	assert.EqualValues(t, 1, issued.Load(), "one token serves every connection")

	err := c.output(fmt.Sprintf(login, "hunter2")).Connect(t.Context())
	require.ErrorContains(t, err, "token_url answers with status 401 invalid_client")
	assert.NotContains(t, err.Error(), "hunter2")
	assert.True(t, sink.RefusalOf(err).Lasting)
}

func TestTokenWithoutAnExpiryIsNotKept(t *testing.T) {
	t.Parallel()
	var issued atomic.Int64
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":"t%d","token_type":"Bearer"}`, issued.Add(1))
	}))
	defer endpoint.Close()
	token := tokensFrom(clientcredentials.Config{TokenURL: endpoint.URL, ClientID: "cdc", ClientSecret: "right"})
	for _, want := range []string{"t1", "t2"} {
		got, err := token()
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestTokenInPlaceOfItsFileIsNotQuoted(t *testing.T) {
	_, err := tokenInFile("eyJhbGci.hunter2")
	require.ErrorIs(t, err, os.ErrNotExist)
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestOAuthReadsItsFileForEachLogin(t *testing.T) {
	t.Parallel()
	c, _ := clusterWithLogin(t, mechanismOAuth, func(message []byte) bool { return string(message) == "n,,\x01auth=Bearer fresh\x01\x01" }, "")
	file := filepath.Join(t.TempDir(), "token")
	out := c.output(fmt.Sprintf("sasl: {mechanism: OAUTHBEARER, token_file: %q}", file))
	require.ErrorContains(t, out.Connect(t.Context()), "check sasl.token_file")

	require.NoError(t, os.WriteFile(file, []byte("expired\n"), 0o600))
	require.ErrorContains(t, out.Connect(t.Context()), "check the mechanism and the login in sasl")

	require.NoError(t, os.WriteFile(file, []byte("fresh\n"), 0o600))
	require.NoError(t, out.WriteBatch(t.Context(), rows("t", 1)))
}

// hasSignature has the AWS SDK sign the request that an IAM login stands for, and compares.
func hasSignature(ctx context.Context, message []byte, credentials aws.Credentials) bool {
	var fields map[string]string
	if json.Unmarshal(message, &fields) != nil {
		return false
	}
	at, err := time.Parse("20060102T150405Z", fields["x-amz-date"])
	if err != nil {
		return false
	}
	query := url.Values{"Action": {"kafka-cluster:Connect"}, "X-Amz-Expires": {fields["x-amz-expires"]}}
	request := &http.Request{Method: http.MethodGet, Header: http.Header{}, URL: &url.URL{Scheme: "kafka", Host: fields["host"], Path: "/", RawQuery: query.Encode()}}
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, credentials, request, fmt.Sprintf("%x", sha256.Sum256(nil)), "kafka-cluster", "eu-south-1", at)
	return err == nil && fields["x-amz-signature"] != "" && strings.Contains(signed, "X-Amz-Signature="+fields["x-amz-signature"])
}

func TestAWSIAM(t *testing.T) {
	file := filepath.Join(t.TempDir(), "credentials")
	require.NoError(t, os.WriteFile(file, []byte("[right]\naws_access_key_id=AK\naws_secret_access_key=secret\naws_session_token=session\n"+
		"[wrong]\naws_access_key_id=AK\naws_secret_access_key=hunter2\n"), 0o600))
	for name, value := range map[string]string{
		"AWS_SHARED_CREDENTIALS_FILE": file, "AWS_CONFIG_FILE": os.DevNull, "AWS_REGION": "eu-south-1", "AWS_EC2_METADATA_DISABLED": "true",
	} {
		t.Setenv(name, value)
	}
	c, accepted := clusterWithLogin(t, mechanismIAM, func(message []byte) bool {
		return hasSignature(t.Context(), message, aws.Credentials{AccessKeyID: "AK", SecretAccessKey: "secret", SessionToken: "session"})
	}, `{"version":"2020_10_22","request-id":"1"}`)

	require.NoError(t, c.output("sasl: {mechanism: AWS_MSK_IAM, aws_profile: right}").WriteBatch(t.Context(), rows("t", 1)))
	assert.Positive(t, accepted.Load())

	err := c.output("sasl: {mechanism: AWS_MSK_IAM, aws_profile: wrong}").Connect(t.Context())
	require.ErrorContains(t, err, "check the mechanism and the login in sasl")
	assert.NotContains(t, err.Error(), "hunter2")

	_, err = open(t, "brokers: ['127.0.0.1:1']\nsasl: {mechanism: AWS_MSK_IAM, aws_profile: missing}")
	require.ErrorContains(t, err, "sasl: reading the AWS config")
}

func TestBadLoginNamesTheField(t *testing.T) {
	for login, want := range map[string]string{
		"{mechanism: OAUTHBEARER}":                                                                         "needs either token_url",
		"{mechanism: OAUTHBEARER, token_file: f, password: hunter2}":                                       "needs either token_url",
		"{mechanism: OAUTHBEARER, token_url: 'http://login.invalid/t', username: u, password: hunter2}":    "sasl.token_url: it gets the client's secret",
		"{mechanism: OAUTHBEARER, token_url: 'https://u:hunter2@login.invalid', username: u, password: p}": "with no login in it",
		"{mechanism: PLAIN, username: u, password: hunter2, token_file: f}":                                "sasl.token_file: it needs the mechanism OAUTHBEARER",
		"{mechanism: AWS_MSK_IAM, username: u, password: hunter2}":                                         "takes no username or password",
	} {
		_, err := open(t, "brokers: ['127.0.0.1:1']\nsasl: "+login)
		require.ErrorContains(t, err, want, login)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
