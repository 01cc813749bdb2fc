package change

import (
	"iter"
	"slices"
	"strings"
)

// Row is the columns that a message has, in its order. A mapping may have added, removed or
// retyped some, so they can differ from the Table's. The zero Row is one that the message lacks.
type Row struct {
	columns *columnList
	values  []Value
	// text is the row's JSON, if it was read from text.
	text string
}

// columnList is shared by the rows that have the same columns in the same order. It never changes.
type columnList struct {
	names []string
	// labels has `"name":` for each.
	labels []string
}

func newColumnList(names []string) *columnList {
	list := &columnList{names: names, labels: make([]string, len(names))}
	for i, name := range names {
		list.labels[i] = string(append(appendString(nil, name), ':'))
	}
	return list
}

// NewRow returns a row with a value for each name. It keeps both slices.
func NewRow(names []string, values []Value) Row {
	return Row{columns: newColumnList(names), values: values[:len(names)]}
}

// Exists reports whether the message has the row, even one with no columns.
func (r Row) Exists() bool { return r.columns != nil }

// Names returns the names of the columns. The slice is shared, and must not be changed.
func (r Row) Names() []string {
	if r.columns == nil {
		return nil
	}
	return r.columns.names
}

// Values returns a value for each of Names. The slice must not be changed.
func (r Row) Values() []Value { return r.values }

// All yields each column's name and value.
func (r Row) All() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		for i, value := range r.values {
			if !yield(r.columns.names[i], value) {
				return
			}
		}
	}
}

// Get returns the value of the column with exactly that name, which is absent if there is none.
func (r Row) Get(name string) Value {
	if i := slices.Index(r.Names(), name); i >= 0 {
		return r.values[i]
	}
	return Value{}
}

// SameColumns reports whether both rows have the same names in the same order.
// If they have, and come from one Parser, it nearly always compares just a pointer.
func (r Row) SameColumns(other Row) bool {
	return r.columns == other.columns || slices.Equal(r.Names(), other.Names())
}

// JSON returns the row as an object, or "" if it does not exist.
func (r Row) JSON() string {
	if r.text != "" || r.columns == nil {
		return r.text
	}
	text := []byte{'{'}
	for i, value := range r.values {
		if value.IsAbsent() {
			continue
		}
		if len(text) > 1 {
			text = append(text, ',')
		}
		text = value.AppendJSON(append(text, r.columns.labels[i]...))
	}
	return string(append(text, '}'))
}

// The number of values in a rowBuilder's first and largest blocks and in the one that it keeps, and of the column lists that it keeps.
const (
	firstBlock     = 256
	lastBlock      = 16 << 10
	keptBlock      = 512 << 10
	maxColumnLists = 1024
)

// rowBuilder cuts the values of many rows from one block of memory, and gives like rows one columnList.
type rowBuilder struct {
	// block holds finished rows up to start, and then the row being built.
	block []Value
	start int
	// outgrown counts the values in the blocks before it, since the last reuse.
	outgrown int
	// lists is keyed by the names, each as a JSON string.
	lists map[string]*columnList
}

func (b *rowBuilder) add(value Value) {
	if len(b.block) == cap(b.block) {
		b.grow()
	}
	b.block = append(b.block, value)
}

// grow moves the row being built to a new block. Finished rows keep the old one.
func (b *rowBuilder) grow() {
	begun := b.block[b.start:]
	size := max(firstBlock, min(2*cap(b.block), lastBlock), 2*len(begun))
	b.outgrown += b.start
	b.block, b.start = append(make([]Value, 0, size), begun...), 0
}

// finish returns the values added since the last call.
func (b *rowBuilder) finish() []Value {
	values := slices.Clip(b.block[b.start:])
	b.start = len(b.block)
	return values
}

func (b *rowBuilder) reuse() {
	clear(b.block)
	// The next batch is likely to be as large, and then needs no fresh memory.
	if needed := min(b.outgrown+len(b.block), keptBlock); needed > cap(b.block) {
		b.block = make([]Value, 0, needed+needed/8)
	}
	b.block, b.start, b.outgrown = b.block[:0], 0, 0
}

func (b *rowBuilder) listOf(names []string) *columnList {
	var key []byte
	for _, name := range names {
		key = appendString(key, name)
	}
	if list := b.lists[string(key)]; list != nil {
		return list
	}
	// A mapping that makes names from values would otherwise fill the memory.
	if b.lists == nil || len(b.lists) == maxColumnLists {
		b.lists = map[string]*columnList{}
	}
	// The names are copied so that they do not keep their message alive.
	copies := make([]string, len(names))
	for i, name := range names {
		copies[i] = strings.Clone(name)
	}
	list := newColumnList(copies)
	b.lists[string(key)] = list
	return list
}
