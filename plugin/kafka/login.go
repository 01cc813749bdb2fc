package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

const (
	fieldSASL       = "sasl"
	fieldMechanism  = "mechanism"
	fieldUsername   = "username"
	fieldPassword   = "password"
	fieldTokenURL   = "token_url"
	fieldScopes     = "scopes"
	fieldTokenFile  = "token_file"
	fieldExtensions = "extensions"
	fieldAWSProfile = "aws_profile"
)

const (
	mechanismOAuth = "OAUTHBEARER"
	mechanismIAM   = "AWS_MSK_IAM"
	// tokenTime bounds the wait for a token endpoint.
	tokenTime = 10 * time.Second
)

var (
	mechanisms          = []string{"none", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", mechanismOAuth, mechanismIAM}
	clearTextMechanisms = []string{"PLAIN", mechanismOAuth}
)

func loginField() *service.ConfigField {
	return service.NewObjectField(fieldSASL,
		service.NewStringEnumField(fieldMechanism, mechanisms...).Default("none").Description("How to log in."),
		service.NewStringField(fieldUsername).Default("").Description("The user's name. With `token_url`, the client's id."),
		service.NewStringField(fieldPassword).Default("").Secret().Description("The user's password. With `token_url`, the client's secret."),
		service.NewStringField(fieldTokenURL).Default("").Advanced().
			Description("For `OAUTHBEARER`: the endpoint that gives tokens for client credentials."),
		service.NewStringListField(fieldScopes).Default([]string{}).Advanced().Description("The scopes to ask `token_url` for."),
		service.NewStringField(fieldTokenFile).Default("").Advanced().
			Description("For `OAUTHBEARER`, in place of `token_url`: a file with a token, which is read for each login."),
		service.NewStringMapField(fieldExtensions).Default(map[string]any{}).Advanced().
			Description("For `OAUTHBEARER`: what the brokers want beside the token, such as `logicalCluster`."),
		service.NewStringField(fieldAWSProfile).Default("").Advanced().
			Description("For `AWS_MSK_IAM`: a profile in the AWS config files. Credentials are found as the AWS CLI finds them."),
	).Description("The login.")
}

// readLogin returns nil if there is no login.
func readLogin(fields *conf.Reader) sasl.Mechanism {
	mechanism := fields.Choice(mechanisms, fieldSASL, fieldMechanism)
	user, password := fields.String(fieldSASL, fieldUsername), fields.String(fieldSASL, fieldPassword)
	for field, only := range map[string]string{fieldTokenURL: mechanismOAuth, fieldTokenFile: mechanismOAuth, fieldAWSProfile: mechanismIAM} {
		if mechanism != only && fields.Trimmed(fieldSASL, field) != "" {
			fields.Check(fmt.Errorf("it needs the mechanism %s", only), fieldSASL, field)
		}
	}
	complete, empty := user != "" && password != "", user == "" && password == ""
	switch {
	case mechanism == "none" && empty:
		return nil
	case mechanism == mechanismOAuth:
		return readOAuth(fields, user, password)
	case mechanism == mechanismIAM && empty:
		return readIAM(fields)
	case mechanism == mechanismIAM:
		fields.Check(errors.New("AWS_MSK_IAM takes no username or password; give it a role, a profile, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"), fieldSASL)
	case complete && mechanism == "PLAIN":
		return plain.Auth{User: user, Pass: password}.AsMechanism()
	case complete && mechanism == "SCRAM-SHA-256":
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	case complete && mechanism == "SCRAM-SHA-512":
		return scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	}
	fields.Check(errors.New("a login needs a mechanism (PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512), a username and a password"), fieldSASL)
	return nil
}

func readOAuth(fields *conf.Reader, client, secret string) sasl.Mechanism {
	endpoint, file := fields.Trimmed(fieldSASL, fieldTokenURL), fields.Trimmed(fieldSASL, fieldTokenFile)
	var token func() (string, error)
	switch {
	case file != "" && endpoint+client+secret == "":
		token = func() (string, error) { return tokenInFile(file) }
	case file == "" && endpoint != "" && client != "" && secret != "":
		fields.Check(checkTokenURL(endpoint), fieldSASL, fieldTokenURL)
		token = tokensFrom(clientcredentials.Config{TokenURL: endpoint, ClientID: client, ClientSecret: secret, Scopes: fields.Strings(fieldSASL, fieldScopes)})
	default:
		fields.Check(errors.New("OAUTHBEARER needs either token_url, with the client's id and secret as username and password, or token_file alone"), fieldSASL)
		return nil
	}
	extensions := fields.StringMap(fieldSASL, fieldExtensions)
	return oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		text, err := token()
		return oauth.Auth{Token: text, Extensions: extensions}, err
	})
}

func checkTokenURL(endpoint string) error {
	parsed, err := url.Parse(endpoint)
	if err != nil || parsed.Host == "" || strings.Contains(endpoint, "@") {
		return errors.New("write it as https://host/path, with no login in it")
	}
	local := parsed.Hostname() == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback()
	if parsed.Scheme == "https" || parsed.Scheme == "http" && local {
		return nil
	}
	return errors.New("it gets the client's secret, so it must start with https://, unless it is on this machine")
}

func tokenInFile(name string) (string, error) {
	content, err := os.ReadFile(name)
	if err != nil {
		// The error would quote the name, which is the token itself if that was given by mistake.
		return "", remedied{fmt.Errorf("cannot read the token's file: %w", errors.Unwrap(err)), "check " + fieldSASL + "." + fieldTokenFile}
	}
	return strings.TrimSpace(string(content)), nil
}

// tokenEndpoint asks for a new token each time.
type tokenEndpoint struct {
	credentials clientcredentials.Config
	client      *http.Client
}

// Token implements oauth2.TokenSource.
func (e *tokenEndpoint) Token() (*oauth2.Token, error) {
	token, err := e.credentials.Token(context.WithValue(context.Background(), oauth2.HTTPClient, e.client))
	// An endpoint need not say when its token expires. The library would then use it for ever, long after the brokers refuse it.
	if err == nil && token.Expiry.IsZero() {
		token.Expiry = time.Now()
	}
	return token, err
}

// tokensFrom asks for a token whenever the last one is about to expire.
func tokensFrom(credentials clientcredentials.Config) func() (string, error) {
	// A redirect would take the secret along.
	client := &http.Client{Timeout: tokenTime, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	source := oauth2.ReuseTokenSource(nil, &tokenEndpoint{credentials, client})
	return func() (string, error) {
		token, err := source.Token()
		if err == nil {
			return token.AccessToken, nil
		}
		refusal, answered := errors.AsType[*oauth2.RetrieveError](err)
		if !answered {
			return "", fmt.Errorf("cannot get a token from %s: %w", fieldTokenURL, sink.NetworkCause(err))
		}
		// The body may echo the request.
		status := refusal.Response.StatusCode
		err = fmt.Errorf("%s answers with status %d %s", fieldTokenURL, status, sink.Secrets{credentials.ClientSecret}.Hide(refusal.ErrorCode))
		if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests {
			return "", err
		}
		return "", remedied{err, "check the token_url, username, password and scopes in sasl"}
	}
}

// readIAM reads the AWS config files. Credentials are fetched at the first login, and again before they expire.
func readIAM(fields *conf.Reader) sasl.Mechanism {
	loaded, err := config.LoadDefaultConfig(context.Background(), config.WithSharedConfigProfile(fields.Trimmed(fieldSASL, fieldAWSProfile)))
	if err != nil {
		fields.Check(fmt.Errorf("reading the AWS config: %w", err), fieldSASL)
		return nil
	}
	return aws.ManagedStreamingIAM(func(ctx context.Context) (aws.Auth, error) { return iamLogin(ctx, loaded.Credentials) })
}

func iamLogin(ctx context.Context, provider awssdk.CredentialsProvider) (aws.Auth, error) {
	found, err := provider.Retrieve(ctx)
	if err != nil {
		return aws.Auth{}, fmt.Errorf("no AWS credentials were found (give it a role, a profile, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY): %w", err)
	}
	return aws.Auth{AccessKey: found.AccessKeyID, SecretKey: found.SecretAccessKey, SessionToken: found.SessionToken}, nil
}
