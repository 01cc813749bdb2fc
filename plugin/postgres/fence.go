package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// readersTable has the newest tenure of each checkpoint that has written to a schema.
// It is in that schema so that it needs no rights beyond those for the replicas.
const readersTable = "_cdc_readers"

// fencePass is a reader's leave to write to a schema until the transaction ends.
type fencePass struct {
	schema string
	tenure change.Tenure
}

// fence refuses a reader whose successor has written, since its rows would replace newer ones for good.
// The row that it locks makes a successor wait until this batch has ended.
func (t *transaction) fence(ctx context.Context, table *target, tenure change.Tenure) error {
	pass := fencePass{table.name.schema, tenure}
	if tenure == (change.Tenure{}) || t.passes[pass] {
		return nil
	}
	readers := tableName{pass.schema, readersTable}
	if !table.fenced {
		if err := t.createReaders(ctx, readers); err != nil {
			return err
		}
		table.fenced = true
	}
	tag, err := t.tx.Exec(ctx, "INSERT INTO "+readers.String()+
		" AS r VALUES ($1, $2) ON CONFLICT (checkpoint) DO UPDATE SET tenure = $2 WHERE r.tenure <= $2", tenure.Checkpoint, tenure.Number)
	if err != nil {
		return fmt.Errorf("cannot write to %s: %w", readers, explain(err))
	}
	if tag.RowsAffected() == 0 {
		return errors.New("another reader has taken over the checkpoint and delivers these changes, so this late batch is refused")
	}
	t.passes[pass] = true
	return nil
}

func (t *transaction) createReaders(ctx context.Context, name tableName) error {
	readers := target{name: name}
	if err := readers.load(ctx, t.tx); err != nil || readers.exists {
		return err
	}
	script := "CREATE TABLE " + name.String() + " (checkpoint text PRIMARY KEY, tenure bigint NOT NULL)"
	if !readers.schemaExists {
		script = "CREATE SCHEMA IF NOT EXISTS " + quote(name.schema) + "; " + script
	}
	if _, err := t.tx.Exec(ctx, script); err != nil {
		return fmt.Errorf("cannot create %s: %w. It needs: %s", name, explain(err), script)
	}
	return nil
}
