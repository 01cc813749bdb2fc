package stream

import (
	"context"
	"database/sql/driver"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// The function path sorts by seqval. When one statement moves many keys, as in
// SET id = id + 1, that can put a key's insert ahead of the delete that made
// room for it, and a replica would lose the row. This file restores the order.

// stepMoved puts an insert right behind the delete whose seqval it takes, and behind that one's other half if it is part of an update.
const stepMoved = sqlserver.OpAfterUpdate + 1

// orderMayBeWrong reports whether a table's transactions must be seen whole before any of their changes has its position.
func orderMayBeWrong(source *sqlserver.Source) bool {
	if source.Path == sqlserver.ChangeTable {
		return source.KeyUnproven
	}
	return len(source.KeyColumns) > 0
}

// restoreOrder reorders, in place, changes that make up whole transactions.
func restoreOrder(ctx context.Context, server Server, t *batch.Table, changes []format.Change) error {
	for len(changes) > 0 {
		var seen opSequence
		n := 0
		for ; n < len(changes) && changes[n].Position.LSN == changes[0].Position.LSN; n++ {
			seen.add(changes[n].Op)
		}
		if seen.deleteAfterInsert {
			if err := reorderTransaction(ctx, server, t, changes[:n]); err != nil {
				return err
			}
		}
		changes = changes[n:]
	}
	return nil
}

// opSequence follows the operations of a transaction. Its order can be wrong only if a delete follows an insert.
type opSequence struct{ inserted, deleteAfterInsert bool }

func (s *opSequence) add(op change.Op) {
	s.inserted = s.inserted || op == change.Insert
	s.deleteAfterInsert = s.deleteAfterInsert || s.inserted && op == change.Delete
}

// keyHistory follows one key through a transaction.
type keyHistory struct {
	exists bool
	// balance is inserts minus deletes.
	balance int
	// changes counts those seen. wasMissing tells that one of the first two shows that the key did not exist before.
	changes    int
	wasMissing bool
	// early is an insert that came while the key existed, and so belongs behind the next delete.
	early *format.Change
}

func (h *keyHistory) isUnknown() bool { return !h.exists && !h.wasMissing && h.balance == 0 }

func reorderTransaction(ctx context.Context, server Server, t *batch.Table, changes []format.Change) error {
	var err error
	if t.Source.Path == sqlserver.ChangeTable {
		_, err = separateDuplicates(t, changes)
	} else {
		err = placeInserts(ctx, server, t, changes)
	}
	if err != nil {
		return err
	}
	slices.SortStableFunc(changes, func(a, b format.Change) int { return a.Position.Compare(b.Position) })
	return nil
}

// placeInserts corrects the positions in a transaction that came through the function.
func placeInserts(ctx context.Context, server Server, t *batch.Table, changes []format.Change) error {
	at := changes[0].Position.LSN
	byKey, histories, err := historiesOf(t.Encoder, changes)
	if err != nil {
		return err
	}
	if err := askWhichExisted(ctx, server, t, at, byKey); err != nil {
		return err
	}
	if !moveEarlyInserts(changes, histories) {
		return unknownOrder(t, at, "its changes of one key fit no order")
	}
	return nil
}

// historiesOf returns the history of each key, and the same for each change. It works out which keys
// existed before the transaction as far as counting tells: those that start with no insert, or have more deletes.
func historiesOf(encoder *format.Table, changes []format.Change) (map[string]*keyHistory, []*keyHistory, error) {
	byKey, histories := map[string]*keyHistory{}, make([]*keyHistory, len(changes))
	var key []byte
	for i := range changes {
		c := &changes[i]
		var err error
		if key, err = encoder.AppendKeyOf(key[:0], c); err != nil {
			return nil, nil, err
		}
		history := byKey[string(key)]
		if history == nil {
			history = &keyHistory{exists: c.Op != change.Insert}
			byKey[string(key)] = history
		}
		history.noteCrossing(c)
		switch c.Op {
		case change.Insert:
			history.balance++
		case change.Delete:
			history.balance--
		}
		histories[i] = history
	}
	for _, history := range byKey {
		history.exists = history.exists || history.balance < 0
	}
	return byKey, histories, nil
}

// noteCrossing uses that an update across the row filter which keeps its key is in its true place. So a key was
// missing before if its first change is such an insert, or is any insert that such a delete follows.
func (h *keyHistory) noteCrossing(c *format.Change) {
	h.changes++
	arrives, leavesAgain := h.changes == 1 && c.Op == change.Insert, h.changes == 2 && c.Op == change.Delete && !h.exists
	h.wasMissing = h.wasMissing || c.InPlace && (arrives || leavesAgain)
}

// askWhichExisted is for the keys that start with an insert and have as many deletes.
// Such a key existed before the transaction if it exists after, which only the net function knows.
func askWhichExisted(ctx context.Context, server Server, t *batch.Table, at lsn.LSN, byKey map[string]*keyHistory) error {
	unknown := false
	for _, history := range byKey {
		unknown = unknown || history.isUnknown()
	}
	switch {
	case !unknown:
		return nil
	case !t.Source.NetChanges:
		return unknownOrder(t, at, "the instance has no net-changes function to tell")
	}
	return server.SurvivingKeys(ctx, t.Source, at, func(values []driver.Value) error {
		key, err := t.Encoder.AppendKey(nil, values, at)
		if history := byKey[string(key)]; history != nil && history.isUnknown() {
			history.exists = true
		}
		return err
	})
}

// moveEarlyInserts gives each insert of a key that exists the position behind that key's next delete.
// It reports whether each key is then inserted only while it is missing, and updated or deleted only while it exists.
func moveEarlyInserts(changes []format.Change, histories []*keyHistory) bool {
	waiting := 0
	for i, key := range histories {
		c := &changes[i]
		switch {
		case c.Op == change.Insert && !key.exists:
			key.exists = true
		case c.Op == change.Insert && key.early == nil:
			key.early = c
			waiting++
		case c.Op == change.Delete && key.early != nil:
			key.early.Position = lsn.Position{LSN: c.Position.LSN, Seq: c.Position.Seq, Step: stepMoved}
			key.early = nil
			waiting--
		case c.Op == change.Insert, !key.exists, key.early != nil:
			return false
		case c.Op == change.Delete:
			key.exists = false
		}
	}
	return waiting == 0
}

func unknownOrder(t *batch.Table, at lsn.LSN, why string) error {
	return stop.Faultf("%s: the transaction at %s inserts and deletes the same key. The all-changes function does not show which came first, and %s. "+
		"The change table has the exact order; let it be read (with read_from: auto) by running: %s", t.Source.Name, at, why, t.Source.ChangeTableGrant())
}
