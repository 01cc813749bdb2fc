package sqlserver

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// The methods here take a Source from DescribeTable. They read committed rows
// with no hint, and so hold no lock for longer than it takes to read a page.

// giveWay has a statement fail, with an error that is Blocked, sooner than hold up the stream or a writer.
const giveWay = "SET LOCK_TIMEOUT 250; SET DEADLOCK_PRIORITY LOW;\n"

// CountRows returns the server's running count of the table's rows, which costs no scan.
func (c *Client) CountRows(ctx context.Context, s *Source) (rows int64, err error) {
	const text = `SELECT SUM(p.[rows]) FROM sys.partitions AS p WHERE p.object_id = @table AND p.index_id IN (0, 1);`
	err = ask(ctx, c.side, text, args(arg("table", s.TableID)), func(r *reply) error {
		r.needRow()
		rows = field[int64](r, 0)
		return nil
	})
	return rows, err
}

// Boundary returns the value that the range's bounded column has after `skip`
// rows, counted from its low or high end. found is false if it has no more rows than that.
func (c *Client) Boundary(ctx context.Context, s *Source, within *keyrange.Range, skip int, fromHigh bool) (value string, found bool, err error) {
	column, direction := s.KeyColumns[within.Column()], "ASC"
	if fromHigh {
		direction = "DESC"
	}
	rows, values := s.keyRows(within)
	text := fmt.Sprintf("%sSELECT %s FROM %s ORDER BY c.%s %s OFFSET @skip ROWS FETCH NEXT 1 ROWS ONLY;",
		giveWay, column.expressions()[0], rows, QuoteName(column.Name), direction)
	err = ask(ctx, c.side, text, append(values, arg("skip", int64(skip))), func(r *reply) (err error) {
		if found = r.next(); found {
			value, err = column.keyText(r.values[0])
		}
		return err
	})
	return value, found, err
}

// ReadRange visits a range's rows, which are at least as new as every change up to `reached`.
// They count only if it returns nil.
func (c *Client) ReadRange(ctx context.Context, s *Source, within *keyrange.Range, reached lsn.LSN, visit func([]driver.Value) error) error {
	defer c.server.observe("chunk", time.Now())
	rows, values := s.keyRows(within)
	order := " ORDER BY c." + QuoteName(s.KeyColumns[within.Column()].Name) + planAfresh
	return s.readTable(ctx, c.readers, giveWay, rows+order, values, reached, visit)
}

// ReadAll is ReadRange for a whole table without a key. It waits for locks, since it could only start over.
func (c *Client) ReadAll(ctx context.Context, s *Source, reached lsn.LSN, visit func([]driver.Value) error) error {
	return s.readTable(ctx, c.side, "SET DEADLOCK_PRIORITY LOW;\n", s.rangeRows(), nil, reached, visit)
}

func (s *Source) readTable(ctx context.Context, pool *sql.DB, settings, rows string, values []driver.NamedValue, reached lsn.LSN, visit func([]driver.Value) error) error {
	text := s.settings() + settings + selectMaxLSN + s.selectShape() + "SELECT " + s.selectList() + " FROM " + rows + ";\n" + s.selectShape()
	return ask(ctx, pool, text, append(values, arg("table", s.TableID)), func(r *reply) error {
		if err := r.reaches(reached); err != nil {
			return err
		}
		r.needSet()
		if err := s.keptShape(r); err != nil {
			return err
		}
		r.needSet()
		for r.need(len(r.values) == s.width()); r.next(); {
			s.joinSplit(r.values)
			if err := visit(r.values); err != nil {
				return err
			}
		}
		r.needSet()
		return s.keptShape(r)
	})
}

// keyRows returns a FROM clause for a range, and its parameters.
func (s *Source) keyRows(within *keyrange.Range) (rows string, values []driver.NamedValue) {
	var conditions []string
	compare := func(i int, operator string, value *string) {
		if value != nil {
			name := fmt.Sprint("k", len(values))
			conditions = append(conditions, fmt.Sprintf("c.%s %s %s", QuoteName(s.KeyColumns[i].Name), operator, s.KeyColumns[i].keyValue("@"+name)))
			values = append(values, s.KeyColumns[i].keyArg(name, *value))
		}
	}
	for i := range within.Equal {
		compare(i, "=", &within.Equal[i])
	}
	compare(within.Column(), ">=", within.From)
	compare(within.Column(), ">", within.After)
	compare(within.Column(), "<", within.Below)
	if rows = s.rangeRows(); len(conditions) > 0 {
		rows += " WHERE " + strings.Join(conditions, " AND ")
	}
	return rows, values
}
