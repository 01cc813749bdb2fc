package format

import (
	"database/sql/driver"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// Bodies are cut from shared chunks, which grow so that a single change stays cheap too.
const (
	firstChunk = 2 << 10
	lastChunk  = 256 << 10
)

// Writer formats the rows of one read, in order.
type Writer struct {
	// Messages holds the result, and Bytes the size of all bodies written. The caller may reset both.
	Messages []Message
	Bytes    int
	// Identify asks for Message.OldRow and NewRow.
	Identify bool

	table     *Table
	assembler *Assembler
	expected  int
	// half is one of the two messages of a split update. As a variable it would be allocated for each.
	half Change

	free   []byte
	chunk  int
	recent int // the last body's size
	room   int // what stays free behind the body of a change
}

// NewWriter returns a Writer that asks timeOf once for each transaction. A snapshot needs none.
func (t *Table) NewWriter(timeOf TimeOf) *Writer {
	w := &Writer{table: t, assembler: t.NewAssembler(timeOf), chunk: firstChunk}
	if t.isDebezium() && t.Info.Stream.Transactions {
		w.room = blockRoom
	}
	return w
}

// Add formats a row of sqlserver.Client.Read. An update comes out with its second row.
func (w *Writer) Add(row *sqlserver.Row) error {
	changes, err := w.assembler.Add(row)
	if err != nil {
		return err
	}
	return w.Write(changes)
}

// End fails if the rows ended in the middle of an update.
func (w *Writer) End() error { return w.assembler.End() }

// AddNet formats a row of sqlserver.Client.ReadNet.
func (w *Writer) AddNet(row *sqlserver.Row) error {
	c, err := w.assembler.net(row)
	if err != nil {
		return err
	}
	return w.write(c)
}

// AddRead formats a row of a snapshot.
func (w *Writer) AddRead(values []driver.Value, position lsn.Position) error {
	c := w.assembler.startInSnapshot(change.Read, position)
	c.after = values
	return w.write(c)
}

// AddDeleteAll formats the delete of every row that has an identity from Table.AppendIdentity, in a table without a key.
// The caller follows it with an AddRead for each such row that the table has. Only the envelope can say this.
func (w *Writer) AddDeleteAll(identity string, position lsn.Position) error {
	c := w.assembler.startInSnapshot(change.Delete, position)
	c.shownBefore, c.allCopies = identity, true
	return w.write(c)
}

// AddDeleteKey formats a delete of which nothing is known but the key, as Table.AppendKey gives it. It is for the envelope.
func (w *Writer) AddDeleteKey(key string, position lsn.Position) error {
	c := w.assembler.startInSnapshot(change.Delete, position)
	c.shownBefore = key
	return w.write(c)
}

// Write formats changes that have been assembled already.
func (w *Writer) Write(changes []Change) error {
	for i := range changes {
		c := &changes[i]
		var err error
		if c.Op == change.Update && w.table.layout.splitsUpdates() {
			err = w.writeHalves(c)
		} else {
			err = w.write(c)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) writeHalves(update *Change) error {
	w.half = Change{Op: change.UpdateBefore, Position: update.Position, Commit: update.Commit, before: update.before}
	w.half.Position.Step = sqlserver.OpBeforeUpdate
	if err := w.write(&w.half); err != nil {
		return err
	}
	w.half = Change{Op: change.UpdateAfter, Position: update.Position, Commit: update.Commit, after: update.after}
	return w.write(&w.half)
}

// Expect tells how many messages are likely to come, so that their list need not be copied as it grows.
func (w *Writer) Expect(messages int) { w.expected = messages + messages/8 }

// fewMessages is where a read no longer looks like that of an idle table.
const fewMessages = 16

// growMessages at least doubles the list. append adds only a quarter to a long one, which allocates five times its size in all.
func (w *Writer) growMessages() {
	size := 2 * len(w.Messages)
	if len(w.Messages) >= fewMessages {
		size = max(size, w.expected)
	}
	w.Messages = append(make([]Message, 0, max(size, 2)), w.Messages...)
}

// nextChunk returns no more than the expected messages need. With 200 busy tables, each page would otherwise leave half of its memory unused.
func (w *Writer) nextChunk() int {
	size, written := w.chunk, len(w.Messages)
	w.chunk = min(4*w.chunk, lastChunk)
	if written < fewMessages || w.expected == 0 {
		return size
	}
	return min(size, max(w.expected-written, written/4, fewMessages)*(w.Bytes/written+w.room))
}

func (w *Writer) write(c *Change) (err error) {
	if cap(w.free) <= min(2*w.recent, lastChunk/2) {
		w.free = make([]byte, 0, w.nextChunk())
	}
	t := w.table
	var key []byte
	switch {
	case len(t.key) == 0:
	case c.shownBefore != "":
		key = []byte(c.shownBefore)
	default:
		if key, err = t.AppendKeyOf(w.free, c); err != nil {
			return err
		}
		w.free = key[len(key):]
	}
	body, err := t.layout.appendChange(w.free, t, c, key)
	if err != nil {
		return err
	}
	end := len(body)
	if w.room > 0 && c.Op != change.Read {
		body, end = slices.Grow(body, w.room), end+w.room
	}
	if len(w.Messages) == cap(w.Messages) {
		w.growMessages()
	}
	// Clipping keeps a consumer's append out of the next message.
	w.Messages = append(w.Messages, Message{Table: t, Commit: c.Commit, Op: c.Op, Position: c.Position, AllCopies: c.allCopies, Key: key, Body: body[:len(body):end]})
	w.free, w.recent = body[end:end], end
	w.Bytes += len(body)
	if w.Identify {
		message := &w.Messages[len(w.Messages)-1]
		// The free part of the chunk is only borrowed: an identity cut from it would keep all of it alive.
		message.OldRow, message.NewRow, err = t.IdentitiesOf(c, w.free)
	}
	return err
}
