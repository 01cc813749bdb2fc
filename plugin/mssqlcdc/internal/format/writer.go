package format

import (
	"bytes"
	"database/sql/driver"
	"fmt"
	"slices"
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
		return w.write(rowChange{op: change.Delete, position: row.Position, before: row.Values})
	case sqlserver.OpInsert:
		return w.write(rowChange{op: change.Insert, position: row.Position, after: row.Values})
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
		return w.write(rowChange{op: change.Delete, position: position, before: row.Values})
	case sqlserver.OpBeforeUpdate:
		// This old row lacks its unchanged (max) values, with no new row to fill them from.
		return w.write(rowChange{op: change.Delete, position: position, before: row.Values, keyOnly: true})
	case sqlserver.OpInsert:
		return w.write(rowChange{op: change.Insert, position: position, after: row.Values})
	case sqlserver.OpAfterUpdate:
		return w.write(rowChange{op: change.Update, position: position, after: row.Values, mask: row.Mask})
	case sqlserver.OpMerge:
		return w.write(rowChange{op: change.Upsert, position: position, after: row.Values})
	}
	return w.unknownOperation(row)
}

// AddRead encodes one row of a snapshot.
func (w *Writer) AddRead(values []driver.Value, position lsn.Position) error {
	if w.commit == nil || position.LSN != w.commitAt {
		w.commit, w.commitAt = newCommit(position.LSN, time.Time{}), position.LSN
	}
	return w.write(rowChange{op: change.Read, position: position, after: values})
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
	moved, err := w.keyMoved(row)
	if err != nil {
		return err
	}
	w.fillOld(row, moved)

	old, fresh := rowChange{position: row.Position, before: w.old}, rowChange{position: row.Position, after: row.Values}
	old.position.Step = sqlserver.OpBeforeUpdate
	switch options := w.table.options; {
	case moved:
		old.op, fresh.op = change.Delete, change.Insert
	case options.OldRows && options.Stream.Format == change.FlatRow:
		old.op, fresh.op = change.UpdateBefore, change.UpdateAfter
	default:
		if fresh.op, fresh.mask = change.Update, row.Mask; options.OldRows {
			fresh.before = w.old
		}
		return w.write(fresh)
	}
	if err := w.write(old); err != nil {
		return err
	}
	return w.write(fresh)
}

// fillOld puts in the (max) values that the server leaves out of an old row unless they changed.
func (w *Writer) fillOld(row *sqlserver.Row, moved bool) {
	for i := range w.table.columns {
		c := &w.table.columns[i]
		if w.old[c.Index] != nil || c.legacyLOB || c.changedIn(row.Mask) {
			continue
		}
		value := row.Values[c.Index]
		if w.table.Info.Stream.Format == change.Debezium && c.Length == change.Max && value != nil && !moved {
			if value = unavailable; c.Base == "varbinary" {
				value = []byte(unavailable)
			}
		}
		w.old[c.Index] = value
	}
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

func (w *Writer) write(c rowChange) (err error) {
	if cap(w.free) <= min(2*w.recent, lastChunk/2) {
		w.free = make([]byte, 0, w.chunk)
		w.chunk = min(4*w.chunk, lastChunk)
	}
	t := w.table
	var key []byte
	if len(t.key) > 0 {
		if key, err = t.AppendKey(w.free, c.row(), c.position.LSN); err != nil {
			return err
		}
		w.free = key[len(key):]
	}
	body, err := t.appendBody(w.free, &c, key, w.commit)
	if err != nil {
		return err
	}
	// Clipping keeps a consumer's append out of the next message.
	w.Messages = append(w.Messages, Message{Table: t, Commit: w.commit, Op: c.op, Position: c.position, Key: key, Body: slices.Clip(body)})
	w.free, w.recent = body[len(body):], len(body)
	w.Bytes += len(body)
	return nil
}
