package sqlserver

import (
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

const selectMaxLSN = "SELECT sys.fn_cdc_get_max_lsn();\n"

// maxLSN returns how far capture has got, or zero if it has never run.
func (c *Client) maxLSN(ctx context.Context) (maxLSN lsn.LSN, err error) {
	err = ask(ctx, c.control, selectMaxLSN, nil, func(r *reply) error {
		r.needRow()
		maxLSN = r.lsn(0)
		return nil
	})
	return maxLSN, err
}

// reaches checks the reply to selectMaxLSN, which opens every request for a range.
func (r *reply) reaches(to lsn.LSN) error {
	r.needRow()
	if !r.ok() {
		return nil
	}
	return window.CheckMax(to, r.lsn(0))
}

// Commit is a row of cdc.lsn_time_mapping.
type Commit struct {
	LSN lsn.LSN
	// Clock is what the server's local clock read. It is labelled UTC, but has no zone.
	Clock time.Time
}

func (r *reply) commit() Commit { return Commit{LSN: r.lsn(0), Clock: field[time.Time](r, 1)} }

// Head returns the newest commit, whose LSN is the max LSN, or zero if capture has never run.
// It also tells whether an instance may have been created since `seen`: the server
// marks that with a row that has no transaction, like those it adds while nothing changes.
func (c *Client) Head(ctx context.Context, seen lsn.LSN) (head Commit, placeholder bool, err error) {
	defer c.server.observe("poll", time.Now())
	const text = `SELECT m.start_lsn, m.tran_end_time, CASE WHEN EXISTS (SELECT 1 FROM cdc.lsn_time_mapping AS p
	WHERE p.start_lsn > @seen AND p.start_lsn <= m.start_lsn AND p.tran_id = 0x00) THEN 1 ELSE 0 END
FROM (SELECT TOP (1) start_lsn, tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC) AS m;`
	err = ask(ctx, c.control, text, args(lsnArg("seen", seen)), func(r *reply) error {
		if r.next() {
			head, placeholder = r.commit(), field[int64](r, 2) == 1
		}
		return nil
	})
	return head, placeholder, err
}

// Commits returns the first `limit` commits from `from` to `to`.
func (c *Client) Commits(ctx context.Context, from, to lsn.LSN, limit int) (commits []Commit, err error) {
	const text = selectMaxLSN + `SELECT TOP (@rows) start_lsn, tran_end_time
FROM cdc.lsn_time_mapping WHERE start_lsn >= @from AND start_lsn <= @to ORDER BY start_lsn;`
	err = ask(ctx, c.control, text, args(arg("rows", int64(limit)), lsnArg("from", from), lsnArg("to", to)), func(r *reply) error {
		if err := r.reaches(to); err != nil {
			return err
		}
		r.needSet()
		for commits = nil; r.next(); {
			commits = append(commits, r.commit())
		}
		return nil
	})
	return commits, err
}

// CommitsUpTo returns, for each LSN, the last commit at or below it, or zero if there is none.
func (c *Client) CommitsUpTo(ctx context.Context, lsns ...lsn.LSN) ([]Commit, error) {
	const text = `SET NOCOUNT ON; DECLARE @lsn binary(10), @at int = 1;
WHILE @at < DATALENGTH(@lsns) BEGIN
	SET @lsn = SUBSTRING(@lsns, @at, 10); SET @at = @at + 10;
	SELECT TOP (1) start_lsn, tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn <= @lsn ORDER BY start_lsn DESC;
END;`
	commits := make([]Commit, len(lsns))
	if len(lsns) == 0 {
		return commits, nil
	}
	return commits, ask(ctx, c.control, text, args(lsnArg("lsns", lsns...)), func(r *reply) error {
		for i := range commits {
			if i > 0 {
				r.needSet()
			}
			if r.next() {
				commits[i] = r.commit()
			}
		}
		return nil
	})
}

// CommitAt returns the commit at an LSN. Its Clock is zero if there is none.
func (c *Client) CommitAt(ctx context.Context, at lsn.LSN) (Commit, error) {
	commits, err := c.CommitsUpTo(ctx, at)
	if commits[0].LSN != at {
		return Commit{LSN: at}, err
	}
	return commits[0], err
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
