// Package keyrange describes parts of a table by key. It only arranges values
// that the server gave; ordering and comparing them is left to the server.
package keyrange

import "slices"

// Range is the rows that have the given values in their first key columns, and
// a value within the bounds in the next one. Each is one index seek, whichever
// way the index runs. The zero Range is the whole table. Ranges never change.
//
// Values are text that the server casts to the column's type.
type Range struct {
	Equal []string `json:"equal,omitempty"`
	// From is inclusive, After and Below are exclusive. At most one of From and After is set.
	From  *string `json:"from,omitempty"`
	After *string `json:"after,omitempty"`
	Below *string `json:"below,omitempty"`
}

// Column is the index of the key column that the bounds apply to.
func (r *Range) Column() int { return len(r.Equal) }

// Split divides r into the rows below a value and the rest.
func (r *Range) Split(value string) (below, rest *Range) {
	return &Range{Equal: r.Equal, From: r.From, After: r.After, Below: &value}, &Range{Equal: r.Equal, From: &value, Below: r.Below}
}

// StartsAt reports whether value is r's lower bound, to the letter.
func (r *Range) StartsAt(value string) bool {
	return r.From != nil && *r.From == value || r.After != nil && *r.After == value
}

// Descend divides r, which has From, into the rows with that very value, whose
// bounds apply to the next column, and the rest.
func (r *Range) Descend() (equal, rest *Range) {
	return &Range{Equal: append(slices.Clone(r.Equal), *r.From)}, &Range{Equal: r.Equal, After: r.From, Below: r.Below}
}
