package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// These cases run from the stand-in into a real Postgres with default settings. All three share the machine.

// fromChanges lets changes alone make a replica.
const fromChanges = "without_snapshot: create"

// maskName is a mapping as users put one in front of an output.
const maskName = `processors: [{mutation: 'if this.after != null { root.after.name = this.after.name.hash("sha256").encode("hex").slice(0, 16) }'}]`

// warehouse is a Postgres that readers write to.
type warehouse struct {
	server *servers.Postgres
	conn   *pgx.Conn
}

func startWarehouse() (*warehouse, error) {
	server, err := servers.StartPostgres()
	if err != nil {
		return nil, err
	}
	conn, err := pgx.Connect(context.Background(), server.DSN("postgres"))
	if err != nil {
		server.Close()
		return nil, err
	}
	return &warehouse{server, conn}, nil
}

func (w *warehouse) close() {
	_ = w.conn.Close(context.Background())
	w.server.Close()
}

func (w *warehouse) exec(script string) error {
	_, err := w.conn.Exec(context.Background(), script)
	return err
}

// count takes what follows FROM.
func (w *warehouse) count(from string) (rows int, err error) {
	err = w.conn.QueryRow(context.Background(), "SELECT count(*) FROM "+from).Scan(&rows)
	return rows, err
}

func (w *warehouse) output(settings string) string {
	return fmt.Sprintf("{cdc_postgres: {dsn: %q, %s}}", w.server.DSN("postgres"), settings)
}

// filledBy has a reader start on an empty schema, and counts the rows that it leaves in dbo.t0.
func (w *warehouse) filledBy(r reader, settings string) reader {
	r = r.into(w.output(settings))
	r.prepare = func() error { return w.exec("DROP SCHEMA IF EXISTS dbo CASCADE") }
	return w.counting(r, "dbo.t0", r.want)
}

// counting has a reader fail unless it leaves that many rows. `from` is what follows FROM.
func (w *warehouse) counting(r reader, from string, rows int) reader {
	r.changes, r.want = r.shop.changes, rows
	r.arrived = func() (int, error) { return w.count(from) }
	return r
}

// withWarehouse runs a case on a fresh Postgres.
func withWarehouse(waiting backlog, run func(*warehouse, *shop) error) error {
	w, err := startWarehouse()
	if err != nil {
		return err
	}
	defer w.close()
	s, err := shopWith(waiting)
	if err != nil {
		return err
	}
	defer s.close()
	return run(w, s)
}

func (b bench) postgresBesideRelease() error {
	return withWarehouse(backlog{narrow, b.rows(600_000), 10}, func(w *warehouse, s *shop) error {
		return errors.Join(
			b.raceRelease(w.filledBy(b.connect("snapshot", s, fromSnapshot), "")),
			b.raceRelease(w.filledBy(b.connect("inserts", s, ""), fromChanges)))
	})
}

// oneRowBatches has the cost of a batch, as under a trickle of changes: an insert of each row, and then an update.
func (b bench) oneRowBatches() error {
	rows := b.rows(1000)
	return withWarehouse(backlog{narrow, rows, 1}, func(w *warehouse, s *shop) error {
		if err := s.commit("UPDATE t0 SET code = 'changed'", rows); err != nil {
			return err
		}
		r := w.filledBy(b.connect("cdc_postgres", s, ", batch: {rows: 1}"), fromChanges)
		return b.raceRelease(w.counting(r, "dbo.t0 WHERE code = 'changed'", rows))
	})
}

// churn updates half of the first table's rows, and deletes a tenth. It returns how many are left.
func (s *shop) churn() (left int, err error) {
	rows := s.changes
	deleted := (rows + 9) / 10
	return rows - deleted, errors.Join(s.commit("UPDATE t0 SET code = 'changed' WHERE id % 2 = 1", rows/2), s.commit("DELETE FROM t0 WHERE id % 10 = 0", deleted))
}

// postgresFeatures sends the same inserts, updates and deletes through each way to keep a table. Then come other shapes of rows.
func (b bench) postgresFeatures() error {
	rows := b.rows(100_000)
	return withWarehouse(backlog{narrow, rows, 10}, func(w *warehouse, s *shop) error {
		keyless, err := shopWith(backlog{shape{"keyless", strings.Replace(narrow.columns, " PRIMARY KEY", "", 1), narrow.row}, rows, 10})
		if err != nil {
			return err
		}
		defer keyless.close()
		if _, err := keyless.churn(); err != nil {
			return err
		}
		left, err := s.churn()
		if err != nil {
			return err
		}
		keeping := func(name string, s *shop, settings, from string) reader {
			return w.counting(w.filledBy(b.connect(name, s, ""), fromChanges+settings), from, left)
		}
		masked := keeping("behind a mapping", s, "", "dbo.t0 WHERE length(name) = 16")
		masked.output = strings.TrimSuffix(masked.output, "}") + ", " + maskName + "}"
		refused := w.counting(keeping("dead_letter, 1 in 1,000 refused", s, ", on_reject: dead_letter", ""), "dbo.t0", left-(rows+997)/1000)
		refused.prepare = func() error {
			return w.exec(strings.ReplaceAll(createNarrow, "dbo.t ", "dbo.t0 ") + "; ALTER TABLE dbo.t0 ADD CHECK (id % 1000 <> 2)")
		}
		readers := []reader{
			keeping("replica", s, "", "dbo.t0"),
			keeping("soft deletes", s, ", deletes: soft", "dbo.t0 WHERE _cdc_deleted_at IS NULL"),
			keeping("merge_databases", s, ", merge_databases: true", "dbo.t0"),
			keeping("scd2", s, ", mode: scd2", "dbo.t0 WHERE _cdc_valid_to IS NULL"),
			w.filledBy(b.connect("history", s, ""), "mode: history"),
			keeping("without a key", keyless, "", "dbo.t0"),
			masked, refused,
		}
		for _, other := range []backlog{{wide, rows / 2, 10}, {mostlyNull, rows / 2, 10}} {
			s, err := shopWith(other)
			if err != nil {
				return err
			}
			defer s.close()
			readers = append(readers, w.filledBy(b.connect("inserts, "+other.name, s, ""), fromChanges))
		}
		return b.race(readers...)
	})
}

// postgresTables has a few rows of many tables in each batch.
func (b bench) postgresTables() error {
	const tables, perTransaction = 100, 10
	w, err := startWarehouse()
	if err != nil {
		return err
	}
	defer w.close()
	s, err := newShop(standin.Options{}, tables, backlog{narrow, 0, 1})
	if err != nil {
		return err
	}
	defer s.close()
	for i := range b.rows(100) * tables {
		if err := s.insert(i%tables, i*perTransaction, backlog{narrow, perTransaction, perTransaction}); err != nil {
			return err
		}
	}
	r := w.filledBy(b.connect("100 tables, in turn", s, ""), fromChanges)
	return b.raceRelease(w.counting(r, fmt.Sprint("dbo.t", tables-1), s.changes/tables))
}
