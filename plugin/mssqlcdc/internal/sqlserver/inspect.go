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
	return count, s.named(err)
}
