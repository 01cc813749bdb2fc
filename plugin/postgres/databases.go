package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Tables of one name in several databases either get schemas of their own, or are merged. A merged table
// has databaseColumn ahead of its key, and a receipt for each database. Positions compare only within
// one database, so every statement that picks rows by anything but their key must be limited to it.

// separateOrMerge is the remedy for two databases whose rows would go to one table.
const separateOrMerge = "Leave schema out if the input has databases set, or build it from ${! @database }, so that each database has its own tables; " +
	"or set merge_databases: true to keep them all in one"

// schemaInDatabase returns the name of one database's schema, for an input that reads many. Tables are found again by it, so its rule must never change.
func schemaInDatabase(database, schema string) string {
	const separator = "__"
	name := database + separator + schema
	// Otherwise a_ and b would give the name of a and _b, and pg_a, once it is fitted, that of _pg_a.
	if strings.Index(name, separator) < len(database) || strings.HasPrefix(name, "pg_") {
		return withDigest(name, database+"\x00"+schema)
	}
	return name
}

var ownDatabase = ownColumn{databaseColumn, "text NOT NULL", func(r *row) string { return r.shape.source.Database }}

// isOfDatabase is the condition for a row of the writer's database.
func (w *tableWriter) isOfDatabase() string {
	if !w.claim.Merged {
		return "true"
	}
	return databaseColumn + " = " + literal(w.source.Database)
}

// hasRowsOf is the condition that a merged table has rows of a database, which is given in SQL.
// EXISTS would let Postgres scan the rows of other databases, in the hope of an early match.
func hasRowsOf(table tableName, database string) string {
	return fmt.Sprintf("(%[1]s IS NOT DISTINCT FROM (SELECT %[2]s FROM %[3]s WHERE %[2]s >= %[1]s ORDER BY 1 LIMIT 1))", database, databaseColumn, table)
}

// subject names the source table in the log.
func (w *tableWriter) subject() string {
	if w.claim.Merged || w.source.Stream.ManyDatabases {
		return w.source.Database + "." + w.source.String()
	}
	return w.source.String()
}

// checkMerging looks at a table that has no claim yet. Taken for one database's, a merged table would lose the others' rows to a sweep.
func (t *target) checkMerging(merge bool) error {
	switch {
	case !t.exists(), merge == t.has(databaseColumn):
		return nil
	case merge:
		return fmt.Errorf("%s lacks the column %s, which merge_databases needs. Add it as text, fill it in, and make it the first column of the key", t.name, databaseColumn)
	}
	return fmt.Errorf("%s has the column %s, so it is for the rows of several databases. Set merge_databases: true", t.name, databaseColumn)
}

// checkJoin refuses a database that is new to a merged table for the same reason as a missing table.
func checkJoin(s *settings, c claim, table *target, source *change.Table) error {
	if !c.Merged || !c.Created || !table.exists() || c.Mode == modeHistory || s.createPartial || source.Stream.FromSnapshot {
		return nil
	}
	return fmt.Errorf("%s has no rows of the database %s, and %s", table.name, source.Database, noSnapshot)
}

// requireAlone refuses a change to a merged table that would suit this database and spoil the rows of the others.
func (w *tableWriter) requireAlone(ctx context.Context, difference string) error {
	if !w.claim.Merged {
		return nil
	}
	query := fmt.Sprintf("SELECT coalesce(min(%[1]s) <> $1 OR max(%[1]s) <> $1, false) FROM %s", databaseColumn, w.table.name)
	shared, err := w.tx.ask(ctx, query, w.source.Database)
	if err != nil {
		return w.failure(nil, err)
	}
	if !shared {
		return nil
	}
	return sink.Refuse(w.source, "", fmt.Errorf("in the database %s %s, unlike in the others that %s holds. Make the databases alike. "+
		"If they all have changed, drop that table and take a snapshot of each", w.source.Database, difference, w.table.name))
}

// selectEmptied takes the receipts' table and hasRowsOf. It reads has_rows again, so that both are as of one moment.
const selectEmptied = `SELECT ARRAY(SELECT source_database FROM %s r WHERE table_name = $1 AND source_database = ANY ($2) AND has_rows
	AND NOT row_security_active($3::text) AND NOT %s)`

// queueEmptied takes some receipts of one merged table, and finds those whose database has lost all its rows.
// The table's size does not tell, since after a TRUNCATE another database may have filled it again.
func queueEmptied(batch *pgx.Batch, receipts []*receipt) {
	name := receipts[0].name
	byDatabase := map[string]*receipt{}
	var databases []string
	for _, r := range receipts {
		byDatabase[r.database()], databases = r, append(databases, r.database())
	}
	query := fmt.Sprintf(selectEmptied, name.beside(receiptsTable), hasRowsOf(name, "r.source_database"))
	batch.Queue(query, name.table, databases, name.String()).QueryRow(func(row pgx.Row) error {
		var emptied []string
		err := row.Scan(&emptied)
		for _, database := range emptied {
			byDatabase[database].intact = false
		}
		return err
	})
}

// findEmptied is queueEmptied for the receipts of any tables.
func findEmptied(ctx context.Context, conn *pgx.Conn, receipts []*receipt) error {
	byTable := map[string][]*receipt{}
	var tables []string
	for _, r := range receipts {
		if r.intact && r.hasRows {
			name := r.name.String()
			if byTable[name] == nil {
				tables = append(tables, name)
			}
			byTable[name] = append(byTable[name], r)
		}
	}
	const selectMerged = `SELECT ARRAY(SELECT name FROM unnest($1::text[]) name WHERE EXISTS (
		SELECT FROM pg_attribute WHERE attrelid = to_regclass(name) AND attname = '` + databaseColumn + `'))`
	if err := conn.QueryRow(ctx, selectMerged, tables).Scan(&tables); err != nil {
		return err
	}
	var batch pgx.Batch
	for _, name := range tables {
		queueEmptied(&batch, byTable[name])
	}
	return conn.SendBatch(ctx, &batch).Close()
}
