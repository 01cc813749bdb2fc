package mssqlcdc

import (
	"context"
	"encoding/json"

	"github.com/redpanda-data/benthos/v4/public/schema"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
)

// metadata builds Benthos messages. Setting keys is the dear part, and copies
// share their map, so it is done once per table, transaction and operation.
type metadata struct {
	tenure change.Tenure
	tables map[tableKey]*tableMetadata
}

// tableKey keeps only the newest description of each instance's changes, and of its snapshot.
type tableKey struct {
	instance string
	snapshot bool
}

type tableMetadata struct {
	table *format.Table
	// blank is a message with the tenure in its context, and nothing else.
	blank *service.Message
	// These are boxed once, as MetaSetMut takes them.
	schemaName, name, instance, info, rowSchema any

	commit    *format.Commit
	templates []template
}

type template struct {
	op      change.Op
	message *service.Message
}

func (m *metadata) attach(messages []format.Message, tenure change.Tenure) service.MessageBatch {
	if m.tenure != tenure {
		m.tenure, m.tables = tenure, map[tableKey]*tableMetadata{}
	}
	batch := make(service.MessageBatch, len(messages))
	var current *tableMetadata
	for i := range messages {
		message := &messages[i]
		if current == nil || current.table != message.Table {
			current = m.of(message.Table, tableKey{message.Table.Instance, message.Op == change.Read})
		}
		batch[i] = current.template(message).Copy()
		batch[i].SetBytes(message.Body)
	}
	return batch
}

func (m *metadata) of(table *format.Table, key tableKey) *tableMetadata {
	if known := m.tables[key]; known != nil && known.table == table {
		return known
	}
	info, _ := json.Marshal(table.Info) // strings, numbers and booleans cannot fail
	fresh := &tableMetadata{
		table:      table,
		blank:      service.NewMessage(nil).WithContext(change.WithTenure(context.Background(), m.tenure)),
		schemaName: table.Info.Schema,
		name:       table.Info.Name,
		instance:   table.Instance,
		info:       string(info),
		rowSchema:  commonSchema(table.Info),
	}
	m.tables[key] = fresh
	return fresh
}

func (t *tableMetadata) template(message *format.Message) *service.Message {
	if t.commit != message.Commit {
		t.commit, t.templates = message.Commit, t.templates[:0]
	}
	for _, known := range t.templates {
		if known.op == message.Op {
			return known.message
		}
	}
	fresh := t.blank.Copy()
	fresh.MetaSetMut(change.MetaDatabaseSchema, t.schemaName)
	fresh.MetaSetMut(change.MetaTable, t.name)
	fresh.MetaSetMut(change.MetaCaptureInstance, t.instance)
	fresh.MetaSetMut(change.MetaTableInfo, t.info)
	fresh.MetaSetMut(change.MetaSchema, t.rowSchema)
	fresh.MetaSetMut(change.MetaOperation, string(message.Op))
	if commit := message.Commit; commit != nil {
		fresh.MetaSet(change.MetaLSN, commit.LSNText)
		fresh.MetaSet(change.MetaCommitTime, commit.TimeText)
	}
	t.templates = append(t.templates, template{message.Op, fresh})
	return fresh
}

// commonSchema describes a row as its JSON has it. Decimals, zoneless times and
// base64 are strings there; table_info has the exact types.
func commonSchema(table change.Table) any {
	row := schema.Common{Name: table.Name, Type: schema.Object}
	for _, column := range table.Columns {
		field := schema.Common{Name: column.Name, Type: schema.String, Optional: column.Nullable}
		switch column.Base {
		case "bit":
			field.Type = schema.Boolean
		case "tinyint", "smallint", "int":
			field.Type = schema.Int32
		case "bigint":
			field.Type = schema.Int64
		case "real":
			field.Type = schema.Float32
		case "float":
			field.Type = schema.Float64
		case "datetimeoffset":
			field.Type = schema.Timestamp
		case "sql_variant":
			field.Type = schema.Union
			field.Children = []schema.Common{{Type: schema.String}, {Type: schema.Boolean}, {Type: schema.Int64}, {Type: schema.Float64}}
		}
		row.Children = append(row.Children, field)
	}
	return row.ToAny()
}
