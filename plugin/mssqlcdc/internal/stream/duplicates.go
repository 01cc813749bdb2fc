package stream

import (
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// Where no index enforces key_columns, the server updates row by row. SET id = id + 1 then gives: delete 1, insert 2,
// delete 2, insert 3, and a copy would lose the new row 2. The change table's order is exact, so the row that a delete
// carries tells which of the two it means. This file puts an insert behind the delete of the row that it replaces.

// arrival is a row that a transaction has put at a key.
type arrival struct {
	insert *format.Message
	// row is its identity now.
	row string
	// byUpdate tells that it came from another key, and updated that it has changed since.
	byUpdate, updated bool
}

// separateDuplicates reorders, in place, messages that make up whole transactions and have their rows' identities.
func separateDuplicates(t *batch.Table, messages []format.Message) error {
	moved, err := moveEarlyInserts(t, messages)
	if moved {
		slices.SortStableFunc(messages, func(a, b format.Message) int { return a.Position.Compare(b.Position) })
	}
	return err
}

// requireNoDuplicates checks the start of a transaction that is too large to reorder.
func requireNoDuplicates(t *batch.Table, messages []format.Message) error {
	moved, err := moveEarlyInserts(t, messages)
	if moved && err == nil {
		return sharedKey(t, messages[0].Position.LSN, "at over 32 MiB it is too large to put in order")
	}
	return err
}

func moveEarlyInserts(t *batch.Table, messages []format.Message) (moved bool, err error) {
	var arrivals map[string][]arrival
	var old string
	for i := range messages {
		message := &messages[i]
		if i == 0 || message.Commit != messages[i-1].Commit {
			arrivals = map[string][]arrival{}
		}
		// In the row format, an update's old row is in the message before.
		if message.OldRow != "" {
			old = message.OldRow
		}
		here := arrivals[string(message.Key)]
		same := slices.IndexFunc(here, func(a arrival) bool { return a.row == old })
		switch {
		case message.Op == change.Insert:
			arrivals[string(message.Key)] = append(here, arrival{insert: message, row: message.NewRow, byUpdate: message.Position.Step == sqlserver.OpAfterUpdate})
		case message.Op == change.Delete && len(here) > 0:
			if here, err = depart(t, here, same, message); err != nil {
				return false, err
			}
			arrivals[string(message.Key)], moved = here, moved || len(here) > 0
		case message.NewRow != "" && same >= 0:
			here[same].row, here[same].updated = message.NewRow, true
		}
	}
	return moved, nil
}

// depart applies a delete to its key's arrivals, of which the one at `same`, if any, is equal to the deleted row. It returns those that stay.
func depart(t *batch.Table, here []arrival, same int, deletion *format.Message) ([]arrival, error) {
	at := deletion.Position
	if same >= 0 {
		if here[same].byUpdate && at.Step == sqlserver.OpBeforeUpdate {
			return nil, sharedKey(t, at.LSN, "it may as well have moved one row twice, since their other columns are equal")
		}
		here = slices.Delete(here, same, same+1)
	}
	if len(here) == 0 {
		return nil, nil
	}
	if len(here) > 1 || here[0].updated {
		return nil, sharedKey(t, at.LSN, "their changes fit no order")
	}
	at.Step = sqlserver.OpAfterUpdate + 1 // behind the delete, and behind its other half if it is part of an update
	here[0].insert.MoveTo(at)
	return here, nil
}

func sharedKey(t *batch.Table, at lsn.LSN, why string) error {
	return stop.Faultf("key_columns: %s: the transaction at %s may have given two rows the same key for a moment, and %s. "+
		"Give the table other key_columns, or an empty list to read it without a key.", t.Encoder.Info, at, why)
}
