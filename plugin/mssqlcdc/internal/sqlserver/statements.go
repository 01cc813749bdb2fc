package sqlserver

import (
	"database/sql/driver"
	"fmt"
	"math"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// readStatements are the requests for one source's changes.
type readStatements struct {
	whole read
	// inside and insideUnnumbered start within a transaction, at a row with and without a command id.
	inside, insideUnnumbered read
	// withGhosts is a net read that also deletes the keys that came and went.
	withGhosts read
	// after is the part that follows the rows.
	after string
}

// read is a request that goes: window, one or more sets of rows, shape, window.
type read struct {
	text    string
	rowSets int
}

func (s *Source) buildStatements() readStatements {
	selectMin := "SELECT sys.fn_cdc_get_min_lsn(" + QuoteText(s.Name) + ");\n"
	built := readStatements{after: s.selectShape() + selectMin}
	request := func(between string, selects ...string) read {
		return read{rowSets: len(selects), text: s.settings() + selectMaxLSN + selectMin + strings.Join(selects, between) + built.after}
	}

	switch s.Path {
	case Net:
		built.whole, built.withGhosts = request("", s.selectNet(false)...), request("", s.selectNet(true)...)
	case Function:
		built.whole = request("", s.selectPage(s.narrow(s.rangeRows()+s.unchanged.apply, false), "c.[__$start_lsn], c.[__$seqval], c.[__$operation]"))
	case ChangeTable:
		page := func(condition string) string {
			rows := s.narrow(s.changeTable()+" AS c"+s.unchanged.apply+" WHERE "+condition, true)
			return s.selectPage(rows, "c.[__$start_lsn], c.[__$command_id], c.[__$seqval], c.[__$operation]")
		}
		// T-SQL cannot compare tuples, and an OR may scan. Three statements are three index seeks.
		inside := func(sameCommand string) read {
			return request("SET @rows = @rows - @@ROWCOUNT;\n",
				page("c.[__$start_lsn] = @from AND c.[__$command_id] "+sameCommand+" AND c.[__$seqval] >= @seq"+
					" AND (c.[__$seqval] > @seq OR c.[__$operation] >= @operation)"),
				page("c.[__$start_lsn] = @from AND c.[__$command_id] > @command"),
				page("c.[__$start_lsn] > @from AND c.[__$start_lsn] <= @to"))
		}
		built.whole, built.inside, built.insideUnnumbered = request("", page(inRange)), inside("= @command"), inside("IS NULL")
	}
	return built
}

// settings cuts values off just above the limit, at two bytes a character, so that refusing one does not take reading all of it.
func (s *Source) settings() string {
	return fmt.Sprintf("SET TEXTSIZE %d;\n", min(2*int64(s.options.MaxValueBytes)+4, math.MaxInt32))
}

func (s *Source) selectPage(rows, order string) string {
	list := append([]string{s.selectList(s.headColumns()...)}, s.unchanged.selected...)
	return fmt.Sprintf("SELECT TOP (@rows) %s FROM %s ORDER BY %s;\n", strings.Join(list, ", "), rows, order)
}

func (s *Source) selectList(head ...string) string {
	for _, column := range s.Columns {
		head = append(head, column.expressions()...)
	}
	return strings.Join(head, ", ")
}

// headColumns come before the table's own: LSN, seqval, operation, mask, and the command id or the commit time.
func (s *Source) headColumns() []string {
	switch s.Path {
	case ChangeTable:
		return []string{"c.[__$start_lsn]", "c.[__$seqval]", "c.[__$operation]", "c.[__$update_mask]", "c.[__$command_id]"}
	case Function:
		return []string{"c.[__$start_lsn]", "c.[__$seqval]", "c.[__$operation]", "c.[__$update_mask]", "NULL"}
	case Net:
		return []string{"c.[__$start_lsn]", "NULL", "c.[__$operation]", "c.[__$update_mask]", "NULL"}
	}
	return nil
}

const inRange = "c.[__$start_lsn] >= @from AND c.[__$start_lsn] <= @to"

// rangeRows returns a FROM clause for what the source's path gives from @from to @to.
func (s *Source) rangeRows() string {
	switch s.Path {
	case Net:
		return s.netFunction() + "(@from, @to, " + QuoteText(s.options.NetFilter) + ") AS c"
	case SourceTable:
		return s.QuotedTable() + " AS c"
	}
	return s.changeRows()
}

// changeRows returns a FROM clause for every change from @from to @to.
func (s *Source) changeRows() string {
	if s.Path == ChangeTable {
		return s.changeTable() + " AS c WHERE " + inRange
	}
	return s.allChanges() + " AS c"
}

// allChanges has old rows in every mode: only they show that an update changed the key.
func (s *Source) allChanges() string { return s.allFunction() + "(@from, @to, N'all update old')" }

func (s *Source) args(from lsn.Position, to lsn.LSN) []driver.NamedValue {
	return args(lsnArg("from", from.Needs()), lsnArg("to", to), arg("table", s.TableID))
}

// planAfresh is for rare, heavy statements whose ranges differ so much that a plan kept from one can be ruinous for the next.
const planAfresh = " OPTION (RECOMPILE)"
