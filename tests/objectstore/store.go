// Package objectstore starts an S3 endpoint on loopback for a test: gofakes3 in
// this process, or SeaweedFS under the build tag interop.
package objectstore

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"
)

// What a client needs besides Store.Endpoint.
const (
	Bucket    = "lake"
	Region    = "us-east-1"
	AccessKey = "test-access-key"
	SecretKey = "test-secret-not-for-logs"
)

// Store is an endpoint that has one bucket, at first empty.
type Store struct {
	Endpoint string
	client   *s3.Client
	t        testing.TB
}

// Start starts a Store that lasts as long as the test.
func Start(t testing.TB) *Store {
	t.Helper()
	return open(t, serve(t))
}

func open(t testing.TB, endpoint string) *Store {
	s := &Store{Endpoint: endpoint, t: t}
	s.client = s3.New(s3.Options{
		Region:       Region,
		BaseEndpoint: &s.Endpoint,
		UsePathStyle: true,
		Credentials:  credentials.NewStaticCredentialsProvider(AccessKey, SecretKey, ""),
	})
	_, err := s.client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: aws.String(Bucket)})
	require.NoError(t, err)
	return s
}

// Env returns the environment variables that point an example at the store.
func (s *Store) Env() []string {
	return []string{
		"S3_BUCKET=" + Bucket, "S3_ENDPOINT=" + s.Endpoint, "AWS_REGION=" + Region, "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey,
	}
}

// Fields returns the fields that point an output at the store, as YAML on one line.
func (s *Store) Fields() string {
	return fmt.Sprintf("endpoint: %q, region: %s, credentials: {id: %s, secret: %s}", s.Endpoint, Region, AccessKey, SecretKey)
}

// Keys returns the keys of all objects, in order.
func (s *Store) Keys() (keys []string) {
	s.t.Helper()
	for pages := s3.NewListObjectsV2Paginator(s.client, &s3.ListObjectsV2Input{Bucket: aws.String(Bucket)}); pages.HasMorePages(); {
		page, err := pages.NextPage(s.t.Context())
		require.NoError(s.t, err)
		for _, object := range page.Contents {
			keys = append(keys, *object.Key)
		}
	}
	return keys
}

// DataKeys is Keys without the owner files.
func (s *Store) DataKeys() []string {
	s.t.Helper()
	return slices.DeleteFunc(s.Keys(), func(key string) bool { return strings.Contains(key, "/_owner-") })
}

// Read returns an object's bytes.
func (s *Store) Read(key string) []byte {
	s.t.Helper()
	return s.ReadURL("s3://" + Bucket + "/" + key)
}

// ReadURL is Read for s3://bucket/key.
func (s *Store) ReadURL(location string) []byte {
	s.t.Helper()
	bucket, key, _ := strings.Cut(strings.TrimPrefix(location, "s3://"), "/")
	object, err := s.client.GetObject(s.t.Context(), &s3.GetObjectInput{Bucket: &bucket, Key: &key})
	require.NoError(s.t, err)
	defer object.Body.Close()
	body, err := io.ReadAll(object.Body)
	require.NoError(s.t, err)
	return body
}

// Download copies every object into a new directory, which it returns.
func (s *Store) Download() string {
	s.t.Helper()
	dir := s.t.TempDir()
	for _, key := range s.Keys() {
		require.True(s.t, filepath.IsLocal(key), key)
		path := filepath.Join(dir, key)
		require.NoError(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(s.t, os.WriteFile(path, s.Read(key), 0o600))
	}
	return dir
}
