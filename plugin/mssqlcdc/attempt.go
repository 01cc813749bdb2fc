package mssqlcdc

import (
	"errors"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// attempt is the Benthos messages of one sending of a batch.
type attempt struct {
	batch service.MessageBatch
	index *service.Indexer
}

func newAttempt(batch service.MessageBatch) *attempt { return &attempt{batch, batch.Index()} }

// FirstFailed is 0 unless the error can be traced to messages of this batch.
func (a *attempt) FirstFailed(err error) int {
	first := len(a.batch)
	batchErr, ok := errors.AsType[*service.BatchError](err)
	if ok && batchErr.IndexedErrors() > 0 {
		batchErr.WalkMessagesIndexedBy(a.index, func(i int, _ *service.Message, err error) bool {
			if err != nil {
				first = min(first, i)
			}
			return true
		})
	}
	return first % len(a.batch)
}
