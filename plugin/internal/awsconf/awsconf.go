// Package awsconf has the fields by which an output reaches S3, and makes the client for them.
package awsconf

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

const (
	fieldRegion      = "region"
	fieldEndpoint    = "endpoint"
	fieldPathStyle   = "path_style"
	fieldTimeout     = "timeout"
	fieldCredentials = "credentials"
	fieldProfile     = "profile"
	fieldID          = "id"
	fieldSecret      = "secret"
	fieldToken       = "token"
)

// ErrNoRegion tells that neither the config nor the environment names a region.
var ErrNoRegion = errors.New("the bucket's region is unknown; set " + fieldRegion + " or AWS_REGION")

// Fields returns the fields that Read reads.
func Fields() []*service.ConfigField {
	return []*service.ConfigField{
		service.NewStringField(fieldRegion).Default("").Description("The bucket's region, if `AWS_REGION` or the profile does not give it."),
		service.NewStringField(fieldEndpoint).Default("").Example("https://storage.example.com:9000").Description("The URL of a store other than AWS."),
		service.NewBoolField(fieldPathStyle).Optional().Advanced().
			Description("Put the bucket in the path rather than the host name. The default is `true` with an `endpoint`."),
		service.NewDurationField(fieldTimeout).Default("5m").Advanced().Description("How long one upload may take before its batch is rejected and sent again."),
		service.NewObjectField(fieldCredentials,
			service.NewStringField(fieldProfile).Default("").Description("A profile of the shared AWS config."),
			service.NewStringField(fieldID).Default("").Description("An access key's ID."),
			service.NewStringField(fieldSecret).Default("").Secret().Description("The access key's secret."),
			service.NewStringField(fieldToken).Default("").Secret().Description("The session token of a temporary key."),
		).Advanced().Description("Without these, the usual AWS credential chain applies."),
	}
}

// Settings is what the fields say.
type Settings struct {
	// Timeout is for one request.
	Timeout time.Duration

	region, endpoint           string
	profile, id, secret, token string
	// pathStyle is nil for the default.
	pathStyle *bool
}

// Read leaves its errors with the reader.
func Read(fields *conf.Reader) Settings {
	s := Settings{
		region:   fields.Trimmed(fieldRegion),
		endpoint: fields.Trimmed(fieldEndpoint),
		profile:  fields.String(fieldCredentials, fieldProfile),
		id:       fields.Trimmed(fieldCredentials, fieldID),
		secret:   fields.String(fieldCredentials, fieldSecret),
		token:    fields.String(fieldCredentials, fieldToken),
		Timeout:  fields.Duration(time.Millisecond, fieldTimeout),
	}
	if fields.Has(fieldPathStyle) {
		s.pathStyle = new(fields.Bool(fieldPathStyle))
	}
	fields.Check(s.check())
	return s
}

func (s Settings) check() error {
	switch {
	case s.endpoint != "" && !IsEndpoint(s.endpoint):
		// The value is not quoted, since it may hold a password.
		return fmt.Errorf("%s: give a URL such as https://host:9000, and put a login in %s", fieldEndpoint, fieldCredentials)
	case (s.id == "") != (s.secret == "") || s.id == "" && s.token != "":
		return fmt.Errorf("%s: an access key needs both %s and %s", fieldCredentials, fieldID, fieldSecret)
	}
	return nil
}

// IsEndpoint reports whether a text is an HTTP URL with no login and no query.
func IsEndpoint(endpoint string) bool {
	u, err := url.Parse(endpoint)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.User == nil && u.RawQuery == ""
}

// Secrets returns what no error may hold.
func (s Settings) Secrets() sink.Secrets { return sink.Secrets{s.secret, s.token} }

// Load reads the AWS config files. It does not use the network.
func (s Settings) Load() (aws.Config, error) {
	options := []func(*config.LoadOptions) error{config.WithRegion(s.region), config.WithSharedConfigProfile(s.profile)}
	if s.id != "" {
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(s.id, s.secret, s.token)))
	}
	loaded, err := config.LoadDefaultConfig(context.Background(), options...)
	if err != nil {
		return loaded, fmt.Errorf("reading the AWS config: %w", err)
	}
	return loaded, nil
}
