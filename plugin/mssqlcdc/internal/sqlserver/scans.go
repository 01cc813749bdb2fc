package sqlserver

import (
	"context"
	"errors"
)

// IdleScan tells apart the capture job's scans that found no transaction. Those that follow each other share a session.
type IdleScan struct{ session, count int64 }

// LastIdleScan returns the newest that has ended, or zero if there is none. visible is false for a login without VIEW DATABASE STATE.
func (c *Client) LastIdleScan(ctx context.Context) (scan IdleScan, visible bool, err error) {
	const text = `SELECT TOP (1) session_id, empty_scan_count FROM sys.dm_cdc_log_scan_sessions
WHERE session_id > 0 AND tran_count = 0 AND error_count = 0 AND scan_phase = N'Done' ORDER BY session_id DESC;`
	err = ask(ctx, c.control, text, nil, func(r *reply) error {
		if r.next() {
			scan = IdleScan{field[int64](r, 0), field[int64](r, 1)}
		}
		return nil
	})
	if _, refused := errors.AsType[statementError](err); refused {
		return IdleScan{}, false, nil
	}
	return scan, err == nil, err
}
