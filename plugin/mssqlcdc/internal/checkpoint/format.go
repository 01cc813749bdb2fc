package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// version is that of the stored form. Raise it when an older program could misread a newer checkpoint.
// Every older form must still open: tests/stored has one of each.
const version = 2

type storedState struct {
	Version int `json:"version"`
	// Tenure, and then Sequence, tell the newer of the two copies.
	Sequence uint64        `json:"sequence"`
	Tenure   int64         `json:"tenure"`
	Released bool          `json:"released,omitempty"`
	Database string        `json:"database"`
	Fork     string        `json:"recovery_fork,omitempty"`
	LogZone  string        `json:"log_zone,omitempty"`
	Epoch    uint16        `json:"epoch"`
	Tables   []storedTable `json:"tables,omitempty"`
	// Packed takes the place of Tables if they are many. It is their JSON in gzip, and is stored in base64, since some caches hold only text.
	Packed        []byte    `json:"tables_gzip,omitempty"`
	OpenRanges    []lsn.LSN `json:"open_windows,omitempty"`
	LastRangeTime time.Time `json:"last_window_time,omitzero"`
	Requests      int       `json:"requests,omitempty"`
	// Types lists each type once, since ten thousand tables have only a few dozen.
	Types        []ColumnType `json:"types,omitempty"`
	Destinations []string     `json:"destinations,omitempty"`
}

type storedTable struct {
	Identity
	Previous  InstanceID `json:"previous_instance,omitzero"`
	Path      string     `json:"read_from"`
	LSN       lsn.LSN    `json:"lsn"`
	Committed time.Time  `json:"commit_time,omitzero"`
	// Delivered says how much of the transaction at LSN is done.
	Delivered string        `json:"delivered"`
	Last      *storedChange `json:"last_change,omitempty"`
	// Columns is a hexadecimal bit field of ids. Types has, for each, an index into storedState.Types.
	Columns    string   `json:"column_ids,omitempty"`
	Types      []int    `json:"column_types,omitempty"`
	Key        []string `json:"key,omitempty"`
	Filter     string   `json:"row_filter,omitempty"`
	Restored   bool     `json:"restored,omitempty"`
	WentBack   string   `json:"went_back,omitempty"`
	Origin     lsn.LSN  `json:"origin,omitzero"`
	Loaded     lsn.LSN  `json:"loaded,omitzero"`
	Recounting bool     `json:"recounting,omitempty"`
	Replay     int      `json:"replay,omitempty"`
	// Serials has one for each of storedState.Destinations.
	Serials    []int64                `json:"receipts,omitempty"`
	AheadUntil time.Time              `json:"ahead_until,omitzero"`
	Snapshot   *Snapshot              `json:"snapshot,omitempty"`
	Extents    map[string]link.Extent `json:"written_to,omitempty"`
}

const (
	deliveredNone = "none"
	deliveredPart = "part"
	deliveredAll  = "all"
)

type storedChange struct {
	Command uint32  `json:"command"`
	Seq     lsn.LSN `json:"seqval"`
	Step    uint8   `json:"step"`
	Sent    int     `json:"sent,omitempty"`
}

func (s State) marshal(sequence uint64) ([]byte, error) {
	stored := storedState{
		Version: version, Sequence: sequence, Tenure: s.Tenure, Released: s.Released, Database: s.Database, Fork: s.Fork, LogZone: s.LogZone,
		Epoch: s.Epoch, Requests: s.Requests, OpenRanges: s.OpenRanges, Tables: make([]storedTable, len(s.Tables)),
	}
	stored.Destinations = slices.Sorted(maps.Keys(s.Serials))
	var types typeList
	if len(s.OpenRanges) > 0 {
		stored.LastRangeTime = s.LastRangeTime
	}
	for i, table := range s.Tables {
		at := table.Position
		entry := storedTable{
			Identity: table.Identity, Previous: table.Previous, Path: table.Path, LSN: at.LSN, Committed: table.Committed, Delivered: deliveredNone,
			Key: table.Key, Filter: table.Filter, Restored: table.Restored, WentBack: table.WentBack, Origin: table.Origin, Loaded: table.Loaded,
			Recounting: table.Recounting, Replay: table.Replay, AheadUntil: table.AheadUntil, Snapshot: table.Snapshot, Extents: s.Extents[table.Table()],
		}
		entry.Columns, entry.Types = types.pack(table.Columns)
		for _, destination := range stored.Destinations {
			entry.Serials = append(entry.Serials, s.Serials[destination][table.Table()])
		}
		switch {
		case at.Finished():
			entry.Delivered = deliveredAll
		case at.Inside():
			entry.Delivered, entry.Last = deliveredPart, &storedChange{at.Command, at.Seq, at.Step, table.Sent}
		}
		stored.Tables[i] = entry
	}
	stored.Types = types.types
	if len(stored.Tables) > mostPlainTables {
		packed, err := pack(stored.Tables)
		if err != nil {
			return nil, err
		}
		stored.Tables, stored.Packed = nil, packed
	}
	return json.Marshal(stored)
}

var errNewer = errors.New("written by a newer release")

func unmarshal(raw []byte) (state State, sequence uint64, err error) {
	var stored storedState
	// A newer form may not fit this one, so the version counts even if the rest fails.
	err = json.Unmarshal(raw, &stored)
	if err == nil && stored.Packed != nil {
		stored.Tables, err = unpack(stored.Packed)
	}
	switch {
	case stored.Version > version:
		return state, 0, fmt.Errorf("%w, in format %d", errNewer, stored.Version)
	case err != nil:
		return state, 0, err
	case stored.Version < 1 || stored.Database == "" || len(stored.Tables) == 0:
		return state, 0, errors.New("it lacks its version, database or tables")
	case !slices.IsSortedFunc(stored.OpenRanges, lsn.LSN.Compare):
		return state, 0, errors.New("its open windows are out of order")
	}

	state = State{
		Tenure: stored.Tenure, Released: stored.Released, Database: stored.Database, Fork: stored.Fork, LogZone: stored.LogZone,
		Epoch: stored.Epoch, Requests: stored.Requests, OpenRanges: stored.OpenRanges,
	}
	if len(state.OpenRanges) > 0 {
		state.LastRangeTime = stored.LastRangeTime
	}
	for _, entry := range stored.Tables {
		table, err := entry.table(stored.Types)
		if err != nil {
			return State{}, 0, err
		}
		if len(entry.Serials) != len(stored.Destinations) {
			return State{}, 0, errors.New("a table's receipts do not fit the destinations")
		}
		for i, serial := range entry.Serials {
			state.Serials.Set(stored.Destinations[i], table.Table(), serial)
		}
		state.Extents.put(table.Table(), entry.Extents)
		state.Tables = append(state.Tables, table)
	}
	// Go reads times that it refuses to write, and then every save would fail.
	if _, err := state.marshal(stored.Sequence); err != nil {
		return State{}, 0, err
	}
	return state, stored.Sequence, nil
}

func (entry storedTable) table(types []ColumnType) (Table, error) {
	columns, err := unpackColumns(entry.Columns, entry.Types, types)
	if err != nil {
		return Table{}, err
	}
	table := Table{
		Identity: entry.Identity, Previous: entry.Previous, Path: entry.Path, Mark: Mark{Position: entry.position(), Committed: entry.Committed},
		Columns: columns, Key: entry.Key, Filter: entry.Filter, Restored: entry.Restored, WentBack: entry.WentBack, Origin: entry.Origin, Loaded: entry.Loaded,
		Recounting: entry.Recounting, Replay: entry.Replay, AheadUntil: entry.AheadUntil, Snapshot: entry.Snapshot,
	}
	if entry.Last != nil {
		table.Sent = entry.Last.Sent
	}
	if table.Position.LSN.IsZero() || entry.Name == "" || entry.Instance == "" {
		return Table{}, errors.New("a table lacks its name, instance or position")
	}
	if s := entry.Snapshot; s != nil && (len(s.Remaining) == 0 ||
		slices.ContainsFunc(s.Remaining, func(r *keyrange.Range) bool { return r == nil || r.Column() >= max(1, len(s.Key)) })) {
		return Table{}, errors.New("a snapshot's ranges do not fit its key")
	}
	return table, nil
}

// position is zero if the entry's fields do not make one.
func (entry storedTable) position() lsn.Position {
	switch last := entry.Last; {
	case entry.Delivered == deliveredNone:
		return lsn.Before(entry.LSN)
	case entry.Delivered == deliveredAll:
		return lsn.After(entry.LSN)
	case entry.Delivered == deliveredPart && last != nil:
		if at := (lsn.Position{LSN: entry.LSN, Command: last.Command, Seq: last.Seq, Step: last.Step}); at.Inside() {
			return at
		}
	}
	return lsn.Position{}
}
