package sqlserver

import (
	"context"
	"fmt"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// CountChanges counts the changes from `from` to `to`, which must lie inside the window.
func (c *Client) CountChanges(ctx context.Context, s *Source, from, to lsn.LSN) (count int64, err error) {
	if to.Less(from) {
		return 0, nil
	}
	text := fmt.Sprintf("SELECT COUNT_BIG(CASE WHEN c.[__$operation] <> %d THEN 1 END) FROM %s;", OpBeforeUpdate, s.changeRows())
	err = ask(ctx, c.readers, text, s.args(lsn.Before(from), to), func(r *reply) error {
		r.needRow()
		count = field[int64](r, 0)
		return nil
	})
	return count, err
}

// Traits are the features of a table that hide data from CDC or from a snapshot.
type Traits struct {
	Partitioned bool
	// RowSecurity is false also if the login may not see the policy.
	RowSecurity bool
	Masked      []string
}

// Traits looks a table up in the catalog.
func (c *Client) Traits(ctx context.Context, instance Instance) (traits Traits, err error) {
	const text = `SELECT (SELECT COUNT(*) FROM sys.partitions WHERE object_id = @table AND index_id IN (0, 1)),
	(SELECT COUNT(*) FROM sys.security_predicates WHERE target_object_id = @table);
SELECT name FROM sys.columns WHERE object_id = @table AND is_masked = 1 ORDER BY column_id;`
	err = ask(ctx, c.readers, text, args(arg("table", instance.TableID)), func(r *reply) error {
		r.needRow()
		traits = Traits{Partitioned: field[int64](r, 0) > 1, RowSecurity: field[int64](r, 1) > 0}
		for r.needSet(); r.next(); {
			traits.Masked = append(traits.Masked, field[string](r, 0))
		}
		return nil
	})
	return traits, err
}
