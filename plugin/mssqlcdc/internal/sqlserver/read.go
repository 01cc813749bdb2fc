package sqlserver

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"strings"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// The values of __$operation.
const (
	OpDelete       = 1
	OpInsert       = 2
	OpBeforeUpdate = 3
	OpAfterUpdate  = 4
)

// Row is one row of a change table. It is valid until the visitor returns.
type Row struct {
	// Position has __$operation as its Step.
	Position lsn.Position
	Mask     []byte
	// Values is indexed by Column.Index.
	Values []driver.Value
}

// headColumns counts the columns that come before the table's own.
const headColumns = 5

func (s *Source) headColumns() string {
	const shared = "c.[__$start_lsn], c.[__$seqval], c.[__$operation], c.[__$update_mask], "
	if s.Path == ChangeTable {
		return shared + "c.[__$command_id]"
	}
	return shared + "CAST(NULL AS int)"
}

// rangeRows returns a FROM clause for the rows from @from to @to.
func (s *Source) rangeRows() string {
	if s.Path == ChangeTable {
		return s.object() + " AS c WHERE c.[__$start_lsn] >= @from AND c.[__$start_lsn] <= @to"
	}
	// Old rows are read in every mode: only they show that an update changed the key.
	return s.object() + "(@from, @to, N'all update old') AS c"
}

func (s *Source) args(from lsn.Position, to lsn.LSN) []driver.NamedValue {
	return args(lsnArg("from", from.Needs()), lsnArg("to", to), arg("table", s.TableID))
}

// readStatements are the requests for one source. Each goes: window, rows, shape, window.
type readStatements struct {
	whole read
	// inside and insideUnnumbered start within a transaction, at a row with and without a command id.
	inside, insideUnnumbered read
	// after is the part that follows the rows.
	after string
}

type read struct {
	text    string
	rowSets int
}

func (s *Source) buildStatements() readStatements {
	selectMin := "SELECT sys.fn_cdc_get_min_lsn(" + QuoteText(s.Name) + ");\n"
	after := s.selectShape() + selectMin
	list := s.headColumns()
	for _, column := range s.Columns {
		list += ", " + strings.Join(column.expressions(), ", ")
	}
	order := "c.[__$start_lsn], c.[__$command_id], c.[__$seqval], c.[__$operation]"
	if s.Path == Function {
		order = "c.[__$start_lsn], c.[__$seqval], c.[__$operation]"
	}
	build := func(ranges ...string) read {
		for i, rows := range ranges {
			ranges[i] = fmt.Sprintf("SELECT TOP (@rows) %s FROM %s ORDER BY %s;\n", list, rows, order)
		}
		return read{rowSets: len(ranges), text: s.settings() + selectMaxLSN + selectMin +
			strings.Join(ranges, "SET @rows = @rows - @@ROWCOUNT;\n") + after}
	}
	// T-SQL cannot compare tuples, and an OR may scan. Three statements are three index seeks.
	inside := func(sameCommand string) read {
		table := s.changeTable() + " AS c WHERE c.[__$start_lsn] "
		return build(
			table+"= @from AND c.[__$command_id] "+sameCommand+" AND c.[__$seqval] >= @seq",
			table+"= @from AND c.[__$command_id] > @command",
			table+"> @from AND c.[__$start_lsn] <= @to")
	}
	return readStatements{whole: build(s.rangeRows()), inside: inside("= @command"), insideUnnumbered: inside("IS NULL"), after: after}
}

// settings makes an error end the request, so that no later statement's rows
// follow a broken result. It also cuts values off just above the limit, at two
// bytes a character, so that refusing one does not take reading all of it.
func (s *Source) settings() string {
	return fmt.Sprintf("SET XACT_ABORT ON; SET TEXTSIZE %d;\n", min(2*int64(s.maxValueBytes)+4, math.MaxInt32))
}

// ErrEnough is for a visitor to end a read early, without failing it.
var ErrEnough = errors.New("enough rows")

// Read visits up to `limit` rows, in order, up to the transaction at `to`. It
// starts at the rows that share from's command and seqval; the function path
// cannot seek, and starts at from's transaction.
//
// The rows count only if Read returns nil: that proves that the window covered
// the range before and after them, and that the columns are as described.
func (c *Client) Read(ctx context.Context, s *Source, from lsn.Position, to lsn.LSN, limit int, visit func(*Row) error) error {
	request, values := s.statements.whole, append(s.args(from, to), arg("rows", int64(limit)))
	if s.Path == ChangeTable && from.Inside() {
		if request = s.statements.inside; from.Command == 0 {
			request = s.statements.insideUnnumbered
		}
		values = append(values, lsnArg("seq", from.Seq), arg("command", int64(from.Command)-1))
	}
	return withConn(ctx, c.readers, func(conn *mssql.Conn) error {
		err := query(ctx, conn, request.text, values, func(r *reply) error {
			if err := r.reaches(to); err != nil {
				return err
			}
			r.needSet()
			if err := s.holds(r, from); err != nil {
				return err
			}
			for range request.rowSets {
				if err := s.visitRows(r, visit); err != nil {
					return err
				}
			}
			r.needSet()
			return s.readAfter(r, from)
		})
		if errors.Is(err, ErrEnough) {
			return query(ctx, conn, s.statements.after, s.args(from, to), func(r *reply) error { return s.readAfter(r, from) })
		}
		return err
	})
}

// readAfter checks the reply to readStatements.after.
func (s *Source) readAfter(r *reply, from lsn.Position) error {
	if found := s.readShape(r); r.ok() && !found.equal(s.shape) {
		return fmt.Errorf("%s: %w", s.Name, ErrSchemaChanged)
	}
	r.needSet()
	return s.holds(r, from)
}

// holds checks the reply to a min LSN query.
func (s *Source) holds(r *reply, from lsn.Position) error {
	if r.needRow(); !r.ok() {
		return nil
	}
	return window.CheckMin(s.Name, from.Needs(), r.lsn(0))
}

func (s *Source) visitRows(r *reply, visit func(*Row) error) error {
	r.needSet()
	row := Row{Values: r.values}
	for r.next() {
		row.Position = lsn.Position{LSN: r.lsn(0), Seq: r.lsn(1), Step: uint8(field[int64](r, 2))}
		row.Mask = field[[]byte](r, 3)
		if command := field[int64](r, 4); r.ok() && r.values[4] != nil {
			row.Position.Command = uint32(command + 1)
		}
		if row.Position.LSN.IsZero() {
			// The function's answer to a range that failed its check without raising an error.
			return fmt.Errorf("%s: %w", s.Name, window.ErrMoved)
		}
		if r.ok() {
			if err := visit(&row); err != nil {
				return err
			}
		}
	}
	return nil
}

// Vouch does for the rows visited so far what Read does at its end, for a read that is still going on.
func (c *Client) Vouch(ctx context.Context, s *Source, from lsn.Position, to lsn.LSN) error {
	return ask(ctx, c.control, s.statements.after, s.args(from, to), func(r *reply) error { return s.readAfter(r, from) })
}
