package encode

import (
	"bytes"
	"database/sql/driver"
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// Bodies are cut from shared chunks, which grow so that a single change stays cheap too.
const (
	firstChunk = 2 << 10
	lastChunk  = 256 << 10
)

// Writer encodes the rows of one read, in order.
type Writer struct {
	// Messages holds the result, and Bytes the size of all bodies written. The caller may reset both.
	Messages []Message
	Bytes    int

	table    *Table
	timeOf   TimeOf
	commit   *Commit
	commitAt lsn.LSN

	// old is an update's first row, which waits for its second at oldAt.
	old    []driver.Value
	oldAt  lsn.Position
	keys   []byte
	free   []byte
	chunk  int
	recent int // the last body's size
}

// TimeOf gives the commit time of a row's transaction.
type TimeOf func(*sqlserver.Row) (time.Time, error)

// NewWriter returns a Writer that asks timeOf once for each transaction. A snapshot needs none.
func (t *Table) NewWriter(timeOf TimeOf) *Writer {
	return &Writer{table: t, timeOf: timeOf, chunk: firstChunk}
}

// Add encodes one row. An update comes out with its second row.
func (w *Writer) Add(row *sqlserver.Row) error {
	if err := w.enter(row); err != nil {
		return err
	}
	pairAt := row.Position
	pairAt.Step = sqlserver.OpBeforeUpdate
	switch paired := row.Position.Step == sqlserver.OpAfterUpdate && w.oldAt == pairAt; {
	case paired:
		w.oldAt = lsn.Position{}
		return w.addUpdate(row)
	case w.oldAt.Inside(), row.Position.Step == sqlserver.OpAfterUpdate:
		return w.halfUpdate()
	}

	switch row.Position.Step {
	case sqlserver.OpDelete:
		return w.write(change.Delete, row.Position, image{row.Values, w.table.columns}, nil, nil)
	case sqlserver.OpInsert:
		return w.write(change.Insert, row.Position, image{}, row.Values, nil)
	case sqlserver.OpBeforeUpdate:
		w.old, w.oldAt = append(w.old[:0], row.Values...), row.Position
		return nil
	}
	return w.unknownOperation(row)
}

// AddNet encodes one row of sqlserver.Client.ReadNet.
func (w *Writer) AddNet(row *sqlserver.Row) error {
	if err := w.enter(row); err != nil {
		return err
	}
	// A row that has a seqval is an extra delete. It keeps its own place, ahead of the net changes.
	position := row.Position
	if position.Seq.IsZero() {
		position = lsn.Net(position.LSN, position.Step)
	}
	switch position.Step {
	case sqlserver.OpDelete:
		return w.write(change.Delete, position, image{row.Values, w.table.columns}, nil, nil)
	case sqlserver.OpBeforeUpdate:
		// This old row lacks its unchanged (max) values, with no new row to fill them from.
		return w.write(change.Delete, position, image{row.Values, w.table.key}, nil, nil)
	case sqlserver.OpInsert:
		return w.write(change.Insert, position, image{}, row.Values, nil)
	case sqlserver.OpAfterUpdate:
		return w.write(change.Update, position, image{}, row.Values, row.Mask)
	case sqlserver.OpMerge:
		return w.write(change.Upsert, position, image{}, row.Values, nil)
	}
	return w.unknownOperation(row)
}

// AddRead encodes one row of a snapshot.
func (w *Writer) AddRead(values []driver.Value, position lsn.Position) error {
	if w.commit == nil || position.LSN != w.commitAt {
		w.commit, w.commitAt = newCommit(position.LSN, time.Time{}), position.LSN
	}
	return w.write(change.Read, position, image{}, values, nil)
}

func (w *Writer) enter(row *sqlserver.Row) error {
	if row.Position.LSN == w.commitAt {
		return nil
	}
	committed, err := w.timeOf(row)
	w.commit, w.commitAt = newCommit(row.Position.LSN, committed), row.Position.LSN
	return err
}

func (w *Writer) unknownOperation(row *sqlserver.Row) error {
	return fmt.Errorf("%s: unknown operation %d at LSN %s", w.table.Instance, row.Position.Step, row.Position.LSN)
}

// End fails if the rows ended in the middle of an update.
func (w *Writer) End() error {
	if w.oldAt.Inside() {
		return w.halfUpdate()
	}
	return nil
}

func (w *Writer) halfUpdate() error {
	return fmt.Errorf("%s: an update near LSN %s has only one of its two rows", w.table.Instance, w.commitAt)
}

func (w *Writer) addUpdate(row *sqlserver.Row) error {
	// The server leaves a (max) value out of the old row unless it changed.
	for i := range w.table.columns {
		if c := &w.table.columns[i]; w.old[c.Index] == nil && !c.legacyLOB && !c.changedIn(row.Mask) {
			w.old[c.Index] = row.Values[c.Index]
		}
	}

	moved, err := w.keyMoved(row)
	switch {
	case err != nil:
		return err
	case moved:
		first := row.Position
		first.Step = sqlserver.OpBeforeUpdate
		if err := w.write(change.Delete, first, image{w.old, w.table.columns}, nil, nil); err != nil {
			return err
		}
		return w.write(change.Insert, row.Position, image{}, row.Values, nil)
	case w.table.options.OldRows:
		return w.write(change.Update, row.Position, image{w.old, w.table.columns}, row.Values, row.Mask)
	}
	return w.write(change.Update, row.Position, image{}, row.Values, row.Mask)
}

// keyMoved compares bytes, as consumers do. To the server, 'a' and 'A' may be one key.
func (w *Writer) keyMoved(row *sqlserver.Row) (moved bool, err error) {
	if w.keys, err = w.table.AppendKey(w.keys[:0], w.old, w.commitAt); err != nil {
		return false, err
	}
	split := len(w.keys)
	w.keys, err = w.table.AppendKey(w.keys, row.Values, w.commitAt)
	return !bytes.Equal(w.keys[:split], w.keys[split:]), err
}

// image is an old row, and the columns of it to write.
type image struct {
	values  []driver.Value
	columns []column
}

func (w *Writer) write(op change.Op, position lsn.Position, before image, after []driver.Value, mask []byte) (err error) {
	if cap(w.free) <= min(2*w.recent, lastChunk/2) {
		w.free = make([]byte, 0, w.chunk)
		w.chunk = min(4*w.chunk, lastChunk)
	}
	t := w.table
	body := t.appendHead(w.free, op, w.commit, position)

	var keyStart, keyEnd int
	if len(t.key) > 0 {
		row := after
		if row == nil {
			row = before.values
		}
		body = append(body, `,"key":`...)
		keyStart = len(body)
		if body, err = t.AppendKey(body, row, position.LSN); err != nil {
			return err
		}
		keyEnd = len(body)
	}
	if before.values != nil {
		if body, err = t.appendObject(append(body, `,"before":`...), before.columns, before.values, true, position.LSN); err != nil {
			return err
		}
	}
	if after != nil {
		if body, err = t.appendObject(append(body, `,"after":`...), t.columns, after, false, position.LSN); err != nil {
			return err
		}
	}
	if mask != nil {
		body = t.appendChanged(append(body, `,"changed":`...), mask)
	}
	body = append(body, '}')

	// Capping the body keeps a consumer's append out of the next message.
	message := Message{Table: t, Commit: w.commit, Op: op, Position: position, Body: body[:len(body):len(body)]}
	if keyEnd > 0 {
		message.Key = body[keyStart:keyEnd]
	}
	w.Messages = append(w.Messages, message)
	w.free, w.recent = body[len(body):], len(body)
	w.Bytes += len(body)
	return nil
}
