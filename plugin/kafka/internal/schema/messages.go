package schema

import (
	"math"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// ownNamespace leaves the database out, so that databases with the same tables share their schemas.
const ownNamespace = "mssql_cdc"

// ForRows returns the shapes of the keys and the values of a table's rows. The prefix is that of the default topics.
func ForRows(table *change.Table, prefix string, encoding Encoding) (key, value *Shape) {
	debezium := table.Stream.Format == change.Debezium
	key = &Shape{encoding: encoding, debezium: debezium, table: table, isKey: true}
	value = &Shape{encoding: encoding, debezium: debezium, table: table}
	namespace := ownNamespace + "." + table.String()
	if debezium {
		namespace = debeziumNamespace(prefix, table.Database, table.Schema, table.Name)
	}
	key.root = required("", key.columnsOf(namespace+".Key", true))
	key.row = key.root.typ.record

	row := value.columnsOf(namespace+".Value", false)
	value.row = row.record
	before, after := optional("before", row), optional("after", row)
	before.rowOf = func(e *change.Event) change.Row { return e.Before }
	after.rowOf = func(e *change.Event) change.Row { return e.After }
	switch table.Stream.Format {
	case change.Debezium:
		value.root = required("", value.debeziumEnvelope(namespace, before, after))
	case change.Envelope:
		value.root = required("", value.envelope(namespace, before, after))
	default:
		value.root = required("", row)
		value.root.rowOf = (*change.Event).Row
	}
	return key, value
}

// columnsOf returns the struct of a row or a key. It gets its fields from the first row, since a mapping may have changed them.
func (s *Shape) columnsOf(name string, isKey bool) *dataType {
	row := s.structOf(name, 0)
	// Without its key, a table has a sink.Shape for any names that differ.
	keyless := change.Table{Columns: s.table.Columns}
	row.record.describe = func(names []string) []*field {
		found, _ := sink.ShapeOf(&keyless, names, nil)
		fields := make([]*field, len(names))
		for i, name := range names {
			fields[i] = &field{source: name, optional: !isKey, rank: len(keyless.Columns)}
			if origin := found.Origins[i]; origin >= 0 {
				fields[i].rank = origin
				s.declare(fields[i], keyless.Columns[origin], isKey)
			}
			if isKey {
				// A key keeps the order of its JSON, where renamed columns come last.
				fields[i].rank = int(min(uint(slices.Index(s.table.Key, name)), maxFields))
			}
		}
		return fields
	}
	if !s.debezium && !isKey {
		absent := &field{typ: stringType, optional: true, rank: math.MaxInt}
		absent.setName(absentField)
		row.record.fields, row.record.marksAbsent = []*field{absent}, true
	}
	return row
}

// declare gives a field the type of its column. In our formats any column of a row can be absent, and so all are optional.
func (s *Shape) declare(f *field, column change.Column, isKey bool) {
	switch {
	case s.debezium:
		f.typ, f.optional = debeziumType(column.Type, s.table.Stream), column.Nullable
		f.fallback = defaultOf(s.table.Defaults[column.Name], column.Type, f.typ, s.encoding)
	case isKey:
		f.typ = ownKeyType(column.Type, s.encoding)
	default:
		f.typ = ownType(column.Type, s.encoding)
	}
}

// Expect adds the columns that the rows have if no mapping changes them.
func (s *Shape) Expect() error {
	if s.isKey {
		return s.add(s.row, s.table.Key)
	}
	if envelope := s.root.typ.record; s.table.Stream.Format == change.Envelope && len(s.table.Key) > 0 {
		key := envelope.fields[envelope.places["key"]]
		if err := s.add(key.typ.record, s.table.Key); err != nil {
			return err
		}
	}
	return s.add(s.row, sink.ColumnNames(s.table))
}

// ExpectBeside prepares for a first message that has only an old row, and adds the columns which that may lack.
// Otherwise a run that starts with a delete would register a version without them.
func (s *Shape) ExpectBeside(first *change.Event) error {
	if s.debezium || first.After.Exists() {
		return nil
	}
	present, declared := first.Row().Names(), sink.ColumnNames(s.table)
	if slices.ContainsFunc(present, func(name string) bool { return !slices.Contains(declared, name) }) {
		return nil // a mapping chooses the names
	}
	var names []string
	for _, column := range s.table.Columns {
		if len(present) <= len(s.table.Key) || column.IsLegacyLOB() || column.Kind() == change.KindBool && !column.Nullable {
			names = append(names, column.Name)
		}
	}
	return s.add(s.row, names)
}

func (s *Shape) commitTime() *field {
	return optional("commit_time", ownType(change.Type{Base: "datetimeoffset", Scale: milliDigits}, s.encoding))
}

func listOf(t *dataType) *dataType { return arrayOf(required("", t)) }

func (s *Shape) envelope(namespace string, before, after *field) *dataType {
	fields := []*field{
		required("op", stringType), optional("database", stringType), optional("table", stringType),
		optional("lsn", stringType), required("position", stringType), s.commitTime(),
	}
	if len(s.table.Key) > 0 {
		key := optional("key", s.columnsOf(namespace+".Key", true))
		key.rowOf = func(e *change.Event) change.Row { return e.Key }
		fields = append(fields, key)
	}
	fields = append(fields, optional("all_copies", boolType), before, after, optional("changed", listOf(stringType)))
	return s.structOf(namespace+".Envelope", 0, fields...)
}

func (s *Shape) debeziumEnvelope(namespace string, before, after *field) *dataType {
	markers := stringType.named("io.debezium.data.Enum")
	markers.parameters = []parameter{{"allowed", "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"}}
	snapshot := optional("snapshot", markers)
	snapshot.fallback = appendText(nil, "false")
	source := s.structOf("io.debezium.connector.sqlserver.Source", 1,
		required("version", stringType), required("connector", stringType), required("name", stringType), required("ts_ms", int64Type),
		snapshot, required("db", stringType), optional("sequence", stringType), optional("ts_us", int64Type), optional("ts_ns", int64Type),
		required("schema", stringType), required("table", stringType),
		optional("change_lsn", stringType), optional("commit_lsn", stringType), optional("event_serial_no", int64Type))
	transaction := s.structOf("event.block", 1,
		required("id", stringType), required("total_order", int64Type), required("data_collection_order", int64Type))
	return s.structOf(namespace+".Envelope", 2,
		before, after, required("source", source), optional("transaction", transaction), required("op", stringType),
		optional("ts_ms", int64Type), optional("ts_us", int64Type), optional("ts_ns", int64Type))
}

// ForNotices returns the shapes of our notices. All kinds share them, since they can share a topic.
func ForNotices(encoding Encoding) (key, value *Shape) {
	text := func(name string) *field { return optional(name, stringType) }
	key, value = &Shape{encoding: encoding, isKey: true}, &Shape{encoding: encoding}
	key.root = required("", key.structOf(ownNamespace+".NoticeKey", 0, text("schema"), text("table"), text("op"), text("id")))

	lost := value.structOf(ownNamespace+".Lost", 0, text("from"), text("to"))
	column := value.structOf(ownNamespace+".Column", 0, text("name"), text("type"),
		optional("length", int32Type), optional("precision", int32Type), optional("scale", int32Type), optional("nullable", boolType))
	count := value.structOf(ownNamespace+".TableCount", 0, text("table"), optional("count", int64Type))
	value.root = required("", value.structOf(ownNamespace+".Notice", 0,
		text("op"), text("database"), text("table"), text("lsn"), text("position"), value.commitTime(),
		text("reason"), optional("lost", lost), text("began"),
		text("capture_instance"), optional("columns", listOf(column)), optional("key_columns", listOf(stringType)),
		optional("count", int64Type), optional("tables", listOf(count))))
	return key, value
}

// ForDebeziumTransactions returns the shapes of Debezium's transaction topic.
func ForDebeziumTransactions(encoding Encoding) (key, value *Shape) {
	const common = "io.debezium.connector.common."
	key, value = &Shape{encoding: encoding, debezium: true, isKey: true}, &Shape{encoding: encoding, debezium: true}
	key.root = required("", key.structOf(common+"TransactionMetadataKey", 1, required("id", stringType)))

	count := value.structOf("event.collection", 1, required("data_collection", stringType), required("event_count", int64Type))
	value.root = required("", value.structOf(common+"TransactionMetadataValue", 1,
		required("status", stringType), required("id", stringType), optional("event_count", int64Type),
		optional("data_collections", arrayOf(optional("", count))), required("ts_ms", int64Type)))
	return key, value
}
