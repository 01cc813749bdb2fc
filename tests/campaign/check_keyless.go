package campaign

import (
	"fmt"
	"maps"
	"slices"
)

// compareCounts is compare for a table without a key.
func (e evidence) compareCounts(t *table, messages []message) error {
	if !e.isWhole(t) {
		return e.everyRowArrived(t)
	}
	replica, counts := replicateCopies(t.name, messages), map[string]int{}
	for number, r := range t.rows {
		counts[r.version()] = t.count(number)
	}
	for _, version := range slices.Concat(slices.Sorted(maps.Keys(counts)), slices.Sorted(maps.Keys(replica))) {
		if len(replica[version]) != counts[version] {
			return fmt.Errorf("the replica of %s has %s %d times, and the source %d times", t.name, version, len(replica[version]), counts[version])
		}
	}
	return nil
}

// replicateCopies follows the rules of docs/messages.md. It returns, for each version of a row, the position that added each copy.
func replicateCopies(table string, messages []message) map[string][]string {
	replica, applied := map[string][]string{}, map[string]bool{}
	for _, m := range messages {
		if m.table() != table || m.row() != nil && applied[m.Position] {
			continue
		}
		if m.row() != nil {
			applied[m.Position] = true
		}
		switch old := m.Before.version(); {
		case m.Op == "snapshot_end":
			for version, copies := range replica {
				replica[version] = slices.DeleteFunc(copies, func(position string) bool { return position < m.Began })
			}
		case m.AllCopies:
			delete(replica, old)
		case len(replica[old]) > 0:
			replica[old] = replica[old][1:]
		}
		if m.After != nil {
			replica[m.After.version()] = append(replica[m.After.version()], m.Position)
		}
	}
	return replica
}

// everyRowArrived is all that can be asked of a copy that was never whole.
func (e evidence) everyRowArrived(t *table) error {
	promised := e.promisedRows(t)
	for _, r := range t.rows {
		arrived := slices.ContainsFunc(e.received, func(m message) bool { return m.table() == t.name && m.After.version() == r.version() })
		if promised(r.id(), true) && !arrived {
			return fmt.Errorf("the row %s of %s never arrived", r.version(), t.name)
		}
	}
	return nil
}
