// Package storage keeps a table's files, in S3 or in a local folder.
package storage

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/awsconf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

// store is one bucket, or the local disks.
type store interface {
	write(ctx context.Context, path string, body []byte) error
	read(ctx context.Context, path string) ([]byte, error)
	readAt(ctx context.Context, path string, into []byte, offset int64) error
	list(ctx context.Context, folder string) ([]string, error)
	remove(ctx context.Context, path string) error
	probe(ctx context.Context, folder string) error
}

// Storage finds files by their locations, such as s3://bucket/key or file:///path. It is safe for concurrent use.
// The error for a file that is missing is an fs.ErrNotExist.
type Storage struct {
	settings awsconf.Settings

	// mu guards buckets.
	mu      sync.Mutex
	buckets map[string]*awsconf.Bucket
}

// New does not use the network, and needs no AWS settings until a location is in S3.
func New(settings awsconf.Settings) *Storage {
	return &Storage{settings: settings, buckets: map[string]*awsconf.Bucket{}}
}

// Close closes the connections.
func (s *Storage) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, bucket := range s.buckets {
		bucket.HangUp()
	}
}

// Split returns a location's bucket, which is "" for a local one, and its path. Iceberg does not escape locations, so they are no URLs.
func Split(location string) (bucket, path string, _ error) {
	scheme, rest, _ := strings.Cut(location, ":")
	switch {
	case strings.HasPrefix(location, "/"):
		return "", location, nil
	case scheme == "file" && strings.HasPrefix(strings.TrimPrefix(rest, "//"), "/"):
		return "", strings.TrimPrefix(rest, "//"), nil
	case scheme == "s3", scheme == "s3a", scheme == "s3n":
		if bucket, path, _ = strings.Cut(strings.TrimPrefix(rest, "//"), "/"); bucket != "" {
			return bucket, path, nil
		}
	}
	return "", "", fmt.Errorf("%q is neither in S3 (s3://bucket/folder) nor a local folder (file:///folder), and this output writes only to those", location)
}

func (s *Storage) find(location string) (store, string, error) {
	name, path, err := Split(location)
	if err != nil {
		return nil, "", sink.Refuse(nil, "", err)
	}
	if name == "" {
		return disk{}, path, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.buckets[name] == nil {
		opened, err := s.settings.Open(name)
		if err != nil {
			return nil, "", sink.Refuse(nil, "", err)
		}
		s.buckets[name] = opened
	}
	return bucket{s.buckets[name]}, path, nil
}

// Write stores a new file durably.
func (s *Storage) Write(ctx context.Context, location string, body []byte) error {
	in, path, err := s.find(location)
	if err != nil {
		return err
	}
	return in.write(ctx, path, body)
}

// Read returns a whole file.
func (s *Storage) Read(ctx context.Context, location string) ([]byte, error) {
	in, path, err := s.find(location)
	if err != nil {
		return nil, err
	}
	return in.read(ctx, path)
}

// ReadAt fills a slice with part of a file.
func (s *Storage) ReadAt(ctx context.Context, location string, into []byte, offset int64) error {
	in, path, err := s.find(location)
	if err != nil {
		return err
	}
	return in.readAt(ctx, path, into, offset)
}

// List returns the names of the files that lie directly in a folder.
func (s *Storage) List(ctx context.Context, folder string) ([]string, error) {
	in, path, err := s.find(folder)
	if err != nil {
		return nil, err
	}
	return in.list(ctx, path)
}

// Remove takes a missing file for removed.
func (s *Storage) Remove(ctx context.Context, location string) error {
	in, path, err := s.find(location)
	if err != nil {
		return err
	}
	return in.remove(ctx, path)
}

// Probe learns whether files could be written in a folder, and leaves none.
func (s *Storage) Probe(ctx context.Context, folder string) error {
	in, path, err := s.find(folder)
	if err != nil {
		return err
	}
	return in.probe(ctx, path)
}
