package postgres

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
)

// receipt is a row of receiptsTable: what one share of a table holds, as of the last commit that wrote to it.
type receipt struct {
	name   tableName
	source link.Table
	// outputs names those that write to the table. Behind a switch or a fallback there can be several.
	outputs []string
	holder  sink.Holder
	// handedOver tells that a person has set the checkpoint to NULL.
	handedOver bool

	serial    int64
	watermark sink.Watermark
	through   string
	// replay is the highest Stream.Replay that has been applied.
	replay int
	// pass is the `began` of the last complete snapshot.
	pass    string
	columns columnMarks
	// hasRows tells that the commit left rows in the table. A history never sets it, since its readers may empty it.
	hasRows bool

	// stored tells that the row exists. intact tells that the table has not been dropped, replaced or emptied since it was written.
	stored, intact bool
	// storedDatabase completes the row's key.
	storedDatabase string
}

func (r *receipt) database() string { return r.holder.Owner.Database }

const receiptsDefinition = `table_name text NOT NULL, source_schema text NOT NULL, source_table text NOT NULL, outputs text[] NOT NULL, ` +
	`checkpoint text, checkpoint_key text NOT NULL, source_server text NOT NULL, source_database text NOT NULL, replaced text[], ` +
	`serial bigint NOT NULL, position text NOT NULL, passed boolean NOT NULL, through text NOT NULL, replay integer NOT NULL, pass text NOT NULL, ` +
	`columns jsonb NOT NULL, has_rows boolean NOT NULL, table_oid oid NOT NULL, written_by bigint NOT NULL, PRIMARY KEY (table_name, source_database)`

// isOriginal holds for a receipt that the output wrote, and not for one that came back from a dump.
// A restore gives tables new OIDs, so only then does another OID mean that the table alone was replaced.
const isOriginal = `r.xmin::text::bigint = r.written_by % 4294967296`

// selectReceipts takes the receipts' table, the rest of the statement, isOriginal and receiptTable. $1 is the schema.
// A table that TRUNCATE has emptied has no pages, which takes no scan to see.
const selectReceipts = `SELECT table_name, source_schema, source_table, outputs, checkpoint IS NULL, coalesce(checkpoint, ''), checkpoint_key, source_server,
	source_database, replaced, serial, position, passed, through, replay, pass, columns::text, has_rows,
	CASE WHEN %[4]s IS NULL OR %[4]s <> table_oid AND %[3]s THEN false WHEN has_rows THEN coalesce(pg_relation_size(%[4]s), 0) > 0 ELSE true END
FROM %[1]s r %[2]s`

// receiptTable is the OID of a receipt's table today. A join to pg_class would cost more to plan than a small batch does to write.
const receiptTable = `to_regclass(format('%I.%I', $1::text, table_name))::oid`

// queueReceipts reads those of a schema's receipts that `clause` selects. Its arguments start at $2.
func queueReceipts(batch *pgx.Batch, schema string, found func(*receipt), clause string, arguments ...any) {
	query := fmt.Sprintf(selectReceipts, tableName{schema, receiptsTable}, clause, isOriginal, receiptTable)
	batch.Queue(query, append([]any{schema}, arguments...)...).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			r := &receipt{name: tableName{schema: schema}, stored: true}
			owner := &r.holder.Owner
			var columns []byte
			err := rows.Scan(&r.name.table, &r.source.Schema, &r.source.Name, &r.outputs, &r.handedOver, &owner.Checkpoint, &owner.Key, &owner.Server,
				&owner.Database, &r.holder.Replaced, &r.serial, &r.watermark.Position, &r.watermark.Passed, &r.through, &r.replay, &r.pass, &columns, &r.hasRows, &r.intact)
			if err != nil {
				return err
			}
			if err := json.Unmarshal(columns, &r.columns); err != nil {
				return fmt.Errorf("the row for %s in %s is damaged: %w", r.name, receiptsTable, err)
			}
			r.storedDatabase = r.database()
			found(r)
		}
		return rows.Err()
	})
}

// queueReceiptsOf puts the receipts of some shares in one schema into `found`. `locking` ends the statement.
// Unless the tables are merged it also finds that of another database, which has no right to the table or has lost it.
func queueReceiptsOf(batch *pgx.Batch, shares []share, merged bool, found map[tableName]*receipt, locking string) {
	var tables, databases []string
	for _, each := range shares {
		tables, databases = append(tables, each.name.table), append(databases, each.database)
	}
	keep := func(r *receipt) {
		// A merged table that was dropped leaves several.
		if found[r.name] == nil || slices.Contains(shares, share{r.name, r.database()}) {
			found[r.name] = r
		}
	}
	if merged {
		wanted := "SELECT * FROM unnest(" + ofAnyLength("$2::text[]") + ", " + ofAnyLength("$3::text[]") + ")"
		queueReceipts(batch, shares[0].name.schema, keep, "WHERE (table_name, source_database) IN ("+wanted+") ORDER BY 1 "+locking, tables, databases)
		return
	}
	queueReceipts(batch, shares[0].name.schema, keep, "WHERE table_name = ANY ("+ofAnyLength("$2::text[]")+"::text[]) ORDER BY 1 "+locking, tables)
}

const (
	receiptColumns = `table_name, source_schema, source_table, outputs, checkpoint, checkpoint_key, source_server, source_database, replaced, ` +
		`serial, position, passed, through, replay, pass, columns, table_oid, has_rows, written_by`
	// receiptValues takes a condition for the table's having rows. A parent's rows are in its children, so it has no pages.
	receiptValues = `$1::text, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16::jsonb, $17::oid, %s AND pg_relation_size($17::oid) > 0, txid_current()`
)

// storing returns the statement that writes the receipt. `hasRows` is a condition in SQL.
// A new one is a plain INSERT, which fails if another transaction has claimed the table meanwhile.
func (r *receipt) storing(table uint32, hasRows string) (statement string, arguments []any) {
	statement = "INSERT INTO %s (%s) VALUES (%s)"
	columns, _ := json.Marshal(r.columns) // strings cannot fail
	owner := r.holder.Owner
	arguments = []any{
		r.name.table, r.source.Schema, r.source.Name, r.outputs, owner.Checkpoint, owner.Key, owner.Server, owner.Database, r.holder.Replaced,
		r.serial, r.watermark.Position, r.watermark.Passed, r.through, r.replay, r.pass, string(columns), table,
	}
	if r.stored {
		statement, arguments = "UPDATE %s SET (%s) = (%s) WHERE table_name = $1::text AND source_database = $18", append(arguments, r.storedDatabase)
	}
	return fmt.Sprintf(statement, r.name.beside(receiptsTable), receiptColumns, fmt.Sprintf(receiptValues, hasRows)), arguments
}

// holdings has one owner's receipts, by their source tables. An expression in `table` may spread a source over several tables.
type holdings map[link.Table][]*receipt

// put replaces an earlier receipt of the same table.
func (h holdings) put(r *receipt) {
	others := slices.DeleteFunc(h[r.source], func(other *receipt) bool { return other.name == r.name })
	h[r.source] = append(others, r)
}

func (h holdings) highestSerial(source link.Table) (serial int64) {
	for _, r := range h[source] {
		serial = max(serial, r.serial)
	}
	return serial
}

// of returns Serial 0 if the table that was written last has lost its rows. An older one may go, as a history's past months do.
func (h holdings) of(source link.Table) link.Receipt {
	held := link.Receipt{Table: source, Serial: h.highestSerial(source)}
	for _, r := range h[source] {
		switch {
		case r.intact:
			held.Position, held.Through = max(held.Position, r.watermark.Position), max(held.Through, r.through)
		case r.serial == held.Serial:
			return link.Receipt{Table: source}
		}
	}
	return held
}

func (h holdings) list() (list []link.Receipt) {
	for source := range h {
		list = append(list, h.of(source))
	}
	slices.SortFunc(list, func(a, b link.Receipt) int {
		return cmp.Or(cmp.Compare(a.Table.Schema, b.Table.Schema), cmp.Compare(a.Table.Name, b.Table.Name))
	})
	return list
}

// withoutLost leaves out the tables of which nothing is held.
func withoutLost(list []link.Receipt) []link.Receipt {
	return slices.DeleteFunc(list, func(held link.Receipt) bool { return held.Serial == 0 })
}

// handOver adds the step that frees a table to the refusal of it.
func handOver(held *receipt, foreign *sink.ForeignError) error {
	return fmt.Errorf("cannot write to %s: %w. Set schema or table so that each has its own. Or, to hand the table to this pipeline, stop the other, "+
		"run %s; and take a snapshot, unless one is on its way", held.name, foreign, held.releaseStatement())
}

// releaseStatement is for a person to run. Any checkpoint may then claim the table.
func (r *receipt) releaseStatement() string {
	return fmt.Sprintf("UPDATE %s SET checkpoint = NULL WHERE table_name = %s AND source_database = %s",
		r.name.beside(receiptsTable), literal(r.name.table), literal(r.storedDatabase))
}

// columnMarks has the columns that the output has written to a table, as opposed to those that are the user's.
type columnMarks map[string]columnMark

type columnMark struct {
	// Written is the highest position of a row that had the column. If a whole snapshot did not, the column's values are out of date.
	Written string `json:"written,omitempty"`
	// Lacked is the highest position of a row that was written without it, so that its NULL there says nothing. Only a table without a key has it.
	Lacked string `json:"lacked,omitempty"`
}

// latest returns the highest position that has been written.
func (m columnMarks) latest() (position string) {
	for _, mark := range m {
		position = max(position, mark.Written)
	}
	return position
}

// lacked returns the Lacked of a column, also of one that has never been written.
func (m columnMarks) lacked(name string) string {
	if mark, found := m[name]; found {
		return mark.Lacked
	}
	return m.latest()
}

// note takes the columns of rows that were written, and their highest position.
func (m columnMarks) note(names []string, position string, keyless bool) {
	var earlier string
	if keyless {
		earlier = m.latest()
		for name, mark := range m {
			if !slices.Contains(names, name) {
				mark.Lacked = max(mark.Lacked, position)
				m[name] = mark
			}
		}
	}
	for _, name := range names {
		mark, found := m[name]
		if !found {
			mark.Lacked = earlier
		}
		mark.Written = max(mark.Written, position)
		m[name] = mark
	}
}
