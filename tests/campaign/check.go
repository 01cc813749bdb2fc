package campaign

import (
	"cmp"
	"fmt"
	"slices"
)

// evidence is what was committed, what was done to the server, and what was delivered.
// LSNs are in the text form, whose order is theirs.
type evidence struct {
	config  config
	start   string
	tables  []*table
	history []transaction
	// undone has the transactions that restores have taken back.
	undone []transaction
	// keptFrom has, for each table, the LSN from which the server still has its changes.
	keptFrom map[string]string
	causes   map[string][]cause
	restore  *restore
	received []message
	// stops has the reasons that readers gave for exiting with 3.
	stops []string
}

// cause is a loss of a table's changes below an LSN, at a time when the checkpoint was below it too.
type cause struct{ below string }

type restore struct {
	// fork is the max LSN of the backup, and kept counts its transactions.
	fork string
	kept int
	// These say how far delivery, the stops and each table's checkpoint had got.
	receivedBefore, stopsBefore int
	stored                      map[string]string
}

// check holds a pipeline that claims to be up to date to the promise.
func (e evidence) check() error {
	return cmp.Or(e.nothingIsInvented(), e.positionsAreUnique(), e.gapsHaveCauses(), e.restoreIsReported(), e.everyChangeArrivesInOrder(), e.replicasAreEqual())
}

// identity tells a change from all others.
type identity struct{ lsn, table, version string }

// nothingIsInvented compares each message with the change that it reports, value for value.
func (e evidence) nothingIsInvented() error {
	written, removed := map[identity]change{}, map[identity]change{}
	// touched has every row that there has been, also inside a transaction, at no LSN. Any of them may be counted again.
	touched := map[identity]row{}
	for _, t := range e.tables {
		for version, r := range t.versions {
			touched[identity{"", t.name, version}] = r
		}
	}
	for _, tx := range slices.Concat(e.undone, e.history) {
		for _, c := range tx.changes {
			touched[identity{"", c.table, c.row().version()}] = c.row()
			if c.after != nil {
				written[identity{tx.lsn, c.table, c.after.version()}] = c
			}
			if c.after == nil {
				removed[identity{tx.lsn, c.table, c.before.version()}] = c
			}
			// A net mode deletes a key's old spelling, with the key alone, at every change that had it.
			if key := (row{"id": c.before["id"]}); c.before != nil && e.config.isNet() {
				removed[identity{tx.lsn, c.table, key.version()}] = change{before: key}
			}
		}
	}
	for _, m := range e.received {
		id := identity{m.LSN, m.table(), m.row().version()}
		var right bool
		switch m.Op {
		case "gap", "snapshot_end":
			continue
		case "read":
			right = m.After.equal(e.table(m.table()).versions[id.version])
		case "delete":
			right = m.Before.equal(removed[id].before)
			if m.AllCopies {
				right = e.table(m.table()).key == noKey && m.Before.equal(touched[identity{"", id.table, id.version}])
			}
		default:
			c := written[id]
			right = m.After.equal(c.after) && (e.config.isNet() || e.describes(m, c))
		}
		if !right || m.Key.id() != m.row().id() && e.table(m.table()).key != noKey {
			return fmt.Errorf("nothing like this was committed: %v, at %s, changed %v", m, m.Position, m.Changed)
		}
	}
	return nil
}

// describes checks what an insert or update has besides its new row.
func (e evidence) describes(m message, c change) bool {
	var changed []string
	for name, value := range c.before {
		if string(c.after[name]) != string(value) {
			changed = append(changed, name)
		}
	}
	if e.config.mode != "all_with_old" && e.table(c.table).key != noKey {
		c.before = nil
	}
	slices.Sort(changed)
	return (m.Op == "update") == (changed != nil) && slices.Equal(slices.Sorted(slices.Values(m.Changed)), changed) &&
		(m.Before == nil) == (c.before == nil) && (m.Before == nil || m.Before.equal(c.before))
}

func (e evidence) table(name string) *table {
	return e.tables[slices.IndexFunc(e.tables, func(t *table) bool { return t.name == name })]
}

// positionsAreUnique leaves out the keyed rows of snapshots and net changes, which a repeat may read anew.
func (e evidence) positionsAreUnique() error {
	seen := map[string]string{}
	for _, m := range e.received {
		if m.row() == nil || e.config.isNet() || m.Op == "read" && m.Key != nil {
			continue
		}
		place := m.Table + m.Key.id() + m.Position
		if other, taken := seen[place]; taken && other != m.String() {
			return fmt.Errorf("%s and %s share the position %s", other, m, m.Position)
		}
		seen[place] = m.String()
	}
	return nil
}

// everyChangeArrivesInOrder goes by each change's first arrival. The net modes fold changes, so only their replicas tell.
func (e evidence) everyChangeArrivesInOrder() error {
	if e.config.isNet() {
		return nil
	}
	type delivery struct {
		identity
		op string
	}
	arrivals := map[delivery]int{}
	for i, m := range slices.Backward(e.received) {
		if !m.AllCopies {
			arrivals[delivery{identity{m.LSN, m.table(), m.row().version()}, m.Op}] = i
		}
	}

	owed, inGap, ofEarlierCommits := e.owed(), e.inGap(), -1
	for _, tx := range e.history {
		latest := ofEarlierCommits
		// These hold the last arrival of each table's changes, of its earlier statements, and of each key.
		ofTable, ofStatements, ofKey, statement := map[string]int{}, map[string]int{}, map[string]int{}, 0
		for _, c := range tx.changes {
			if !owed(c.table, tx.lsn) {
				continue
			}
			if c.statement != statement {
				statement, ofStatements[c.table] = c.statement, ofTable[c.table]
			}
			d, key := delivery{identity{tx.lsn, c.table, c.row().version()}, c.op()}, c.table+c.row().id()
			at, arrived := arrivals[d]
			if !arrived {
				return fmt.Errorf("%v never arrived, and no gap covers it", d)
			}
			// A restore can bring back changes that cleanup had removed, and those arrive late.
			if inGap(c.table, tx.lsn) {
				continue
			}
			if earlier := max(ofEarlierCommits, ofStatements[c.table], ofKey[key]); at < earlier && e.config.inFlight == 1 {
				return fmt.Errorf("%v arrived before %v", d, e.received[earlier])
			}
			latest, ofTable[c.table], ofKey[key] = max(latest, at), max(ofTable[c.table], at), at
		}
		ofEarlierCommits = latest
	}
	return nil
}
