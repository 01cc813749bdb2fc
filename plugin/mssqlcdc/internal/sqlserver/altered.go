package sqlserver

import (
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// AlteredSince returns, by object id, when each table was last altered, if that was at or after a reading of the session's clock.
// The times are such readings too.
func (c *Client) AlteredSince(ctx context.Context, reading time.Time) (altered map[int64]time.Time, err error) {
	const text = `SELECT object_id, modify_date FROM sys.tables WHERE modify_date >= CAST(@since AS datetime);`
	err = ask(ctx, c.control, text, args(arg("since", reading.Format("2006-01-02T15:04:05"))), func(r *reply) error {
		altered = map[int64]time.Time{}
		for r.next() {
			altered[field[int64](r, 0)] = field[time.Time](r, 1)
		}
		return nil
	})
	return altered, err
}

// CheckShape fails with ErrSchemaChanged if the source is no longer as described.
func (c *Client) CheckShape(ctx context.Context, s *Source) error {
	if err := ask(ctx, c.control, s.selectShape(), s.args(lsn.Before(s.Start), s.Start), s.keptShape); err != nil {
		return s.named(err)
	}
	return s.named(c.checkAdded(ctx, s))
}
