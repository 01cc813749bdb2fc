package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// usualGarbage is how much may pile up between two collections, unless the heap is tiny or full of pointers.
	usualGarbage = 48 << 20
	// slowestPace bounds the heap when what is live has just grown, and the pace is still that of the last collection.
	slowestPace = 300
)

// paceCollector sets the garbage collector's pace anew after each collection, unless GOGC does. GOMEMLIMIT holds either way.
//
// Go's default lets the heap double. That collects 15 MB of small rows far too often, and lets 400 MB of huge values grow to 800 MB.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}, {Name: "/gc/scan/globals:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(heap)
	roots := heap[2].Value.Uint64() + heap[3].Value.Uint64()
	debug.SetGCPercent(gcPercent(heap[0].Value.Uint64()+roots, heap[1].Value.Uint64()))
	// Nothing refers to this object, so the next collection finds it. One without pointers could share its memory with others, and live on.
	runtime.AddCleanup(new(*byte), func(struct{}) { paceCollector() }, struct{}{})
}

// gcPercent allows garbage in step with the work of a collection, which is to scan what has pointers. Values and messages have none.
func gcPercent(live, withPointers uint64) int {
	garbage := max(usualGarbage, min(withPointers, live))
	return int(min(1+100*garbage/(live+1), slowestPace))
}
