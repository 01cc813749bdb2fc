package campaign

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// postgres is one database of a server that all schedules share. The product reaches it through the wire, and the checker directly.
type postgres struct {
	server      url.URL
	name        string
	destination Destination
	wire        *wire
	hasBackup   bool
}

func newPostgres(dsn string, destination Destination, wire *wire) *postgres {
	server, err := url.Parse(dsn)
	must(err)
	p := &postgres{server: *server, name: "copy_" + strings.ToLower(rand.Text()), destination: destination, wire: wire}
	must(p.exec("postgres", "CREATE DATABASE %s", p.name))
	go wire.forwardTo(server.Host)
	return p
}

func (p *postgres) output() string {
	dsn := p.server
	dsn.Host, dsn.Path = p.wire.Addr().String(), p.name
	fields := map[Destination]string{postgresReplica: "mode: replica", postgresSoft: "deletes: soft", postgresSCD2: "mode: scd2"}
	return fmt.Sprintf("{cdc_postgres: {dsn: %q, %s}}", dsn.String(), fields[p.destination])
}

func (p *postgres) use(database string, do func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	dsn := p.server
	dsn.Path = database
	conn, err := pgx.Connect(ctx, dsn.String()+"&timezone=UTC")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return do(ctx, conn)
}

func (p *postgres) exec(database, format string, args ...any) error {
	return p.use(database, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, fmt.Sprintf(format, args...))
		return err
	})
}

// tamper reports false if the table is not there yet, or if a batch that is being held has it locked.
func (p *postgres) tamper(format string, args ...any) bool {
	err := p.exec(p.name, "SET lock_timeout = '100ms'; "+format, args...)
	if failed, ok := errors.AsType[*pgconn.PgError](err); ok {
		const noSchema, noTable, locked, deadlock = "3F000", "42P01", "55P03", "40P01"
		switch failed.Code {
		case noSchema, noTable, locked, deadlock:
			return false
		}
	}
	must(err)
	return true
}

func (p *postgres) check(e evidence) error {
	return p.use(p.name, func(ctx context.Context, conn *pgx.Conn) error {
		for _, t := range e.tables {
			found, _ := conn.Query(ctx, "SELECT to_json(r) FROM dbo."+t.name+" r") // CollectRows has the error
			stored, err := pgx.CollectRows(found, pgx.RowTo[row])
			if err == nil {
				err = e.checkRows(t, currentRows(t, stored))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// currentRows leaves out flagged rows, closed versions and the output's own columns.
func currentRows(t *table, stored []row) (rows []row) {
	isSet := func(value []byte) bool { return value != nil && string(value) != "null" }
	for _, r := range stored {
		if isSet(r["_cdc_deleted_at"]) || isSet(r["_cdc_valid_to"]) {
			continue
		}
		maps.DeleteFunc(r, func(name string, _ json.RawMessage) bool { return strings.HasPrefix(name, "_cdc_") })
		for i, sqlType := range t.types {
			name := fmt.Sprint("c", i)
			r[name] = asInMessage(sqlType, r[name])
		}
		rows = append(rows, r)
	}
	return rows
}

// whileAlone keeps the product out, since Postgres copies and drops only a database that nobody uses.
func (p *postgres) whileAlone(statements ...string) {
	was := p.wire.down.Swap(true)
	defer p.wire.down.Store(was)
	must(p.exec("postgres", "ALTER DATABASE %s ALLOW_CONNECTIONS false", p.name))
	p.wire.cutAll()
	must(p.exec("postgres", "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = '%s'", p.name))
	for _, statement := range statements {
		must(p.exec("postgres", statement, p.name))
	}
	must(p.exec("postgres", "ALTER DATABASE %s ALLOW_CONNECTIONS true", p.name))
}

func (p *postgres) backUp() {
	p.whileAlone("CREATE DATABASE %s_backup TEMPLATE %[1]s")
	p.hasBackup = true
}

func (p *postgres) restore() {
	p.whileAlone("DROP DATABASE %s WITH (FORCE)", "ALTER DATABASE %s_backup RENAME TO %[1]s")
	p.hasBackup = false
}

func (p *postgres) close() {
	// What stays behind goes with the server.
	_ = p.exec("postgres", "DROP DATABASE %s WITH (FORCE)", p.name)
	_ = p.exec("postgres", "DROP DATABASE IF EXISTS %s_backup", p.name)
}
