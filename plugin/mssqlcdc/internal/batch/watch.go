package batch

import "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"

// Watching is what a watcher of a table's changes says after each.
type Watching int

// The answers.
const (
	StillWatching Watching = iota
	// Recounting tells that some rows must be counted again. The checkpoint keeps that, so that a restart reloads the table.
	Recounting
	DoneWatching
)

// Watch has `see` shown each change of a table, with its OldRow and NewRow, before it is added.
// It must be called before any of them is read, or else behind the changes that were read before Table.IdentifyRows.
func (b *Batcher) Watch(t *Table, see func(*format.Message) Watching) {
	t.watched.Store(true)
	b.watchers[t.Encoder] = watcher{t, see}
}

type watcher struct {
	table *Table
	see   func(*format.Message) Watching
}

func (b *Batcher) show(message format.Message) {
	w, watched := b.watchers[message.Table]
	if !watched {
		return
	}
	switch w.see(&message) {
	case Recounting:
		b.SetRecounting(w.table, true)
	case DoneWatching:
		w.table.watched.Store(false)
		delete(b.watchers, message.Table)
	}
}

// SetRecounting records whether some of a table's rows are still to be counted again.
func (b *Batcher) SetRecounting(t *Table, recounting bool) {
	b.state.Tables[t.Entry].Recounting = recounting
}
