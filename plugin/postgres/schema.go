package postgres

import (
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// schema is one in Postgres, as the catalog describes it.
type schema struct {
	name              string
	exists, mayCreate bool
	// These tell which of the output's own tables it has.
	hasReaders, hasReceipts, hasRejected bool
}

const selectSchema = `SELECT n.oid IS NOT NULL,
	coalesce(has_schema_privilege(n.oid, 'CREATE'), has_database_privilege(current_database(), 'CREATE')),
	EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = '` + readersTable + `'),
	EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = '` + receiptsTable + `'),
	EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = '` + rejectedTable + `')
FROM (SELECT) one LEFT JOIN pg_namespace n ON nspname = $1`

func (s *schema) queueLoad(batch *pgx.Batch) {
	batch.Queue(selectSchema, s.name).QueryRow(func(row pgx.Row) error {
		return row.Scan(&s.exists, &s.mayCreate, &s.hasReaders, &s.hasReceipts, &s.hasRejected)
	})
}

func (s *schema) table(name string) tableName { return tableName{s.name, name} }

// missing returns the statements that give the schema what the output needs there.
// It can do without receipts, so that a user who may create nothing can write to tables made for it.
func (s *schema) missing(fenced bool) (statements []string) {
	if !s.exists {
		statements = append(statements, "CREATE SCHEMA IF NOT EXISTS "+quote(s.name))
	}
	if fenced && !s.hasReaders {
		statements = append(statements, fmt.Sprintf("CREATE TABLE %s (checkpoint text PRIMARY KEY, tenure bigint NOT NULL)", s.table(readersTable)))
	}
	if !s.hasReceipts && (s.mayCreate || len(statements) > 0) {
		statements = append(statements, s.receiptsCreation())
	}
	return statements
}

func (s *schema) receiptsCreation() string {
	return fmt.Sprintf("CREATE TABLE %s (%s)", s.table(receiptsTable), receiptsDefinition)
}

// lacksReceipts says what it means that the user may not create the receipts' table.
func (s *schema) lacksReceipts() error {
	return fmt.Errorf("the user in dsn may not create %s, without which neither a restore nor a second writer is noticed, "+
		"and a table without a key cannot be kept. Run this, and grant SELECT, INSERT and UPDATE on it: %s", s.table(receiptsTable), s.receiptsCreation())
}

// queueFence sets *replaced if a later reader of the checkpoint has written to the schema: this one's rows would
// overwrite newer ones for good. The row that it locks makes a successor wait until the transaction has ended.
func (s *schema) queueFence(batch *pgx.Batch, tenure change.Tenure, replaced *bool) {
	batch.Queue("INSERT INTO "+s.table(readersTable).String()+
		" AS r VALUES ($1, $2) ON CONFLICT (checkpoint) DO UPDATE SET tenure = greatest(r.tenure, $2) RETURNING tenure", tenure.Checkpoint, tenure.Number).
		QueryRow(func(row pgx.Row) error {
			var newest int64
			err := row.Scan(&newest)
			*replaced = *replaced || newest > tenure.Number
			return err
		})
}
