package receipts

import (
	"math"
	"slices"
	"sync"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
)

const (
	// unknownEnd is that of a partition of which nothing is known to be lost.
	unknownEnd = math.MaxInt64
	// mostWrites bounds what is remembered of one place. Older writes are thinned out, so going back far goes back further than it must.
	mostWrites = 32
)

// history tells which position a table had reached when a partition had reached an offset.
// It is not stored, so it knows only this process's writes. It is safe for concurrent use.
type history struct {
	mu     sync.Mutex
	places map[tablePartition]writes
}

// tablePartition has no topic, since only a table's last topic is followed.
type tablePartition struct {
	log       string
	table     link.Table
	partition int
}

type writes struct {
	topic string
	// list rises in both fields.
	list []write
}

// write says that all of a table's rows from an offset on lie behind a position.
type write struct {
	from    int64
	through string
}

// add takes the acknowledged state from before the appends.
func (h *history) add(log string, appends []link.Append, state checkpoint.State) {
	throughs := map[link.Table]string{}
	for _, each := range appends {
		throughs[each.Table] = ""
	}
	for _, entry := range state.Tables {
		if _, written := throughs[entry.Table()]; written {
			throughs[entry.Table()] = string(entry.Position.Append(nil, state.Epoch))
		}
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.places == nil {
		h.places = map[tablePartition]writes{}
	}
	for _, each := range appends {
		key := tablePartition{log, each.Table, each.Partition}
		h.places[key] = writes{each.Topic, with(h.list(log, each.Place), write{each.From, throughs[each.Table]})}
	}
}

// list needs h.mu.
func (h *history) list(log string, place link.Place) []write {
	if found := h.places[tablePartition{log, place.Table, place.Partition}]; found.topic == place.Topic {
		return found.list
	}
	return nil
}

func with(list []write, next write) []write {
	list = slices.DeleteFunc(list, func(each write) bool { return each.from >= next.from })
	// After going back, older changes lie behind newer ones.
	for i := range list {
		list[i].through = min(list[i].through, next.through)
	}
	if len(list) == mostWrites {
		// The write goes whose neighbours are closest for their age, which leaves ever wider steps into the past.
		narrowest, least := 1, math.Inf(1)
		for i := 1; i < len(list)-1; i++ {
			if width := float64(list[i+1].from-list[i-1].from) / float64(next.from-list[i].from); width < least {
				narrowest, least = i, width
			}
		}
		list = slices.Delete(list, narrowest, narrowest+1)
	}
	return append(list, next)
}

// through returns a position up to which a partition that ends at an offset has all of a table's rows, or "".
func (h *history) through(log string, place link.Place, end int64) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, each := range slices.Backward(h.list(log, place)) {
		if each.from <= end {
			return each.through
		}
	}
	return ""
}

// first returns the offset of the first write, or 0.
func (h *history) first(log string, place link.Place) int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	if list := h.list(log, place); len(list) > 0 {
		return list[0].from
	}
	return 0
}
