package campaign

import (
	"fmt"
	"regexp"
	"slices"
)

func (e evidence) gaps(table string, from int) (gaps []message) {
	for _, m := range e.received[from:] {
		if m.Op == "gap" && m.table() == table {
			gaps = append(gaps, m)
		}
	}
	return gaps
}

var gapStop = regexp.MustCompile(`^dbo_(\w)\w*: changes may be lost\. The checkpoint is at (0x\w+)`)

// gapsHaveCauses finds false alarms, and skips that go further than they must.
func (e evidence) gapsHaveCauses() error {
	wasLost := func(table, lsn string) bool {
		return slices.ContainsFunc(e.causes[table], func(c cause) bool { return lsn < c.below })
	}
	rewritten := e.restore != nil
	for i, reason := range e.stops {
		if named := gapStop.FindStringSubmatch(reason); named == nil || !wasLost(named[1], named[2]) && (!rewritten || i < e.restore.stopsBefore) {
			return fmt.Errorf("nothing had passed the position when a reader stopped with: %s", reason)
		}
	}
	for i, m := range e.received {
		switch {
		case m.Op != "gap", rewritten && i >= e.restore.receivedBefore:
		case m.Reason == "rewritten" || !wasLost(m.table(), m.Lost.From):
			return fmt.Errorf("nothing had passed the position, yet there is a %v", m)
		case !wasLost(m.table(), m.Lost.To):
			return fmt.Errorf("changes that the server still had were skipped in the %v", m)
		}
	}
	return nil
}

// restoreIsReported holds also for a restore that undid nothing that was captured, since a snapshot may have shown more.
func (e evidence) restoreIsReported() error {
	if e.restore == nil {
		return nil
	}
	for _, t := range e.tables {
		if !slices.ContainsFunc(e.gaps(t.name, e.restore.receivedBefore), func(gap message) bool { return gap.Reason == "rewritten" }) {
			return fmt.Errorf("the database was restored, and no gap of %s says so", t.name)
		}
	}
	return nil
}

// owed returns a test for the changes that must arrive: those from the start on that the server still has, or that lie in no reported gap.
func (e evidence) owed() func(table, lsn string) bool {
	inGap := e.inGap()
	return func(table, lsn string) bool {
		return lsn >= e.start && (lsn >= e.keptFrom[table] || !inGap(table, lsn))
	}
}

// inGap returns a test for the changes that a gap notice covers.
func (e evidence) inGap() func(table, lsn string) bool {
	gaps := map[string][]message{}
	for _, t := range e.tables {
		gaps[t.name] = e.gaps(t.name, 0)
		if e.restore == nil {
			continue
		}
		// A reader cannot tell where the histories part, but the checker knows.
		for i := len(gaps[t.name]) - len(e.gaps(t.name, e.restore.receivedBefore)); i < len(gaps[t.name]); i++ {
			lost := &gaps[t.name][i].Lost
			if gaps[t.name][i].Reason == "rewritten" {
				lost.From = e.restore.stored[t.name]
			}
			lost.From = min(lost.From, next(e.restore.fork))
		}
	}
	return func(table, lsn string) bool {
		return slices.ContainsFunc(gaps[table], func(gap message) bool { return gap.Lost.From <= lsn && lsn <= gap.Lost.To })
	}
}
