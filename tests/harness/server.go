// Package harness runs pipelines for tests: against a stand-in for each test,
// or against the one server that MSSQL_TEST_DSN names.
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

// Reader is the least-privilege user that pipelines read as. On a test's own stand-in its login has the same name.
const (
	Reader         = "reader"
	ReaderPassword = "Hunter2-not-for-logs"
)

// Server is a test's own database, with CDC on and its capture job stopped,
// so that the test decides when changes are captured.
type Server struct {
	// Server is the test's own stand-in, or nil if the database is on the External server.
	*standin.Server
	// Admin is connected as sysadmin.
	Admin *sql.DB
	// Database and Login are "shop" and Reader, with a suffix on the External server.
	Database, Login string
	// Zone is what server_time_zone must say, or "" if the External server names its zone or there is none.
	Zone string

	t       testing.TB
	address url.URL // with the sysadmin's credentials, and no database
	suffix  string
}

// Start starts a Server that lasts as long as the test.
func Start(t testing.TB, options standin.Options) *Server {
	t.Helper()
	s := StartWithoutCDC(t, options)
	s.EnableCDC()
	return s
}

// StartWithoutCDC is Start for a database that has only the Reader user.
func StartWithoutCDC(t testing.TB, options standin.Options) *Server {
	t.Helper()
	s := &Server{t: t, Database: "shop"}
	if External() {
		s.createDatabase(options)
	} else {
		var err error
		s.Server, err = standin.Start(options)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.Server.Close()) })
		s.address, err = parseAddress(s.Server.URL())
		require.NoError(t, err)
	}
	s.Reconnect()
	s.Login = s.CreateUser(Reader, ReaderPassword)
	return s
}

// CreateUser creates a user without grants, and returns the name of its login.
func (s *Server) CreateUser(name, password string) (login string) {
	s.t.Helper()
	login = name + s.suffix
	s.Exec("CREATE LOGIN %s WITH PASSWORD = %s, CHECK_POLICY = OFF", login, strings.TrimPrefix(Text(password), "N"))
	if External() {
		s.t.Cleanup(func() { s.administer(external.master, "DROP LOGIN "+login) })
	}
	s.Exec("CREATE USER %s FOR LOGIN %s", name, login)
	return login
}

// Reconnect replaces Admin, after its connections were cut.
func (s *Server) Reconnect() { s.Admin = s.Open(s.URL()) }

// Open returns a pool of connections that lasts as long as the test.
func (s *Server) Open(dsn string) *sql.DB {
	db, err := sql.Open("sqlserver", dsn)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = db.Close() })
	return db
}

// Addr is the server's host and port.
func (s *Server) Addr() string { return s.address.Host }

// URL is the connection string of the sysadmin.
func (s *Server) URL() string { return inDatabase(s.address, s.Database) }

// ReaderURL is the connection string of the Reader user.
func (s *Server) ReaderURL() string {
	address := s.address
	address.User = url.UserPassword(s.Login, ReaderPassword)
	return inDatabase(address, s.Database)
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

// OnEachSeqvalShape runs a test once for each way in which the stand-in can number a bulk key update, in parallel.
// The External server has its own way, so there the test runs once.
func OnEachSeqvalShape(t *testing.T, test func(t *testing.T, options standin.Options)) {
	if External() {
		test(t, standin.Options{})
		return
	}
	for name, shape := range map[string]standin.Seqvals{
		"shared": standin.SeqvalsShared, "interleaved": standin.SeqvalsInterleaved, "in_order": standin.SeqvalsInOrder,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, standin.Options{KeyUpdateSeqvals: shape})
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
	s.administer(s.Admin, fmt.Sprintf("EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = %s, @capture_instance = %s, %s",
		Text(table), Text(instance), strings.Join(options, ", ")))
	if path == ChangeTable {
		s.Exec("GRANT SELECT ON cdc.%s TO %s", Quote(instance+"_CT"), Reader)
	}
}

// Disable drops a capture instance of dbo.<table>.
func (s *Server) Disable(table, instance string) {
	s.t.Helper()
	s.administer(s.Admin, fmt.Sprintf("EXEC sys.sp_cdc_disable_table @source_schema = N'dbo', @source_name = %s, @capture_instance = %s", Text(table), Text(instance)))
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

// BackUp saves the database under a name.
func (s *Server) BackUp(name string) {
	s.t.Helper()
	s.Exec("BACKUP DATABASE %[1]s TO DISK = '%[1]s_%[2]s.bak' WITH INIT", s.Database, name)
}

// Restore ends every session in the database, and takes it back to a BackUp.
func (s *Server) Restore(name string) {
	s.t.Helper()
	restore := fmt.Sprintf("RESTORE DATABASE %[1]s FROM DISK = '%[1]s_%[2]s.bak' WITH REPLACE", s.Database, name)
	if External() {
		s.exclusively(restore + "; ALTER DATABASE " + s.Database + " SET MULTI_USER")
	} else {
		s.Exec("USE master; " + restore)
	}
	s.Reconnect()
}

// InsertRange commits the rows (id, 'v<id>') for ids from `first` on, `perTransaction` at a time.
func (s *Server) InsertRange(table string, first, rows, perTransaction int) {
	s.t.Helper()
	require.NoError(s.t, s.BulkInsert(s.Database, "dbo."+Quote(table), rows, perTransaction, func(i int) []any {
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
