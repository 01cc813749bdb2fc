// Package checkpoint stores how far each table has been delivered.
package checkpoint

import (
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// State is one checkpoint.
type State struct {
	Database string
	// Fork is the database's recovery fork, which a restore changes. It is "" until the server has told it.
	Fork string
	// LogZone is the server_time_zone that the log's times have been seen to fit, if the server's sessions are in another.
	LogZone string
	// Epoch rises whenever positions would otherwise fall, as after a restore.
	Epoch  uint16
	Tables []Table
	// OpenRanges are the upper bounds, ascending, of net ranges that may have been
	// sent in part. No later range may reach across one.
	OpenRanges []lsn.LSN
	// LastRangeTime is that of the last commit in the last of OpenRanges. It shows a restore into them.
	LastRangeTime time.Time
	// RangesOpened counts the bounds ever added to OpenRanges in this run. It is not stored.
	RangesOpened int
	// Requests counts the commands' requests that have been taken.
	Requests int
	// Serials is set on a state that was loaded or is to be saved. In between, the Keeper has the current ones.
	Serials Serials
	// Extents is to the destinations that only append what Serials is to the others.
	Extents Extents
	// Batches counts those handed out in this generation. It is not stored.
	Batches int
	// Tenure is the number of the reader that stored it.
	Tenure int64
	// Released tells that the reader had stopped for good.
	Released bool
	// Generation rises in this run whenever reading starts again from another state: after another reader
	// has had the checkpoint, or a destination has gone back. Batches of an earlier one do not count. It is not stored.
	Generation int
}

// Table is the entry of one source table.
type Table struct {
	Identity
	// Previous is the instance that was read before Identity's, if any.
	Previous InstanceID
	// Path is the read path, which a Position inside a transaction belongs to.
	Path string
	Mark
	// Columns are those that messages have held, by rising id. The list never changes.
	Columns []Column
	// Key names the key columns that messages have had. It is unknown while the Columns have no types.
	Key []string
	// Filter is the hash of the row filter that messages have had, or "" for none.
	Filter string
	// Restored tells that the database has had a new recovery fork since Mark, and that this gap has not been passed.
	Restored bool
	// WentBack names the destination whose loss has moved Mark back, until reading goes on from there.
	WentBack string
	// Origin is the lowest LSN of the changes sent since the table joined, passed a gap or was reset ahead. It is zero if unknown.
	Origin lsn.LSN
	// Loaded is the LSN at which rows read from the table itself were last sent.
	Loaded lsn.LSN
	// Recounting tells that some rows of a table without a key are still to be counted again. Which ones is not stored.
	Recounting bool
	// Replay counts the resets that have moved the table back.
	Replay int
	// AheadUntil is a time on the server's clock. Up to it, consumers may hold
	// rows that are newer than Mark, which a net range would fail to delete.
	AheadUntil time.Time
	// Snapshot is nil unless one is unfinished.
	Snapshot *Snapshot
}

// Column is a column as messages have had it. Format 1 stored only its ID.
type Column struct {
	ID   int64
	Type ColumnType
}

// ColumnType is all that decides which values a column can hold.
type ColumnType struct {
	change.Type
	Collation string `json:"collation,omitempty"`
}

// KnowsShape reports whether the entry has its columns' types, and its key.
func (t *Table) KnowsShape() bool { return len(t.Columns) > 0 && t.Columns[0].Type != ColumnType{} }

// Snapshot is the progress of a table's snapshot. It never changes; progress makes a new one.
type Snapshot struct {
	// Began, Number and Epoch give the position at or after which every row of this snapshot lies.
	// Another table's gap can raise the checkpoint's epoch in the meantime.
	Began lsn.LSN `json:"began"`
	// Number tells this pass from an earlier one at the same LSN. It is the server's clock, in nanoseconds.
	Number uint64 `json:"number,omitempty,string"`
	Epoch  uint16 `json:"epoch"`
	Rows   int64  `json:"rows"`
	// Key names the columns that Remaining refers to.
	Key       []string          `json:"key,omitempty"`
	Remaining []*keyrange.Range `json:"remaining"`
	// Where is the T-SQL condition of a reload of some rows, which sweeps nothing. Then has those of the reloads that wait behind this one.
	Where string   `json:"where,omitempty"`
	Then  []string `json:"then,omitempty"`
}

// Start returns the position at or after which every row of the snapshot lies.
func (s *Snapshot) Start() lsn.Position { return lsn.Snapshot(s.Began, s.Number) }

// Identity tells a capture instance from a later one of the same name.
type Identity struct {
	Schema   string `json:"schema"`
	Name     string `json:"table"`
	ObjectID int64  `json:"object_id"`
	Instance string `json:"instance"`
	Created  string `json:"instance_created"`
}

// InstanceID is the part of an Identity that outlasts a rename of the table.
type InstanceID struct {
	Name    string `json:"name"`
	Created string `json:"created"`
}

// InstanceID returns which instance this is.
func (i Identity) InstanceID() InstanceID { return InstanceID{i.Instance, i.Created} }

// Mark says that every change up to Position has been dealt with.
type Mark struct {
	Position lsn.Position
	// Committed is the commit time of the position's LSN in the server's offset, or zero if unknown.
	Committed time.Time
	// Sent counts the table's messages in the transaction up to a Position that is inside one. It is 0 unless their begin notice was sent too.
	Sent int
}

// Before returns the mark ahead of a commit's changes.
func Before(commit window.Point) Mark {
	return Mark{Position: lsn.Before(commit.LSN), Committed: commit.Time}
}

// After returns the mark behind a commit's changes.
func After(commit window.Point) Mark {
	return Mark{Position: lsn.After(commit.LSN), Committed: commit.Time}
}

// Point returns the commit that the mark is at.
func (m Mark) Point() window.Point { return window.Point{LSN: m.Position.LSN, Time: m.Committed} }

// Advance moves the mark to `to`, if that is ahead.
func (m *Mark) Advance(to Mark) {
	if m.Position.Less(to.Position) {
		*m = to
	}
}

// Clone returns a State that can be changed without changing s.
func (s State) Clone() State {
	s.Tables, s.OpenRanges = slices.Clone(s.Tables), slices.Clone(s.OpenRanges)
	return s
}

// OpenRange adds a bound to OpenRanges, without changing the list that copies of s share.
func (s *State) OpenRange(bound lsn.LSN, committed time.Time) {
	i, known := slices.BinarySearchFunc(s.OpenRanges, bound, lsn.LSN.Compare)
	if !known {
		if i == len(s.OpenRanges) {
			s.LastRangeTime = committed
		}
		s.OpenRanges = slices.Insert(slices.Clone(s.OpenRanges), i, bound)
	}
}
