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
	insert *format.Change
	// row is its identity now.
	row string
	// byUpdate tells that it came from another key, and updated that it has changed since.
	byUpdate, updated bool
}

// requireNoDuplicates checks the start of a transaction that is too large to reorder.
func requireNoDuplicates(t *batch.Table, changes []format.Change) error {
	moved, err := separateDuplicates(t, changes)
	if moved && err == nil {
		return sharedKey(t, changes[0].Position.LSN, "at over 32 MiB it is too large to put in order")
	}
	return err
}

// separateDuplicates corrects the positions in a transaction that came from the change table, and reports whether any was wrong.
func separateDuplicates(t *batch.Table, changes []format.Change) (moved bool, err error) {
	arrivals := map[string][]arrival{}
	var key []byte
	buffer := make([]byte, 0, 1<<10)
	for i := range changes {
		c := &changes[i]
		if key, err = t.Encoder.AppendKeyOf(key[:0], c); err != nil {
			return false, err
		}
		here := arrivals[string(key)]
		if c.Op != change.Insert && len(here) == 0 {
			continue
		}
		oldRow, newRow, err := t.Encoder.IdentitiesOf(c, buffer)
		if err != nil {
			return false, err
		}
		same := slices.IndexFunc(here, func(a arrival) bool { return t.Encoder.MayHaveBeen(oldRow, a.row) })
		switch {
		case c.Op == change.Insert:
			arrivals[string(key)] = append(here, arrival{insert: c, row: newRow, byUpdate: c.Position.Step == sqlserver.OpAfterUpdate && !c.InPlace})
		case c.Op == change.Delete:
			if here, err = depart(t, here, same, c); err != nil {
				return false, err
			}
			arrivals[string(key)], moved = here, moved || len(here) > 0
		case same >= 0:
			here[same].row, here[same].updated = newRow, true
		}
	}
	return moved, nil
}

// depart applies a delete to its key's arrivals, of which the one at `same`, if any, is equal to the deleted row. It returns those that stay.
func depart(t *batch.Table, here []arrival, same int, deletion *format.Change) ([]arrival, error) {
	at := deletion.Position
	if same >= 0 {
		if here[same].byUpdate && at.Step == sqlserver.OpBeforeUpdate && !deletion.InPlace {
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
	at.Step = stepMoved
	here[0].insert.Position = at
	return here, nil
}

func sharedKey(t *batch.Table, at lsn.LSN, why string) error {
	return stop.Faultf("key_columns: %s: the transaction at %s may have given two rows the same key for a moment, and %s. "+
		"Give the table other key_columns, or an empty list to read it without a key.", t.Encoder.Info, at, why)
}
