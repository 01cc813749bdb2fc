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

// Change is one change to a row, whole but in no format yet.
type Change struct {
	Op change.Op
	// Position may be altered, to give the change another place in its transaction.
	Position lsn.Position
	Commit   *Commit
	// InPlace marks an insert or a delete that stands for an update across the row filter which kept the row's key.
	InPlace bool

	// before and after are indexed by Column.Index. Every update outside the net modes has both.
	before, after []driver.Value
	mask          []byte
	// filled has the Index of each value in before that the server left out, and that came from after.
	filled []int
	// keyOnly tells that nothing of before but the key can be trusted.
	keyOnly bool
	// shownBefore stands in for before in a delete that was not captured: it is a key or an identity, as JSON.
	shownBefore string
	allCopies   bool
}

func (c *Change) hasBefore() bool { return c.before != nil || c.shownBefore != "" }

// row is the row that the change is about.
func (c *Change) row() []driver.Value {
	if c.after != nil {
		return c.after
	}
	return c.before
}

// AppendKeyOf appends the key of the row that a change is about, as Message.Key has it.
func (t *Table) AppendKeyOf(dst []byte, c *Change) ([]byte, error) {
	return t.AppendKey(dst, c.row(), c.Position.LSN)
}

// IdentitiesOf returns those of a change's rows, as AppendIdentity gives them, and "" for a row that it lacks. It may write to the buffer.
func (t *Table) IdentitiesOf(c *Change, buffer []byte) (oldRow, newRow string, err error) {
	identityOf := func(values []driver.Value) (string, error) {
		if values == nil {
			return "", nil
		}
		identity, err := t.AppendIdentity(buffer[:0], values, c.Position.LSN)
		return string(identity), err
	}
	if oldRow, err = identityOf(c.before); err != nil {
		return "", "", err
	}
	newRow, err = identityOf(c.after)
	return oldRow, newRow, err
}

// TimeOf gives the commit time of a row's transaction.
type TimeOf func(*sqlserver.Row) (time.Time, error)

// Assembler makes changes of the rows of one read: it pairs an update's two rows, fills in the old
// one, and makes a delete and an insert of an update to the key. What it returns is valid as long as the row.
type Assembler struct {
	table    *Table
	timeOf   TimeOf
	commit   *Commit
	commitAt lsn.LSN
	// commits are cut from a block, since a read of one-row transactions has thousands.
	commits []Commit

	// old is an update's first row, which waits for its second at oldAt.
	old   []driver.Value
	oldAt lsn.Position

	// These are used again for each row.
	changes [2]Change
	filled  []int
	keys    []byte
}

// NewAssembler returns an Assembler that asks timeOf once for each transaction.
func (t *Table) NewAssembler(timeOf TimeOf) *Assembler { return &Assembler{table: t, timeOf: timeOf} }

// Add takes a row of sqlserver.Client.Read. An update comes out with its second row.
func (a *Assembler) Add(row *sqlserver.Row) ([]Change, error) {
	if err := a.enter(row); err != nil {
		return nil, err
	}
	step := row.Position.Step
	pairAt := row.Position
	pairAt.Step = sqlserver.OpBeforeUpdate
	switch {
	case row.Alone:
		a.cross(row)
	case step == sqlserver.OpAfterUpdate && a.oldAt == pairAt:
		a.oldAt = lsn.Position{}
		return a.update(row, pairAt)
	case step == sqlserver.OpAfterUpdate, a.oldAt.Inside():
		return nil, a.halfUpdate()
	case step == sqlserver.OpDelete:
		a.start(change.Delete, row.Position).before = row.Values
	case step == sqlserver.OpInsert:
		a.start(change.Insert, row.Position).after = row.Values
	case step == sqlserver.OpBeforeUpdate:
		a.old, a.oldAt = append(a.old[:0], row.Values...), row.Position
		return nil, nil
	default:
		return nil, a.unknownOperation(row)
	}
	return a.changes[:1], nil
}

// End fails if the rows ended in the middle of an update.
func (a *Assembler) End() error {
	if a.oldAt.Inside() {
		return a.halfUpdate()
	}
	return nil
}

// net takes a row of sqlserver.Client.ReadNet.
func (a *Assembler) net(row *sqlserver.Row) (*Change, error) {
	if err := a.enter(row); err != nil {
		return nil, err
	}
	// A row that has a seqval is an extra delete. It keeps its own place, ahead of the net changes.
	position := row.Position
	if position.Seq.IsZero() {
		position = lsn.Net(position.LSN, position.Step)
	}
	var c *Change
	switch position.Step {
	case sqlserver.OpDelete, sqlserver.OpBeforeUpdate:
		c = a.start(change.Delete, position)
		// An update's old row lacks its unchanged (max) values, with no new row to fill them from.
		c.before, c.keyOnly = row.Values, position.Step == sqlserver.OpBeforeUpdate
	case sqlserver.OpInsert:
		c = a.start(change.Insert, position)
		c.after = row.Values
	case sqlserver.OpAfterUpdate:
		c = a.start(change.Update, position)
		c.after, c.mask = row.Values, row.Mask
	case sqlserver.OpMerge:
		c = a.start(change.Upsert, position)
		c.after = row.Values
	default:
		return nil, a.unknownOperation(row)
	}
	return c, nil
}

// startInSnapshot starts a change that no transaction made, and that so has no commit time.
func (a *Assembler) startInSnapshot(op change.Op, position lsn.Position) *Change {
	if a.commit == nil || position.LSN != a.commitAt {
		a.setCommit(position.LSN, time.Time{})
	}
	return a.start(op, position)
}

// start returns the first of a.changes, with no rows yet.
func (a *Assembler) start(op change.Op, position lsn.Position) *Change {
	c := &a.changes[0]
	*c = Change{}
	c.Op, c.Position, c.Commit = op, position, a.commit
	return c
}

func (a *Assembler) enter(row *sqlserver.Row) error {
	if row.Position.LSN == a.commitAt {
		return nil
	}
	committed, err := a.timeOf(row)
	a.setCommit(row.Position.LSN, committed)
	return err
}

func (a *Assembler) setCommit(at lsn.LSN, committed time.Time) {
	const largestBlock = 64
	if len(a.commits) == cap(a.commits) {
		a.commits = make([]Commit, 0, min(2*len(a.commits)+1, largestBlock))
	}
	a.commits = append(a.commits, a.table.commitOf(at, committed))
	a.commit, a.commitAt = &a.commits[len(a.commits)-1], at
}

func (a *Assembler) update(row *sqlserver.Row, oldAt lsn.Position) ([]Change, error) {
	moved, err := a.keyMoved(row)
	if err != nil {
		return nil, err
	}
	a.fillOld(row)
	if moved {
		a.start(change.Delete, oldAt).before = a.old
		a.changes[1] = Change{Op: change.Insert, Position: row.Position, Commit: a.commit, after: row.Values}
		return a.changes[:2], nil
	}
	c := a.start(change.Update, row.Position)
	c.before, c.after, c.mask, c.filled = a.old, row.Values, row.Mask, a.filled
	return a.changes[:1], nil
}

// cross makes a delete of an update out of the row filter, and an insert of one into it.
func (a *Assembler) cross(row *sqlserver.Row) {
	c := a.start(change.Insert, row.Position)
	if row.Position.Step == sqlserver.OpBeforeUpdate {
		c.Op, c.before = change.Delete, row.Values
	} else {
		c.after = row.Values
	}
	c.InPlace = !slices.ContainsFunc(a.table.key, func(key column) bool { return key.changedIn(row.Mask) })
}

// fillOld puts in the (max) values that the server leaves out of an old row unless they changed.
func (a *Assembler) fillOld(row *sqlserver.Row) {
	a.filled = a.filled[:0]
	for i := range a.table.columns {
		c := &a.table.columns[i]
		if a.old[c.Index] != nil || row.Values[c.Index] == nil || c.legacyLOB || c.changedIn(row.Mask) {
			continue
		}
		a.old[c.Index] = row.Values[c.Index]
		a.filled = append(a.filled, c.Index)
	}
}

// keyMoved compares bytes, as consumers do. To the server, 'a' and 'A' may be one key.
func (a *Assembler) keyMoved(row *sqlserver.Row) (moved bool, err error) {
	if a.keys, err = a.table.AppendKey(a.keys[:0], a.old, a.commitAt); err != nil {
		return false, err
	}
	split := len(a.keys)
	a.keys, err = a.table.AppendKey(a.keys, row.Values, a.commitAt)
	return !bytes.Equal(a.keys[:split], a.keys[split:]), err
}

func (a *Assembler) unknownOperation(row *sqlserver.Row) error {
	return fmt.Errorf("%s: unknown operation %d at LSN %s", a.table.Instance, row.Position.Step, row.Position.LSN)
}

func (a *Assembler) halfUpdate() error {
	return fmt.Errorf("%s: an update near LSN %s has only one of its two rows", a.table.Instance, a.commitAt)
}
