package batch

import (
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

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
// It must be called before any of them is read.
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
		b.state.Tables[w.table.Entry].Recounting = true
	case DoneWatching:
		w.table.watched.Store(false)
		delete(b.watchers, message.Table)
	}
}

// FinishRecount records that rows which were read until the server's time `readUntil` have been added at an LSN, and whether more must follow.
func (b *Batcher) FinishRecount(t *Table, at lsn.LSN, readUntil time.Time, more bool) {
	entry := &b.state.Tables[t.Entry]
	entry.Loaded, entry.AheadUntil, entry.Recounting = at, readUntil, more
}
