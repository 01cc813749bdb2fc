// Package harness runs pipelines against the stand-in server, for tests.
package harness

import (
	"database/sql"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	_ "github.com/microsoft/go-mssqldb" // the real driver
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// Reader is the least-privilege login that pipelines use.
const (
	Reader         = "reader"
	ReaderPassword = "Hunter2-not-for-logs"
)

// Server is a stand-in whose database has CDC on and its capture job stopped,
// so that a test decides when changes are captured.
type Server struct {
	*standin.Server
	// Admin is connected as sysadmin.
	Admin *sql.DB
	t     testing.TB
}

// Start starts a Server that lasts as long as the test.
func Start(t testing.TB, options standin.Options) *Server {
	t.Helper()
	s := StartWithoutCDC(t, options)
	s.Exec("EXEC sys.sp_cdc_enable_db")
	s.Exec("EXEC sys.sp_cdc_stop_job")
	return s
}

// StartWithoutCDC is Start for a database that has only the Reader login.
func StartWithoutCDC(t testing.TB, options standin.Options) *Server {
	t.Helper()
	server, err := standin.Start(options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	s := &Server{Server: server, t: t}
	s.Reconnect()
	s.Exec("CREATE LOGIN %[1]s WITH PASSWORD = '%[2]s'; CREATE USER %[1]s FOR LOGIN %[1]s", Reader, ReaderPassword)
	return s
}

// Reconnect replaces Admin, after its connections were cut.
func (s *Server) Reconnect() {
	admin, err := sql.Open("sqlserver", s.URL())
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = admin.Close() })
	s.Admin = admin
}

// ReaderURL is the connection string of the Reader login.
func (s *Server) ReaderURL() string {
	parsed, err := url.Parse(s.URL())
	require.NoError(s.t, err)
	parsed.User = url.UserPassword(Reader, ReaderPassword)
	return parsed.String()
}

// Exec runs T-SQL as sysadmin. With arguments, the text is a format string.
func (s *Server) Exec(text string, args ...any) {
	s.t.Helper()
	if len(args) > 0 {
		text = fmt.Sprintf(text, args...)
	}
	_, err := s.Admin.Exec(text)
	require.NoError(s.t, err, text)
}

// Commit runs T-SQL as one transaction and captures it.
func (s *Server) Commit(text string, args ...any) {
	s.t.Helper()
	s.Exec("BEGIN TRANSACTION; "+text+"; COMMIT", args...)
	s.Capture()
}

// Capture runs one scan of the capture job.
func (s *Server) Capture() {
	s.t.Helper()
	s.Exec("EXEC sys.sp_cdc_scan")
}

// Path is a value of read_from.
type Path string

// The read paths.
const (
	ChangeTable Path = "change_table"
	Function    Path = "function"
)

// OnBothPaths runs a test once for each read path, in parallel.
func OnBothPaths(t *testing.T, test func(t *testing.T, path Path)) {
	t.Parallel()
	for _, path := range []Path{ChangeTable, Function} {
		t.Run(string(path), func(t *testing.T) {
			t.Parallel()
			test(t, path)
		})
	}
}

// Table creates dbo.<name> with the instance dbo_<name>, and gives Reader just
// the grants for the path. `options` are more arguments of sp_cdc_enable_table.
func (s *Server) Table(path Path, name, columns string, options ...string) {
	s.t.Helper()
	s.Exec("CREATE TABLE dbo.%[1]s (%[2]s); GRANT SELECT ON dbo.%[1]s TO %[3]s", Quote(name), columns, Reader)
	s.Enable(path, name, "dbo_"+name, options...)
}

// Enable creates a capture instance for dbo.<table>.
func (s *Server) Enable(path Path, table, instance string, options ...string) {
	s.t.Helper()
	if !strings.Contains(strings.Join(options, ""), "@role_name") {
		options = append(options, "@role_name = NULL")
	}
	s.Exec("EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = %s, @capture_instance = %s, %s",
		Text(table), Text(instance), strings.Join(options, ", "))
	if path == ChangeTable {
		s.Exec("GRANT SELECT ON cdc.%s TO %s", Quote(instance+"_CT"), Reader)
	}
}

// Disable drops a capture instance of dbo.<table>.
func (s *Server) Disable(table, instance string) {
	s.t.Helper()
	s.Exec("EXEC sys.sp_cdc_disable_table @source_schema = N'dbo', @source_name = %s, @capture_instance = %s", Text(table), Text(instance))
}

// MaxLSN returns the max LSN as SQL Server prints it.
func (s *Server) MaxLSN() string {
	s.t.Helper()
	var raw []byte
	require.NoError(s.t, s.Admin.QueryRow("SELECT sys.fn_cdc_get_max_lsn()").Scan(&raw))
	return fmt.Sprintf("0x%X", raw)
}

// CleanUp removes an instance's changes below an LSN.
func (s *Server) CleanUp(instance, below string) {
	s.t.Helper()
	s.Exec("EXEC sys.sp_cdc_cleanup_change_table @capture_instance = %s, @low_water_mark = %s, @threshold = 5000", Text(instance), below)
}

// InsertRange commits the rows (id, 'v<id>') for ids from `first` on, `perTransaction` at a time.
func (s *Server) InsertRange(table string, first, rows, perTransaction int) {
	s.t.Helper()
	require.NoError(s.t, s.BulkInsert("shop", "dbo."+Quote(table), rows, perTransaction, func(i int) []any {
		return []any{first + i, fmt.Sprint("v", first+i)}
	}))
}

// OnceAtRow runs act when Reader's read of an instance first reaches a row, and then injects its fault.
// The function that it returns tells whether that has happened.
func (s *Server) OnceAtRow(instance string, row int, act func() standin.Fault) (happened func() bool) {
	var once sync.Once
	done := make(chan struct{})
	s.OnRead(func(read standin.Read) (fault standin.Fault) {
		if read.Login == Reader && read.Instance == instance && read.Row == row {
			once.Do(func() {
				fault = act()
				close(done)
			})
		}
		return fault
	})
	return func() bool {
		select {
		case <-done:
			return true
		default:
			return false
		}
	}
}

// Quote makes an identifier of any text.
func Quote(name string) string { return "[" + strings.ReplaceAll(name, "]", "]]") + "]" }

// Text makes a string literal of any text.
func Text(text string) string { return "N'" + strings.ReplaceAll(text, "'", "''") + "'" }
