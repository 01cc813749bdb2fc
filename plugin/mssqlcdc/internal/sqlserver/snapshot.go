package sqlserver

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// The methods here take a Source from DescribeTable. They read committed rows
// with no hint, and so hold no lock for longer than it takes to read a page.

// CountRows returns the server's running count of the table's rows, which costs no scan.
func (c *Client) CountRows(ctx context.Context, s *Source) (rows int64, err error) {
	const text = `SELECT SUM(p.[rows]) FROM sys.partitions AS p WHERE p.object_id = @table AND p.index_id IN (0, 1);`
	err = ask(ctx, c.Gathering().side, text, args(arg("table", s.TableID)), func(r *reply) error {
		r.needRow()
		rows = field[int64](r, 0)
		return nil
	})
	return rows, s.named(err)
}

// ReadRange visits a range's rows, which are at least as new as every change up to `reached`.
// They come in the order of the bounded column, and count only if it returns nil. visit may end it with ErrEnough.
func (c *Client) ReadRange(ctx context.Context, s *Source, within *keyrange.Range, reached lsn.LSN, visit func([]driver.Value) error) error {
	defer c.server.observe("chunk", time.Now())
	rows, values := s.keyRows(within)
	read := tableRead{pool: c.readers, settings: giveWay, values: values, reached: reached}
	read.rows = rows + " ORDER BY c." + QuoteName(s.KeyColumns[within.Column()].Name) + planAfresh
	if s.KeyUnproven {
		// Rows that share a key are in the same range. NULLs are refused when they arrive.
		read.duplicates = "SELECT TOP (1) 1 FROM " + rows + " GROUP BY " + quoteNames(s.Key) + " HAVING COUNT(*) > 1" + planAfresh + ";\n"
	}
	err := s.readTable(ctx, read, visit)
	if errors.Is(err, ErrEnough) {
		err = askOrGiveWay(ctx, c.readers, s.selectShape(), args(arg("table", s.TableID)), s.keptShape)
	}
	return s.named(err)
}

// RestAfter returns the part of a range that follows a row which ReadRange visited, or nil if no range can say that for sure.
func (s *Source) RestAfter(within *keyrange.Range, row []driver.Value) *keyrange.Range {
	// Other rows may share the value of a column that is not the whole remainder of a unique key.
	if s.KeyUnproven || within.Column() != len(s.KeyColumns)-1 {
		return nil
	}
	column := s.KeyColumns[within.Column()]
	value, err := column.keyText(row[column.Index])
	// Text beyond ASCII may come back to the server as another value, and rows in between would be skipped.
	if err != nil || strings.ContainsFunc(value, func(r rune) bool { return r > unicode.MaxASCII || r == '?' }) {
		return nil
	}
	return &keyrange.Range{Equal: within.Equal, After: &value, Below: within.Below}
}

// ReadAll is ReadRange for a whole table without a key. It waits for locks, since it could only start over.
func (c *Client) ReadAll(ctx context.Context, s *Source, reached lsn.LSN, visit func([]driver.Value) error) error {
	read := tableRead{pool: c.side.scanning(s), settings: "SET DEADLOCK_PRIORITY LOW;\n", rows: s.wantedRows(), reached: reached}
	// The server gives up before the connection does, and so names the cause.
	read.beforeRows = fmt.Sprintf("SET LOCK_TIMEOUT %d;\n", min(read.pool.scan.longestWait().Milliseconds(), math.MaxInt32))
	visitedAny := false
	return s.named(c.server.repeatWhileBlocked(ctx, func() bool { return !visitedAny }, func() error {
		return s.readTable(ctx, read, func(values []driver.Value) error {
			visitedAny = true
			return visit(values)
		})
	}))
}

// tableRead is a request that goes: settings, max LSN, shape, beforeRows, rows, duplicates, shape.
type tableRead struct {
	pool                 pool
	settings, beforeRows string
	// rows is a FROM clause, and values are its parameters.
	rows   string
	values []driver.NamedValue
	// duplicates, if set, is a statement that must return no row.
	duplicates string
	reached    lsn.LSN
}

func (s *Source) readTable(ctx context.Context, read tableRead, visit func([]driver.Value) error) error {
	if s.badCondition != nil {
		return s.badCondition
	}
	text := s.settings() + read.settings + selectMaxLSN + s.selectShape() +
		read.beforeRows + "SELECT " + s.selectList() + " FROM " + read.rows + ";\n" + read.duplicates + s.selectShape()
	return askForRows(ctx, read.pool, text, append(read.values, arg("table", s.TableID)), func(r *reply) error {
		if err := r.reaches(read.reached); err != nil {
			return err
		}
		r.needSet()
		if err := s.keptShape(r); err != nil {
			return err
		}
		r.needSet()
		r.need(len(r.values) == s.width())
		for r.next() {
			s.completeValues(r.values)
			if err := s.requireKey(r.values); err != nil {
				return err
			}
			if err := visit(r.values); err != nil {
				return err
			}
		}
		if read.duplicates != "" {
			r.needSet()
			if r.next() {
				return s.duplicateKey()
			}
		}
		r.needSet()
		return s.keptShape(r)
	})
}

// keyRows returns a FROM clause for a range, and its parameters.
func (s *Source) keyRows(within *keyrange.Range) (rows string, values []driver.NamedValue) {
	conditions, values := s.keyConditions(within)
	if len(conditions) == 0 {
		return s.rangeRows(), nil
	}
	return s.rangeRows() + " WHERE " + strings.Join(conditions, " AND "), values
}

func (s *Source) keyConditions(within *keyrange.Range) (conditions []string, values []driver.NamedValue) {
	conditions = slices.Clone(s.conditions)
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

	// NULL fails every comparison, so its rows would be in no range. They go with the lowest, where they sort.
	bounded, lowest := s.KeyColumns[within.Column()], within.From == nil && within.After == nil && within.Below != nil
	if lowest && slices.Contains(s.nullableKey, bounded) {
		last := &conditions[len(conditions)-1]
		*last = "(" + *last + " OR c." + QuoteName(bounded.Name) + " IS NULL)"
	}
	return conditions, values
}
