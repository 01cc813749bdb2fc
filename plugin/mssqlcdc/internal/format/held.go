package format

import (
	"database/sql/driver"
	"slices"
	"unsafe"
)

// Held keeps changes beyond the life of their rows, so that they can be put in order before they are formatted.
type Held struct {
	Changes []Change
	// Bytes estimates the memory that they take.
	Bytes int

	// The changes' slices are cut from these.
	values []driver.Value
	masks  []byte
	filled []int
}

// Add copies changes from an Assembler.
func (h *Held) Add(changes []Change) {
	for _, c := range changes {
		c.before, c.after = copyInto(&h.values, c.before), copyInto(&h.values, c.after)
		c.mask, c.filled = copyInto(&h.masks, c.mask), copyInto(&h.filled, c.filled)
		h.Changes = append(h.Changes, c)
		h.Bytes += int(unsafe.Sizeof(c)) + sizeOf(c.before) + sizeOf(c.after)
	}
}

// Reset forgets the changes, and keeps their memory for the next.
func (h *Held) Reset() {
	clear(h.Changes)
	clear(h.values)
	h.Changes, h.values, h.masks, h.filled, h.Bytes = h.Changes[:0], h.values[:0], h.masks[:0], h.filled[:0], 0
}

// copyInto returns a copy of a list at the end of a block. A full block is left to the
// copies that point into it, since growing it would keep both the old and the new alive.
func copyInto[T any](block *[]T, list []T) []T {
	const largestBlock = 16 << 10
	if list == nil {
		return nil
	}
	if *block == nil || len(*block)+len(list) > cap(*block) {
		*block = make([]T, 0, max(len(list), min(2*cap(*block), largestBlock)))
	}
	start := len(*block)
	*block = append(*block, list...)
	return slices.Clip((*block)[start:])
}

func sizeOf(values []driver.Value) int {
	// Each value is an interface, and most point to a header or a number.
	const perValue = 32
	return ContentBytes(values) + perValue*len(values)
}

// ContentBytes adds up the lengths of a row's texts and binaries.
func ContentBytes(values []driver.Value) (bytes int) {
	for _, value := range values {
		switch value := value.(type) {
		case string:
			bytes += len(value)
		case []byte:
			bytes += len(value)
		}
	}
	return bytes
}
