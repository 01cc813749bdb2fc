package engine

import (
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/store"
)

// mayUse tells whether the session may select all that an instance captures, and is in its gating role.
func (s *Session) mayUse(x *instance) bool {
	if s.isOwner() {
		return true
	}
	t := s.contents.catalog.tablesByID[x.sourceID]
	return t != nil && (x.role == "" || s.isMember(x.role)) && !slices.ContainsFunc(x.captured, func(col column) bool {
		return t.columnAt(col.slot) != nil && !s.allows("SELECT", t, col.slot)
	})
}

// usableInstance finds an instance. One that is forbidden looks like one that does not exist.
func (s *Session) usableInstance(name string) (int, bool) {
	number, exists := s.capture.byName[fold(name)]
	return number, exists && s.mayUse(s.capture.instances[number])
}

// isDenied is the only check on what the server grants to everyone.
func (s *Session) isDenied(t *table) bool {
	_, denied := s.standing("SELECT", t.schema, t.id, 0)
	return denied
}

// captureSource finds a table of the cdc schema, or gives nil.
func (c *compiler) captureSource(name objectName) *source {
	var src *source
	switch object := c.capture.objects[name.key()]; object.kind {
	case mappingObject:
		if c.isDenied(object.table) {
			panic(c.denied("SELECT", object.table.objectName))
		}
		src = storedSource(object.table, func(int) rowSet { return allOf(c.capture.mapping) })
	case instanceListObject:
		src = listSource(object.table, c.instanceList)
		src.mayRead = c.selectGuard(object.table)
	case changeTableObject:
		src = storedSource(object.table, func(int) rowSet {
			c.noteRead()
			changes := c.capture.changes[object.instance]
			return rowSet{rows: changes.rows, to: changes.rows.End(), admit: changes.isKept}
		})
		src.mayRead, c.subject = c.selectGuard(object.table), Subject{Instance: c.capture.instances[object.instance].name}
	}
	return src
}

func (c changeRows) isKept(row sqltype.Row) bool {
	floor := c.removedBelow.Load()
	return floor == nil || row.At(slotStartLSN) >= *floor
}

var filterOptions = map[captureObjectKind][]string{
	allChangesObject: {"all", "all update old"},
	netChangesObject: {"all", "all with mask", "all with merge"},
}

// changeFunction compiles a call of an instance's query function.
func (c *compiler) changeFunction(name objectName, arguments []expr) *source {
	object := c.capture.objects[name.key()]
	if filterOptions[object.kind] == nil {
		panic(invalidObject(name))
	}
	if len(arguments) != 3 {
		panic(insufficientArguments(name.String()))
	}
	x, placeholder := c.capture.instances[object.instance], object.table.name[:len("fn_cdc_get_all_changes_")]
	if !c.mayUse(x) || c.isDenied(object.table) {
		panic(c.denied("SELECT", objectName{"cdc", placeholder + "..."}))
	}
	c.subject = Subject{Instance: x.name}
	first, last, filter := arguments[0].to(lsnType), arguments[1].to(lsnType), arguments[2].to(sqltype.Sized(sqltype.NVarChar, 30))

	return storedSource(object.table, func(int) rowSet {
		c.noteRead()
		from, to, option := first.eval(), last.eval(), strings.TrimSpace(fold(textOf(filter.eval())))
		oldest := c.capture.minLSN(object.instance)
		if oldest == sqltype.Null || from < oldest || from > to || to > c.capture.maxLSN() || !slices.Contains(filterOptions[object.kind], option) {
			panic(insufficientArguments("cdc." + placeholder + " ... "))
		}
		changes := c.capture.changes[object.instance]
		// No LSN lies between to and to with a byte added.
		set := rowSet{changes.rows, firstAt(changes.rows, from), firstAt(changes.rows, to+"\x00"), changes.isKept}
		switch {
		case object.kind == netChangesObject:
			set = allOf(c.netChanges(x, set.rows.Range(set.from, set.to), option))
			set.admit = changes.isKept
		case option == "all":
			set.admit = func(row sqltype.Row) bool { return row.At(slotOperation) != opBeforeUpdate && changes.isKept(row) }
		}
		return set
	})
}

func insufficientArguments(function string) *sqlerr.Error {
	return sqlerr.Batch(313, "An insufficient number of arguments were supplied for the procedure or function %s.", function).Level(16, 3)
}

// netChanges folds a window into one row for each key, laid out and ordered as in the change table.
func (s *Session) netChanges(x *instance, window store.Range, option string) store.Index {
	type entry struct {
		row      sqltype.Row
		sequence int
	}
	var entries []entry
	for row := window.PopFirst(); row != ""; row = window.PopFirst() {
		s.examine()
		entries = append(entries, entry{row, len(entries)})
	}
	var keySlots []int
	for _, position := range x.keys {
		keySlots = append(keySlots, slotFirstCaptured+position)
	}
	byKey := x.changeTable().orderBy(keySlots)
	slices.SortFunc(entries, func(a, b entry) int {
		if order := byKey(a.row, b.row); order != 0 {
			return order
		}
		return a.sequence - b.sequence
	})

	results := make([]sqltype.Row, len(entries)) // each at the place of its key's last change
	for len(entries) > 0 {
		n, mask := 0, newMask(len(x.captured))
		for ; n < len(entries) && (n == 0 || byKey(entries[0].row, entries[n].row) == 0); n++ {
			for i, bits := range []byte(entries[n].row.At(slotMask).Bytes()) {
				mask[i] |= bits
			}
		}
		results[entries[n-1].sequence] = netRow(entries[0].row.At(slotOperation), entries[n-1].row.Unpack(x.width()), mask, option)
		entries = entries[n:]
	}
	net := store.Index{}.Edit()
	for _, row := range results {
		if row != "" {
			net.Append(row)
		}
	}
	return net.Index
}

// netRow gives the net change of a key from its first operation and its last row, or the empty row.
func netRow(first sqltype.Value, last []sqltype.Value, mask updateMask, option string) sqltype.Row {
	last[slotMask] = sqltype.Null
	switch deleted := last[slotOperation] == opDelete; {
	case deleted && first == opInsert:
		return ""
	case deleted:
	case option == "all with merge":
		last[slotOperation] = opMerge
	case first == opInsert:
		last[slotOperation] = opInsert
	default:
		last[slotOperation] = opAfterUpdate
		if option == "all with mask" {
			last[slotMask] = sqltype.FromBytes([]byte(mask))
		}
	}
	return sqltype.Pack(last...)
}
