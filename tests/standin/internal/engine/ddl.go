package engine

import (
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/store"
)

// ddlRecord is a row of an instance's DDL history.
type ddlRecord struct {
	retyped   bool
	command   string
	lsn, time sqltype.Value
}

var (
	ddlDetails = slices.Concat(columnsOf(bitType, "required_column_update"), columnsOf(textType, "ddl_command"),
		columnsOf(lsnType, "ddl_lsn"), columnsOf(datetimeType, "ddl_time"))
	ddlHistoryTable = describe("cdc", "ddl_history", columnsOf(intType, "source_object_id", "object_id"), ddlDetails)
)

func (r ddlRecord) details() []sqltype.Value {
	return []sqltype.Value{sqltype.FromBool(r.retyped), sqltype.FromString(r.command), r.lsn, r.time}
}

func (s *scanner) captureDDL(number int, c change, record logRecord) {
	retyped := c.altered != nil && s.alterColumn(number, c.altered)
	s.changes[number].ddl = append(slices.Clip(s.changes[number].ddl),
		ddlRecord{retyped, c.ddl, s.commit, datetimeType.FromTime(record.ended.Truncate(time.Minute))})
}

// alterColumn follows an ALTER COLUMN, and tells whether the change table's column has a new type.
// If an old change does not fit that type, the scan fails and capture stalls.
func (s *scanner) alterColumn(number int, altered *column) (retyped bool) {
	x := *s.instances[number]
	i := x.position(altered.slot)
	if i < 0 {
		return false
	}
	oldType := x.captured[i].typ
	x.captured = slices.Clone(x.captured)
	x.captured[i].typ, x.captured[i].mask = altered.typ, altered.mask
	instances := slices.Clone(s.instances)
	instances[number] = &x
	s.captureCatalog = newCaptureCatalog(s.names, instances)
	if oldType == altered.typ {
		return false
	}

	convert, converted := sqltype.Store(oldType, altered.typ), store.Index{}.Edit()
	for row := range s.editor(number).All() {
		values := row.Unpack(x.width())
		if v := &values[slotFirstCaptured+i]; *v != sqltype.Null {
			*v = convert(*v)
		}
		converted.Append(sqltype.Pack(values...))
	}
	s.editors[number] = converted
	return true
}

func (s *Session) helpDDL(in *invocation) {
	number, t := s.describedInstance(in)
	var rows [][]sqltype.Value
	for _, record := range s.capture.changes[number].ddl {
		rows = append(rows, slices.Concat(namesOf(s.capture.instances[number], t), record.details()))
	}
	s.sendResult(slices.Concat(instanceNames, ddlDetails), rows)
}

func (s *Session) ddlHistory() (rows [][]sqltype.Value) {
	for number, x := range s.capture.instances {
		for _, record := range s.capture.changes[number].ddl {
			rows = append(rows, append([]sqltype.Value{intValue(x.sourceID), intValue(x.id)}, record.details()...))
		}
	}
	return rows
}
