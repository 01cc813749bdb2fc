package sinktest

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/postgres"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

func TestPostgres(t *testing.T) {
	t.Parallel()
	server := servers.NewPostgres(t)
	for name, mode := range map[string]struct{ fields, current string }{
		"replica":      {"mode: replica", "true"},
		"soft deletes": {"deletes: soft", "_cdc_deleted_at IS NULL"},
		"scd2":         {"mode: scd2", "_cdc_valid_to IS NULL"},
		"history":      {"mode: history", "true"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			Run(t, Subject{
				Output: "cdc_postgres", IsReplica: name != "history", DropsNotices: true, HasOwners: true, KeepsReceipts: true,
				Start: func(t *testing.T) Target { return startDatabase(t, server, mode.fields, mode.current) },
			})
		})
	}
}

// startDatabase takes the rows that meet the condition `current` for those that have arrived.
func startDatabase(t *testing.T, server *servers.Postgres, fields, current string) Target {
	db := server.Database(t)
	return Target{
		Fields: fmt.Sprintf("dsn: %q, %s", db.DSN, fields),
		Misconfigured: []string{
			fmt.Sprintf("dsn: %q", strings.Replace(db.DSN, server.Password, Secret, 1)),
			fmt.Sprintf("dsn: %q", strings.Replace(db.DSN, server.Password, "1/"+Secret, 1)),
			fmt.Sprintf("dsn: %q", server.DSN("missing")),
		},
		Read: func(table change.Table) []Record { return readDatabase(t, db, table, current) },
		Break: func() func() {
			db.Exec(`CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
				CREATE TRIGGER full_disk BEFORE INSERT OR UPDATE ON dbo._cdc_receipts EXECUTE FUNCTION full_disk()`)
			return func() { db.Exec("DROP FUNCTION full_disk CASCADE") }
		},
		Refuse: func(table change.Table) func() {
			db.Exec("ALTER TABLE " + table.String() + " ADD CONSTRAINT never CHECK (false) NOT VALID")
			return func() { db.Exec("ALTER TABLE " + table.String() + " DROP CONSTRAINT never") }
		},
	}
}

func readDatabase(t *testing.T, db servers.Database, table change.Table, current string) (records []Record) {
	// The name of the table may differ from the source's, which is in the comment of a column.
	names := db.Rows(fmt.Sprintf(`SELECT relname FROM pg_class c JOIN pg_attribute a ON attrelid = c.oid
		WHERE attname = '_cdc_position' AND col_description(c.oid, attnum)::jsonb->>'table' = $name$%s$name$`, table.Name))
	if len(names) == 0 {
		return nil
	}
	for _, text := range db.Rows(fmt.Sprintf("SELECT to_json(r) FROM %s r WHERE %s", pgx.Identifier{table.Schema, names[0]}.Sanitize(), current)) {
		var record Record
		require.NoError(t, json.Unmarshal([]byte(text), &record.Row))
		if op, isHistory := record.Row["_cdc_op"]; isHistory {
			record.Op, record.Position = change.Op(valueOf(t, op).String()), valueOf(t, record.Row["_cdc_position"]).String()
		}
		for _, column := range table.Columns {
			value := valueOf(t, record.Row[column.Name])
			if column.Kind() == change.KindBinary && value.IsSet() {
				raw, err := hex.DecodeString(strings.TrimPrefix(value.String(), `\x`))
				require.NoError(t, err)
				record.Row[column.Name], err = json.Marshal(raw)
				require.NoError(t, err)
			}
		}
		records = append(records, record)
	}
	slices.SortStableFunc(records, func(a, b Record) int { return strings.Compare(a.Position, b.Position) })
	return records
}
