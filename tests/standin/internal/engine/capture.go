package engine

import (
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/store"
)

// dummyInterval is how old the newest mapping row gets before an idle scan adds another.
const dummyInterval = 300 * time.Second

var (
	opDelete       = intValue(1)
	opInsert       = intValue(2)
	opBeforeUpdate = intValue(3)
	opAfterUpdate  = intValue(4)
	opMerge        = intValue(5)

	noTransactionID = sqltype.FromBytes("\x00")
)

// change is what one statement did to one table. An update has both lists, row for row.
type change struct {
	table         int32
	before, after []sqltype.Row
	deferred      bool
	retyped       *column // set, alone, by ALTER COLUMN
}

func (c change) rowCount() int { return max(len(c.before), len(c.after)) }

// logRecord is a commit, or with no changes the enabling of an instance.
type logRecord struct {
	begin, commit lsn
	began, ended  time.Time
	changes       []change
}

// appendToLog needs mu held. Each changed row takes an LSN, which becomes its seqval.
func (db *database) appendToLog(tx *transaction) {
	record := logRecord{begin: db.lastLSN + 1, began: tx.began, ended: db.engine.now()}
	db.lastLSN += 2
	for _, c := range tx.changes {
		if c.rowCount() > 0 || c.retyped != nil {
			record.changes = append(record.changes, c)
			db.lastLSN += lsn(c.rowCount())
		}
	}
	if record.commit = db.lastLSN; record.changes != nil {
		db.log = append(db.log, record)
	}
}

func (db *database) setJobStopped(stopped bool) {
	db.jobMu.Lock()
	defer db.jobMu.Unlock()
	db.jobStopped = stopped
}

func (db *database) runJob() {
	db.jobMu.Lock()
	defer db.jobMu.Unlock()
	if !db.jobStopped {
		// A failed scan leaves capture stalled, and readers are told nothing. sys.sp_cdc_scan shows why.
		_ = sqlerr.Catch(db.scan)
	}
}

// scan moves the whole log into the change tables, in one step as readers see it.
func (db *database) scan() {
	db.mu.Lock()
	defer db.mu.Unlock()
	state, records := db.capture.Load(), db.log
	if len(records) == 0 {
		now, newest := db.engine.now(), state.mapping.Last()
		if newest == "" || len(state.instances) == 0 || wallClock(now).Sub(datetimeType.Time(newest.At(slotEndTime))) <= dummyInterval {
			return
		}
		db.lastLSN++
		records = []logRecord{{commit: db.lastLSN, began: now, ended: now}}
	}

	s := &scanner{captureState: state.clone(), editors: map[int]*store.Editor{}, nullBits: db.engine.config.NullBitsInDeletes}
	mapping := state.mapping.Edit()
	for _, record := range records {
		id, begin := noTransactionID, zeroLSN
		if record.changes != nil {
			begin = record.begin.value()
			id = begin
			s.captureRecord(record)
		}
		mapping.Append(sqltype.Pack(record.commit.value(), datetimeType.FromTime(record.began), datetimeType.FromTime(record.ended), id, begin))
	}
	for number, editor := range s.editors {
		s.changes[number].rows = editor.Index
	}
	s.mapping = mapping.Index
	db.capture.Store(s.captureState)
	db.log = nil
}

// wallClock drops the zone, as a datetime does.
func wallClock(t time.Time) time.Time { return datetimeType.Time(datetimeType.FromTime(t)) }

type scanner struct {
	*captureState
	editors  map[int]*store.Editor
	nullBits bool

	values    []sqltype.Value // the row being built
	commit    sqltype.Value
	commandID int
}

func (s *scanner) editor(number int) *store.Editor {
	if s.editors[number] == nil {
		s.editors[number] = s.changes[number].rows.Edit()
	}
	return s.editors[number]
}

func (s *scanner) captureRecord(record logRecord) {
	s.commit, s.commandID = record.commit.value(), 0
	seqval := record.begin + 1
	for _, c := range record.changes {
		numbers := slices.DeleteFunc(slices.Clone(s.byTable[c.table]), func(n int) bool { return s.instances[n].enabledAt > record.commit })
		// One counter spans all instances, so it has gaps and differs between two instances of a table.
		each := func(rows []sqltype.Row, capture func(number, i int)) {
			for i := range rows {
				for _, number := range numbers {
					s.commandID++
					capture(number, i)
				}
			}
		}
		switch {
		case c.retyped != nil:
			for _, number := range numbers {
				s.retype(number, c.retyped)
			}
		case c.before != nil && c.after != nil && !c.deferred:
			each(c.after, func(number, i int) { s.captureUpdate(number, seqval+lsn(i), c.before[i], c.after[i]) })
		default:
			// A deferred update's delete and insert share a seqval, so seqval order contradicts command order.
			each(c.before, func(number, i int) { s.addRow(number, seqval+lsn(i), opDelete, nil, c.before[i]) })
			each(c.after, func(number, i int) { s.addRow(number, seqval+lsn(i), opInsert, nil, c.after[i]) })
		}
		seqval += lsn(c.rowCount())
	}
}

// updateMask has one bit for each captured column. The first column's is the lowest of the last byte.
type updateMask []byte

func newMask(columns int) updateMask { return make(updateMask, (columns+7)/8) }
func (m updateMask) set(i int)       { m[len(m)-1-i/8] |= 1 << (i % 8) }
func (m updateMask) has(i int) bool  { return m[len(m)-1-i/8]&(1<<(i%8)) != 0 }

func (s *scanner) captureUpdate(number int, seqval lsn, before, after sqltype.Row) {
	captured := s.instances[number].captured
	mask, changed := newMask(len(captured)), false
	for i, col := range captured {
		if col.computed == nil && before.At(col.slot) != after.At(col.slot) {
			mask.set(i)
			changed = true
		}
	}
	if changed {
		s.addRow(number, seqval, opBeforeUpdate, mask, before)
		s.addRow(number, seqval, opAfterUpdate, mask, after)
	}
}

// addRow writes one change row. A nil mask has every bit set.
func (s *scanner) addRow(number int, seqval lsn, operation sqltype.Value, mask updateMask, row sqltype.Row) {
	captured := s.instances[number].captured
	if mask == nil {
		mask = newMask(len(captured))
		for i := range captured {
			mask.set(i)
		}
	}
	s.values = append(s.values[:0], s.commit, sqltype.Null, seqval.value(), operation, sqltype.FromBytes([]byte(mask)), intValue(s.commandID))
	for i := range captured {
		v := sqltype.Null
		if s.isRecorded(&captured[i], operation, mask.has(i)) {
			v = row.At(captured[i].slot)
		}
		s.values = append(s.values, v)
	}
	s.editor(number).Append(sqltype.Pack(s.values...))
}

func (s *scanner) isRecorded(col *column, operation sqltype.Value, changed bool) bool {
	switch kind := col.typ.Kind; {
	case col.computed != nil:
		return false
	case operation == opInsert || operation == opAfterUpdate:
		return true
	case kind.IsLegacyLOB():
		return false
	case operation == opDelete:
		return !s.nullBits || kind != sqltype.Bit || !col.notNull
	default:
		return changed || col.typ.Length != sqltype.Max && kind != sqltype.XML && !kind.IsSpatial()
	}
}

// retype follows an ALTER COLUMN. If an old change does not fit the new type, the scan fails and capture stalls.
func (s *scanner) retype(number int, altered *column) {
	x := *s.instances[number]
	i := slices.IndexFunc(x.captured, func(col column) bool { return col.slot == altered.slot })
	if i < 0 {
		return
	}
	convert := sqltype.Store(x.captured[i].typ, altered.typ)
	x.captured = slices.Clone(x.captured)
	x.captured[i].typ = altered.typ
	instances := slices.Clone(s.instances)
	instances[number] = &x
	s.captureCatalog = newCaptureCatalog(instances)

	converted := store.Index{}.Edit()
	for row := range s.editor(number).All() {
		values := row.Unpack(x.width())
		if v := &values[slotFirstCaptured+i]; *v != sqltype.Null {
			*v = convert(*v)
		}
		converted.Append(sqltype.Pack(values...))
	}
	s.editors[number] = converted
}
