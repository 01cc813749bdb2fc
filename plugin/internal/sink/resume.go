package sink

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// partialWrite is the error of a batch whose first messages were written.
type partialWrite struct {
	written int
	cause   error
}

func (e *partialWrite) Error() string { return e.cause.Error() }
func (e *partialWrite) Unwrap() error { return e.cause }

// resumer passes over the written part of a batch that comes back whole, as it does behind a mapping that drops messages.
// Otherwise each attempt would repeat that part, and an endpoint that allows 100 requests a minute would never get the 101st.
type resumer struct {
	// mu guards last.
	mu   sync.Mutex
	last progress
}

// progress is how far the batch with a digest has got.
type progress struct {
	digest  [sha256.Size]byte
	written int
}

func (r *resumer) write(ctx context.Context, output service.BatchOutput, batch service.MessageBatch) error {
	done := r.take(batch)
	err := output.WriteBatch(ctx, batch[done:])
	if err == nil {
		return nil
	}
	if partial, ok := errors.AsType[*partialWrite](err); ok {
		done += partial.written
		err = RejectFrom(batch, done, partial.cause)
	}
	if done > 0 {
		r.keep(batch, done)
	}
	return err
}

// take returns how many of a batch's messages were written by the attempt before, and forgets that.
func (r *resumer) take(batch service.MessageBatch) int {
	r.mu.Lock()
	last := r.last
	r.last = progress{}
	r.mu.Unlock()
	if last.written == 0 {
		return 0
	}
	digest, distinct := digestOf(batch)
	if !distinct || digest != last.digest {
		return 0
	}
	return last.written
}

func (r *resumer) keep(batch service.MessageBatch, written int) {
	digest, _ := digestOf(batch)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last = progress{digest, written}
}

// digestOf reports false if a message has no position, since a batch of other changes could then look the same.
func digestOf(batch service.MessageBatch) (digest [sha256.Size]byte, distinct bool) {
	hash := sha256.New()
	for _, message := range batch {
		body, err := message.AsBytes()
		if err != nil || positionOf(message) == "" {
			return digest, false
		}
		schema, _ := message.MetaGet(change.MetaDatabaseSchema)
		table, _ := message.MetaGet(change.MetaTable)
		fmt.Fprintf(hash, "%q %q %q %d %s", schema, table, link.OriginOf(message), len(body), body)
	}
	return [sha256.Size]byte(hash.Sum(nil)), true
}
