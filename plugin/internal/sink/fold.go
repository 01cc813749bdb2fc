package sink

// Fold sums up a table's changes, of any type R, to one Folded for each key. The zero Fold is ready for use.
type Fold[R any] struct {
	entries []Folded[R]
	byKey   map[string]int
}

// Folded is what is left of one key's changes, in the order in which they came. Each may be nil.
type Folded[R any] struct {
	// Removed is the last write ahead of Remove. It matters only where deleted rows are kept.
	Removed, Remove, Write *R
	// New tells that the first change made the row, so that the table lacks it unless this is a replay.
	New bool
}

// Entry returns a key's entry, which is good until the next call. `makesRow` tells that the change at hand is an insert or the like.
func (f *Fold[R]) Entry(key string, makesRow bool) *Folded[R] {
	i, found := f.byKey[key]
	if !found {
		if f.byKey == nil {
			f.byKey = map[string]int{}
		}
		i = len(f.entries)
		f.byKey[key] = i
		f.entries = append(f.entries, Folded[R]{New: makesRow})
	}
	return &f.entries[i]
}

// Delete folds in a delete.
func (e *Folded[R]) Delete(remove *R) {
	if e.Write != nil {
		e.Removed = e.Write
	}
	e.Remove, e.Write = remove, nil
}

// Has reports whether a key has an entry.
func (f *Fold[R]) Has(key string) bool {
	_, found := f.byKey[key]
	return found
}

// Len returns the number of keys.
func (f *Fold[R]) Len() int { return len(f.entries) }

// Take empties the fold. It returns the entries in the order of their first changes; they are good until the next Entry.
func (f *Fold[R]) Take() []Folded[R] {
	entries := f.entries
	f.entries = f.entries[:0]
	clear(f.byKey)
	return entries
}
