package sqlserver

import (
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

const selectMaxLSN = "SELECT sys.fn_cdc_get_max_lsn();\n"

// MaxLSN returns how far capture has got, or zero if it has never run.
func (c *Client) MaxLSN(ctx context.Context) (maxLSN lsn.LSN, err error) {
	err = ask(ctx, c.control, selectMaxLSN, nil, func(r *reply) error {
		r.needRow()
		maxLSN = r.lsn(0)
		return nil
	})
	return maxLSN, err
}

// reaches checks the reply to selectMaxLSN, which opens every request for a range.
func (r *reply) reaches(to lsn.LSN) error {
	if r.needRow(); !r.ok() {
		return nil
	}
	return window.CheckMax(to, r.lsn(0))
}

// Commit is a row of cdc.lsn_time_mapping.
type Commit struct {
	LSN lsn.LSN
	// Clock is what the server's local clock read. It is labelled UTC, but has no zone.
	Clock time.Time
	// Placeholder marks a row that stands for no transaction: the server adds one
	// when an instance is created, and every five minutes while nothing changes.
	Placeholder bool
}

// Commits returns the first `limit` commits from `from` to `to`.
func (c *Client) Commits(ctx context.Context, from, to lsn.LSN, limit int) (commits []Commit, err error) {
	const text = selectMaxLSN + `SELECT TOP (@rows) start_lsn, tran_end_time, CASE WHEN tran_id = 0x00 THEN 1 ELSE 0 END
FROM cdc.lsn_time_mapping WHERE start_lsn >= @from AND start_lsn <= @to ORDER BY start_lsn;`
	err = ask(ctx, c.control, text, args(arg("rows", int64(limit)), lsnArg("from", from), lsnArg("to", to)), func(r *reply) error {
		if err := r.reaches(to); err != nil {
			return err
		}
		for r.needSet(); r.next(); {
			commits = append(commits, Commit{LSN: r.lsn(0), Clock: field[time.Time](r, 1), Placeholder: field[int64](r, 2) == 1})
		}
		return nil
	})
	return commits, err
}

// ClockAt returns Commit.Clock for one LSN, or zero if no commit has it.
func (c *Client) ClockAt(ctx context.Context, at lsn.LSN) (clock time.Time, err error) {
	const text = `SELECT tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn = @lsn;`
	err = ask(ctx, c.control, text, args(lsnArg("lsn", at)), func(r *reply) error {
		if r.next() {
			clock = field[time.Time](r, 0)
		}
		return nil
	})
	return clock, err
}

// LastCommitBefore returns the commit with the highest clock reading below clock, or zero if there is none.
func (c *Client) LastCommitBefore(ctx context.Context, clock time.Time) (last lsn.LSN, err error) {
	// This is the one form of a datetime that every language setting reads alike.
	const iso = "2006-01-02T15:04:05.000"
	const text = `SELECT sys.fn_cdc_map_time_to_lsn('largest less than', CAST(@clock AS datetime));`
	err = ask(ctx, c.control, text, args(arg("clock", clock.Format(iso))), func(r *reply) error {
		r.needRow()
		last = r.lsn(0)
		return nil
	})
	return last, err
}
