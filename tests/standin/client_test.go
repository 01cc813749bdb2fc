package standin_test

import (
	"database/sql"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	mssql "github.com/microsoft/go-mssqldb"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// client is one connection through the real driver.
type client struct {
	testing.TB
	server *standin.Server
	conn   *sql.Conn
}

// start connects to a new server. Its capture job is too slow to matter, so tests scan when they choose.
func start(t testing.TB, options standin.Options) client {
	if options.CaptureInterval == 0 {
		options.CaptureInterval = time.Hour
	}
	server, err := standin.Start(options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	return connect(t, server, server.URL())
}

// startCapturing also creates dbo.t with the given columns, captured as dbo_t.
func startCapturing(t testing.TB, columns string) client {
	c := start(t, standin.Options{})
	c.capture(columns)
	return c
}

func (c client) capture(columns string) {
	c.exec(`CREATE TABLE t (` + columns + `); EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_enable_table 'dbo', 't', @role_name = NULL`)
}

func open(t testing.TB, dsn string) *sql.DB {
	db, err := sql.Open("sqlserver", dsn)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func connect(t testing.TB, server *standin.Server, dsn string) client {
	conn, err := open(t, dsn).Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return client{t, server, conn}
}

func (c client) another() client { return connect(c.TB, c.server, c.server.URL()) }

func (c client) in(t *testing.T) client { return client{t, c.server, c.conn} }

func (c client) urlFor(login, password string) string {
	u, err := url.Parse(c.server.URL())
	require.NoError(c, err)
	u.User = url.UserPassword(login, password)
	return u.String()
}

// newReader connects as a new login named reader, which has no permissions.
func (c client) newReader() client {
	c.exec(`CREATE LOGIN reader WITH PASSWORD = 'pw', CHECK_POLICY = OFF; CREATE USER reader FOR LOGIN reader`)
	return connect(c.TB, c.server, c.urlFor("reader", "pw"))
}

func (c client) exec(text string, args ...any) {
	c.Helper()
	_, err := c.conn.ExecContext(c.Context(), text, args...)
	require.NoError(c, err, text)
}

// commit runs text and captures its changes.
func (c client) commit(text string) {
	c.Helper()
	c.exec(text + "; EXEC sys.sp_cdc_scan")
}

// try gives the rows of all results, each as its values between bars.
func (c client) try(text string, args ...any) (lines []string, err error) {
	rows, err := c.conn.QueryContext(c.Context(), text, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for more := true; more; more = rows.NextResultSet() {
		types, _ := rows.ColumnTypes()
		values, cells := make([]any, len(types)), make([]string, len(types))
		for i := range values {
			values[i] = new(any)
		}
		for rows.Next() {
			require.NoError(c, rows.Scan(values...))
			for i, v := range values {
				cells[i] = show(*v.(*any), types[i].DatabaseTypeName())
			}
			lines = append(lines, strings.Join(cells, "|"))
		}
	}
	return lines, rows.Err()
}

func show(value any, typeName string) string {
	switch v := value.(type) {
	case nil:
		return "NULL"
	case time.Time:
		return v.Format(time.RFC3339Nano)
	case []byte:
		if typeName == "DECIMAL" || strings.HasSuffix(typeName, "MONEY") {
			return string(v)
		}
		return fmt.Sprintf("0x%X", v)
	}
	return fmt.Sprint(value)
}

func (c client) query(text string, args ...any) []string {
	c.Helper()
	lines, err := c.try(text, args...)
	require.NoError(c, err, text)
	return lines
}

func (c client) expect(text string, want ...string) {
	c.Helper()
	require.Equal(c, want, c.query(text), text)
}

func (c client) expectError(number int32, text string) {
	c.Helper()
	_, err := c.conn.ExecContext(c.Context(), text)
	requireError(c, number, err)
}

func requireError(t testing.TB, number int32, err error) {
	t.Helper()
	var sent mssql.Error
	require.ErrorAs(t, err, &sent)
	require.Equal(t, number, sent.Number, sent.Message)
}

// examined counts the rows that a query reads.
func (c client) examined(text string, args ...any) int64 {
	c.Helper()
	before := c.server.Stats().RowsExamined
	c.query(text, args...)
	return c.server.Stats().RowsExamined - before
}

// fill captures rows (i, 'v') in a table of two columns.
func (c client) fill(rows, perTransaction int) {
	require.NoError(c, c.server.BulkInsert("shop", "dbo.t", rows, perTransaction, func(i int) []any { return []any{i, "v"} }))
}

const (
	narrow      = "id int PRIMARY KEY, v varchar(20)"
	wholeWindow = "sys.fn_cdc_get_min_lsn('dbo_t'), sys.fn_cdc_get_max_lsn()"
	allChanges  = "cdc.fn_cdc_get_all_changes_dbo_t(" + wholeWindow + ", N'all update old')"
	netChanges  = "cdc.fn_cdc_get_net_changes_dbo_t(" + wholeWindow + ", N'all')"
	inKeyOrder  = " ORDER BY __$start_lsn, __$command_id, __$seqval, __$operation"
)
