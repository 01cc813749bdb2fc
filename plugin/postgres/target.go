package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// target is a table in Postgres, as the catalog describes it.
type target struct {
	name                 tableName
	exists, schemaExists bool
	columns              map[string]column
	// uniques has the columns of each unique index that can serve as the key, the primary key first.
	uniques [][]string
	// constraints names the foreign keys to and from the table, and its unique indexes after the first.
	constraints []string
	claim       claim
	// claimed tells that the claim is stored.
	claimed bool
	// fenced tells that the schema has its readersTable.
	fenced bool

	// overlaps tells that the last rows that looked new were there already, as when a table is snapshotted again.
	overlaps bool
	// suspect is a column of the user's that got a value which only Postgres can judge.
	suspect string
}

type column struct {
	columnType
	// cast is the type without its length, to which text can be cast and not be cut short.
	cast      string
	generated bool
}

// claim says whose rows a table holds. Its JSON is the comment on the position column, so later releases must read it.
type claim struct {
	Database string `json:"database"`
	Schema   string `json:"schema"`
	Table    string `json:"table"`
	Mode     string `json:"mode"`
	// Created tells that the output made the table, and so chooses its types.
	Created bool `json:"created"`
}

func claimFor(s *shape, created bool) claim {
	c := claim{Database: s.source.Database, Schema: s.source.Schema, Table: s.source.Name, Mode: modeReplica, Created: created}
	if s.history {
		c.Mode = modeHistory
	}
	return c
}

// checkClaim keeps two sources out of one table, where they would overwrite and sweep away each other's rows.
func (t *target) checkClaim(s *shape) error {
	if c := t.claim; c != claimFor(s, c.Created) {
		return fmt.Errorf("the name %s collides: that table is the %s of %s.%s in the database %s. Set schema or table so that each has its own; "+
			"or, if the source was renamed, run COMMENT ON COLUMN %s.%s IS NULL", t.name, c.Mode, c.Schema, c.Table, c.Database, t.name, positionColumn)
	}
	return nil
}

const (
	selectTable = `SELECT n.oid IS NOT NULL, coalesce(c.oid, 0), coalesce(c.relkind IN ('r', 'p'), true)
FROM (SELECT) one LEFT JOIN pg_namespace n ON n.nspname = $1 LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = $2`

	// A domain is foreign to us, so that it is never altered.
	selectColumns = `SELECT attname, atttypid, atttypmod, format_type(coalesce(nullif(typbasetype, 0), atttypid), -1),
	attgenerated <> '', coalesce(col_description(attrelid, attnum), '')
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped`

	selectUniques = `SELECT indexrelid::regclass::text, indisunique AND indisvalid AND indimmediate AND indpred IS NULL AND indexprs IS NULL,
	ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1]))
FROM pg_index WHERE indrelid = $1 AND (indisunique OR indisexclusion) ORDER BY indisprimary DESC, indexrelid`

	selectForeignKeys = `SELECT format('foreign key %I of %s', conname, conrelid::regclass)
FROM pg_constraint WHERE contype = 'f' AND $1 IN (conrelid, confrelid) ORDER BY 1`
)

func (t *target) load(ctx context.Context, tx pgx.Tx) error {
	var oid uint32
	var usable bool
	if err := tx.QueryRow(ctx, selectTable, t.name.schema, t.name.table).Scan(&t.schemaExists, &oid, &usable); err != nil {
		return err
	}
	if !usable {
		return fmt.Errorf("the name %s collides with a view, an index or the like. Set schema or table to another", t.name)
	}
	if t.exists = oid != 0; !t.exists {
		return nil
	}
	if err := t.loadColumns(ctx, tx, oid); err != nil {
		return err
	}
	return t.loadConstraints(ctx, tx, oid)
}

func (t *target) loadColumns(ctx context.Context, tx pgx.Tx, table uint32) error {
	var name, comment string
	var oid uint32
	var modifier int
	var c column
	t.columns = map[string]column{}
	rows, _ := tx.Query(ctx, selectColumns, table) // ForEachRow returns the error
	_, err := pgx.ForEachRow(rows, []any{&name, &oid, &modifier, &c.cast, &c.generated, &comment}, func() error {
		c.columnType = typeInCatalog(oid, modifier)
		if t.columns[name] = c; name != positionColumn || comment == "" {
			return nil
		}
		if t.claimed = true; json.Unmarshal([]byte(comment), &t.claim) != nil {
			return errors.New("the comment on " + t.name.String() + "." + positionColumn + " is not the output's. Set it to NULL")
		}
		return nil
	})
	return err
}

func (t *target) loadConstraints(ctx context.Context, tx pgx.Tx, table uint32) (err error) {
	rows, _ := tx.Query(ctx, selectForeignKeys, table)
	if t.constraints, err = pgx.CollectRows(rows, pgx.RowTo[string]); err != nil {
		return err
	}
	var name string
	var plain bool
	var columns, names []string
	t.uniques = nil
	rows, _ = tx.Query(ctx, selectUniques, table)
	_, err = pgx.ForEachRow(rows, []any{&name, &plain, &columns}, func() error {
		if names = append(names, "unique index "+name); plain {
			t.uniques = append(t.uniques, slices.Sorted(slices.Values(columns)))
		}
		return nil
	})
	if len(names) > 1 {
		t.constraints = append(t.constraints, names[1:]...)
	}
	return err
}

func (t *target) isUnique(key []string) bool {
	key = slices.Sorted(slices.Values(key))
	return slices.ContainsFunc(t.uniques, func(columns []string) bool { return slices.Equal(columns, key) })
}
