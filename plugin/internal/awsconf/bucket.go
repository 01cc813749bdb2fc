package awsconf

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"io"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

// Bucket stores objects.
type Bucket struct {
	Client  *s3.Client
	Name    string
	Timeout time.Duration
	secrets sink.Secrets
	// HangUp closes its connections.
	HangUp context.CancelFunc
}

// Open does not use the network.
func (s Settings) Open(bucket string) (*Bucket, error) {
	loaded, err := s.Load()
	if err != nil {
		return nil, err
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
		return nil, ErrNoRegion
	}
	return &Bucket{Client: client, Name: bucket, Timeout: s.Timeout, secrets: s.Secrets(), HangUp: hangUp}, nil
}

// URL returns the address of an object.
func (b *Bucket) URL(key string) string { return "s3://" + b.Name + "/" + key }

// Upload returns a request with Content-MD5, the one checksum that every store verifies.
func (b *Bucket) Upload(key, contentType string, body []byte) *s3.PutObjectInput {
	sum := md5.Sum(body)
	return &s3.PutObjectInput{
		Bucket: &b.Name, Key: &key, ContentType: &contentType, Body: bytes.NewReader(body),
		ContentMD5: new(base64.StdEncoding.EncodeToString(sum[:])),
	}
}

// Put sends an Upload.
func (b *Bucket) Put(ctx context.Context, upload *s3.PutObjectInput) error {
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	_, err := b.Client.PutObject(ctx, upload)
	return err
}

// Get returns the start of a small object.
func (b *Bucket) Get(ctx context.Context, key string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	object, err := b.Client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.Name, Key: &key}, func(o *s3.Options) {
		// The SDK would print a warning for each object that has no checksum of its newer kinds.
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	if err != nil {
		return nil, err
	}
	defer object.Body.Close()
	return io.ReadAll(io.LimitReader(object.Body, 64<<10))
}

// Probe learns whether an upload would be allowed, and stores nothing: the store checks the login first, and then finds the checksum wrong.
func (b *Bucket) Probe(ctx context.Context, key string) error {
	upload := b.Upload(key, "text/plain", []byte("a"))
	upload.Body = strings.NewReader("b")
	err := b.Put(ctx, upload)
	if err == nil {
		// This store verifies no checksums. Readers pass over the object if the login may not remove it.
		ctx, cancel := context.WithTimeout(ctx, b.Timeout)
		defer cancel()
		_, _ = b.Client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.Name, Key: &key})
	}
	if code := ErrorCode(err); code == "BadDigest" || code == "InvalidDigest" {
		return nil
	}
	return err
}
