package postgres

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
)

// destination is the link.Destination of one output. It is safe for concurrent use.
type destination struct {
	name       string
	pool       *pgxpool.Pool
	unregister func()
	merge      bool

	// scanning has a value while a goroutine uses lastScan. Unlike a mutex, it can be waited for with a deadline.
	scanning chan struct{}
	lastScan scan
}

// scan is one reading of all the output's receipts. They never change afterwards.
type scan struct {
	receipts []*receipt
	began    time.Time
	// next is the earliest time for another.
	next time.Time
}

// The pause between two scans grows with their cost.
const (
	scanPausePerSchema = 10 * time.Millisecond
	longestScanPause   = 3 * time.Second
)

// newDestination does not connect yet.
func newDestination(s *settings, resources *service.Resources) (*destination, error) {
	pool, err := newPool(s.dsn)
	if err != nil {
		return nil, err
	}
	d := &destination{name: destinationName(s, pool.Config().ConnConfig, resources), pool: pool, merge: s.merge, scanning: make(chan struct{}, 1)}
	d.unregister = link.RegistryOf(resources).Add(d)
	return d, nil
}

// destinationName has the host only if it must: a restore may come back at another address, and must still be noticed.
// Checkpoints store the name, so its form must not change.
func destinationName(s *settings, config *pgx.ConnConfig, resources *service.Resources) string {
	if resources.Label() != "" {
		return sink.Name(outputType, resources)
	}
	description := s.mode + " in " + config.Database
	for _, field := range []string{fieldSchema, fieldTable} {
		if s.templates[field] != "" {
			description += ", " + field + " " + s.templates[field]
		}
	}
	if s.snakeCase {
		description += ", snake_case"
	}
	if s.merge {
		description += ", merged"
	}
	if _, taken := link.RegistryOf(resources).Find(outputType + " (" + description + ")"); taken {
		description += ", on " + net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port)))
	}
	return outputType + " (" + description + ")"
}

func (d *destination) Name() string { return d.name }

func (d *destination) Close(context.Context) error {
	d.unregister()
	d.pool.Close()
	return nil
}

func (d *destination) ping(ctx context.Context) error {
	// Each host that does not answer has its own connect_timeout.
	timeout := callPatience * 3
	if err := callOnce(ctx, d.pool, timeout, d.pool.Ping); err != nil {
		return failure(nil, "", explain(err))
	}
	return nil
}

func (d *destination) Receipts(ctx context.Context, owner link.Owner) ([]link.Receipt, error) {
	receipts, err := d.receiptsOf(ctx, owner)
	held := holdings{}
	for _, r := range receipts {
		held.put(r)
	}
	return withoutLost(held.list()), err
}

// receiptsOf answers from a scan that began after the call. Callers share one, since each
// of 200 databases would otherwise read the receipts in the schemas of all 200.
func (d *destination) receiptsOf(ctx context.Context, owner link.Owner) (receipts []*receipt, _ error) {
	asked := time.Now()
	select {
	case d.scanning <- struct{}{}:
		defer func() { <-d.scanning }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if !d.lastScan.began.After(asked) {
		if err := d.scanAgain(ctx); err != nil {
			return nil, err
		}
	}
	for _, r := range d.lastScan.receipts {
		if r.holder.Owner.Checkpoint == owner.Checkpoint {
			receipts = append(receipts, r)
		}
	}
	return receipts, nil
}

func (d *destination) scanAgain(ctx context.Context) error {
	select {
	case <-time.After(time.Until(d.lastScan.next)):
	case <-ctx.Done():
		return ctx.Err()
	}
	return d.call(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		fresh := scan{began: time.Now()}
		err := d.readAll(ctx, conn, func(r *receipt) { fresh.receipts = append(fresh.receipts, r) })
		if err == nil && d.merge {
			err = findEmptied(ctx, conn, fresh.receipts)
		}
		if err == nil {
			fresh.next = time.Now().Add(min(time.Duration(len(schemasOf(fresh.receipts)))*scanPausePerSchema, longestScanPause))
			d.lastScan = fresh
		}
		return err
	})
}

func schemasOf(receipts []*receipt) map[string]bool {
	schemas := map[string]bool{}
	for _, r := range receipts {
		schemas[r.name.schema] = true
	}
	return schemas
}

// readAll reads the receipts of every table that the output has written to.
func (d *destination) readAll(ctx context.Context, conn *pgx.Conn, found func(*receipt)) error {
	schemas, err := receiptSchemas(ctx, conn)
	if err != nil {
		return err
	}
	var batch pgx.Batch
	for _, schema := range schemas {
		queueReceipts(&batch, schema, found, "WHERE $2 = ANY (outputs)", d.name)
	}
	return conn.SendBatch(ctx, &batch).Close()
}

// extendReceipts passes over a receipt that a batch has locked, since its serial is about to rise.
const extendReceipts = `UPDATE %[1]s r SET through = s.through, written_by = CASE WHEN %[2]s THEN txid_current() ELSE 0 END
FROM (SELECT table_name, source_database, given.through FROM %[1]s held
	JOIN unnest($3::text[], $4::text[], $5::bigint[], $6::text[]) given (source_schema, source_table, serial, through) USING (source_schema, source_table, serial)
	WHERE $1 = ANY (outputs) AND checkpoint = $2 FOR UPDATE OF held SKIP LOCKED) s
WHERE r.table_name = s.table_name AND r.source_database = s.source_database`

func (d *destination) Extend(ctx context.Context, owner link.Owner, receipts []link.Receipt) error {
	var sourceSchemas, sourceTables, throughs []string
	var serials []int64
	for _, r := range receipts {
		sourceSchemas, sourceTables = append(sourceSchemas, r.Table.Schema), append(sourceTables, r.Table.Name)
		serials, throughs = append(serials, r.Serial), append(throughs, r.Through)
	}
	held, err := d.receiptsOf(ctx, owner)
	if err != nil {
		return err
	}
	return d.call(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		var batch pgx.Batch
		for schema := range schemasOf(held) {
			batch.Queue(fmt.Sprintf(extendReceipts, tableName{schema, receiptsTable}, isOriginal), d.name, owner.Checkpoint, sourceSchemas, sourceTables, serials, throughs)
		}
		return conn.SendBatch(ctx, &batch).Close()
	})
}

func (d *destination) call(ctx context.Context, call func(context.Context, *pgx.Conn) error) error {
	return explain(callPatiently(ctx, d.pool, func(ctx context.Context) error {
		return d.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return call(ctx, conn.Conn()) })
	}))
}

const selectReceiptSchemas = `SELECT current_setting('transaction_read_only')::boolean, ARRAY(SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
	WHERE relname = '` + receiptsTable + `' AND relkind = 'r' AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
		AND has_table_privilege(c.oid, 'UPDATE') ORDER BY 1)`

// receiptSchemas lists those that may have receipts of this user's.
func receiptSchemas(ctx context.Context, conn *pgx.Conn) (schemas []string, _ error) {
	var readOnly bool
	if err := conn.QueryRow(ctx, selectReceiptSchemas).Scan(&readOnly, &schemas); err != nil {
		return nil, err
	}
	// A primary that has been demoted does not show what its successor has lost.
	if readOnly {
		return nil, pgconn.ErrReadOnlyConnection
	}
	return schemas, nil
}
