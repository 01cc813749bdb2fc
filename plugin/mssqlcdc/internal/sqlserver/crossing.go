package sqlserver

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
)

// Of an update across a row filter the server sends only the row that meets it. This file tells such
// a row from the first of two, and completes an old row whose new one stays on the server.

// pairing passes rows on, with Alone set. It holds an old row back until the next row shows whether it has a partner.
type pairing struct {
	visit func(*Row) error
	// left is how many more rows the read may return.
	left int
	old  Row
	// holds tells that old has not been visited yet, and ended that the visitor wants no more.
	holds, ended bool
}

func (p *pairing) add(row *Row) error {
	p.left--
	partner := p.old.Position
	partner.Step = OpAfterUpdate
	paired := p.holds && row.Position == partner
	if err := p.release(!paired); err != nil {
		return err
	}
	if row.Position.Step == OpBeforeUpdate {
		p.old, p.holds = Row{Position: row.Position, Mask: row.Mask, Values: append(p.old.Values[:0], row.Values...)}, true
		return nil
	}
	row.Alone = row.Position.Step == OpAfterUpdate && !paired
	return p.pass(row)
}

// end follows a read that has worked. If that has used up its limit, the last row's partner may be the first that it left out.
func (p *pairing) end() error {
	if p.ended {
		return nil
	}
	if err := p.release(p.left > 0); !errors.Is(err, ErrEnough) {
		return err
	}
	return nil
}

func (p *pairing) release(alone bool) error {
	if !p.holds {
		return nil
	}
	p.holds, p.old.Alone = false, alone
	return p.pass(&p.old)
}

func (p *pairing) pass(row *Row) error {
	err := p.visit(row)
	p.ended = err != nil
	return err
}

// unchangedValues fetches, for the old row of an update out of the filter, the large values that the server keeps only in
// the new row. Those that changed stay NULL, so nothing comes that the old row did not hold. The zero value fetches nothing.
type unchangedValues struct {
	// apply follows the rows in the FROM clause, and selected follows their columns.
	apply    string
	selected []string
	// places has the index in Row.Values of each of selected.
	places []int
}

func (s *Source) planUnchangedValues() (plan unchangedValues) {
	if s.Filter == "" || s.Path == SourceTable {
		return plan
	}
	var values []string
	for _, column := range s.Columns {
		if column.Dropped || !keptOnlyIfChanged(column.Type) {
			continue
		}
		for i, expression := range column.expressionsOf("n") {
			name := fmt.Sprintf("[__$value%d]", len(values))
			values = append(values, fmt.Sprintf("CASE WHEN sys.fn_cdc_is_bit_set(%d, n.[__$update_mask]) = 0 THEN %s END AS %s", column.Ordinal, expression, name))
			plan.selected, plan.places = append(plan.selected, "unchanged."+name), append(plan.places, column.Index+i)
		}
	}
	if values == nil {
		return plan
	}
	plan.apply = " OUTER APPLY (" + s.selectNewRow(strings.Join(values, ", ")) + ") AS unchanged"
	return plan
}

// selectNewRow selects from n, the row outside the filter that the old row c was updated to. The filter's bare names mean n's columns there.
func (s *Source) selectNewRow(list string) string {
	// For any row but an old one the LSN is NULL, and nothing is searched.
	from := func(rows string) string {
		return fmt.Sprintf("SELECT %s FROM %s AS n WHERE n.[__$start_lsn] = CASE WHEN c.[__$operation] = 3 THEN c.[__$start_lsn] END"+
			" AND n.[__$seqval] = c.[__$seqval] AND n.[__$operation] = 4 AND CASE WHEN %s THEN 1 ELSE 0 END = 0", list, rows, s.condition())
	}
	switch {
	case s.Path == ChangeTable:
		// An OR may scan the transaction. These are two seeks.
		return from(s.changeTable()) + " AND n.[__$command_id] = c.[__$command_id] UNION ALL " + from(s.changeTable()) + " AND n.[__$command_id] IS NULL"
	case s.NetChanges:
		// Without the command id, only the index for net changes saves searching the whole transaction.
		// It finds every such row, since an update of its columns is recorded as a delete and an insert.
		return from(s.allChanges()) + " AND " + s.keysEqual()
	}
	return from(s.allChanges())
}

// fill moves the fetched values, which follow a row's own, into their places.
func (u *unchangedValues) fill(own, fetched []driver.Value) {
	for i, value := range fetched {
		if value != nil {
			own[u.places[i]] = value
		}
	}
}
