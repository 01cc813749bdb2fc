package catalog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

// SignIn has at most one of a Token, a ClientID and an AWSService.
type SignIn struct {
	Token string

	ClientID, ClientSecret, Scope, TokenURI string

	// AWSService is the name that requests are signed for, such as glue.
	AWSService, AWSRegion string
	AWSCredentials        aws.CredentialsProvider
}

// token is one that OAuth has given.
type token struct {
	text string
	// renewAt is zero if the server has named no end. The token then serves until the catalog refuses it.
	renewAt time.Time
}

func (c *Client) signIn(request *http.Request, payload []byte) error {
	how := c.config.SignIn
	switch {
	case how.Token != "":
		request.Header.Set("Authorization", "Bearer "+how.Token)
	case how.ClientID != "":
		current, err := c.currentToken(request.Context())
		if err != nil {
			return err
		}
		request.Header.Set("Authorization", "Bearer "+current.text)
	case how.AWSService != "":
		credentials, err := how.AWSCredentials.Retrieve(request.Context())
		if err != nil {
			return sink.Fail(nil, "", fmt.Errorf("no AWS credentials to sign in to the catalog with: %w", c.config.Secrets.HideIn(err)))
		}
		sum := sha256.Sum256(payload)
		hash := hex.EncodeToString(sum[:])
		request.Header.Set("X-Amz-Content-Sha256", hash)
		return v4.NewSigner().SignHTTP(request.Context(), credentials, request, hash, how.AWSService, how.AWSRegion, time.Now())
	}
	return nil
}

func (c *Client) currentToken(ctx context.Context) (*token, error) {
	if held := c.token.Load(); held != nil && (held.renewAt.IsZero() || time.Now().Before(held.renewAt)) {
		return held, nil
	}
	how := c.config.SignIn
	flow := clientcredentials.Config{
		ClientID: how.ClientID, ClientSecret: how.ClientSecret, Scopes: []string{how.Scope},
		TokenURL: cmp.Or(how.TokenURI, c.config.URI+"/v1/oauth/tokens"), AuthStyle: oauth2.AuthStyleInParams,
	}
	given, err := flow.Token(context.WithValue(ctx, oauth2.HTTPClient, c.http))
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		status := refused.Response.StatusCode
		answer := fmt.Errorf("%s gives no token: %s", flow.TokenURL, c.config.Secrets.Hide(cmp.Or(refused.ErrorCode, refused.Response.Status)))
		if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests {
			return nil, sink.Fail(nil, "", answer)
		}
		return nil, sink.Refuse(nil, "", fmt.Errorf("%w; check client_id, client_secret, scope and token_uri under catalog", answer))
	}
	if err != nil {
		return nil, sink.Fail(nil, "", fmt.Errorf("cannot get a token from %s: %w", flow.TokenURL, c.config.Secrets.HideIn(sink.NetworkCause(err))))
	}
	fresh := &token{text: given.AccessToken}
	if !given.Expiry.IsZero() {
		fresh.renewAt = time.Now().Add(time.Until(given.Expiry) / 2)
	}
	c.token.Store(fresh)
	return fresh, nil
}
