package iceberg

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/lake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// writer makes one try to commit a part.
type writer struct {
	destination *destination
	*target
	part *part
	// thorough is that of fitColumns.
	thorough bool

	// receipt is the one to store. starts tells that none of the table's rows are this pipeline's.
	receipt *receipt
	starts  bool
	// began is that of the part's last complete snapshot, or "". Rows below it go.
	began string
}

func (w *writer) mode() string { return w.destination.settings.mode }

func (w *writer) isKeyless() bool { return w.mode() == modeReplica && len(w.part.source.Key) == 0 }

// write reports whether it has committed.
func (w *writer) write(ctx context.Context) (bool, error) {
	if err := w.refresh(ctx); err != nil {
		return false, err
	}
	admitted, err := w.admit()
	if err != nil || !admitted {
		return false, err
	}
	if err := w.claim(ctx); err != nil {
		return false, err
	}
	// A table that someone else has changed may have lost the earlier commit.
	if w.receipt.Serial == w.serial && w.hasCommitted(w.part) {
		w.part.isWritten = true
		return false, nil
	}
	filter := w.beginFilter()
	rows, err := w.take(filter)
	if err != nil {
		return false, err
	}
	if len(rows) > 0 {
		if err := w.commit(ctx, rows, filter); err != nil {
			return false, err
		}
	}
	filter.Committed()
	w.part.isWritten = true
	w.serial, w.tenure = w.receipt.Serial, change.Tenure{Checkpoint: w.receipt.Checkpoint, Number: w.receipt.Tenure}
	if w.part.input != nil && w.serial > 0 {
		w.part.input.Confirm(w.destination.name, []link.Receipt{w.receipt.linked()})
	}
	return len(rows) > 0, nil
}

// admit tells the input what the table holds. If that is less than was acknowledged, the input goes back and nothing is written.
func (w *writer) admit() (bool, error) {
	input, from := w.part.input, w.part.source
	if input == nil {
		return true, nil
	}
	if input != w.input {
		// A new input starts from the checkpoint, and its positions may differ.
		w.input, w.sequence = input, sink.Sequence{}
	}
	held, err := w.destination.settings.receiptOf(w.table)
	if err != nil {
		return false, err
	}
	if held == nil || held.Checkpoint != input.Owner().Checkpoint || held.Source != sourceOf(from) {
		held = &receipt{Source: sourceOf(from)}
	}
	if input.Admit(w.destination.name, []link.Receipt{held.linked()}) {
		return true, nil
	}
	w.sequence, w.committed = sink.Sequence{}, nil
	return false, nil
}

func (w *writer) claim(ctx context.Context) (err error) {
	p := w.part
	claimant := sink.Claimant{FromSnapshot: p.source.Stream.FromSnapshot}
	if p.input != nil {
		claimant.Owner, claimant.IsReading = p.input.Owner(), p.input.IsReading
	} else if w.serial > 0 {
		// No input learns that the table was dropped, so the snapshot that the messages speak of is behind.
		claimant.FromSnapshot = false
	}
	if w.receipt, w.starts, err = w.destination.settings.claim(ctx, w.table, p.source, claimant); err != nil {
		return err
	}
	if p.tenure.Checkpoint == "" || p.tenure.Checkpoint != w.receipt.Checkpoint {
		return nil
	}
	// The commit is refused unless this receipt is still the table's, so no newer reader can come in between.
	if p.tenure.Number < w.receipt.Tenure {
		return fmt.Errorf("another reader has taken over from this one, and delivers these changes. If none has, the checkpoint was restored from a backup: "+
			"stop the pipeline, run %s, and take a snapshot", releaseStatement(w.table))
	}
	w.receipt.Tenure = p.tenure.Number
	return nil
}

func (w *writer) beginFilter() *sink.Filter {
	stream, r := w.part.source.Stream, w.receipt
	rules := sink.Rules{Keyed: len(w.part.source.Key) > 0, Counts: w.isKeyless(), Linked: w.part.input != nil}
	// A broker that stores messages loses their context, and keeps their order only key by key.
	rules.Unordered = stream.Unordered || w.part.input == nil && !rules.Counts
	if stream.Replay > r.Replay && !rules.Counts {
		r.Position, r.Passed, r.Through, w.sequence = "", false, "", sink.Sequence{}
	}
	r.Replay = max(r.Replay, stream.Replay)
	if r.Serial != w.serial && rules.Counts {
		// What others have written must not pass for overtaken.
		w.sequence.Restart()
	}
	return w.sequence.Begin(sink.Watermark{Position: r.Position, Passed: r.Passed}, rules)
}

// take returns the rows that the table does not have yet, and the ends of snapshots.
func (w *writer) take(filter *sink.Filter) ([]*row, error) {
	w.followKey()
	rows := make([]*row, 0, len(w.part.rows))
	for i := range w.part.rows {
		r := &w.part.rows[i]
		taken, err := filter.Takes(r.op, r.position, r.shape.source.Stream.Pass)
		switch {
		case errors.Is(err, sink.ErrEarlierFailed):
			return nil, sink.Fail(nil, r.position, err)
		case errors.Is(err, sink.ErrOlderEpoch):
			err = fmt.Errorf("%w. Stop the pipeline, run %s, and take a snapshot with connect mssql-cdc reset --to snapshot", err, releaseStatement(w.table))
		case err != nil, !taken:
		case r.op == change.SnapshotEnd:
			w.began = max(w.began, r.began)
		case w.mode() == modeReplica:
			taken, err = w.checkKey(r)
		}
		if err != nil {
			return nil, sink.Refuse(nil, r.position, err)
		}
		if taken {
			rows = append(rows, r)
		}
	}
	return rows, nil
}

// followKey puts the key's columns into the receipt, under the names that the rows have for them.
func (w *writer) followKey() {
	r, known := w.receipt, w.part.shapes
	if w.isKeyless() || len(known) == 0 {
		return
	}
	key := known[0].keyNames()
	r.Rekeyed = r.Rekeyed || r.Keyless || r.Key != nil && !slices.Equal(r.Key, key)
	r.Key, r.Keyless, r.Lacked = key, false, ""
}

// checkKey reports whether to apply a row of a replica.
func (w *writer) checkKey(r *row) (bool, error) {
	for i, at := range r.shape.Key {
		name := r.shape.names()[at]
		if name != w.receipt.Key[i] {
			return false, errors.New("the mapping names the key's columns differently in different messages; rename them alike in key, before and after")
		}
		if r.values[at].IsSet() {
			continue
		}
		// The change is from before the table had this key, and the snapshot brings its row.
		if w.receipt.Rekeyed && r.op != change.Read && !r.masked && r.shape.source.Stream.FromSnapshot {
			return false, nil
		}
		return false, fmt.Errorf("the key column %q is null. Give the table a key that cannot be; or, if a mapping masks the key, use a hash, which keeps rows apart", name)
	}
	return true, w.masks.Check(r.op, r.masked)
}

func (w *writer) commit(ctx context.Context, rows []*row, filter *sink.Filter) error {
	rows = slices.DeleteFunc(rows, func(r *row) bool { return r.op == change.SnapshotEnd })
	if err := w.fitTable(ctx, rows); err != nil {
		return err
	}
	columns, err := w.table.Columns()
	if err != nil {
		return err
	}
	c, err := w.table.Begin(ctx)
	if err != nil {
		return err
	}
	l := newLayout(columns, w.mode(), w.part.shapes)
	switch {
	case len(rows) == 0:
	case w.mode() == modeHistory:
		err = w.writeHistory(ctx, c, l, rows)
	case w.isKeyless():
		err = w.writeKeyless(ctx, c, l, rows)
	default:
		err = w.writeKeyed(ctx, c, l, rows)
	}
	if err != nil {
		return err
	}
	if w.began != "" {
		if err := w.endSnapshot(ctx, c, l); err != nil {
			return err
		}
	}
	r, next := w.receipt, filter.Watermark()
	if next.Position < r.Position {
		r.Through = ""
	}
	r.Serial, r.Position, r.Passed = r.Serial+1, next.Position, next.Passed
	return c.Commit(ctx, r.note(), releaseProperty)
}

// endSnapshot removes the rows that the source no longer has.
func (w *writer) endSnapshot(ctx context.Context, c *lake.Change, l *layout) error {
	r := w.receipt
	r.Pass, r.Rekeyed = max(r.Pass, w.began), false
	if w.mode() == modeHistory {
		return nil
	}
	if r.Keyless && r.Lacked != "" && r.Lacked < w.began {
		// Every row now has every column.
		r.Key, r.Lacked = namesOf(l.columns), ""
	}
	return c.RemoveBelow(ctx, l.columns[l.placeOf(positionColumn)], w.began)
}

func namesOf(columns []lake.Column) (names []string) {
	for _, c := range columns {
		names = append(names, c.Name)
	}
	return names
}

// fitTable creates the table, or changes its columns in a commit of their own.
func (w *writer) fitTable(ctx context.Context, rows []*row) error {
	stored, err := w.table.Columns()
	if err != nil {
		return err
	}
	if !w.table.Exists() && !slices.ContainsFunc(rows, func(r *row) bool { return !r.shape.isOld }) {
		// No row tells which columns the processors leave.
		declared, err := declaredShape(w.part.source)
		if err != nil {
			return refuse("%w", err)
		}
		rows = append([]*row{{op: change.SnapshotEnd, shape: declared}}, rows...)
	}
	wanted := fitColumns(stored, rows, w.mode(), w.thorough || !w.table.Exists())
	hasRows, r := w.table.HasCommits(), w.receipt
	if w.isKeyless() && !r.Keyless {
		r.Key, r.Keyless = namesOf(wanted), true
		if hasRows {
			r.Key = namesOf(stored)
		}
	}
	if !w.table.Exists() {
		return w.table.Create(ctx, w.destination.settings.locationFor(w.table.Name), wanted)
	}
	if w.starts && hasRows && w.mode() == modeReplica {
		// The rows' positions may be higher than this checkpoint's, and the snapshot's end would then leave them. A new column has none.
		wanted[slices.IndexFunc(wanted, named(positionColumn))].ID = 0
	}
	if slices.Equal(stored, wanted) {
		return nil
	}
	if err := w.checkNewKey(stored, wanted); err != nil {
		return err
	}
	if r.Keyless && len(wanted) > len(stored) {
		r.Lacked = max(r.Lacked, r.Position)
	}
	c, err := w.table.Begin(ctx)
	if err != nil {
		return err
	}
	if err := c.Evolve(ctx, wanted); err != nil {
		return err
	}
	return c.Commit(ctx, r.note(), releaseProperty)
}

// checkNewKey refuses a key by which the stored rows cannot be found, so that each change would add a second row.
func (w *writer) checkNewKey(stored, wanted []lake.Column) error {
	if w.mode() == modeHistory || w.isKeyless() || !w.table.HasCommits() || w.part.rows[len(w.part.rows)-1].shape.source.Stream.FromSnapshot {
		return nil
	}
	for i, column := range wanted {
		if slices.Contains(w.receipt.Key, column.Name) && (i >= len(stored) || !stored[i].Type.KeepsTextAs(column.Type)) {
			return refuse("its rows cannot be found by the key column %q, which is new or has become text; run connect mssql-cdc reset --to snapshot", column.Name)
		}
	}
	return nil
}
