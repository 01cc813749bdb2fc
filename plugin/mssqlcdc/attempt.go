package mssqlcdc

import (
	"errors"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// attempt is the Benthos messages of one sending of a batch.
type attempt struct {
	batch service.MessageBatch
	index *service.Indexer
}

func newAttempt(batch service.MessageBatch) *attempt { return &attempt{batch, batch.Index()} }

// Failed implements delivery.Attempt.
func (a *attempt) Failed(err error) (indexes []int) {
	batchErr, ok := errors.AsType[*service.BatchError](err)
	if !ok || batchErr.IndexedErrors() == 0 {
		return nil
	}
	batchErr.WalkMessagesIndexedBy(a.index, func(i int, _ *service.Message, err error) bool {
		if err != nil {
			indexes = append(indexes, i)
		}
		return true
	})
	// Processors can reorder messages, and make several of one.
	slices.Sort(indexes)
	return slices.Compact(indexes)
}
