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
	if s.Filter != "" {
		// An update is one change, whether one of its rows meets the filter or both do.
		text = "SELECT COUNT_BIG(*) FROM (SELECT 1 AS one FROM " + s.wantedChanges() +
			" GROUP BY c.[__$start_lsn], c.[__$seqval], CASE WHEN c.[__$operation] = 3 THEN 4 ELSE c.[__$operation] END) AS changes;"
	}
	err = ask(ctx, c.readers, text, s.args(lsn.Before(from), to), func(r *reply) error {
		r.needRow()
		count = field[int64](r, 0)
		return nil
	})
	return count, s.named(err)
}
