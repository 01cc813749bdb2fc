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
	number, exists := s.capture.instanceNamed(name)
	return number, exists && s.mayUse(s.capture.instances[number])
}

// isDenied is the only check on what the server grants to everyone.
func (s *Session) isDenied(t *table) bool {
	_, denied := s.standing("SELECT", t.schema, t.id, 0)
	return denied
}

// captureSource finds a table of the cdc schema, or gives nil.
func (c *compiler) captureSource(name objectName, dirty bool) *source {
	var src *source
	switch object := c.capture.objectNamed(name); object.kind {
	case mappingObject:
		if c.isDenied(object.table) {
			panic(c.denied("SELECT", object.table.objectName))
		}
		src = storedSource(object.table, func(int) rowSet {
			set := allOf(c.capture.mapping)
			if !dirty {
				set.reachEnd = c.awaitScan
			}
			return set
		})
	case instanceListObject:
		src = listSource(object.table, c.instanceList)
		src.mayRead = c.selectGuard(object.table)
	case columnListObject:
		src = listSource(object.table, c.columnList)
		src.mayRead = c.selectGuard(object.table)
	case ddlHistoryObject:
		src = listSource(object.table, c.ddlHistory)
		src.mayRead = c.selectGuard(object.table)
	case changeTableObject:
		src = storedSource(object.table, func(int) rowSet {
			c.noteRead()
			changes := c.capture.changes[object.instance]
			return rowSet{rows: changes.rows, to: changes.rows.End(), admit: changes.isKept}
		})
		src.columns = c.asSeen(object.table, src.columns)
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
	object := c.capture.objectNamed(name)
	if filterOptions[object.kind] == nil {
		panic(invalidObject(name))
	}
	if len(arguments) != 3 {
		panic(insufficientArguments(name.String()))
	}
	x := c.capture.instances[object.instance]
	if !c.mayUse(x) || c.isDenied(object.table) {
		panic(c.denied("SELECT", objectName{"cdc", object.placeholder() + "..."}))
	}
	c.subject = Subject{Instance: x.name}
	first, last, filter := arguments[0].to(lsnType), arguments[1].to(lsnType), arguments[2].to(sqltype.Sized(sqltype.NVarChar, 30))

	load := func() *window {
		c.noteRead()
		return c.window(functionCall{object, first.eval(), last.eval(), filter.eval()})
	}
	src := storedSource(object.table, func(int) rowSet { return load().rowSet })
	src.columns = c.asSeen(x.changeTable(), src.columns)
	if x.supportsNet {
		key := x.keyColumns()
		src.stored.lookup = &keyLookup{key, func(values []sqltype.Value) rowSet { return c.rowsWithKey(load(), key, values) }}
	}
	return src
}

// functionCall is a query function with its arguments.
type functionCall struct {
	captureObject
	from, to, option sqltype.Value
}

// window is the result of a functionCall.
type window struct {
	rowSet
	byKey *keyIndex // made at the first lookup
}

// window evaluates a call once in a statement, however often a join or a subquery comes back to it.
func (s *Session) window(call functionCall) *window {
	if w := s.windows[call]; w != nil {
		return w
	}
	from, to, option := call.from, call.to, strings.TrimSpace(fold(textOf(call.option)))
	oldest := s.captureAfterScan().minLSN(call.instance)
	if oldest == sqltype.Null || from < oldest || from > to || to > s.capture.maxLSN() || !slices.Contains(filterOptions[call.kind], option) {
		panic(insufficientArguments("cdc." + call.placeholder() + " ... "))
	}
	changes := s.capture.changes[call.instance]
	// No LSN lies between to and to with a byte added.
	set := rowSet{rows: changes.rows, from: firstAt(changes.rows, from), to: firstAt(changes.rows, to+"\x00"), admit: changes.isKept}
	switch {
	case call.kind == netChangesObject:
		set = allOf(s.netChanges(s.capture.instances[call.instance], set, option))
		set.admit = changes.isKept
	case option == "all":
		set.admit = func(row sqltype.Row) bool { return row.At(slotOperation) != opBeforeUpdate && changes.isKept(row) }
	}
	w := &window{rowSet: set}
	s.windows[call] = w
	return w
}

// placeholder is how the server's errors name a query function.
func (o captureObject) placeholder() string { return o.table.name[:len("fn_cdc_get_all_changes_")] }

func insufficientArguments(function string) *sqlerr.Error {
	return sqlerr.Batch(313, "An insufficient number of arguments were supplied for the procedure or function %s.", function).Level(16, 3)
}

// netChanges folds a window into one row for each key, laid out and ordered as in the change table.
func (s *Session) netChanges(x *instance, changes rowSet, option string) store.Index {
	byKey, net := s.indexByKey(changes, x.keyColumns()), store.Index{}.Edit()
	for i, last := range byKey.entries {
		if last.superseded {
			continue
		}
		first, mask := last.row, newMask(len(x.captured))
		for ; i >= 0; i = byKey.entries[i].previous {
			first = byKey.entries[i].row
			for j, bits := range []byte(first.At(slotMask).Bytes()) {
				mask[j] |= bits
			}
		}
		if row := netRow(first.At(slotOperation), last.row.Unpack(x.width()), mask, option); row != "" {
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
