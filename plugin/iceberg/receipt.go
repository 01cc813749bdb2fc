package iceberg

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/lake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// releaseProperty is set by a person, to let any pipeline have a table. The next commit clears it.
const releaseProperty = "cdc.release"

// receipt says whose rows a table holds and how far it has got. Each commit stores it as JSON, so its members must keep their names.
type receipt struct {
	Source        source   `json:"source"`
	Checkpoint    string   `json:"checkpoint"`
	CheckpointKey string   `json:"checkpoint_key"`
	Server        string   `json:"server"`
	Replaced      []string `json:"replaced,omitempty"`
	// Tenure is that of the newest reader which has written.
	Tenure int64 `json:"tenure"`

	Serial   int64  `json:"serial"`
	Position string `json:"position,omitempty"`
	Passed   bool   `json:"passed,omitempty"`
	Through  string `json:"through,omitempty"`
	// Replay is the highest Stream.Replay that has been applied, and Pass the `began` of the last complete snapshot.
	Replay int    `json:"replay,omitempty"`
	Pass   string `json:"pass,omitempty"`

	// Key names the columns by which a replica's rows are found. Without a key in the source, they only narrow the search.
	Key     []string `json:"key,omitempty"`
	Keyless bool     `json:"keyless,omitempty"`
	// Rekeyed tells that the key has changed since the last snapshot ended.
	Rekeyed bool `json:"rekeyed,omitempty"`
	// Lacked is the highest position of a row without a key that was written without one of the table's columns, so that its NULL may say nothing.
	Lacked string `json:"lacked,omitempty"`
}

func (r *receipt) note() []byte {
	text, _ := json.Marshal(r) // strings and numbers cannot fail
	return text
}

func (r *receipt) holder() sink.Holder {
	return sink.Holder{Owner: link.Owner{Checkpoint: r.Checkpoint, Key: r.CheckpointKey, Server: r.Server, Database: r.Source.Database}, Replaced: r.Replaced}
}

func (r *receipt) linked() link.Receipt {
	return link.Receipt{Table: link.Table{Schema: r.Source.Schema, Name: r.Source.Table}, Serial: r.Serial, Position: r.Position, Through: r.Through}
}

func isReleased(table *lake.Table) bool {
	return strings.EqualFold(strings.TrimSpace(table.Property(releaseProperty)), "true")
}

func releaseStatement(table *lake.Table) string {
	return fmt.Sprintf("ALTER TABLE %s SET TBLPROPERTIES ('%s' = 'true')", table.Name, releaseProperty)
}

// receiptOf returns nil for a table that has none, or whose rows are no longer those that it speaks of.
func (s *settings) receiptOf(table *lake.Table) (*receipt, error) {
	note, emptied := table.Note()
	// The readers of a history may empty it.
	if note == nil || isReleased(table) || emptied && s.mode == modeReplica {
		return nil, nil
	}
	held := new(receipt)
	if err := json.Unmarshal(note, held); err != nil {
		return nil, refuse("its receipt is damaged (%w). Run %s, and take a snapshot", err, releaseStatement(table))
	}
	return held, nil
}

func refuse(format string, arguments ...any) error {
	return sink.Refuse(nil, "", fmt.Errorf(format, arguments...))
}

// claim returns the receipt from which a source's rows go on in a table, or why they cannot. It writes nothing.
// The claimant has no checkpoint if the messages have lost their input. starts tells that none of the table's rows are this pipeline's.
func (s *settings) claim(ctx context.Context, table *lake.Table, from *change.Table, claimant sink.Claimant) (next *receipt, starts bool, _ error) {
	held, err := s.receiptOf(table)
	if err != nil {
		return nil, false, err
	}
	if err := s.checkFit(table, from); err != nil {
		return nil, false, err
	}
	if held == nil {
		held, starts = &receipt{Source: sourceOf(from)}, true
	}
	if held.Source != sourceOf(from) {
		return nil, false, refuse("it holds the rows of %s. Set namespace or table so that each has its own. Or, if the source was renamed, run %s and take a snapshot",
			held.Source, releaseStatement(table))
	}
	if starts && s.mode == modeReplica && !claimant.FromSnapshot && !s.createsPartial {
		return nil, false, refuse("no snapshot is on its way, so it would be right only in the rows that change from now on. " +
			"Set start_from: snapshot on the input, or if it has run before, run connect mssql-cdc reset --to snapshot; or set without_snapshot: create")
	}
	if claimant.Owner.Checkpoint == "" {
		return held, starts, nil
	}

	claimant.Owner.Database = from.Database
	holder, err := held.holder().Claim(ctx, claimant)
	if foreign, ok := errors.AsType[*sink.ForeignError](err); ok {
		return nil, false, refuse("%w. Set namespace or table so that each has its own. Or, to hand the table to this pipeline, stop the other, run %s, "+
			"and take a snapshot, unless one is on its way", foreign, releaseStatement(table))
	}
	if err != nil {
		return nil, false, err
	}
	if held.Checkpoint != "" && held.Checkpoint != holder.Owner.Checkpoint {
		held, starts = &receipt{Source: held.Source}, true
	}
	held.Checkpoint, held.CheckpointKey, held.Server, held.Replaced = holder.Owner.Checkpoint, holder.Owner.Key, holder.Owner.Server, holder.Replaced
	return held, starts, nil
}

// checkFit refuses a table that was made for something else.
func (s *settings) checkFit(table *lake.Table, from *change.Table) error {
	columns, err := table.Columns()
	if err != nil {
		return err
	}
	has := func(name string) bool { return slices.ContainsFunc(columns, named(name)) }
	switch {
	case s.mode == modeReplica && from.Stream.Unordered:
		return refuse("the input lets batches overtake each other, and a replica needs them in order; set its max_in_flight to 1")
	case s.mode == modeReplica && has(opColumn):
		return refuse("it is a history, and mode is replica; choose another name with table, or drop it")
	case s.mode == modeHistory && has(positionColumn) && !has(opColumn):
		return refuse("it is a replica, and mode is history; choose another name with table, or drop it")
	case table.HasCommits() && !has(positionColumn) && !isReleased(table):
		return refuse("someone else has written to it. Choose another name with namespace or table. Or, to have the output take it over, run %s", releaseStatement(table))
	}
	return nil
}
