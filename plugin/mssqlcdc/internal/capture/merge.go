package capture

import (
	"container/heap"
	"context"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// mergeSpan feeds a span's changes to the batcher, in commit order.
func (s *session) mergeSpan(ctx context.Context, next *span, batches *batcher) error {
	var open cursorHeap
	for _, c := range next.cursors {
		if more, err := c.fill(ctx); err != nil {
			return err
		} else if more {
			open = append(open, c)
		}
	}
	heap.Init(&open)

	before := batches.added
	for len(open) > 0 {
		c := open[0]
		var err error
		if len(c.page.messages) > 0 {
			err = batches.add(ctx, c.page.messages[0])
			c.page.messages = c.page.messages[1:]
		} else {
			err = s.streamLarge(ctx, c.table, c.page.large, next, batches)
			c.page.large = lsn.LSN{}
		}
		if err != nil {
			return err
		}
		if more, err := c.fill(ctx); err != nil {
			return err
		} else if more {
			heap.Fix(&open, 0)
		} else {
			heap.Pop(&open)
		}
	}

	next.resize(&s.spanCommits, batches.added-before)
	return s.complete(ctx, batches, next.to, next.end, next.caughtUp)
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
