package resume

import (
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// takeRequests takes the requests at the front that ask for a whole table, and returns those tables' entries. The session takes the rest.
// Taken here, a reload precedes the table's first change, and so an output that is new to the pipeline may create the table.
func (d *decision) takeRequests() (entries map[int]bool) {
	entries = map[int]bool{}
	for _, request := range d.policy.Requests {
		i := slices.IndexFunc(d.tables, func(t *Table) bool { return request.IsFor(selector.IdentityOf(t.Instance)) })
		// A table at a gap is stored as it was, and would lose the request in a crash.
		if i < 0 || !request.IsWhole() || d.tables[i].Moved {
			break
		}
		entries[d.tables[i].Entry], d.state.Requests = true, request.Number
	}
	return entries
}

// NewSnapshot returns one that has all rows ahead, and whose rows lie behind the changes up to `began`. now is the server's time.
func NewSnapshot(source *sqlserver.Source, began lsn.LSN, epoch uint16, now time.Time) *checkpoint.Snapshot {
	return &checkpoint.Snapshot{Began: began, Number: uint64(now.UnixNano()), Epoch: epoch, Key: keyOf(source), Remaining: []*keyrange.Range{{}}}
}
