package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

var errReplaced = errors.New("another reader has taken over the checkpoint and delivers these changes, so this late batch is refused")

// opening is what a transaction learns before it writes.
type opening struct {
	// schemas has those of the part's tables, by name, which is the order in which all transactions lock them.
	schemas  []*schema
	receipts map[tableName]*receipt
	// secured has the tables with row-level security that applies to the user.
	secured []uint32
	// versions has each table's tableVersion, by its OID.
	versions map[uint32]string
	// replaced tells that the messages are from a reader whose successor has written.
	replaced bool
}

// open makes a writer for each table. It reports false if the input does not want the part written.
func (t *transaction) open(ctx context.Context) (admitted bool, _ error) {
	o := &opening{receipts: map[tableName]*receipt{}, versions: map[uint32]string{}}
	if err := t.read(ctx, o); err != nil {
		return false, failure(t.onlySource(), "", fmt.Errorf("cannot begin the batch: %w", explain(err)))
	}
	if !t.admit(o) {
		return false, nil
	}
	if o.replaced {
		return false, sink.Fail(nil, "", errReplaced)
	}
	for _, way := range t.part.routes {
		w, err := t.newWriter(ctx, way, o)
		if err != nil {
			return false, err
		}
		t.writers = append(t.writers, w)
	}
	if err := t.completeSchemas(ctx, o); err != nil {
		return false, err
	}
	for _, w := range t.writers {
		if err := w.begin(ctx); err != nil {
			return false, err
		}
	}
	return true, nil
}

func (t *transaction) read(ctx context.Context, o *opening) error {
	if err := t.loadCatalog(ctx); err != nil {
		return err
	}
	catalog := t.output.catalog
	schemas := map[string]*schema{}
	var tables []string
	var oids []uint32
	for _, way := range t.part.routes {
		schemas[way.name.schema] = catalog.schemas[way.name.schema]
		if table := catalog.targets[way.name]; table.exists() && table.isTable {
			tables, oids = append(tables, way.name.String()), append(oids, table.oid)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(schemas)) {
		o.schemas = append(o.schemas, schemas[name])
		if schemas[name].hasReaders {
			t.queueFences(schemas[name], o)
		}
	}
	if len(tables) > 0 {
		// Any write takes this lock. Taken now, it keeps a TRUNCATE or a DROP from coming between the receipt and the rows.
		t.queued.Queue("LOCK TABLE ONLY " + strings.Join(tables, ", ONLY ") + " IN ROW EXCLUSIVE MODE")
		t.queued.Queue("SELECT oid, row_security_active(oid), "+tableVersion+" FROM unnest("+ofAnyLength("$1::oid[]")+") c (oid)", oids).Query(o.readTables)
	}
	t.queueReceipts(o)
	if err := t.sendAndPrepare(ctx); err != nil {
		return err
	}

	// Going by an old picture, the output could "widen" a column that someone else has widened further, and so round its values.
	for _, way := range t.part.routes {
		held, seen := o.receipts[way.name], t.output.recordFor(t.part, way)
		table := catalog.targets[way.name]
		if t.output.settings.merge && held != nil && held.intact && held.hasRows && table.has(databaseColumn) {
			queueEmptied(&t.queued, []*receipt{held})
		}
		// A restore, or a reader that ran in between, may have changed the claim.
		othersWrote := held == nil && seen.serial > 0 || held != nil && (!held.intact || held.serial != seen.serial)
		if othersWrote || o.versions[table.oid] != table.version {
			table.queueLoad(&t.queued)
		}
	}
	return t.send(ctx)
}

func (o *opening) readTables(rows pgx.Rows) error {
	var oid uint32
	var secured bool
	var version string
	_, err := pgx.ForEachRow(rows, []any{&oid, &secured, &version}, func() error {
		o.versions[oid] = version
		if secured {
			o.secured = append(o.secured, oid)
		}
		return nil
	})
	return err
}

// loadCatalog reads what the output does not know yet of the part's tables.
func (t *transaction) loadCatalog(ctx context.Context) error {
	catalog := t.output.catalog
	known := t.queued.Len()
	for _, way := range t.part.routes {
		if catalog.schemas[way.name.schema] == nil {
			catalog.schemas[way.name.schema] = &schema{name: way.name.schema}
			catalog.schemas[way.name.schema].queueLoad(&t.queued)
		}
		if catalog.targets[way.name] == nil {
			catalog.targets[way.name] = &target{name: way.name}
			catalog.targets[way.name].queueLoad(&t.queued)
		}
	}
	if t.queued.Len() == known {
		return nil
	}
	if err := t.send(ctx); err != nil || catalog.placed != nil {
		return err
	}
	catalog.placed = map[fedTable][]tableName{}
	return t.output.destination.readAll(ctx, t.conn, catalog.place)
}

func (t *transaction) queueFences(s *schema, o *opening) {
	for _, tenure := range t.part.tenures {
		s.queueFence(&t.queued, tenure, &o.replaced)
	}
}

// queueReceipts locks those of the part's tables, and of any other that has rows of the same source tables.
func (t *transaction) queueReceipts(o *opening) {
	catalog := t.output.catalog
	wanted := map[string][]share{}
	for _, way := range t.part.routes {
		if catalog.schemas[way.name.schema].hasReceipts {
			wanted[way.name.schema] = append(wanted[way.name.schema], way.share())
		}
		if t.part.input == nil {
			continue
		}
		for _, name := range catalog.placed[fedTable{t.part.input.Owner().Checkpoint, way.sourceTable()}] {
			wanted[name.schema] = append(wanted[name.schema], share{name, way.source.Database})
		}
	}
	for _, schema := range slices.Sorted(maps.Keys(wanted)) {
		queueReceiptsOf(&t.queued, wanted[schema], t.output.settings.merge, o.receipts, "FOR UPDATE OF r")
	}
}

// admit shows the input what the destination holds.
func (t *transaction) admit(o *opening) bool {
	t.held = holdings{}
	input := t.part.input
	if input == nil {
		return true
	}
	for _, way := range t.part.routes {
		t.held[way.sourceTable()] = nil
	}
	owner := input.Owner()
	for _, r := range o.receipts {
		if _, wanted := t.held[r.source]; wanted && r.holder.Owner.Checkpoint == owner.Checkpoint {
			t.held.put(r)
		}
	}
	if input.Admit(t.output.destination.name, t.held.list()) {
		return true
	}

	t.output.catalog = newCatalog()
	for _, way := range t.part.routes {
		t.output.recordFor(t.part, way).sequence = sink.Sequence{}
		// The input sees only that its receipt is gone.
		if r := o.receipts[way.name]; r != nil && slices.Contains(r.holder.Replaced, owner.Checkpoint) {
			t.output.warnOnce(fmt.Sprintf("%s: the checkpoint %s has taken over %s from this pipeline.", way.source, r.holder.Owner.Checkpoint, way.name))
		}
	}
	return false
}

// completeSchemas creates the schemas, and the output's own tables in them, that are missing.
func (t *transaction) completeSchemas(ctx context.Context, o *opening) error {
	for _, s := range o.schemas {
		script := strings.Join(s.missing(len(t.part.tenures) > 0), "; ")
		if script == "" {
			continue
		}
		err := t.exec(ctx, script)
		if err == nil {
			if !s.hasReaders {
				t.queueFences(s, o)
			}
			s.queueLoad(&t.queued)
			err = t.send(ctx)
		}
		if err != nil {
			return failure(t.onlySource(), "", fmt.Errorf("cannot prepare the schema %s: %w. It needs: %s", quote(s.name), explain(err), script))
		}
	}
	if o.replaced {
		return sink.Fail(nil, "", errReplaced)
	}
	return nil
}

// selectOpenPolicy tells whether row-level security leaves the user every row to read and write: for each command a
// permissive policy is plainly true, and no restrictive one applies. Under any other, an UPDATE or a DELETE silently passes over rows.
const selectOpenPolicy = `WITH mine AS (SELECT polcmd, polpermissive,
		coalesce(pg_get_expr(polqual, polrelid), CASE polcmd WHEN 'a' THEN 'true' END) = 'true' AS open
	FROM pg_policy WHERE polrelid = $1 AND EXISTS (SELECT FROM unnest(polroles) r WHERE CASE r WHEN 0 THEN true ELSE pg_has_role(r, 'USAGE') END))
SELECT NOT row_security_active($1::oid) OR NOT EXISTS (SELECT FROM mine WHERE NOT polpermissive AND NOT open) AND NOT EXISTS (
	SELECT FROM unnest($2::text[]) command WHERE NOT EXISTS (SELECT FROM mine WHERE polpermissive AND open AND polcmd::text IN ('*', command)))`

// checkRowSecurity returns a refusal, or an error of the query.
func checkRowSecurity(ctx context.Context, conn *pgx.Conn, table *target, mode string) (refusal, err error) {
	// These are pg_policy's letters for SELECT, UPDATE and DELETE. An INSERT that a policy forbids is an error.
	commands := []string{"r", "w", "d"}
	if mode == modeHistory {
		commands = commands[:1]
	}
	var open bool
	if err := conn.QueryRow(ctx, selectOpenPolicy, table.oid, commands).Scan(&open); err != nil || open {
		return nil, err
	}
	return fmt.Errorf("row-level security on %[1]s can hide rows from the user in dsn, so that their updates and deletes would be lost. "+
		"Give that user BYPASSRLS, or run CREATE POLICY cdc ON %[1]s TO %s USING (true) and exempt it from any restrictive policy", table.name, quote(conn.Config().User)), nil
}
