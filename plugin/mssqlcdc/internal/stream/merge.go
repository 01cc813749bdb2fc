package stream

import (
	"container/heap"
	"context"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// merge is the task that adds a span's changes, in commit order.
func (s *Spans) merge(ctx context.Context, next *span, batches *batch.Batcher) error {
	var open cursorHeap
	for _, c := range next.cursors {
		more, err := c.fill(ctx)
		if err != nil {
			return err
		}
		if more {
			open = append(open, c)
		}
	}
	heap.Init(&open)

	bytes, added := 0, 0
	add := func(ctx context.Context, message format.Message) error {
		bytes, added = bytes+len(message.Body), added+1
		return batches.AddChange(ctx, message)
	}
	for len(open) > 0 {
		c := open[0]
		var err error
		if len(c.page.messages) > 0 {
			err = add(ctx, c.page.messages[0])
			c.page.messages = c.page.messages[1:]
		} else {
			bytesBefore, addedBefore := bytes, added
			err = c.table.ChangesError(readLarge(ctx, c.server, c.table, c.page.large, next.times(), add))
			c.rowSize.Observe(bytes-bytesBefore, added-addedBefore)
			c.page.large = lsn.LSN{}
		}
		if err != nil {
			return err
		}
		switch more, err := c.fill(ctx); {
		case err != nil:
			return err
		case more:
			heap.Fix(&open, 0)
		default:
			heap.Pop(&open)
		}
	}

	next.resize(&s.commits, bytes)
	s.commitBytes.Store(int64(bytes / max(1, len(next.commits))))
	return batches.Complete(ctx, next.to, next.end, next.caughtUp)
}

type cursorHeap []*cursor

func (h cursorHeap) Len() int           { return len(h) }
func (h cursorHeap) Less(i, j int) bool { return h[i].head().Less(h[j].head()) }
func (h cursorHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *cursorHeap) Push(c any)        { *h = append(*h, c.(*cursor)) }
func (h *cursorHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
