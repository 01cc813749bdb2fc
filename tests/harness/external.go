package harness

import (
	"cmp"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	mssql "github.com/microsoft/go-mssqldb"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

const (
	dsnVariable  = "MSSQL_TEST_DSN"
	zoneVariable = "MSSQL_TEST_TIME_ZONE"
)

// External reports whether MSSQL_TEST_DSN names a server for all tests to share.
// The harness then sends the same T-SQL whether that is SQL Server or a stand-in.
func External() bool { return os.Getenv(dsnVariable) != "" }

// external is filled by connectExternal.
var external struct {
	address       url.URL
	master        *sql.DB
	version, zone string
	// administering is held for work that touches model or msdb, where sessions deadlock with each other.
	administering sync.Mutex
}

var connectExternal = sync.OnceValue(prepareExternal)

func prepareExternal() (err error) {
	if external.address, err = parseAddress(os.Getenv(dsnVariable)); err != nil {
		return err
	}
	if external.master, err = sql.Open("sqlserver", inDatabase(external.address, "master")); err != nil {
		return err
	}
	if err := external.master.QueryRow("SELECT @@VERSION").Scan(&external.version); err != nil {
		return err
	}
	external.version, _, _ = strings.Cut(external.version, "\n")
	if _, err := external.master.Exec("SELECT CURRENT_TIMEZONE_ID()"); err != nil {
		external.zone = cmp.Or(os.Getenv(zoneVariable), "UTC")
	}
	// By default a write of over 64 KB to a captured column fails, and the net function gives no masks.
	_, err = external.master.Exec("EXEC sp_configure 'max text repl size', -1; EXEC sp_configure 'clr enabled', 1; RECONFIGURE")
	return err
}

// parseAddress reads a connection string and takes its database out. The error does not quote the password.
func parseAddress(dsn string) (url.URL, error) {
	address, err := url.Parse(dsn)
	if err != nil || address.Scheme != "sqlserver" || address.Port() == "" {
		return url.URL{}, errors.New("write it as sqlserver://sa:password@host:1433?TrustServerCertificate=true")
	}
	query := address.Query()
	for key := range query {
		if strings.EqualFold(key, "database") {
			query.Del(key)
		}
	}
	address.RawQuery = query.Encode()
	return *address, nil
}

func inDatabase(address url.URL, database string) string {
	address.RawQuery = strings.TrimSuffix("database="+url.QueryEscape(database)+"&"+address.RawQuery, "&")
	return address.String()
}

func (s *Server) createDatabase(options standin.Options) {
	s.t.Helper()
	collate := ""
	if options.Collation != "" {
		collate, options.Collation = " COLLATE "+options.Collation, ""
	}
	if options != (standin.Options{}) {
		NeedStandIn(s.t, "options")
	}
	tally.enrol(s.t)
	require.NoError(s.t, connectExternal(), dsnVariable)
	s.address, s.Zone, s.suffix = external.address, external.zone, "_"+strings.ToLower(rand.Text()[:10])
	s.Database += s.suffix
	s.administer(external.master, "CREATE DATABASE "+s.Database+collate)
	// That also removes the database's jobs.
	s.t.Cleanup(func() { s.exclusively("DROP DATABASE " + s.Database) })
}

// exclusively ends every session in the database, and then runs a statement that needs that.
func (s *Server) exclusively(text string) {
	s.t.Helper()
	s.administer(external.master, fmt.Sprintf("ALTER DATABASE %s SET SINGLE_USER WITH ROLLBACK IMMEDIATE; %s", s.Database, text))
}

// administer runs statements that a busy or newly started server may refuse for a while.
func (s *Server) administer(db *sql.DB, statements ...string) {
	s.t.Helper()
	if External() {
		external.administering.Lock()
		defer external.administering.Unlock()
	}
	for _, text := range statements {
		_, err := db.Exec(text)
		for deadline := time.Now().Add(Patience); raised(err, passingRefusals...) && time.Now().Before(deadline); _, err = db.Exec(text) {
			time.Sleep(50 * time.Millisecond)
		}
		require.NoError(s.t, err, text)
	}
}

var passingRefusals = []int32{
	1205,                   // deadlock
	1807,                   // model is locked
	3101, 3702, 5061, 5064, // the database is in use
	14258, // Agent is starting
	15434, // the login still has a session
}

// raised reports whether the server gave one of the errors. The CDC procedures quote them inside their own.
func raised(err error, numbers ...int32) bool {
	refusal, _ := errors.AsType[mssql.Error](err)
	return slices.ContainsFunc(refusal.All, func(each mssql.Error) bool {
		return slices.ContainsFunc(numbers, func(number int32) bool {
			return each.Number == number || strings.Contains(each.Message, fmt.Sprintf("error returned was %d:", number))
		})
	})
}
