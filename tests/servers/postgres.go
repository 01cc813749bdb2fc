package servers

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// Postgres is a PostgreSQL server with default settings and a directory of its own.
type Postgres struct {
	// Password is that of the superuser, postgres.
	Password string

	bin, dir, port string
	user           *syscall.Credential
	process        *process
	databases      atomic.Int32
}

// NewPostgres starts a server that lasts as long as the test.
func NewPostgres(t testing.TB) *Postgres {
	t.Helper()
	p, err := StartPostgres()
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

// StartPostgres starts a server, which the caller must close.
func StartPostgres() (_ *Postgres, err error) {
	p := &Postgres{Password: rand.Text()}
	if p.bin, err = postgresBin(); err != nil {
		return nil, err
	}
	if p.port, err = FreePort(); err != nil {
		return nil, err
	}
	if p.dir, err = os.MkdirTemp("", "postgres"); err != nil {
		return nil, err
	}
	if err = p.initialise(); err == nil {
		err = p.Start()
	}
	if err != nil {
		_ = os.RemoveAll(p.dir)
		return nil, err
	}
	return p, nil
}

func postgresBin() (string, error) {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		initdb, err = filepath.EvalSymlinks(initdb)
		return filepath.Dir(initdb), err
	}
	// Debian keeps the server's programs off the path.
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1]), nil
	}
	return "", notInstalled("PostgreSQL")
}

func (p *Postgres) initialise() error {
	// Postgres refuses to run as root.
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		if err != nil {
			return err
		}
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		p.user = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		if err := os.Chown(p.dir, uid, gid); err != nil {
			return err
		}
	}
	if err := os.WriteFile(filepath.Join(p.dir, "password"), []byte(p.Password), 0o644); err != nil {
		return err
	}
	initdb := exec.Command(filepath.Join(p.bin, "initdb"), "--pgdata=data", "--username=postgres", "--pwfile=password",
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync")
	initdb.Dir, initdb.SysProcAttr = p.dir, &syscall.SysProcAttr{Credential: p.user}
	if output, err := initdb.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, output)
	}
	return nil
}

// Start brings a crashed server back, with its data and on its port.
func (p *Postgres) Start() (err error) {
	p.process, err = start(p.dir, p.user, "QUIT", func() error { return p.exec("SELECT") },
		filepath.Join(p.bin, "postgres"), "-D", "data", "-h", "127.0.0.1", "-p", p.port, "-k", "")
	return err
}

// Crash stops the server without a checkpoint, so that Start has to recover.
func (p *Postgres) Crash() {
	if p.process != nil {
		p.process.stop()
	}
}

// Restart is Crash and then Start.
func (p *Postgres) Restart() error {
	p.Crash()
	return p.Start()
}

// Close stops the server and removes its data.
func (p *Postgres) Close() {
	p.Crash()
	_ = os.RemoveAll(p.dir)
}

// DSN is the superuser's connection string for a database.
func (p *Postgres) DSN(database string) string {
	return fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%s/%s?sslmode=disable", p.Password, p.port, database)
}

func (p *Postgres) exec(statement string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, p.DSN("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

// Database is one test's database.
type Database struct {
	DSN string
	t   testing.TB
	bin string
}

// Database creates an empty one.
func (p *Postgres) Database(t testing.TB) Database {
	t.Helper()
	name := fmt.Sprint("test", p.databases.Add(1))
	require.NoError(t, p.exec("CREATE DATABASE "+name))
	return Database{p.DSN(name), t, p.bin}
}

// Dump returns what pg_dump makes of the database.
func (d Database) Dump() []byte {
	d.t.Helper()
	dump, err := exec.Command(filepath.Join(d.bin, "pg_dump"), "--format=custom", d.DSN).Output()
	require.NoError(d.t, err)
	return dump
}

// Restore has pg_restore replace what a Dump holds, in one transaction.
func (d Database) Restore(dump []byte) {
	d.t.Helper()
	var output []byte
	var err error
	// It takes its locks in another order than a writer does.
	for again := true; again; again = bytes.Contains(output, []byte("deadlock")) {
		restore := exec.Command(filepath.Join(d.bin, "pg_restore"), "--clean", "--single-transaction", "--dbname="+d.DSN)
		restore.Stdin = bytes.NewReader(dump)
		output, err = restore.CombinedOutput()
	}
	require.NoError(d.t, err, string(output))
}

// SetForAll changes a setting of the whole server, also for the sessions that are open.
func (d Database) SetForAll(setting, value string) {
	d.t.Helper()
	d.Exec(fmt.Sprintf("ALTER SYSTEM SET %s = '%s'", setting, value))
	d.Exec("SELECT pg_reload_conf()")
	// The server has told the open sessions by the time that it lets in a new one.
	require.Eventually(d.t, func() bool { return d.Rows("SHOW " + setting)[0] == value }, time.Minute, 10*time.Millisecond)
}

// Exec runs statements.
func (d Database) Exec(statements string) {
	d.t.Helper()
	d.Rows(statements)
}

// Rows runs statements in UTC and returns the last one's rows, as in "7|text|NULL".
// It connects each time, so it works across restarts.
func (d Database) Rows(statements string) (rows []string) {
	d.t.Helper()
	ctx := d.t.Context()
	conn, err := pgx.Connect(ctx, d.DSN+"&timezone=UTC")
	require.NoError(d.t, err)
	defer conn.Close(ctx)
	results, err := conn.PgConn().Exec(ctx, statements).ReadAll()
	require.NoError(d.t, err, statements)
	for _, row := range results[len(results)-1].Rows {
		values := make([]string, len(row))
		for i, value := range row {
			if values[i] = string(value); value == nil {
				values[i] = "NULL"
			}
		}
		rows = append(rows, strings.Join(values, "|"))
	}
	return rows
}
