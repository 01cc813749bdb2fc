package stream

import (
	"context"
	"database/sql/driver"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// The function path sorts by seqval. When one statement moves many keys, as in
// SET id = id + 1, that can put a key's insert ahead of the delete that made
// room for it, and a replica would lose the row. This file restores the order.

const (
	// stepMoved puts an insert right behind the delete whose seqval it takes.
	stepMoved = sqlserver.OpAfterUpdate + 1
	// maxReorderBytes is the largest transaction that is held in memory to be put in order.
	maxReorderBytes = 32 << 20
)

// restoreOrder reorders, in place, messages that make up whole transactions.
func restoreOrder(ctx context.Context, server Server, t *batch.Table, messages []format.Message) error {
	if !orderIsUncertain(t) {
		return nil
	}
	for len(messages) > 0 {
		n, inserted, deletedLater := 0, false, false
		for ; n < len(messages) && messages[n].Commit == messages[0].Commit; n++ {
			inserted = inserted || messages[n].Op == change.Insert
			deletedLater = deletedLater || inserted && messages[n].Op == change.Delete
		}
		if deletedLater {
			if err := reorderTransaction(ctx, server, t, messages[:n]); err != nil {
				return err
			}
		}
		messages = messages[n:]
	}
	return nil
}

func orderIsUncertain(t *batch.Table) bool {
	return t.Source.Path == sqlserver.Function && len(t.Source.KeyColumns) > 0
}

// keyHistory follows one key through a transaction.
type keyHistory struct {
	exists bool
	// balance is inserts minus deletes.
	balance int
	// early is an insert that came while the key existed, and so belongs behind the next delete.
	early *format.Message
}

func reorderTransaction(ctx context.Context, server Server, t *batch.Table, messages []format.Message) error {
	at := messages[0].Position.LSN
	keys, err := keysBefore(ctx, server, t, messages)
	if err != nil {
		return err
	}
	waiting := 0
	for i := range messages {
		message := &messages[i]
		switch key := keys[string(message.Key)]; {
		case message.Op == change.Insert && !key.exists:
			key.exists = true
		case message.Op == change.Insert && key.early == nil:
			key.early = message
			waiting++
		case message.Op == change.Delete && key.early != nil:
			key.early.MoveTo(lsn.Position{LSN: at, Seq: message.Position.Seq, Step: stepMoved})
			key.early = nil
			waiting--
		case message.Op == change.Insert, !key.exists, key.early != nil:
			return unknownOrder(t, at, "its changes of one key fit no order")
		case message.Op == change.Delete:
			key.exists = false
		}
	}
	if waiting > 0 {
		return unknownOrder(t, at, "its changes of one key fit no order")
	}
	slices.SortStableFunc(messages, func(a, b format.Message) int { return a.Position.Compare(b.Position) })
	return nil
}

// keysBefore works out which keys existed before the transaction. Counting
// tells, except for a key that starts with an insert and has as many deletes:
// that one existed before if it exists after, which only the net function knows.
func keysBefore(ctx context.Context, server Server, t *batch.Table, messages []format.Message) (map[string]*keyHistory, error) {
	keys := map[string]*keyHistory{}
	for _, message := range messages {
		key := keys[string(message.Key)]
		if key == nil {
			key = &keyHistory{exists: message.Op != change.Insert}
			keys[string(message.Key)] = key
		}
		switch message.Op {
		case change.Insert:
			key.balance++
		case change.Delete:
			key.balance--
		}
	}
	unknown := false
	for _, key := range keys {
		unknown = unknown || !key.exists && key.balance == 0
		key.exists = key.exists || key.balance < 0
	}
	at := messages[0].Position.LSN
	switch {
	case !unknown:
		return keys, nil
	case !t.Source.NetChanges:
		return nil, unknownOrder(t, at, "the instance has no net-changes function to settle it")
	}
	return keys, server.SurvivingKeys(ctx, t.Source, at, func(values []driver.Value) error {
		name, err := t.Encoder.AppendKey(nil, values, at)
		if key := keys[string(name)]; key != nil && key.balance == 0 {
			key.exists = true
		}
		return err
	})
}

func unknownOrder(t *batch.Table, at lsn.LSN, why string) error {
	return stop.Faultf("%s: the transaction at %s inserts and deletes the same key. The all-changes function does not show which came first, and %s. "+
		"The change table has the exact order; let it be read (with read_from: auto) by running: %s", t.Source.Name, at, why, t.Source.ChangeTableGrant())
}
