package engine

import (
	"slices"
	"time"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/tds"
)

// selectStatement compiles a SELECT that sends rows or sets variables. Query hints change no result.
func (c *compiler) selectStatement(node *ast.SelectStatement) func() {
	q := c.query(node.QueryExpression).masked()
	if targets := c.assignedVariables(node.QueryExpression); targets != nil {
		open := q.plan(nil)
		return func() { c.assignRows(open, targets) }
	}
	q = q.onWire()
	open := q.plan(nil)
	return func() { c.sendRows(q.columns, open, c.subject) }
}

// onWire converts the columns whose types the driver has not asked to be sent as they are.
func (q *query) onWire() *query {
	return q.rewritten(func(_ int, typ sqltype.Type) (sqltype.Type, sqltype.Conversion) {
		if typ.OnWire() == typ {
			return typ, nil
		}
		return typ.OnWire(), sqltype.Cast(typ, typ.OnWire(), sqltype.NoStyle)
	})
}

// rewritten changes the values of a finished query. A column with a nil conversion stays as it is.
func (q *query) rewritten(rewrite func(column int, typ sqltype.Type) (sqltype.Type, sqltype.Conversion)) *query {
	columns, conversions := slices.Clone(q.columns), map[int]sqltype.Conversion{}
	for i, col := range q.columns {
		if typ, convert := rewrite(i, col.Type); convert != nil {
			columns[i].Type, conversions[i] = typ, convert
		}
	}
	if len(conversions) == 0 {
		return q
	}
	return &query{columns: columns, plan: func(order []sortKey) opener {
		open := q.plan(order)
		return func() cursor {
			next, row := open(), make([]sqltype.Value, len(columns))
			return func() []sqltype.Value {
				original := next()
				if original == nil {
					return nil
				}
				copy(row, original)
				for i, convert := range conversions {
					if row[i] != sqltype.Null {
						row[i] = convert(row[i])
					}
				}
				return row
			}
		}
	}}
}

func (c *compiler) assignedVariables(node ast.QueryExpression) (targets []*variable) {
	specification, ok := node.(*ast.QuerySpecification)
	if !ok {
		return nil
	}
	for _, element := range specification.SelectElements {
		if assignment, ok := element.(*ast.SelectSetVariable); ok {
			targets = append(targets, c.variable(assignment.Variable.Name))
		}
	}
	if targets != nil && len(targets) != len(specification.SelectElements) {
		panic(sqlerr.Batch(141, "A SELECT statement that assigns a value to a variable must not be combined with data-retrieval operations.").Level(15, 1))
	}
	return targets
}

func (s *Session) assignRows(open opener, targets []*variable) {
	count, next := 0, open()
	for row := next(); row != nil; row = next() {
		for i, v := range targets {
			v.value = row[i]
		}
		count++
	}
	s.doneCounting(commandSelect, count)
}

// sendRows describes the columns before it fetches, so that run-time errors arrive where the server's do.
func (s *Session) sendRows(columns []tds.Column, open opener, from Subject) {
	s.out.Columns(columns)
	truncate := s.textSizeLimiter(columns)
	count, next := 0, open()
	for row := next(); row != nil; row = next() {
		if hook := s.engine.readHook.Load(); hook != nil && from != (Subject{}) {
			s.out.SendFullPackets()
			if fault := (*hook)(s.login, from, count); fault != nil {
				panic(fault)
			}
			s.checkIn()
		}
		s.pace(count == 0)
		s.out.Row(truncate(row[:len(columns)]))
		count++
	}
	s.doneSending(count)
}

// pace holds a row back until it is due under Config.RowsPerSecond.
func (s *Session) pace(firstRow bool) {
	const shortestSleep, longestCatchUp = time.Millisecond, 50 * time.Millisecond
	rate := s.engine.config.RowsPerSecond
	if rate == 0 {
		return
	}
	// Sleeps overrun, so a result may catch up a little. Idle time earns nothing.
	earliest := time.Now()
	if !firstRow {
		earliest = earliest.Add(-longestCatchUp)
	}
	if s.rowDue.Before(earliest) {
		s.rowDue = earliest
	}
	s.rowDue = s.rowDue.Add(time.Second / time.Duration(rate))
	if time.Until(s.rowDue) >= shortestSleep {
		s.out.SendFullPackets()
		select {
		case <-time.After(time.Until(s.rowDue)):
		case <-s.ctx.Done():
			panic(errCancelled)
		}
	}
}

// textSizeLimiter returns a function that cuts a row's large values as SET TEXTSIZE says.
func (s *Session) textSizeLimiter(columns []tds.Column) func([]sqltype.Value) []sqltype.Value {
	var large []int
	for i, col := range columns {
		if s.options.textSize > 0 && col.Type.IsLOB() {
			large = append(large, i)
		}
	}
	return func(row []sqltype.Value) []sqltype.Value {
		for _, i := range large {
			size := s.options.textSize - s.options.textSize%columns[i].Type.UnitSize()
			if row[i] != sqltype.Null && len(row[i].Bytes()) > size {
				row[i] = sqltype.FromBytes(row[i].Bytes()[:size])
			}
		}
		return row
	}
}
