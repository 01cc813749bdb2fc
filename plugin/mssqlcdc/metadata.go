package mssqlcdc

import (
	"context"
	"encoding/json"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
)

// metadata builds Benthos messages. Setting keys is the dear part, and copies
// share their map, so it is done once per table, transaction and operation.
type metadata struct {
	// carried is the context of the messages.
	carried context.Context
	tables  map[tableKey]*tableMetadata
}

// tableKey keeps only the newest description of each instance's changes, and of its snapshot.
type tableKey struct {
	instance string
	snapshot bool
}

type tableMetadata struct {
	table *format.Table
	// blank is a message with its context, and nothing else.
	blank *service.Message
	// These are boxed once, as MetaSetMut takes them.
	database, schemaName, name, instance, info, rowSchema any

	commit    *format.Commit
	templates []template
}

type template struct {
	op      change.Op
	message *service.Message
}

func (m *metadata) attach(carried context.Context, messages []format.Message) service.MessageBatch {
	if m.carried != carried {
		m.carried, m.tables = carried, map[tableKey]*tableMetadata{}
	}
	batch := make(service.MessageBatch, len(messages))
	var current *tableMetadata
	for i := range messages {
		message := &messages[i]
		if current == nil || current.table != message.Table {
			current = m.of(message.Table, tableKey{message.Table.Instance, message.Op == change.Read || message.AllCopies})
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
		blank:      service.NewMessage(nil).WithContext(m.carried),
		database:   table.Info.Database,
		schemaName: table.Info.Schema,
		name:       table.Info.Name,
		instance:   table.Instance,
		info:       string(info),
		rowSchema:  commonSchema(table),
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
	fresh.MetaSetMut(change.MetaDatabase, t.database)
	fresh.MetaSetMut(change.MetaDatabaseSchema, t.schemaName)
	fresh.MetaSetMut(change.MetaTable, t.name)
	fresh.MetaSetMut(change.MetaCaptureInstance, t.instance)
	fresh.MetaSetMut(change.MetaTableInfo, t.info)
	if t.rowSchema != nil {
		fresh.MetaSetMut(change.MetaSchema, t.rowSchema)
	}
	fresh.MetaSetMut(change.MetaOperation, string(message.Op))
	if commit := message.Commit; commit != nil {
		fresh.MetaSet(change.MetaLSN, commit.LSNText)
		fresh.MetaSet(change.MetaCommitTime, commit.TimeText)
	}
	t.templates = append(t.templates, template{message.Op, fresh})
	return fresh
}
