package sqlserver

import (
	"context"
	"database/sql/driver"
	"errors"
	"math"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// The values of __$operation.
const (
	OpDelete       = 1
	OpInsert       = 2
	OpBeforeUpdate = 3
	OpAfterUpdate  = 4
	OpMerge        = 5
)

// Row is one change row. It is valid until the visitor returns.
type Row struct {
	// Position has __$operation as its Step.
	Position lsn.Position
	Mask     []byte
	// Clock is the transaction's Commit.Clock. Only ReadNet sets it.
	Clock time.Time
	// Values is indexed by Column.Index.
	Values []driver.Value
	// Alone marks an update's old or new row if the row filter leaves out the other.
	Alone bool
}

// ErrEnough is for a visitor to end a read early, without failing it.
var ErrEnough = errors.New("enough rows")

// Read visits up to `limit` rows, in order, up to the transaction at `to`. It
// starts at the row at `from`, or at the old row if that is an update's new one; the function path
// cannot seek, and starts at from's transaction.
//
// The rows count only if Read returns nil: that proves that the window covered
// the range before and after them, and that the columns are as described.
func (c *Client) Read(ctx context.Context, s *Source, from lsn.Position, to lsn.LSN, limit int, visit func(*Row) error) error {
	request, more := s.statements().whole, args(arg("rows", int64(limit)))
	if s.Path == ChangeTable && from.Inside() {
		request = s.statements().inside
		if from.Command == 0 {
			request = s.statements().insideUnnumbered
		}
		operation := int64(from.Step)
		if operation == OpAfterUpdate {
			operation = OpBeforeUpdate
		}
		more = append(more, lsnArg("seq", from.Seq), arg("command", int64(from.Command)-1), arg("operation", operation))
	}
	if limit < math.MaxInt { // an unbounded read also waits for the output
		defer c.server.observe("changes", time.Now())
	}
	if s.Filter == "" {
		return c.read(ctx, s, request, from, to, more, visit)
	}
	pairs := pairing{visit: visit, left: limit}
	if err := c.read(ctx, s, request, from, to, more, pairs.add); err != nil {
		return err
	}
	return s.named(pairs.end())
}

func (c *Client) read(ctx context.Context, s *Source, request read, from lsn.Position, to lsn.LSN, more []driver.NamedValue, visit func(*Row) error) error {
	var visitedAny, visitedAll bool
	err := c.server.repeatWhileBlocked(ctx, func() bool { return !visitedAny }, func() error {
		return askForRows(ctx, c.readers, request.text, append(s.args(from, to), more...), func(r *reply) error {
			if err := r.reaches(to); err != nil {
				return err
			}
			r.needSet()
			if err := s.holds(r, from); err != nil {
				return err
			}
			for range request.rowSets {
				if err := s.visitRows(r, &visitedAny, visit); err != nil {
					return err
				}
			}
			visitedAll = r.ok()
			r.needSet()
			return s.readAfter(r, from)
		})
	})
	if errors.Is(err, ErrEnough) || visitedAll && Blocked(err) {
		err = s.checkAfter(ctx, c.readers, from, to)
	}
	if err == nil {
		err = c.noticeAdded(ctx, s)
	}
	return s.named(err)
}

// FirstCommit returns the first transaction from `from` to `to` that changes the table, or zero if none does.
func (c *Client) FirstCommit(ctx context.Context, s *Source, from lsn.Position, to lsn.LSN) (first lsn.LSN, err error) {
	text := selectMaxLSN + "SELECT TOP (1) c.[__$start_lsn] FROM " + s.wantedChanges() + " ORDER BY c.[__$start_lsn];\n" + s.statements().after
	err = ask(ctx, c.readers, text, s.args(from, to), func(r *reply) error {
		if err := r.reaches(to); err != nil {
			return err
		}
		r.needSet()
		if r.next() {
			if first = r.lsn(0); first.IsZero() {
				return window.ErrMoved // as in visitRows
			}
		}
		r.needSet()
		return s.readAfter(r, from)
	})
	return first, s.named(err)
}

// CheckRead does for the rows visited so far what Read does at its end, for a read that is still going on.
func (c *Client) CheckRead(ctx context.Context, s *Source, from lsn.Position, to lsn.LSN) error {
	return s.named(s.checkAfter(ctx, c.control, from, to))
}

func (s *Source) checkAfter(ctx context.Context, p pool, from lsn.Position, to lsn.LSN) error {
	return ask(ctx, p, s.statements().after, s.args(from, to), func(r *reply) error { return s.readAfter(r, from) })
}

// readAfter checks the reply to readStatements.after.
func (s *Source) readAfter(r *reply, from lsn.Position) error {
	if err := s.keptShape(r); err != nil {
		return err
	}
	r.needSet()
	return s.holds(r, from)
}

// holds checks the reply to a min LSN query.
func (s *Source) holds(r *reply, from lsn.Position) error {
	r.needRow()
	if !r.ok() {
		return nil
	}
	return window.CheckMin(s.Name, from.Needs(), r.lsn(0))
}

func (s *Source) visitRows(r *reply, visitedAny *bool, visit func(*Row) error) error {
	r.needSet()
	width := s.width()
	r.need(len(r.values) == width+len(s.unchanged.places))
	if !r.ok() {
		return nil
	}
	row := Row{Values: r.values[:width]}
	for r.next() {
		row.Position = lsn.Position{LSN: r.lsn(0), Seq: r.lsn(1), Step: uint8(field[int64](r, 2))}
		row.Mask = field[[]byte](r, 3)
		if s.Path == Net {
			row.Clock = field[time.Time](r, 4)
		} else if r.values[4] != nil {
			row.Position.Command = uint32(field[int64](r, 4) + 1)
		}
		switch {
		case !r.ok():
		case row.Position.LSN.IsZero():
			// The function's answer to a range that failed its check without raising an error.
			return window.ErrMoved
		default:
			*visitedAny = true
			s.unchanged.fill(row.Values, r.values[width:])
			s.completeValues(row.Values)
			if err := s.requireKey(row.Values); err != nil {
				return err
			}
			if err := visit(&row); err != nil {
				return err
			}
		}
	}
	return nil
}

// width is the length of Row.Values.
func (s *Source) width() int {
	last := s.Columns[len(s.Columns)-1]
	return last.Index + len(last.expressions())
}
