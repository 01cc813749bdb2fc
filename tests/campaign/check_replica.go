package campaign

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// replicasAreEqual builds each table in the two ways that the docs allow.
func (e evidence) replicasAreEqual() error {
	byPosition := slices.SortedStableFunc(slices.Values(e.received), func(a, b message) int { return strings.Compare(a.Position, b.Position) })
	for _, t := range e.tables {
		compare := e.compare
		if t.key == noKey {
			compare = e.compareCounts
		}
		// A deposed reader's last batch can land late.
		if e.config.inFlight == 1 && !e.config.standby {
			if err := compare(t, e.received); err != nil {
				return fmt.Errorf("applied as it arrived, %w", err)
			}
		}
		if err := compare(t, byPosition); err != nil {
			return fmt.Errorf("applied by position, %w", err)
		}
	}
	return nil
}

// replicate returns the message that last wrote each row, by id.
func replicate(table string, messages []message) map[string]message {
	replica := map[string]message{}
	for _, m := range messages {
		switch {
		case m.table() != table:
		case m.Op == "snapshot_end":
			maps.DeleteFunc(replica, func(_ string, last message) bool { return last.Position < m.Began })
		case m.Op == "delete":
			delete(replica, m.Key.id())
		case m.After != nil:
			replica[m.Key.id()] = m
		}
	}
	return replica
}

func (e evidence) compare(t *table, messages []message) error {
	replica, rows := replicate(t.name, messages), map[string]row{}
	for _, r := range t.rows {
		rows[r.id()] = r
	}
	promised := e.promisedRows(t)
	for _, id := range slices.Concat(slices.Sorted(maps.Keys(rows)), slices.Sorted(maps.Keys(replica))) {
		has, wants := replica[id].After, rows[id]
		if promised(id, wants != nil) && ((has == nil) != (wants == nil) || has != nil && !has.equal(wants)) {
			return fmt.Errorf("the replica of %s has %q where the source has %q", t.name, has.version(), wants.version())
		}
	}
	return nil
}

// isWhole reports whether a snapshot has made up for all that the table's changes lack.
func (e evidence) isWhole(t *table) bool {
	if e.gaps(t.name, 0) != nil {
		return e.config.recovery == "snapshot"
	}
	return e.config.startFrom == "snapshot"
}

// promisedRows returns a test for the rows that a replica must have right: all of them, unless
// a gap was skipped or there was no snapshot, and then those whose last change was owed.
func (e evidence) promisedRows(t *table) func(id string, exists bool) bool {
	whole := e.isWhole(t)
	owed, lastIsOwed, missed := e.owed(), map[string]bool{}, map[string]bool{}
	follow := func(transactions []transaction, undone bool) {
		for _, tx := range transactions {
			for _, c := range tx.changes {
				if id := c.row().id(); c.table == t.name {
					lastIsOwed[id] = !undone && owed(t.name, tx.lsn)
					missed[id] = missed[id] || !lastIsOwed[id] && (undone || tx.lsn >= e.start)
				}
			}
		}
	}
	kept := len(e.history)
	if e.restore != nil {
		kept = e.restore.kept
	}
	follow(e.history[:kept], false)
	follow(e.undone, true)
	follow(e.history[kept:], false)
	return func(id string, exists bool) bool {
		// A net window says nothing of a key that came and went, so it cannot mend a missed delete.
		return whole || lastIsOwed[id] && (exists || !missed[id] || !e.config.isNet())
	}
}
