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
type metadata struct{ changes, snapshots byInstance }

// byInstance keeps only the newest description of each instance.
type byInstance map[string]*tableMetadata

// keptSnapshots is enough, since tables are loaded one after another. Keeping 10,000 would take 100 MB.
const keptSnapshots = 64

type tableMetadata struct {
	table *format.Table
	// blank has the keys that all the table's messages share.
	blank *service.Message
	// templates has one for each operation.
	templates []template
}

// template is a message without a body.
type template struct {
	op      change.Op
	commit  *format.Commit
	message *service.Message
}

// attach returns fresh messages, whose contexts have the values of `carried`.
func (m *metadata) attach(carried context.Context, messages []format.Message) *attempt {
	made := &attempt{batch: make(service.MessageBatch, len(messages))}
	places, store := make([]place, len(messages)), make([]service.Message, len(messages))
	var current *tableMetadata
	for i := range messages {
		message := &messages[i]
		if current == nil || current.table != message.Table {
			current = m.of(message)
		}
		places[i] = place{carried, made, i}
		store[i] = *current.template(message).Copy().WithContext(&places[i])
		store[i].SetBytes(message.Body)
		made.batch[i] = &store[i]
	}
	return made
}

func (m *metadata) of(message *format.Message) *tableMetadata {
	if message.Op != change.Read && message.Op != change.SnapshotEnd && !message.AllCopies {
		return m.changes.of(message.Table)
	}
	if len(m.snapshots) > keptSnapshots {
		clear(m.snapshots)
	}
	return m.snapshots.of(message.Table)
}

func (b *byInstance) of(table *format.Table) *tableMetadata {
	if known := (*b)[table.Instance]; known != nil && known.table == table {
		return known
	}
	info, _ := json.Marshal(table.Info) // strings, numbers and booleans cannot fail
	blank := service.NewMessage(nil)
	blank.MetaSetMut(change.MetaDatabase, table.Info.Database)
	blank.MetaSetMut(change.MetaDatabaseSchema, table.Info.Schema)
	blank.MetaSetMut(change.MetaTable, table.Info.Name)
	blank.MetaSetMut(change.MetaCaptureInstance, table.Instance)
	blank.MetaSetMut(change.MetaTableInfo, string(info))
	if rowSchema := commonSchema(table); rowSchema != nil { //nolint:staticcheck // it is nil in Bento, which has no common schema
		blank.MetaSetMut(change.MetaSchema, rowSchema)
	}
	if *b == nil {
		*b = byInstance{}
	}
	made := &tableMetadata{table: table, blank: blank}
	(*b)[table.Instance] = made
	return made
}

func (t *tableMetadata) template(message *format.Message) *service.Message {
	known := t.templateFor(message.Op)
	if known.commit == message.Commit {
		return known.message
	}
	// A copy of the last template gets a map of the full size at once. One of the blank would have to grow.
	*known.message = *known.message.Copy()
	known.commit = message.Commit
	var lsn, committed string
	if message.Commit != nil {
		lsn, committed = message.Commit.LSNText, message.Commit.TimeText
	}
	// An empty value removes its key.
	known.message.MetaSet(change.MetaLSN, lsn)
	known.message.MetaSet(change.MetaCommitTime, committed)
	return known.message
}

func (t *tableMetadata) templateFor(op change.Op) *template {
	for i := range t.templates {
		if t.templates[i].op == op {
			return &t.templates[i]
		}
	}
	fresh := t.blank.Copy()
	fresh.MetaSetMut(change.MetaOperation, string(op))
	t.templates = append(t.templates, template{op: op, message: fresh})
	return &t.templates[len(t.templates)-1]
}
