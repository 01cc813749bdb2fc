package sink

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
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

// resumer passes over the written part of a rejected batch. The input sends that again behind a mapping that drops
// messages, where it cannot tell which one failed. Each attempt would repeat requests, lines in a file and dead letters.
type resumer struct {
	// mu guards written, which is replaced and never changed.
	mu      sync.Mutex
	written map[digest]bool
}

// digest tells a message from every other.
type digest [sha256.Size]byte

func (r *resumer) write(ctx context.Context, output service.BatchOutput, batch service.MessageBatch) error {
	done := r.countWritten(batch)
	if done == len(batch) {
		// The next batch may have more of the written part.
		return nil
	}
	err := output.WriteBatch(ctx, batch[done:])
	if err == nil {
		r.keep(nil)
		return nil
	}
	if partial, ok := errors.AsType[*partialWrite](err); ok {
		done += partial.written
		err = RejectFrom(batch, done, partial.cause)
	}
	r.keep(batch[:done])
	return err
}

// countWritten returns how many messages at the start of a batch have been written.
func (r *resumer) countWritten(batch service.MessageBatch) (count int) {
	r.mu.Lock()
	written := r.written
	r.mu.Unlock()
	if len(written) == 0 {
		return 0
	}
	for each := range digests(batch) {
		if !written[each] {
			break
		}
		count++
	}
	return count
}

func (r *resumer) keep(messages service.MessageBatch) {
	var written map[digest]bool
	if len(messages) > 0 {
		written = make(map[digest]bool, len(messages))
	}
	for each := range digests(messages) {
		written[each] = true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.written = written
}

// digests ends at the first message that has no position, since another change could look the same.
func digests(batch service.MessageBatch) iter.Seq[digest] {
	return func(yield func(digest) bool) {
		// A processor can make several equal messages of one change.
		seen := map[digest]int{}
		for _, message := range batch {
			body, err := message.AsBytes()
			if err != nil || positionOf(message) == "" {
				return
			}
			database, _ := message.MetaGet(change.MetaDatabase)
			schema, _ := message.MetaGet(change.MetaDatabaseSchema)
			table, _ := message.MetaGet(change.MetaTable)
			content := digest(sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %x", database, schema, table, link.OriginOf(message), sha256.Sum256(body))))
			seen[content]++
			if !yield(sha256.Sum256(fmt.Append(content[:], seen[content]))) {
				return
			}
		}
	}
}
