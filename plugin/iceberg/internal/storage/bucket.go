package storage

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/awsconf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

type bucket struct{ *awsconf.Bucket }

func (b bucket) explain(action awsconf.Action, key string, err error) error {
	switch {
	case err == nil:
		return nil
	case awsconf.ErrorCode(err) == "NoSuchKey":
		return sink.Refuse(nil, "", fmt.Errorf("reading %s: %w", b.URL(key), fs.ErrNotExist))
	}
	return b.Explain(action, nil, path.Dir(key), err)
}

func (b bucket) write(ctx context.Context, key string, body []byte) error {
	return b.explain(awsconf.Uploading, key, b.Put(ctx, b.Upload(key, "application/octet-stream", body)))
}

// get reads the given range, or with nil all.
func (b bucket) get(ctx context.Context, key string, part *string, consume func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	object, err := b.Client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.Name, Key: &key, Range: part}, func(o *s3.Options) {
		// The SDK would print a warning for each object that has no checksum of its newer kinds.
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	if err == nil {
		defer object.Body.Close()
		err = consume(object.Body)
	}
	return b.explain(awsconf.Reading, key, err)
}

func (b bucket) read(ctx context.Context, key string) (body []byte, _ error) {
	err := b.get(ctx, key, nil, func(object io.Reader) (err error) {
		body, err = io.ReadAll(object)
		return err
	})
	return body, err
}

func (b bucket) readAt(ctx context.Context, key string, into []byte, offset int64) error {
	return b.get(ctx, key, new(fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(into))-1)), func(object io.Reader) error {
		_, err := io.ReadFull(object, into)
		return err
	})
}

func (b bucket) list(ctx context.Context, folder string) (names []string, _ error) {
	prefix := folder + "/"
	for pages := s3.NewListObjectsV2Paginator(b.Client, &s3.ListObjectsV2Input{Bucket: &b.Name, Prefix: &prefix, Delimiter: new("/")}); pages.HasMorePages(); {
		pageCtx, cancel := context.WithTimeout(ctx, b.Timeout)
		page, err := pages.NextPage(pageCtx)
		cancel()
		if err != nil {
			return nil, b.explain(awsconf.Listing, prefix, err)
		}
		for _, object := range page.Contents {
			names = append(names, strings.TrimPrefix(aws.ToString(object.Key), prefix))
		}
	}
	return names, nil
}

func (b bucket) remove(ctx context.Context, key string) error {
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	_, err := b.Client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.Name, Key: &key})
	return b.explain(awsconf.Removing, key, err)
}

func (b bucket) probe(ctx context.Context, folder string) error {
	// Table buckets take only the kinds of file that a table has.
	key := path.Join(folder, "_check.parquet")
	return b.explain(awsconf.Uploading, key, b.Probe(ctx, key))
}
