package engine

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/syntax"
)

func nameParameter(name string) variable { return variable{name: name, typ: sqltype.SysName} }

var procedures = map[string]procedure{
	"sp_cdc_enable_db":  {run: (*Session).enableDatabase},
	"sp_cdc_disable_db": {run: (*Session).disableDatabase},
	"sp_cdc_enable_table": {[]variable{
		nameParameter("@source_schema"), nameParameter("@source_name"), nameParameter("@capture_instance"),
		{name: "@supports_net_changes", typ: bitType}, nameParameter("@role_name"), nameParameter("@index_name"),
		{name: "@captured_column_list", typ: textType}, nameParameter("@filegroup_name"), {name: "@allow_partition_switch", typ: bitType},
	}, 2, (*Session).enableTable},
	"sp_cdc_disable_table": {
		[]variable{nameParameter("@source_schema"), nameParameter("@source_name"), nameParameter("@capture_instance")}, 3, (*Session).disableTable,
	},
	"sp_cdc_change_job": {[]variable{
		nameParameter("@job_type"), {name: "@maxtrans", typ: intType}, {name: "@maxscans", typ: intType}, {name: "@continuous", typ: bitType},
		{name: "@pollinginterval", typ: bigintType}, {name: "@retention", typ: bigintType},
	}, 0, (*Session).changeJob},
	"sp_cdc_add_job":   {[]variable{nameParameter("@job_type"), {name: "@start_job", typ: bitType}}, 1, (*Session).addJob},
	"sp_cdc_scan":      {[]variable{{name: "@maxtrans", typ: intType}, {name: "@maxscans", typ: intType}}, 0, (*Session).scanNow},
	"sp_replflush":     {run: func(s *Session, _ *invocation) { s.requireCaptureOwner() }}, // no session keeps the log to itself here
	"sp_cdc_stop_job":  {[]variable{nameParameter("@job_type")}, 0, func(s *Session, in *invocation) { s.setJobStopped(in, true) }},
	"sp_cdc_start_job": {[]variable{nameParameter("@job_type")}, 0, func(s *Session, in *invocation) { s.setJobStopped(in, false) }},
	"sp_cdc_cleanup_change_table": {
		[]variable{nameParameter("@capture_instance"), {name: "@low_water_mark", typ: lsnType}, {name: "@threshold", typ: bigintType}}, 2, (*Session).cleanUp,
	},
	"sp_cdc_help_change_data_capture": {[]variable{nameParameter("@source_schema"), nameParameter("@source_name")}, 0, (*Session).helpInstances},
	"sp_cdc_get_captured_columns":     {[]variable{nameParameter("@capture_instance")}, 1, (*Session).helpColumns},
	"sp_cdc_get_ddl_history":          {[]variable{nameParameter("@capture_instance")}, 1, (*Session).helpDDL},
	"sp_rename":                       {[]variable{{name: "@objname", typ: textType}, nameParameter("@newname"), nameParameter("@objtype")}, 2, (*Session).rename},
	"sp_cdc_help_jobs":                {run: (*Session).helpJobs},
	"sp_getapplock": {[]variable{
		{name: "@Resource", typ: sqltype.Sized(sqltype.NVarChar, 255)}, nameParameter("@LockMode"), nameParameter("@LockOwner"), {name: "@LockTimeout", typ: intType},
	}, 2, (*Session).getAppLock},
	"sp_releaseapplock": {
		[]variable{{name: "@Resource", typ: sqltype.Sized(sqltype.NVarChar, 255)}, nameParameter("@LockOwner")}, 1, (*Session).releaseAppLock,
	},
	"sp_addrolemember": {[]variable{nameParameter("@rolename"), nameParameter("@membername")}, 2, func(s *Session, in *invocation) {
		s.changeCatalog(func(d definer) { d.setMembership(in.text("@rolename"), in.text("@membername"), true) })
	}},
	"sp_configure": {[]variable{nameParameter("@configname"), {name: "@configvalue", typ: intType}}, 2, func(_ *Session, in *invocation) {
		name := strings.TrimSuffix(fold(in.text("@configname")), " (b)")
		if always, fixed := fixedConfiguration[name]; !fixed || in.value("@configvalue") != intValue(always) {
			panic(sqlerr.Unmodelled("this value of the configuration option %s", name))
		}
	}},
}

// fixedConfiguration may be set only to how the stand-in always behaves.
var fixedConfiguration = map[string]int{"max text repl size": -1, "clr enabled": 1}

func (s *Session) requireCapture() {
	if !s.capture.enabled {
		panic(sqlerr.Statement(22901, "The database '%s' is not enabled for Change Data Capture. "+
			"Ensure that the correct database context is set and retry the operation.", s.db.name))
	}
}

func (s *Session) requireCaptureOwner() {
	if !s.isOwner() {
		panic(sqlerr.Statement(22904, "Caller is not authorized to initiate the requested action. DBO privileges are required."))
	}
	s.requireCapture()
}

// changeCapture waits for the open transaction, if any, so that none is split by what f does.
func (s *Session) changeCapture(f func(d definer)) {
	s.refuseInTransaction()
	s.changeCatalog(func(d definer) {
		s.db.mu.Lock()
		defer s.db.mu.Unlock()
		s.capture = s.db.capture.Load()
		f(d)
	})
}

func (s *Session) requireAdmin() {
	if s.login != adminLogin {
		panic(sqlerr.Statement(22902, "Caller is not authorized to initiate the requested action. Sysadmin privileges are required."))
	}
}

func (s *Session) enableDatabase(*invocation) {
	s.requireAdmin()
	s.changeCapture(func(definer) {
		if !s.capture.enabled {
			s.db.capture.Store(&captureState{captureCatalog: newCaptureCatalog(s.names(), nil)})
		}
	})
}

func (s *Session) disableDatabase(*invocation) {
	s.requireAdmin()
	s.changeCapture(func(definer) { s.db.disableCapture() })
	s.db.setJobStopped(false)
}

func (s *Session) sourceTable(in *invocation) *table {
	name := objectName{in.text("@source_schema"), in.text("@source_name")}
	t := s.contents.catalog.tableNamed(name)
	if t == nil {
		panic(sqlerr.Statement(22931, "Source table '%s' does not exist in the current database. Ensure that the correct database context is set.", name))
	}
	return t
}

func (s *Session) enableTable(in *invocation) {
	s.requireCaptureOwner()
	if in.given[in.parameter("@role_name")] == nil {
		panic(sqlerr.Statement(201, "Procedure or function 'sp_cdc_enable_table' expects parameter '@role_name', which was not supplied.").Level(16, 4))
	}
	s.changeCapture(func(d definer) {
		x := s.newInstance(s.sourceTable(in), in)
		if _, exists := d.catalog.principals[fold(x.role)]; x.role != "" && !exists {
			d.addPrincipal(principal{name: x.role, isRole: true})
		}
		s.addInstances(x)
	})
}

// addInstances is for a function that changeCapture calls.
func (s *Session) addInstances(instances ...*instance) {
	db, state, now := s.db, s.capture.clone(), s.engine.logNow()
	for _, x := range instances {
		db.lastLSN++
		x.id, x.created, x.enabledAt = firstCaptureObjectID+3*s.engine.lastID.Add(1), datetimeType.FromTime(now), db.lastLSN
		db.log = append(db.log, logRecord{commit: x.enabledAt, began: now, ended: now})
		state.changes = append(state.changes, changeRows{
			startLSN: x.enabledAt.value(), unestablished: s.engine.config.NullStartLSN, removedBelow: new(atomic.Pointer[sqltype.Value]),
		})
	}
	state.captureCatalog = newCaptureCatalog(s.names(), slices.Concat(state.instances, instances))
	db.capture.Store(state)
}

func (s *Session) newInstance(t *table, in *invocation) *instance {
	x := &instance{name: in.text("@capture_instance"), sourceID: t.id, role: in.text("@role_name"), captured: capturedColumns(t, in.text("@captured_column_list"))}
	if x.name == "" {
		x.name = t.schema + "_" + t.name
	}
	x.noCommandID = s.engine.config.NoCommandID
	if name := in.text("@filegroup_name"); name != "" {
		x.filegroup = s.contents.catalog.spaces[fold(name)]
		if x.filegroup == nil || x.filegroup.function != nil {
			panic(sqlerr.Statement(22937, "Could not enable Change Data Capture, because the filegroup '%s' does not exist in the database.", name))
		}
	}
	key := t.primaryKey()
	if name := in.text("@index_name"); name != "" {
		key = t.indexNamed(name)
		if key == nil || !key.unique || !key.hasEveryRow() || slices.ContainsFunc(key.slots, func(slot int) bool { return !t.columnAt(slot).notNull }) {
			panic(sqlerr.Statement(22838, "Index '%s' is not a unique index of table '%s' on columns that are NOT NULL.", name, t.objectName))
		}
	}
	x.bansSwitches = in.value("@allow_partition_switch") == sqltype.FromBool(false)
	net := in.value("@supports_net_changes")
	x.supportsNet = net == sqltype.FromBool(true) || net == sqltype.Null && key != nil
	switch _, taken := s.capture.instanceNamed(x.name); {
	case utf8.RuneCountInString(x.name) > 100:
		panic(sqlerr.Statement(22927, "Capture instance name '%s' exceeds the length limit of 100 characters.", x.name))
	case taken:
		panic(sqlerr.Statement(22926, "Could not create a capture instance because the capture instance name '%s' already exists in the current database.", x.name))
	case len(s.capture.byTable[t.id]) == 2:
		panic(sqlerr.Statement(22962, "Two capture instances already exist for source table '%s'. A table can have only two capture instances.", t.objectName))
	case key == nil && x.supportsNet:
		panic(sqlerr.Statement(22939, "The parameter @supports_net_changes is set to 1, but the source table does not have a primary key defined and no alternate unique index has been specified."))
	case key == nil:
		return x
	}
	x.indexName = key.name
	for _, slot := range key.slots {
		position := x.position(slot)
		if position < 0 && x.supportsNet {
			panic(sqlerr.Statement(22953, "The captured columns of table '%s' must include those that identify a row for net changes.", t.objectName))
		}
		x.keys, x.keyNames = append(x.keys, position), append(x.keyNames, t.columnAt(slot).name)
	}
	return x
}

func capturedColumns(t *table, list string) []column {
	if list == "" {
		return t.columns
	}
	var slots []int
	for _, name := range syntax.NameList(list) {
		col := t.names.findColumn(t.columns, name)
		if col == nil {
			panic(sqlerr.Statement(22940, "Column '%s' of @captured_column_list is not a column of source table '%s'.", name, t.objectName))
		}
		slots = append(slots, col.slot)
	}
	return slices.DeleteFunc(slices.Clone(t.columns), func(col column) bool { return !slices.Contains(slots, col.slot) })
}

func (s *Session) disableTable(in *invocation) {
	s.requireCaptureOwner()
	s.changeCapture(func(definer) {
		t, name := s.sourceTable(in), in.text("@capture_instance")
		matches := func(x *instance) bool {
			return x.sourceID == t.id && (fold(name) == "all" || s.names().same(x.name, name))
		}
		if !slices.ContainsFunc(s.capture.instances, matches) {
			panic(unknownInstance(in.text("@capture_instance")))
		}
		s.db.removeInstances(matches)
	})
}

func unknownInstance(name string) *sqlerr.Error {
	return sqlerr.Statement(22960, "Change data capture instance '%s' has not been enabled for the source table.", name)
}

func (s *Session) scanNow(in *invocation) {
	s.requireCaptureOwner()
	if perScan, scans := in.value("@maxtrans"), in.value("@maxscans"); perScan != sqltype.Null || scans != sqltype.Null {
		s.db.mu.Lock()
		waiting := int64(len(s.db.log))
		s.db.mu.Unlock()
		if waiting > cmp.Or(perScan, intValue(500)).Int()*cmp.Or(scans, intValue(10)).Int() {
			panic(sqlerr.Unmodelled("a scan that stops short of the end of the log"))
		}
	}
	s.db.scan()
}

// addJob only says whether capture runs, since both jobs exist here from the start.
func (s *Session) addJob(in *invocation) {
	stopped := in.value("@start_job") == sqltype.FromBool(false)
	if stopped && fold(in.text("@job_type")) == "cleanup" {
		s.requireCaptureOwner()
		return
	}
	s.setJobStopped(in, stopped)
}

func (s *Session) setJobStopped(in *invocation, stopped bool) {
	s.requireCaptureOwner()
	if kind := fold(in.text("@job_type")); kind != "" && kind != "capture" {
		panic(sqlerr.Unmodelled("the %s job", kind))
	}
	s.db.setJobStopped(stopped)
}

// The cleanup job's retention, in minutes.
const (
	defaultRetention = 4320
	longestRetention = 52494800
)

func (s *Session) changeJob(in *invocation) {
	s.requireCaptureOwner()
	isGiven := func(name string) bool { return in.value(name) != sqltype.Null }
	if fold(in.text("@job_type")) != "cleanup" || !isGiven("@retention") ||
		slices.ContainsFunc([]string{"@maxtrans", "@maxscans", "@continuous", "@pollinginterval"}, isGiven) {
		panic(sqlerr.Unmodelled("any change of a job but the cleanup job's retention"))
	}
	minutes := in.value("@retention").Int()
	if minutes < 1 || minutes > longestRetention {
		panic(sqlerr.Statement(22994, "The retention value specified for the Change Data Capture cleanup process "+
			"must be greater than 0 and less than or equal to %d.", longestRetention))
	}
	s.db.retention.Store(minutes)
}

// cleanUp raises an instance's start, and only then removes the rows below it.
func (s *Session) cleanUp(in *invocation) {
	s.requireCaptureOwner()
	db, mark := s.db, in.value("@low_water_mark")
	db.mu.Lock()
	defer db.mu.Unlock()
	state := db.capture.Load().clone()
	number, exists := state.instanceNamed(in.text("@capture_instance"))
	switch {
	case !exists:
		panic(unknownInstance(in.text("@capture_instance")))
	case mark == sqltype.Null:
	case mark > state.maxLSN() || mark < state.mapping.First().At(slotStartLSN):
		panic(sqlerr.Statement(22957, "LSN 0x%X, specified as the new low end point for the change table, is not within the Change Data Capture timeline.", mark.Bytes()))
	case state.mappingRow(mark) == "":
		panic(sqlerr.Statement(22964, "LSN 0x%X, specified as the new low end point for change table cleanup, must represent the start_lsn "+
			"value of a current entry in the cdc.lsn_time_mapping table.", mark.Bytes()))
	}
	mark = max(mark, state.changes[number].startLSN)
	state.changes[number].startLSN = mark
	db.capture.Store(state)

	state = state.clone()
	changes := &state.changes[number]
	changes.removedBelow.Store(&mark)
	changes.rows = changes.rows.From(firstAt(changes.rows, mark))
	oldest := state.maxLSN()
	for _, other := range state.changes {
		oldest = min(oldest, other.startLSN)
	}
	state.mapping = state.mapping.From(firstAt(state.mapping, oldest))
	db.capture.Store(state)
}
