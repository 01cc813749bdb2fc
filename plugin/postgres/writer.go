package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// flushRows is how many rows of one table are gathered before they are written.
const flushRows = 1000

// layout is one way to keep a source's rows in a table.
type layout interface {
	// add gathers a row. It reports false, and does nothing, if those that it has must be written first.
	add(r *row) bool
	// size tells how many it has gathered.
	size() int
	flush(ctx context.Context) error
	// makeRoom writes some or all of them, if it has enough for that.
	makeRoom(ctx context.Context) error
	// canCopy reports whether snapshot rows may go straight into the table, which must fit them already.
	canCopy(ctx context.Context, s *shape) (bool, error)
	// sweep deals with the rows that were not written during a snapshot, and counts them.
	sweep(ctx context.Context, end *row) (int64, error)
}

// tableWriter writes one table's rows in one transaction.
type tableWriter struct {
	tx       *transaction
	settings *settings
	// source is as the first message describes it.
	source *change.Table
	table  *target
	schema *schema
	record *record
	// claim is the stored one, or the one to store.
	claim   claim
	receipt *receipt
	filter  *sink.Filter
	layout  layout

	isConstrained bool
	// findsByIndex tells that a plan made now finds one row by its key's index, and so stays good. One for a table without pages would scan.
	findsByIndex bool
	// inherits tells that the positions in the table are another checkpoint's.
	inherits bool
	// last is the row that was added last.
	last *row
	// gathers has the batch's other rows for load go the way of changes, since a run of them was refused or short.
	gathers bool
	// suspect is a column of the user's that got a value which only Postgres can judge.
	suspect  string
	rejected []rejection
}

// onlySource returns the table to name for a fault that is no single table's, if there is just one.
func (t *transaction) onlySource() *change.Table {
	if len(t.part.routes) == 1 {
		return t.part.routes[0].source
	}
	return nil
}

// newWriter refuses a table that the rows must not go to. It writes nothing.
func (t *transaction) newWriter(ctx context.Context, way *route, o *opening) (*tableWriter, error) {
	w := &tableWriter{
		tx: t, settings: t.output.settings, source: way.source, record: t.output.recordFor(t.part, way),
		table: t.output.catalog.targets[way.name], schema: t.output.catalog.schemas[way.name.schema],
	}
	// The input learns from the receipts that a table was dropped. Without it, the table has lost its snapshot.
	snapshotAhead := way.source.Stream.FromSnapshot && (t.part.input != nil && (w.schema.hasReceipts || w.schema.mayCreate) || !w.record.written)
	var err error
	w.claim, err = claimTable(w.settings, w.table, way.source, snapshotAhead)
	if err == nil && w.keepsReceipt() && o.receipts[way.name] == nil {
		err = checkJoin(w.settings, w.claim, w.table, way.source)
	}
	if err != nil {
		return nil, sink.Refuse(way.source, "", err)
	}
	if slices.Contains(o.secured, w.table.oid) {
		refusal, err := checkRowSecurity(ctx, t.conn, w.table, w.claim.Mode)
		if err != nil {
			return nil, w.failure(nil, err)
		}
		if refusal != nil {
			return nil, sink.Refuse(way.source, "", refusal)
		}
	}
	return w, w.takeReceipt(ctx, way, o.receipts[way.name])
}

const noSnapshot = "no snapshot is on its way, so it would hold only the rows that change from now on. " +
	"Set start_from: snapshot on the input, or if it has run before, run connect mssql-cdc reset --to snapshot; or set without_snapshot: create"

// claimTable returns the claim under which a source's rows go to a table, or why they cannot.
func claimTable(s *settings, table *target, source *change.Table, snapshotAhead bool) (claim, error) {
	stored, err := table.storedClaim()
	if err != nil {
		return stored, err
	}
	mode, err := s.modeFor(source, stored.Mode)
	if err != nil {
		return stored, err
	}
	if table.comment != "" {
		// A table that was kept as a replica for want of a key stays one when it gains a key.
		if mode == modeSCD2 && stored.Mode == modeReplica && stored.Keyless {
			mode = modeReplica
		}
		return stored, stored.check(table.name, source, mode, s.merge)
	}
	if !table.exists() && mode != modeHistory && !s.createPartial && !snapshotAhead {
		return stored, fmt.Errorf("%s does not exist and %s", table.name, noSnapshot)
	}
	return newClaim(source, mode, !table.exists(), s.merge), table.checkMerging(s.merge)
}

// takeReceipt makes the receipt that the commit will store out of the one that is there, which may be nil.
func (w *tableWriter) takeReceipt(ctx context.Context, way *route, held *receipt) error {
	if held == nil {
		held = &receipt{name: way.name}
	}
	w.findsByIndex = held.intact && held.hasRows && len(w.source.Key) > 0
	next := *held
	w.receipt, next.source = &next, way.sourceTable()
	if held.columns == nil || !w.table.exists() {
		next.columns = w.firstMarks()
	}
	if !held.intact {
		next.holder = sink.Holder{}
	}
	input := w.tx.part.input
	if input != nil {
		var err error
		next.holder, err = next.holder.Claim(ctx, sink.Claimant{Owner: input.Owner(), FromSnapshot: w.source.Stream.FromSnapshot, IsReading: input.IsReading})
		if foreign, ok := errors.AsType[*sink.ForeignError](err); ok {
			return sink.Refuse(w.source, "", handOver(held, foreign))
		}
		if err != nil {
			return sink.Fail(w.source, "", err)
		}
	}
	if w.claim.Merged {
		// Also messages that have lost their input need a receipt for each database.
		next.holder.Owner.Database = w.source.Database
	}
	if held.intact && next.holder.Owner.Checkpoint == held.holder.Owner.Checkpoint {
		return nil
	}

	// A replica from before there were receipts is taken as it is, unless a snapshot will write every row again.
	// If the receipts' table was made while the output ran, part of that snapshot is in the table already.
	reloads := w.source.Stream.FromSnapshot && (held.stored || !w.record.written)
	w.inherits = input != nil && w.table.has(positionColumn) && (held.handedOver || reloads)
	next.outputs, next.watermark, next.through, next.replay, next.pass, next.hasRows = nil, sink.Watermark{}, "", 0, "", false
	for name := range next.columns {
		next.columns[name] = columnMark{}
	}
	return nil
}

// firstMarks is for a table without a receipt. If the output made it, the columns ahead of the position are the source's.
func (w *tableWriter) firstMarks() columnMarks {
	marks := columnMarks{}
	for name, c := range w.table.columns {
		if w.claim.Created && name != databaseColumn && c.number < w.table.columns[positionColumn].number {
			marks[name] = columnMark{}
		}
	}
	return marks
}

// begin chooses the layout, once the schema is complete.
func (w *tableWriter) begin(ctx context.Context) error {
	switch {
	case w.claim.Mode == modeHistory:
		w.layout = &history{w: w}
	case w.claim.Mode == modeSCD2:
		w.layout = &versions{w: w}
	case w.isKeyless():
		w.layout = &keyless{w: w}
	default:
		w.layout = &keyed{w: w}
	}
	for _, constraint := range w.table.constraints() {
		w.isConstrained = true
		w.tx.output.warnOnce(fmt.Sprintf("%s: the %s can reject valid changes for ever, since snapshots, net windows and replays do not keep "+
			"the source's order. Drop it, or expect to when that happens.", w.table.name, constraint))
	}
	w.beginFilter()

	if !w.keepsReceipt() {
		if w.isKeyless() {
			return sink.Refuse(w.source, "", w.schema.lacksReceipts())
		}
		w.tx.output.warnOnce(fmt.Sprint("Going on without receipts: ", w.schema.lacksReceipts()))
		return nil
	}
	if w.inherits && w.claim.Mode != modeHistory {
		// They may be higher than this checkpoint's, and the snapshot's end would then leave their rows.
		forget := fmt.Sprintf("UPDATE %s SET %s = NULL WHERE %[2]s IS NOT NULL AND %s", w.table.name, positionColumn, w.isOfDatabase())
		if err := w.tx.exec(ctx, forget); err != nil {
			return w.failure(nil, err)
		}
	}
	return nil
}

func (w *tableWriter) beginFilter() {
	stream := w.source.Stream
	rules := sink.Rules{Keyed: len(w.source.Key) > 0, Counts: w.isKeyless(), Linked: w.tx.part.input != nil}
	// A broker that stores messages loses their context, and keeps their order only key by key.
	rules.Unordered = stream.Unordered || w.tx.part.input == nil && !rules.Counts
	if stream.Replay > w.receipt.replay && !rules.Counts {
		w.receipt.watermark, w.receipt.through, w.record.sequence = sink.Watermark{}, "", sink.Sequence{}
	}
	w.receipt.replay = max(w.receipt.replay, stream.Replay)
	if w.receipt.serial != w.record.serial && rules.Counts {
		// What others have written must not pass for overtaken.
		w.record.sequence.Restart()
	}
	w.filter = w.record.sequence.Begin(w.receipt.watermark, rules)
}

// isKeyless reports whether the table is a replica of one without a key.
func (w *tableWriter) isKeyless() bool { return len(w.source.Key) == 0 && w.claim.Mode == modeReplica }

func (w *tableWriter) keepsReceipt() bool { return w.schema.hasReceipts }

// storesReceipt is false while the changes have cancelled out, so that no table was made. It would pass for one that was dropped.
func (w *tableWriter) storesReceipt() bool { return w.keepsReceipt() && w.table.exists() }

// takes reports whether to apply a row, as opposed to one that the table has.
func (w *tableWriter) takes(r *row) (bool, error) {
	taken, err := w.filter.Takes(r.op, r.position, r.shape.source.Stream.Pass)
	switch {
	case errors.Is(err, sink.ErrEarlierFailed):
		return false, sink.Fail(w.source, r.position, err)
	case errors.Is(err, sink.ErrOlderEpoch):
		err = fmt.Errorf("%w. Stop the pipeline, run %s; and take a snapshot with connect mssql-cdc reset --to snapshot", err, w.receipt.releaseStatement())
	case err != nil, r.op == change.SnapshotEnd:
	case w.isKeyless():
		err = checkOldRow(r)
	case r.predatesKey:
		return false, w.passOverNullKey(r)
	default:
		err = w.record.masks.Check(r.op, r.masked)
	}
	if err != nil {
		return false, sink.Refuse(w.source, r.position, err)
	}
	return taken, nil
}

// passOverNullKey refuses the row for a history, which must have every change, and for a table that has always had this key, where a mask is the cause.
func (w *tableWriter) passOverNullKey(r *row) error {
	if !w.claim.Keyless && !w.record.rekeyed && (w.claim.Key == nil || sameSet(w.claim.Key, w.source.Key)) {
		return sink.Refuse(w.source, r.position, r.nullKeyError())
	}
	if w.claim.Mode == modeHistory {
		return sink.Refuse(w.source, r.position, errors.New("the change is from before the table had its key, and has null there, which a history cannot hold. "+
			"Run connect mssql-cdc reset --to snapshot to go on behind it"))
	}
	w.tx.output.warnOnce(fmt.Sprintf("%s: passing over changes with a null key, from before the table had that key. The snapshot brings their rows to %s.", w.source, w.table.name))
	return nil
}

func (w *tableWriter) add(ctx context.Context, r *row) error {
	if err := w.layout.makeRoom(ctx); err != nil {
		return err
	}
	for !w.layout.add(r) {
		if err := w.flush(ctx); err != nil {
			return err
		}
	}
	w.last = r
	return nil
}

func (w *tableWriter) flush(ctx context.Context) error {
	if w.layout.size() == 0 {
		return nil
	}
	return w.layout.flush(ctx)
}

// flushIfFull is makeRoom for a layout that writes all its rows or none.
func (w *tableWriter) flushIfFull(ctx context.Context) error {
	if w.layout.size() < flushRows {
		return nil
	}
	return w.layout.flush(ctx)
}

// continuesRun reports whether one statement can take the row with the last one, even if a constraint makes their order matter.
func (w *tableWriter) continuesRun(r *row) bool {
	return w.last != nil && r.op == w.last.op && r.shape == w.last.shape && (r.makesRow() || r.op == change.Delete)
}

// noteWritten is for rows that have gone into the table. `position` is the highest of theirs.
func (w *tableWriter) noteWritten(s *shape, position string) {
	w.receipt.hasRows = true
	if w.claim.Mode != modeHistory {
		w.receipt.columns.note(s.names(), position, w.isKeyless())
	}
}

// noteRemoved makes the commit look whether any row is left.
func (w *tableWriter) noteRemoved() { w.receipt.hasRows = false }

// nextReceipt returns the statement that stores it. It takes the highest serial that the destination holds for the source table.
func (w *tableWriter) nextReceipt(held int64) (statement string, arguments []any) {
	r := w.receipt
	next := w.filter.Watermark()
	if next.Position < r.watermark.Position {
		r.through = ""
	}
	r.serial, r.watermark, r.intact = max(r.serial, held)+1, next, true
	if name := w.tx.output.destination.name; !slices.Contains(r.outputs, name) {
		r.outputs = append(r.outputs, name)
	}
	hasRows := "true"
	switch {
	case w.claim.Mode == modeHistory:
		hasRows = "false"
	case !r.hasRows && w.claim.Merged:
		hasRows = hasRowsOf(w.table.name, literal(w.source.Database))
	case !r.hasRows:
		hasRows = "EXISTS (SELECT FROM " + w.table.name.String() + ")"
	}
	return r.storing(w.table.oid, hasRows)
}

func (w *tableWriter) committed() {
	w.filter.Committed()
	w.record.written = w.table.exists()
	if w.storesReceipt() {
		w.record.serial = w.receipt.serial
		w.tx.output.catalog.place(w.receipt)
	}
	w.reportRejected()
}

// failure is for an error of Postgres's. `at` is the row that it refuses, or nil.
func (w *tableWriter) failure(at *row, err error) error {
	where := w.table.name.String()
	if w.suspect != "" && hasState(err, dataException) {
		where += ", probably its column " + quote(w.suspect)
	}
	if at == nil {
		return failure(w.source, "", fmt.Errorf("cannot write to %s: %w", where, explain(err)))
	}
	return failure(w.source, at.position, fmt.Errorf("cannot write to %s: %w. Or set on_reject: dead_letter, which puts the row into %s and goes on", where, explain(err), w.schema.table(rejectedTable)))
}
