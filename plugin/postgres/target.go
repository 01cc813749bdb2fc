package postgres

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// target is a table in Postgres, as the catalog describes it.
type target struct {
	name tableName
	// oid is 0 if there is no such table.
	oid uint32
	// isTable is false if a view, an index or the like has the name.
	isTable  bool
	hasRules bool
	columns  map[string]column
	// indexes has the unique ones and the output's own, the primary key first.
	indexes []index
	// foreignKeys names those to and from the table.
	foreignKeys []string
	// comment is that of the position column, which holds the claim.
	comment string
	// version is that of tableVersion when the rest was read.
	version string
}

type column struct {
	columnType
	number int
	// cast is the type without its length, to which text can be cast and not be cut short.
	cast      string
	generated bool
	// plain tells that the type has the usual equality and a hash, as a user's json or citext has not.
	plain bool
}

type index struct {
	name string
	// columns are those that it has, or that its expressions use, in the table's order.
	columns         []string
	primary, unique bool
	// identifies tells that it is unique at once, over all rows, and on the plain columns.
	identifies bool
}

// The output's own indexes are known by the start of their names.
const (
	ownIndex = "_cdc_"
	// keyIndex stands in for the primary key after a change of key, where old rows may lack the new one.
	keyIndex = "_cdc_key_"
	// rowsIndex finds the copies of a row that has no key.
	rowsIndex = "_cdc_rows_"
	// versionsIndex finds a key's versions, and currentIndex keeps it from having two that are open.
	versionsIndex = "_cdc_versions_"
	currentIndex  = "_cdc_current_"
)

func (t *target) exists() bool { return t.oid != 0 }

func (t *target) has(column string) bool {
	_, found := t.columns[column]
	return found
}

// ownIndex returns the output's index of a kind, or nil.
func (t *target) ownIndex(kind string) *index {
	if i := slices.IndexFunc(t.indexes, func(each index) bool { return strings.HasPrefix(each.name, kind) }); i >= 0 {
		return &t.indexes[i]
	}
	return nil
}

// indexName is free in the schema, also if an earlier table of this name was renamed and kept its indexes.
func (t *target) indexName(kind string, columns []string) string {
	return quote(withDigest(strings.TrimSuffix(kind, "_"), fmt.Sprint(t.oid, t.name, columns)))
}

func (t *target) isUnique(key []string) bool {
	return slices.ContainsFunc(t.indexes, func(each index) bool { return each.identifies && sameSet(each.columns, key) })
}

// constraints names what can reject valid changes: the foreign keys, and the unique indexes after the first.
func (t *target) constraints() []string {
	var uniques []string
	for _, each := range t.indexes {
		if each.unique {
			uniques = append(uniques, "unique index "+each.name)
		}
	}
	return slices.Concat(t.foreignKeys, uniques[min(1, len(uniques)):])
}

// claim says whose rows a table holds. Its JSON is the comment on the position column, so later releases must read it.
type claim struct {
	Database string `json:"database"`
	Schema   string `json:"schema"`
	Table    string `json:"table"`
	Mode     string `json:"mode"`
	// Created tells that the output made the table, and so chooses its types and its key.
	Created bool `json:"created"`
	// Key is the source's, and empty for one that has none. It is nil in the claims of the first release.
	Key []string `json:"key,omitzero"`
	// Keyless tells that the source had no key when the table was claimed.
	Keyless bool `json:"keyless,omitempty"`
	// Merged tells that the table is for every database. Database is then empty.
	Merged bool `json:"merged,omitempty"`
}

func newClaim(source *change.Table, mode string, created, merged bool) claim {
	c := claim{Schema: source.Schema, Table: source.Name, Mode: mode, Created: created, Key: append([]string{}, source.Key...), Keyless: len(source.Key) == 0, Merged: merged}
	if !merged {
		c.Database = source.Database
	}
	return c
}

func (c claim) isFor(source *change.Table) bool {
	return (c.Merged || c.Database == source.Database) && c.Schema == source.Schema && c.Table == source.Name
}

// storedClaim returns the zero claim for a table that has none.
func (t *target) storedClaim() (stored claim, _ error) {
	if !t.isTable {
		return stored, fmt.Errorf("the name %s collides with a view, an index or the like. Set schema or table to another", t.name)
	}
	if t.comment != "" && json.Unmarshal([]byte(t.comment), &stored) != nil {
		return stored, fmt.Errorf("the comment on %s.%s is not the output's. Set it to NULL", t.name, positionColumn)
	}
	return stored, nil
}

// check keeps two sources out of one table, where they would overwrite and sweep away each other's rows.
func (c claim) check(name tableName, source *change.Table, mode string, merge bool) error {
	switch {
	case c.Merged && (c.Schema != source.Schema || c.Table != source.Name):
		return fmt.Errorf("the name %s collides: that table is the %s of %s.%s in several databases. Set schema or table so that each has its own; "+
			"or, if the source was renamed, run COMMENT ON COLUMN %[1]s.%[5]s IS NULL", name, c.Mode, c.Schema, c.Table, positionColumn)
	case c.Merged && !merge:
		return fmt.Errorf("the name %s collides: that table has the rows of several databases. Set merge_databases: true, or set schema or table", name)
	case !c.Merged && merge:
		return fmt.Errorf("the name %s collides: that table is for the database %s alone, and merge_databases needs another key. "+
			"Rename that table, or set schema or table, and take a snapshot", name, c.Database)
	case !c.Merged && c.Database != source.Database && c.Schema == source.Schema && c.Table == source.Name:
		return fmt.Errorf("the name %s collides: that table is the %s of %s in the database %s. %s. If the database was renamed, run COMMENT ON COLUMN %[1]s.%[6]s IS NULL",
			name, c.Mode, source, c.Database, separateOrMerge, positionColumn)
	case !c.isFor(source):
		return fmt.Errorf("the name %s collides: that table is the %s of %s.%s in the database %s. Set schema or table so that each has its own; "+
			"or, if the source was renamed, run COMMENT ON COLUMN %s.%s IS NULL", name, c.Mode, c.Schema, c.Table, c.Database, name, positionColumn)
	case c.Mode != mode:
		return fmt.Errorf("the name %s collides: that table is the %s of this source, and the settings now ask for its %s. "+
			"Set mode and without_key as they were; or rename that table, or set schema or table, and take a snapshot", name, c.Mode, mode)
	}
	return nil
}

func (c claim) statement(name tableName) string {
	text, _ := json.Marshal(c) // strings and booleans cannot fail
	return fmt.Sprintf("COMMENT ON COLUMN %s.%s IS %s", name, positionColumn, literal(string(text)))
}

const (
	// tableOID takes the schema and the name. Unlike to_regclass, it needs no right to the schema.
	tableOID = `(SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2)`

	// tableVersion changes with the columns and the indexes of the table whose OID is c.oid.
	tableVersion = `concat((SELECT sum(xmin::text::bigint) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0), ' ',
	(SELECT sum(indexrelid::bigint) FROM pg_index WHERE indrelid = c.oid))`

	selectTable = `SELECT oid, relkind IN ('r', 'p'), relhasrules, ` + tableVersion + ` FROM pg_class c WHERE oid = ` + tableOID

	// A domain is foreign to us, so that it is never altered.
	selectColumns = `SELECT attname, attnum, atttypid, atttypmod, format_type(coalesce(nullif(typbasetype, 0), atttypid), -1), attgenerated <> '',
	coalesce((SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation), true), coalesce(col_description(attrelid, attnum), '')
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attnum > 0 AND NOT attisdropped AND attrelid = ` + tableOID

	selectIndexes = `SELECT relname, indisprimary, indisunique OR indisexclusion, indisunique AND indisvalid AND indimmediate AND indpred IS NULL AND indexprs IS NULL,
	ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND (attnum = ANY (indkey[:indnkeyatts - 1]) OR indexprs IS NOT NULL AND
		attnum IN (SELECT refobjsubid FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND refobjid = indrelid)) ORDER BY attnum)
FROM pg_index JOIN pg_class i ON i.oid = indexrelid
WHERE (indisunique OR indisexclusion OR starts_with(relname, '` + ownIndex + `')) AND indrelid = ` + tableOID + `
ORDER BY indisprimary DESC, starts_with(relname, '` + ownIndex + `') DESC, indexrelid`

	// The triggers lead to the constraints by an index; pg_constraint has none on the table that is referred to.
	selectForeignKeys = `SELECT DISTINCT format('foreign key %I of %s', conname, conrelid::regclass)
FROM pg_trigger JOIN pg_constraint k ON k.oid = tgconstraint WHERE contype = 'f' AND tgrelid = ` + tableOID + ` ORDER BY 1`
)

// queueLoad adds the queries that describe the table anew.
func (t *target) queueLoad(batch *pgx.Batch) {
	*t = target{name: t.name, isTable: true, columns: map[string]column{}}
	queue := func(query string, read func(pgx.Rows) error) {
		batch.Queue(query, t.name.schema, t.name.table).Query(read)
	}
	queue(selectTable, func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, []any{&t.oid, &t.isTable, &t.hasRules, &t.version}, func() error { return nil })
		return err
	})
	queue(selectColumns, t.readColumns)
	queue(selectIndexes, func(rows pgx.Rows) (err error) {
		t.indexes, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (each index, _ error) {
			err := row.Scan(&each.name, &each.primary, &each.unique, &each.identifies, &each.columns)
			return each, err
		})
		return err
	})
	queue(selectForeignKeys, func(rows pgx.Rows) (err error) {
		t.foreignKeys, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	})
}

func (t *target) readColumns(rows pgx.Rows) error {
	var name, comment string
	var oid uint32
	var modifier int
	var deterministic bool
	var c column
	_, err := pgx.ForEachRow(rows, []any{&name, &c.number, &oid, &modifier, &c.cast, &c.generated, &deterministic, &comment}, func() error {
		c.columnType = typeInCatalog(oid, modifier)
		c.plain = deterministic && c.family != foreign && oid != pgtype.JSONOID
		t.columns[name] = c
		if name == positionColumn {
			t.comment = comment
		}
		return nil
	})
	return err
}
