// Package sqlserver has a test for each behaviour of the server that the input relies on, in plain
// T-SQL and without the input. Against the stand-in they show only that it behaves as we believe
// SQL Server does. Against SQL Server, one that fails refutes that belief.
package sqlserver

import (
	"database/sql"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	mssql "github.com/microsoft/go-mssqldb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestMain(m *testing.M) { os.Exit(harness.RunTests(m)) }

const (
	idAndValue = "id int PRIMARY KEY, v varchar(20)"
	zeroLSN    = "0x00000000000000000000"

	minLSN = "sys.fn_cdc_get_min_lsn(N'dbo_t')"
	maxLSN = "sys.fn_cdc_get_max_lsn()"

	byCommand = " ORDER BY __$start_lsn, __$command_id, __$seqval, __$operation"
	bySeqval  = " ORDER BY __$start_lsn, __$seqval, __$operation"
)

func allChanges(from, to string) string {
	return fmt.Sprintf("cdc.fn_cdc_get_all_changes_dbo_t(%s, %s, N'all update old')", from, to)
}

func netChanges(from, to, filter string) string {
	return fmt.Sprintf("cdc.fn_cdc_get_net_changes_dbo_t(%s, %s, N'%s')", from, to, filter)
}

// database is a test's own, with a session for the sysadmin and one for the least-privilege user.
type database struct {
	*harness.Server
	admin, reader session
}

// empty also makes the test parallel.
func empty(t *testing.T) database {
	t.Helper()
	return emptyWith(t, standin.Options{})
}

func emptyWith(t *testing.T, options standin.Options) database {
	t.Helper()
	t.Parallel()
	return enter(t, harness.Start(t, options))
}

// needVersion skips the test on an older SQL Server. The stand-in has the features of every version.
func (db database) needVersion(year int) {
	db.admin.t.Helper()
	if strings.Contains(db.admin.value("@@VERSION"), "(stand-in)") {
		return
	}
	major := map[int]int{2019: 15, 2022: 16, 2025: 17}[year]
	if db.admin.value(fmt.Sprintf("IIF(CAST(SERVERPROPERTY('ProductMajorVersion') AS int) < %d, 1, 0)", major)) == "1" {
		harness.Skip(db.admin.t, fmt.Sprintf("needs SQL Server %d or later", year))
	}
}

func enter(t *testing.T, s *harness.Server) database {
	t.Helper()
	return database{s, connect(t, s.Open(s.URL())), connect(t, s.Open(s.ReaderURL()))}
}

// withTable has dbo.t, which capture has reached. The reader may select from it and from its change table.
func withTable(t *testing.T, columns string, options ...string) database {
	t.Helper()
	return empty(t).with(columns, options...)
}

func (db database) with(columns string, options ...string) database {
	db.admin.t.Helper()
	db.Table(harness.ChangeTable, "t", columns, options...)
	db.Capture()
	return db
}

// commit returns the transaction's LSN.
func (db database) commit(text string) string {
	db.admin.t.Helper()
	db.Commit(text)
	return db.MaxLSN()
}

// session is one connection.
type session struct {
	t    *testing.T
	conn *sql.Conn
}

func connect(t *testing.T, pool *sql.DB) session {
	t.Helper()
	conn, err := pool.Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return session{t, conn}
}

// try returns the rows of all results, each as its values between bars.
func (s session) try(text string, args ...any) (lines []string, err error) {
	rows, err := s.conn.QueryContext(s.t.Context(), text, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for more := true; more; more = rows.NextResultSet() {
		names, _ := rows.Columns()
		values, cells := make([]any, len(names)), make([]string, len(names))
		for i := range values {
			values[i] = (*cell)(&cells[i])
		}
		for rows.Next() {
			require.NoError(s.t, rows.Scan(values...))
			lines = append(lines, strings.Join(cells, "|"))
		}
	}
	return lines, rows.Err()
}

// cell is a value as text. Bytes are a binary literal, and times have no zone.
type cell string

const clockLayout = "2006-01-02T15:04:05.999999999"

func (c *cell) Scan(value any) error {
	switch v := value.(type) {
	case nil:
		*c = "NULL"
	case []byte:
		*c = cell(fmt.Sprintf("0x%X", v))
	case time.Time:
		*c = cell(v.Format(clockLayout))
	default:
		*c = cell(fmt.Sprint(v))
	}
	return nil
}

func (s session) rows(text string, args ...any) []string {
	s.t.Helper()
	lines, err := s.try(text, args...)
	require.NoError(s.t, err, text)
	return lines
}

// columns keeps some columns of a procedure's result, by their place from 0, which is how the input reads them.
func (s session) columns(text string, places ...int) []string {
	s.t.Helper()
	lines := s.rows(text)
	for i, line := range lines {
		var kept []string
		for _, place := range places {
			kept = append(kept, strings.Split(line, "|")[place])
		}
		lines[i] = strings.Join(kept, "|")
	}
	return lines
}

func (s session) value(expression string) string {
	s.t.Helper()
	lines := s.rows("SELECT " + expression)
	require.Len(s.t, lines, 1, expression)
	return lines[0]
}

func (s session) expect(text string, want ...string) {
	s.t.Helper()
	assert.Equal(s.t, want, s.rows(text), text)
}

func (s session) expectError(number int32, text string) {
	s.t.Helper()
	_, err := s.conn.ExecContext(s.t.Context(), text)
	assert.Contains(s.t, errorNumbers(s.t, err), number, "%s: %v", text, err)
}

// begin leaves a transaction open on the session, until it is ended or the test is.
func (s session) begin(text string) *sql.Tx {
	s.t.Helper()
	transaction, err := s.conn.BeginTx(s.t.Context(), nil)
	require.NoError(s.t, err)
	_, err = transaction.Exec(text)
	require.NoError(s.t, err, text)
	return transaction
}

func errorNumbers(t *testing.T, err error) (numbers []int32) {
	t.Helper()
	var refusal mssql.Error
	require.ErrorAs(t, err, &refusal)
	for _, each := range refusal.All {
		numbers = append(numbers, each.Number)
	}
	return append(numbers, refusal.Number)
}
