package engine

import (
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/store"
)

// lsn counts log records.
type lsn uint64

// value spreads the count over an LSN's three parts, with gaps between neighbours as in a real log.
func (n lsn) value() sqltype.Value {
	var wire [10]byte
	binary.BigEndian.PutUint32(wire[:], 0x2A+uint32(n>>20))
	binary.BigEndian.PutUint32(wire[4:], 0x10+8*uint32(n>>4&0xFFFF))
	binary.BigEndian.PutUint16(wire[8:], 1+2*uint16(n&0xF))
	return sqltype.FromBytes(wire[:])
}

var zeroLSN = sqltype.FromBytes(make([]byte, 10))

// The slots of a change table's row. __$command_id is stored here, though it is the last column.
const (
	slotStartLSN = iota
	slotEndLSN
	slotSeqval
	slotOperation
	slotMask
	slotCommandID
	slotFirstCaptured
)

// The slots of a row of cdc.lsn_time_mapping, after slotStartLSN.
const (
	slotBeginTime = iota + 1
	slotEndTime
)

const firstCaptureObjectID = 1_000_000_000

func numbered(columns ...column) []column {
	for i := range columns {
		columns[i].slot = i
	}
	return columns
}

var (
	changeColumns = numbered(
		column{name: "__$start_lsn", typ: lsnType, notNull: true},
		column{name: "__$end_lsn", typ: lsnType},
		column{name: "__$seqval", typ: lsnType, notNull: true},
		column{name: "__$operation", typ: intType, notNull: true},
		column{name: "__$update_mask", typ: sqltype.Sized(sqltype.VarBinary, 128)},
		column{name: "__$command_id", typ: intType},
	)
	changeKey = []int{slotStartLSN, slotCommandID, slotSeqval, slotOperation}

	mappingTable = &table{
		objectName: objectName{"cdc", "lsn_time_mapping"}, id: firstCaptureObjectID - 1,
		indexes: []index{{slots: []int{slotStartLSN}, unique: true}},
		columns: numbered(
			column{name: "start_lsn", typ: lsnType, notNull: true},
			column{name: "tran_begin_time", typ: datetimeType},
			column{name: "tran_end_time", typ: datetimeType},
			column{name: "tran_id", typ: sqltype.Sized(sqltype.VarBinary, 10)},
			column{name: "tran_begin_lsn", typ: lsnType},
		),
	}
)

// instance is the definition of a capture instance.
type instance struct {
	name            string
	id, sourceID    int32
	role, indexName string
	bansSwitches    bool       // only listed: SWITCH is not modelled
	filegroup       *dataSpace // nil unless one was named
	noCommandID     bool
	keys            []int // positions in captured
	keyNames        []string
	supportsNet     bool
	created         sqltype.Value
	enabledAt       lsn
	// captured has the columns as the source table had them, with their slots there.
	captured []column
}

// captureCatalog is the part of the capture state that plans depend on.
type captureCatalog struct {
	enabled   bool
	names     naming
	instances []*instance
	byName    map[string]int
	byTable   map[int32][]int
	objects   map[objectName]captureObject
}

// captureObject is a table or function of the cdc schema.
type captureObject struct {
	table    *table
	kind     captureObjectKind
	instance int
}

type captureObjectKind uint8

const (
	mappingObject captureObjectKind = iota + 1
	instanceListObject
	columnListObject
	ddlHistoryObject
	changeTableObject
	allChangesObject
	netChangesObject
)

type captureState struct {
	*captureCatalog
	changes []changeRows // by instance
	mapping store.Index
}

type changeRows struct {
	startLSN sqltype.Value
	rows     store.Index
	ddl      []ddlRecord
	// unestablished hides startLSN until the next scan.
	unestablished bool
	// removedBelow is shared with older states, so that cleanup shortens a read that is under way.
	removedBelow *atomic.Pointer[sqltype.Value]
}

func newCaptureCatalog(names naming, instances []*instance) *captureCatalog {
	c := &captureCatalog{true, names, instances, map[string]int{}, map[int32][]int{}, map[objectName]captureObject{}}
	add := func(t *table, kind captureObjectKind, number int) {
		named := *t
		named.names = names
		c.objects[names.key(t.objectName)] = captureObject{&named, kind, number}
	}
	add(mappingTable, mappingObject, 0)
	add(instanceListTable, instanceListObject, 0)
	add(columnListTable, columnListObject, 0)
	add(ddlHistoryTable, ddlHistoryObject, 0)
	for number, x := range instances {
		c.byName[names.fold(x.name)], c.byTable[x.sourceID] = number, append(c.byTable[x.sourceID], number)
		add(x.changeTable(), changeTableObject, number)
		add(x.function(x.id+1, "all", slotStartLSN, slotSeqval, slotOperation, slotMask), allChangesObject, number)
		if x.supportsNet {
			add(x.function(x.id+2, "net", slotStartLSN, slotOperation, slotMask), netChangesObject, number)
		}
	}
	return c
}

// storedColumns gives the captured columns as the change table has them.
func (x *instance) storedColumns() []column {
	columns := make([]column, len(x.captured))
	for i, col := range x.captured {
		columns[i] = column{name: col.name, typ: col.typ, slot: slotFirstCaptured + i, mask: col.mask}
		if col.typ.Kind == sqltype.RowVersion {
			columns[i].typ = sqltype.Sized(sqltype.Binary, 8)
		}
	}
	return columns
}

// keyColumns needs supportsNet, without which the key may not be captured.
func (x *instance) keyColumns() (key []column) {
	stored := x.storedColumns()
	for _, position := range x.keys {
		key = append(key, stored[position])
	}
	return key
}

func (x *instance) width() int { return slotFirstCaptured + len(x.captured) }

// position finds a source column among the captured ones, or gives -1.
func (x *instance) position(slot int) int {
	return slices.IndexFunc(x.captured, func(col column) bool { return col.slot == slot })
}

func (x *instance) changeTable() *table {
	key := index{name: x.name + "_CT_clustered_idx", id: 1, slots: changeKey, unique: true, clustered: true, placement: placement{space: x.filegroup}}
	columns := slices.Concat(changeColumns[:slotCommandID], x.storedColumns())
	if x.noCommandID {
		key.slots = []int{slotStartLSN, slotSeqval, slotOperation}
	} else {
		columns = append(columns, changeColumns[slotCommandID])
	}
	return &table{objectName: objectName{"cdc", x.name + "_CT"}, id: x.id, created: x.created, modified: x.created, indexes: []index{key}, columns: columns}
}

// function describes a query function, whose rows are in the order of __$start_lsn only.
func (x *instance) function(id int32, kind string, slots ...int) *table {
	t := &table{objectName: objectName{"cdc", "fn_cdc_get_" + kind + "_changes_" + x.name}, id: id, indexes: []index{{slots: changeKey[:1]}}}
	for _, slot := range slots {
		col := changeColumns[slot]
		col.notNull = false
		t.columns = append(t.columns, col)
	}
	t.columns = append(t.columns, x.storedColumns()...)
	return t
}

func (c *captureState) clone() *captureState {
	return &captureState{c.captureCatalog, slices.Clone(c.changes), c.mapping}
}

// restored returns a copy that later cleanups have not touched.
func (c *captureState) restored() *captureState {
	c = c.clone()
	for i := range c.changes {
		c.changes[i].removedBelow = new(atomic.Pointer[sqltype.Value])
	}
	return c
}

func (c *captureState) maxLSN() sqltype.Value { return c.mapping.Last().At(slotStartLSN) }

func (c changeRows) listedStart() sqltype.Value {
	if c.unestablished {
		return sqltype.Null
	}
	return c.startLSN
}

// minLSN is NULL while capture has run but has not reached the instance's start.
func (c *captureState) minLSN(number int) sqltype.Value {
	start := c.changes[number].listedStart()
	if newest := c.maxLSN(); newest != sqltype.Null && start > newest {
		return sqltype.Null
	}
	return start
}

// firstAt finds the first change or mapping row at or after an LSN.
func firstAt(rows store.Index, at sqltype.Value) store.Position {
	return rows.Search(func(row sqltype.Row) bool { return row.At(slotStartLSN) >= at })
}

func (c *captureState) mappingRow(at sqltype.Value) sqltype.Row {
	if row := c.mapping.At(firstAt(c.mapping, at)); row.At(slotStartLSN) == at {
		return row
	}
	return ""
}

// removeInstances needs mu held.
func (db *database) removeInstances(matches func(*instance) bool) {
	old := db.capture.Load()
	if !old.enabled {
		return
	}
	state := &captureState{mapping: old.mapping}
	var kept []*instance
	for i, x := range old.instances {
		if !matches(x) {
			kept, state.changes = append(kept, x), append(state.changes, old.changes[i])
		}
	}
	state.captureCatalog = newCaptureCatalog(old.names, kept)
	db.capture.Store(state)
}

// disableCapture needs mu held.
func (db *database) disableCapture() {
	db.capture.Store(&captureState{captureCatalog: &captureCatalog{}})
	db.log = nil
	db.retention.Store(defaultRetention)
}
