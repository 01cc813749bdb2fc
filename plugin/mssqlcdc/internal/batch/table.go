package batch

import (
	"cmp"
	"sync/atomic"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// Table is one source table as a session reads it, through one instance. Its exported fields never change once it has a Batcher.
type Table struct {
	// Entry is its index in the checkpoint.
	Entry   int
	Source  *sqlserver.Source
	Encoder *format.Table
	// Start is where the session found it, unless New has moved it back to the start of that transaction.
	Start lsn.Position

	// watched is set and cleared by the Batcher.
	watched    atomic.Bool
	identified atomic.Bool
}

// IdentifyRows has every read that starts from now on give what Watch needs, so that the table can be watched in mid-session.
func (t *Table) IdentifyRows() { t.identified.Store(true) }

// NewWriter returns the Writer for one read of the table's changes.
func (t *Table) NewWriter(timeOf format.TimeOf) *format.Writer {
	writer := t.Encoder.NewWriter(timeOf)
	writer.Identify = t.watched.Load() || t.identified.Load()
	return writer
}

// Unsent drops the messages that a read repeats because it cannot start exactly behind t.Start.
func (t *Table) Unsent(messages []format.Message) []format.Message {
	for len(messages) > 0 && !t.Start.Less(messages[0].Position) {
		messages = messages[1:]
	}
	return messages
}

// Needs returns the lowest LSN from `from` on that can hold a change which the table has not sent.
func (t *Table) Needs(from lsn.LSN) lsn.LSN { return lsn.Max(from, t.Start.Needs()) }

// firstRowBytes is the guess before a table's first read.
const firstRowBytes = 512

// RowSize estimates what one row takes as a message. It is safe for concurrent use.
type RowSize struct{ bytes, rows atomic.Int64 }

// Estimate is never 0.
func (r *RowSize) Estimate() int { return int(cmp.Or(r.bytes.Load(), firstRowBytes)) }

// LastRows returns how many rows the last read had, which the next is likely to have too.
func (r *RowSize) LastRows() int { return int(r.rows.Load()) }

// Observe takes the outcome of a read.
func (r *RowSize) Observe(bytes, rows int) {
	r.rows.Store(int64(rows))
	if rows > 0 {
		r.bytes.Store(int64(bytes / rows))
	}
}

// RowSizes keeps the estimates from one session to the next. Without that, a session
// that failed on huge rows would be followed by one that asks for thousands of them again.
// Only the goroutine that sets sessions up and runs their tasks uses it.
type RowSizes map[string]*RowSize

// Of returns the estimate for a source's rows.
func (r RowSizes) Of(source *sqlserver.Source) *RowSize {
	name := string(source.Path) + " " + source.Name
	if r[name] == nil {
		r[name] = new(RowSize)
	}
	return r[name]
}
