package s3

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

// bucket stores objects.
type bucket struct {
	client  *s3.Client
	name    string
	timeout time.Duration
	secrets sink.Secrets
	// hangUp closes its connections.
	hangUp context.CancelFunc
}

// newBucket reads the AWS config files. It does not use the network.
func newBucket(s settings) (*bucket, error) {
	options := []func(*config.LoadOptions) error{config.WithRegion(s.region), config.WithSharedConfigProfile(s.profile)}
	if s.id != "" {
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(s.id, s.secret, s.token)))
	}
	loaded, err := config.LoadDefaultConfig(context.Background(), options...)
	if err != nil {
		return nil, fmt.Errorf("reading the AWS config: %w", err)
	}
	lifetime, hangUp := context.WithCancel(context.Background())
	client := s3.NewFromConfig(loaded, connectionsEndWith(lifetime), func(o *s3.Options) {
		if s.endpoint != "" {
			o.BaseEndpoint = &s.endpoint
		}
		// The endpoint may also come from AWS_ENDPOINT_URL.
		if o.BaseEndpoint != nil {
			// Many other stores have no regions, no host name for each bucket, and no trailing checksums.
			o.UsePathStyle, o.RequestChecksumCalculation = true, aws.RequestChecksumCalculationWhenRequired
			if o.Region == "" {
				o.Region = "us-east-1"
			}
		}
		if s.pathStyle != nil {
			o.UsePathStyle = *s.pathStyle
		}
	})
	if client.Options().Region == "" {
		hangUp()
		return nil, fmt.Errorf("the bucket's region is unknown; set %s or AWS_REGION", fieldRegion)
	}
	return &bucket{client: client, name: s.bucket, timeout: s.timeout, secrets: sink.Secrets{s.secret, s.token}, hangUp: hangUp}, nil
}

func (b *bucket) url(key string) string { return "s3://" + b.name + "/" + key }

// upload returns a request with Content-MD5, the one checksum that every store verifies.
func (b *bucket) upload(key, contentType string, body []byte) *s3.PutObjectInput {
	sum := md5.Sum(body)
	return &s3.PutObjectInput{
		Bucket: &b.name, Key: &key, ContentType: &contentType, Body: bytes.NewReader(body),
		ContentMD5: new(base64.StdEncoding.EncodeToString(sum[:])),
	}
}

func (b *bucket) put(ctx context.Context, upload *s3.PutObjectInput) error {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	_, err := b.client.PutObject(ctx, upload)
	return err
}

// get returns the start of a small object.
func (b *bucket) get(ctx context.Context, key string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: &key}, func(o *s3.Options) {
		// The SDK would print a warning for each object that has no checksum of its newer kinds.
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	if err != nil {
		return nil, err
	}
	defer object.Body.Close()
	return io.ReadAll(io.LimitReader(object.Body, 64<<10))
}

// probe learns whether an upload would be allowed, and stores nothing: the store checks the login first, and then finds the checksum wrong.
func (b *bucket) probe(ctx context.Context, key string) error {
	upload := b.upload(key, "text/plain", []byte("a"))
	upload.Body = strings.NewReader("b")
	err := b.put(ctx, upload)
	if err == nil {
		// This store verifies no checksums. Readers pass over the object if the login may not remove it.
		ctx, cancel := context.WithTimeout(ctx, b.timeout)
		defer cancel()
		_, _ = b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: &key})
	}
	if code := errorCode(err); code == "BadDigest" || code == "InvalidDigest" {
		return nil
	}
	return err
}
