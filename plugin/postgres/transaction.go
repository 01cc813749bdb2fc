package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// prepareSession fixes what the server's own settings could get wrong, and takes the watchdog's lock.
//   - A batch is acknowledged at commit, so that must be durable.
//   - The low page cost keeps the planner from scanning a large table for a thousand keys. Compiling would cost more than a batch.
//   - A sweep takes as long as it takes; cut short, it would fail for ever.
//   - The idle timeout frees the locks of a process that froze in mid-batch for the one that takes over.
const prepareSession = `SELECT now(), pg_backend_pid(), current_setting('server_encoding'), pg_advisory_xact_lock($1::int4, $2::int4), concat(
	CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END,
	set_config('TimeZone', 'UTC', true), set_config('DateStyle', 'ISO', true), set_config('random_page_cost', '0.1', true), set_config('jit', 'off', true),
	set_config('statement_timeout', '0', true), set_config('idle_in_transaction_session_timeout', '1min', true),
	CASE WHEN current_setting('transaction_timeout', true) IS NOT NULL THEN set_config('transaction_timeout', '0', true) END)`

var errCommit = errors.New("cannot commit the batch")

// transaction writes one part. It takes a round trip to begin and read the receipts, and one for the statements,
// the new receipts and the commit. A COPY or a query in between takes one of its own, and one to wait for the statements ahead of it.
type transaction struct {
	output       *output
	part         *part
	care         care
	feed         feed
	awaitDecoder func() error

	// conn is free only while the pipeline has nothing outstanding: see idleConn.
	conn     *pgx.Conn
	pipeline pipeline
	// failed is the error of a statement that was not waited for. It counts, and not that of the step which came upon it.
	failed error
	// queued goes with the next send.
	queued pgx.Batch
	// arrays is the memory of the last rowSet.
	arrays []byte
	// started is by the server's clock, process is the server's, and encoding is the database's.
	started  time.Time
	process  uint32
	encoding string

	// writers has one for each of the part's routes.
	writers []*tableWriter
	// held is what the destination has of the part's source tables.
	held holdings
	// constrained is the only table with constraints that may have unwritten rows.
	constrained *tableWriter
}

func (t *transaction) run(ctx context.Context) error {
	pool := t.output.destination.pool
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return failure(nil, "", explain(err))
	}
	defer conn.Release()
	t.conn, t.pipeline.conn = conn.Conn(), conn.Conn()

	watchdog := watch(ctx, t.conn, t.output.watchInterval, t.reportWait)
	t.queueBegin(watchdog.token)
	err = t.write(ctx)
	_ = t.pipeline.await() // only a failure leaves statements outstanding
	err = cmp.Or(t.failed, err)
	if t.conn.PgConn().TxStatus() != 'I' {
		_, _ = t.conn.Exec(ctx, "ROLLBACK") // if this fails, the pool closes the connection, which rolls back too
	}
	if watchdog.stop() && err != nil {
		err = sink.Fail(nil, "", errSilent)
	}
	if isUnreachable(err) {
		// The other connections lead to the same server.
		pool.Reset()
	}
	return err
}

// reportWait is called by the watchdog's goroutine.
func (t *transaction) reportWait(cause error) {
	t.output.log.Warnf("%v.", cause)
	if t.part.input != nil {
		t.part.input.Block(t.output.destination.name, sink.Fail(nil, "", cause).Refusal)
	}
}

func (t *transaction) queueBegin(token [2]int32) {
	t.queued.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	t.queued.Queue(t.constraintTiming())
	t.queued.Queue(prepareSession, token[0], token[1]).QueryRow(func(row pgx.Row) error {
		return row.Scan(&t.started, &t.process, &t.encoding, nil, nil)
	})
}

func (t *transaction) constraintTiming() string {
	if t.care == immediate {
		return "SET CONSTRAINTS ALL IMMEDIATE"
	}
	return "SET CONSTRAINTS ALL DEFERRED"
}

// send runs what is queued, in one round trip.
func (t *transaction) send(ctx context.Context) error {
	batch := t.queued
	t.queued = pgx.Batch{}
	if batch.Len() == 0 {
		return nil
	}
	conn, err := t.idleConn()
	if err != nil {
		return err
	}
	return conn.SendBatch(ctx, &batch).Close()
}

// idleConn returns the connection, once the statements that were sent have been answered.
func (t *transaction) idleConn() (*pgx.Conn, error) { return t.conn, t.pipeline.await() }

func (t *transaction) exec(ctx context.Context, script string) error {
	conn, err := t.idleConn()
	if err == nil {
		_, err = conn.PgConn().Exec(ctx, script).ReadAll()
	}
	return err
}

// ask runs a query whose answer is one boolean.
func (t *transaction) ask(ctx context.Context, query string, arguments ...any) (answer bool, _ error) {
	conn, err := t.idleConn()
	if err == nil {
		err = conn.QueryRow(ctx, query, arguments...).Scan(&answer)
	}
	return answer, err
}

func (t *transaction) write(ctx context.Context) error {
	admitted, err := t.open(ctx)
	if err != nil || !admitted {
		return err
	}
	for r := t.feed.current(); r != nil; r = t.feed.current() {
		if err := t.apply(ctx, r); err != nil {
			return err
		}
	}
	if err := t.awaitDecoder(); err != nil {
		return err
	}
	return t.commit(ctx)
}

// apply takes the feed's current row, and perhaps more, off it.
func (t *transaction) apply(ctx context.Context, r *row) error {
	w := t.writers[r.route.index]
	taken, err := w.takes(r)
	if err != nil {
		return err
	}
	if !taken {
		t.feed.at++
		return nil
	}
	if w.isConstrained {
		if err := t.keepOrder(ctx, w, r); err != nil {
			return err
		}
	}
	if w.canLoad(r) {
		return w.load(ctx, r)
	}
	t.feed.at++
	if r.op == change.SnapshotEnd {
		return w.endSnapshot(ctx, r)
	}
	return w.add(ctx, r)
}

// keepOrder writes what must come ahead of a row. Constraints that held at the source hold here only in the source's order.
func (t *transaction) keepOrder(ctx context.Context, w *tableWriter, r *row) error {
	last := t.constrained
	t.constrained = w
	if last == nil || last == w && w.continuesRun(r) {
		return nil
	}
	return last.flush(ctx)
}

func (t *transaction) commit(ctx context.Context) error {
	for _, w := range t.writers {
		if err := w.flush(ctx); err != nil {
			return err
		}
		if err := w.storeRejected(ctx); err != nil {
			return err
		}
	}
	if err := t.storeAndCommit(ctx); err != nil {
		return failure(nil, "", fmt.Errorf("%w: %w", errCommit, explain(err)))
	}

	t.output.care = fast
	for _, w := range t.writers {
		w.committed()
		if len(w.rejected) > 0 {
			// More are likely, and a fast try would be wasted.
			t.output.care = careful
		}
	}
	written := withoutLost(t.held.list())
	if t.part.input != nil && len(written) > 0 {
		t.part.input.Confirm(t.output.destination.name, written)
	}
	return nil
}

// storeAndCommit does not wait for the rows first: if Postgres has refused one, it takes the COMMIT for a ROLLBACK.
func (t *transaction) storeAndCommit(ctx context.Context) error {
	unheeded := func(int, error) {}
	var encoded pgx.ExtendedQueryBuilder
	for _, w := range t.writers {
		if !w.storesReceipt() {
			continue
		}
		statement, arguments := w.nextReceipt(t.held.highestSerial(w.receipt.source))
		described, err := t.prepare(ctx, statement)
		if err != nil {
			return err
		}
		if err := encoded.Build(t.conn.TypeMap(), described, arguments); err != nil {
			return err
		}
		t.pipeline.add(ctx, request{statement, described, encoded.ParamValues, encoded.ParamFormats}, unheeded)
		t.held.put(w.receipt)
	}
	t.pipeline.add(ctx, request{text: "COMMIT"}, unheeded)
	return t.pipeline.await()
}
