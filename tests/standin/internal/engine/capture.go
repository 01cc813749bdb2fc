package engine

import (
	"cmp"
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
	// ddl is the text of an ALTER TABLE, which has no rows. altered is the column whose type or mask it changed.
	ddl     string
	altered *column
}

func (c change) rowCount() int { return max(len(c.before), len(c.after)) }

func (c change) isBulkKeyUpdate() bool { return c.deferred && len(c.before) > 1 }

// lsnCount is how many seqvals a statement uses.
func (c change) lsnCount(shape Seqvals) lsn {
	if c.isBulkKeyUpdate() && shape != SeqvalsShared {
		return 2 * lsn(c.rowCount())
	}
	return lsn(c.rowCount())
}

// Seqvals is how an update of several rows' keys numbers its deletes and inserts.
type Seqvals uint8

// In the first two, the order of seqvals contradicts that of the command ids.
const (
	SeqvalsShared      Seqvals = iota // a row's delete and insert have the same
	SeqvalsInterleaved                // each delete, and then its insert, has its own
	SeqvalsInOrder                    // all the deletes and then all the inserts have their own
)

// logRecord is a commit, or with no changes the enabling of an instance.
type logRecord struct {
	begin, commit lsn
	began, ended  time.Time
	changes       []change
}

// appendToLog needs mu held. Each changed row takes an LSN, which becomes its seqval.
func (db *database) appendToLog(tx *transaction) {
	record := logRecord{begin: db.lastLSN + 1, began: tx.began, ended: db.engine.logNow()}
	db.lastLSN += 2
	for _, c := range tx.changes {
		if c.rowCount() > 0 || c.ddl != "" {
			record.changes = append(record.changes, c)
			db.lastLSN += c.lsnCount(db.engine.config.KeyUpdateSeqvals)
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
	db.noteScan(records)
	if len(records) == 0 {
		now := db.engine.logNow()
		if !db.owesIdleRow(state, now) {
			return
		}
		db.lastLSN++
		records = []logRecord{{commit: db.lastLSN, began: now, ended: now}}
	}

	s := &scanner{captureState: state.clone(), editors: map[int]*store.Editor{}, config: &db.engine.config}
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
	for number := range s.changes {
		s.changes[number].unestablished = false
	}
	s.mapping = mapping.Index
	db.capture.Store(s.captureState)
	db.log = nil
}

func (db *database) owesIdleRow(state *captureState, now time.Time) bool {
	newest := state.mapping.Last()
	if db.engine.config.NoIdleMappingRows || newest == "" || len(state.instances) == 0 {
		return false
	}
	return wallClock(now).Sub(datetimeType.Time(newest.At(slotEndTime))) > dummyInterval
}

// wallClock drops the zone, as a datetime does.
func wallClock(t time.Time) time.Time { return datetimeType.Time(datetimeType.FromTime(t)) }

type scanner struct {
	*captureState
	editors map[int]*store.Editor
	config  *Config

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
		each := func(capture func(number int)) {
			for _, number := range numbers {
				s.commandID++
				capture(number)
			}
		}
		switch {
		case c.ddl != "":
			for _, number := range numbers {
				s.captureDDL(number, c, record)
			}
		case c.before != nil && c.after != nil && !c.deferred:
			for i := range c.after {
				each(func(number int) { s.captureUpdate(number, seqval+lsn(i), c.before[i], c.after[i]) })
			}
		default:
			for _, w := range s.rowWrites(c) {
				each(func(number int) { s.addRow(number, seqval+w.offset, w.operation, nil, w.row) })
			}
		}
		seqval += c.lsnCount(s.config.KeyUpdateSeqvals)
	}
}

// rowWrite is a delete or an insert, with its seqval counted from the statement's first.
type rowWrite struct {
	offset    lsn
	operation sqltype.Value
	row       sqltype.Row
}

// rowWrites lists all of a statement's deletes and then all of its inserts, unless there is no command id to keep that order.
func (s *scanner) rowWrites(c change) []rowWrite {
	stride, firstInsert := 1, 0
	if c.isBulkKeyUpdate() {
		switch s.config.KeyUpdateSeqvals {
		case SeqvalsShared:
		case SeqvalsInterleaved:
			stride, firstInsert = 2, 1
		case SeqvalsInOrder:
			firstInsert = len(c.before)
		}
	}
	writes := make([]rowWrite, 0, len(c.before)+len(c.after))
	for i, row := range c.before {
		writes = append(writes, rowWrite{lsn(i * stride), opDelete, row})
	}
	for i, row := range c.after {
		writes = append(writes, rowWrite{lsn(firstInsert + i*stride), opInsert, row})
	}
	if s.config.NoCommandID {
		slices.SortStableFunc(writes, func(a, b rowWrite) int { return cmp.Compare(a.offset, b.offset) })
	}
	return writes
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
		return !s.config.NullBitsInDeletes || kind != sqltype.Bit || !col.notNull
	default:
		return changed || col.typ.Length != sqltype.Max && kind != sqltype.XML && kind != sqltype.JSON && !kind.IsSpatial()
	}
}
