package campaign

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

const bucketName = "lake"

// bucket is an S3 store in memory.
type bucket struct {
	objects *s3mem.Backend
	wire    *wire
}

func newBucket(wire *wire) *bucket {
	b := &bucket{objects: s3mem.New(), wire: wire}
	must(b.objects.CreateBucket(bucketName))
	go func() { _ = http.Serve(wire, gofakes3.New(b.objects).Server()) }() // until the wire is closed
	return b
}

func (b *bucket) output() string {
	return fmt.Sprintf(`{cdc_s3: {bucket: %s, compression: none, endpoint: "http://%s", credentials: {id: campaign, secret: campaign}}}`, bucketName, b.wire.Addr())
}

func (b *bucket) check(e evidence) error {
	listing, err := b.objects.ListBucket(bucketName, nil, gofakes3.ListBucketPage{})
	must(err)
	var messages []message
	for _, listed := range listing.Contents {
		if strings.HasSuffix(listed.Key, ".jsonl") {
			messages = append(messages, b.read(listed.Key)...)
		}
	}
	// Objects have no order but that of their positions.
	slices.SortStableFunc(messages, func(a, b message) int { return strings.Compare(a.Position, b.Position) })
	return e.checkLog(messages)
}

func (b *bucket) read(key string) (messages []message) {
	object, err := b.objects.GetObject(bucketName, key, nil)
	must(err)
	defer object.Contents.Close()
	content, err := io.ReadAll(object.Contents)
	must(err)
	for line := range bytes.Lines(content) {
		var m message
		must(json.Unmarshal(line, &m))
		messages = append(messages, m)
	}
	return messages
}

func (*bucket) close() {}
