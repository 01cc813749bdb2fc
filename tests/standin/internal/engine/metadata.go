package engine

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/tds"
)

var (
	guidType     = sqltype.Of(sqltype.GUID)
	tinyintType  = sqltype.Of(sqltype.TinyInt)
	smallintType = sqltype.Of(sqltype.SmallInt)
)

func columnsOf(typ sqltype.Type, names ...string) []column {
	columns := make([]column, len(names))
	for i, name := range names {
		columns[i] = column{name: name, typ: typ}
	}
	return columns
}

func describe(schema, name string, groups ...[]column) *table {
	return &table{objectName: objectName{schema, name}, id: firstCaptureObjectID - 2, columns: numbered(slices.Concat(groups...)...)}
}

func textOrNull(text string) sqltype.Value {
	if text == "" {
		return sqltype.Null
	}
	return sqltype.FromString(text)
}

func listSource(t *table, list func() [][]sqltype.Value) *source {
	columns := make([]tds.Column, len(t.columns))
	for i, col := range t.columns {
		columns[i].Type = col.typ
	}
	return &source{name: t.name, columns: t.columns, derived: listQuery(columns, list)}
}

var (
	instanceDetails = slices.Concat(
		columnsOf(lsnType, "start_lsn", "end_lsn"), columnsOf(bitType, "supports_net_changes", "has_drop_pending"),
		columnsOf(sqltype.SysName, "role_name", "index_name", "filegroup_name"), columnsOf(datetimeType, "create_date"))
	instanceListTable = describe("cdc", "change_tables", columnsOf(intType, "object_id", "version", "source_object_id"),
		columnsOf(sqltype.SysName, "capture_instance"), instanceDetails, columnsOf(bitType, "partition_switch"))
	instanceNames = columnsOf(sqltype.SysName, "source_schema", "source_table", "capture_instance")
	instanceHelp  = slices.Concat(instanceNames, columnsOf(intType, "object_id", "source_object_id"), instanceDetails,
		columnsOf(textType, "index_column_list", "captured_column_list"))
	columnHelp = slices.Concat(instanceNames, columnsOf(sqltype.SysName, "column_name"), columnsOf(intType, "column_id", "column_ordinal"),
		columnsOf(sqltype.SysName, "data_type"), columnsOf(intType, "character_maximum_length"), columnsOf(tinyintType, "numeric_precision"),
		columnsOf(smallintType, "numeric_precision_radix"), columnsOf(intType, "numeric_scale"), columnsOf(smallintType, "datetime_precision"))
)

func (c *captureState) details(number int) []sqltype.Value {
	x := c.instances[number]
	filegroup := sqltype.Null
	if x.filegroup != nil {
		filegroup = sqltype.FromString(x.filegroup.name)
	}
	return []sqltype.Value{
		c.changes[number].listedStart(), sqltype.Null, sqltype.FromBool(x.supportsNet), sqltype.Null,
		textOrNull(x.role), textOrNull(x.indexName), filegroup, x.created,
	}
}

func (s *Session) instanceList() (rows [][]sqltype.Value) {
	for number, x := range s.capture.instances {
		rows = append(rows, slices.Concat([]sqltype.Value{intValue(x.id), intValue(0), intValue(x.sourceID), sqltype.FromString(x.name)},
			s.capture.details(number), []sqltype.Value{sqltype.FromBool(!x.bansSwitches)}))
	}
	return rows
}

var columnListTable = describe("cdc", "captured_columns", columnsOf(intType, "object_id"), columnsOf(sqltype.SysName, "column_name"),
	columnsOf(intType, "column_id"), columnsOf(sqltype.SysName, "column_type"), columnsOf(intType, "column_ordinal"), columnsOf(bitType, "is_computed"))

func (s *Session) columnList() (rows [][]sqltype.Value) {
	for _, x := range s.capture.instances {
		for i, col := range x.captured {
			rows = append(rows, []sqltype.Value{
				intValue(x.id), sqltype.FromString(col.name), intValue(col.slot), sqltype.FromString(col.typ.Kind.String()), intValue(i + 1), sqltype.FromBool(col.computed != nil),
			})
		}
	}
	return rows
}

func namesOf(x *instance, t *table) []sqltype.Value {
	return []sqltype.Value{sqltype.FromString(t.schema), sqltype.FromString(t.name), sqltype.FromString(x.name)}
}

func quoteName(name string) string { return "[" + strings.ReplaceAll(name, "]", "]]") + "]" }

func nameList(names []string) sqltype.Value {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = quoteName(name)
	}
	return textOrNull(strings.Join(quoted, ", "))
}

func accessDenied() *sqlerr.Error {
	return sqlerr.Statement(22981, "Object does not exist or access is denied.")
}

func (s *Session) helpInstances(in *invocation) {
	s.requireCapture()
	var only *table
	if in.value("@source_schema") != sqltype.Null || in.value("@source_name") != sqltype.Null {
		only = s.sourceTable(in)
	}
	var rows [][]sqltype.Value
	keyList := sqltype.Null
	for number, x := range s.capture.instances {
		t := s.contents.catalog.tablesByID[x.sourceID]
		if t == nil || only != nil && only != t || !s.mayUse(x) {
			continue
		}
		// Like the server's, this list repeats the previous row's for a table with no index.
		keyList = cmp.Or(nameList(x.keyNames), keyList)
		var captured []string
		for _, col := range x.captured {
			captured = append(captured, col.name)
		}
		rows = append(rows, slices.Concat(namesOf(x, t), []sqltype.Value{intValue(x.id), intValue(x.sourceID)},
			s.capture.details(number), []sqltype.Value{keyList, nameList(captured)}))
	}
	if only != nil && rows == nil {
		panic(accessDenied())
	}
	s.sendResult(instanceHelp, rows)
}

// describedInstance finds the instance that a help procedure is asked about, and its source table.
func (s *Session) describedInstance(in *invocation) (number int, t *table) {
	s.requireCapture()
	number, usable := s.usableInstance(in.text("@capture_instance"))
	if usable {
		t = s.contents.catalog.tablesByID[s.capture.instances[number].sourceID]
	}
	if t == nil {
		panic(accessDenied())
	}
	return number, t
}

func (s *Session) helpColumns(in *invocation) {
	number, t := s.describedInstance(in)
	x := s.capture.instances[number]
	var rows [][]sqltype.Value
	for i, col := range x.captured {
		rows = append(rows, slices.Concat(namesOf(x, t),
			[]sqltype.Value{sqltype.FromString(col.name), intValue(col.slot), intValue(i + 1)}, typeFacts(col.typ)))
	}
	s.sendResult(columnHelp, rows)
}

var jobHelp = slices.Concat(columnsOf(guidType, "job_id"), columnsOf(sqltype.Sized(sqltype.NVarChar, 20), "job_type"),
	columnsOf(sqltype.SysName, "job_name"), columnsOf(intType, "maxtrans", "maxscans"), columnsOf(bitType, "continuous"),
	columnsOf(bigintType, "pollinginterval", "retention", "threshold"))

// helpJobs reports the retention and the server's other defaults, whatever the stand-in's own job does.
func (s *Session) helpJobs(*invocation) {
	s.requireCaptureOwner()
	job := func(kind string, maxTransactions, maxScans int, interval, retention, threshold int64) []sqltype.Value {
		return []sqltype.Value{
			sqltype.FromBytes(fmt.Sprintf("%16s", kind)), sqltype.FromString(kind), sqltype.FromString("cdc." + s.db.name + "_" + kind),
			intValue(maxTransactions), intValue(maxScans), sqltype.FromBool(interval > 0),
			sqltype.FromInt(sqltype.BigInt, interval), sqltype.FromInt(sqltype.BigInt, retention), sqltype.FromInt(sqltype.BigInt, threshold),
		}
	}
	s.sendResult(jobHelp, [][]sqltype.Value{job("capture", 500, 10, 5, 0, 0), job("cleanup", 0, 0, 0, s.db.retention.Load(), 5000)})
}

// typeFacts gives a type's name, length, precision, radix, scale and time precision, as INFORMATION_SCHEMA does.
func typeFacts(typ sqltype.Type) []sqltype.Value {
	var length, precision, radix, scale, timePrecision sqltype.Value
	digits, fraction := typ.Digits()
	switch kind := typ.Kind; {
	case kind.IsLegacyLOB():
		length = intValue(math.MaxInt32 / typ.UnitSize())
	case kind.HasLength() || kind == sqltype.Variant:
		length = intValue(typ.Length)
	case kind == sqltype.HierarchyID:
		length = intValue(892)
	case kind == sqltype.XML || kind == sqltype.JSON || kind.IsSpatial():
		length = intValue(sqltype.Max)
	case kind.IsTemporal():
		timePrecision = sqltype.FromInt(sqltype.SmallInt, int64(fraction))
	case kind.IsFloat():
		precision, radix = sqltype.FromInt(sqltype.TinyInt, int64(digits)), sqltype.FromInt(sqltype.SmallInt, 2)
	case kind.IsNumber() && kind != sqltype.Bit:
		precision, radix, scale = sqltype.FromInt(sqltype.TinyInt, int64(digits)), sqltype.FromInt(sqltype.SmallInt, 10), intValue(fraction)
	}
	return []sqltype.Value{sqltype.FromString(typ.Kind.String()), length, precision, radix, scale, timePrecision}
}
