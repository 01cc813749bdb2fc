package mssqlcdc

import (
	"context"
	"errors"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// attempt is the Benthos messages of one sending of a batch.
type attempt struct{ batch service.MessageBatch }

// place is a message's context, which tells its index also behind processors.
// MessageBatch.Index does the same with seven allocations for each message.
type place struct {
	context.Context
	attempt *attempt
	index   int
}

// Value gives the index for the key that is the attempt.
func (p *place) Value(key any) any {
	if key == p.attempt {
		return p.index
	}
	return p.Context.Value(key)
}

// Failed implements delivery.Attempt.
func (a *attempt) Failed(err error) (indexes []int) {
	batchErr, ok := errors.AsType[*service.BatchError](err)
	if !ok || batchErr.IndexedErrors() == 0 {
		return nil
	}
	//nolint:staticcheck // It is deprecated for its indexes, which are not used here.
	batchErr.WalkMessages(func(_ int, message *service.Message, err error) bool {
		if index, ours := message.Context().Value(a).(int); ours && err != nil {
			indexes = append(indexes, index)
		}
		return true
	})
	// Processors can reorder messages, and make several of one.
	slices.Sort(indexes)
	return slices.Compact(indexes)
}
