// Package standin is an in-memory server that stands in for SQL Server in tests. It speaks TDS to
// real drivers, executes T-SQL and models Change Data Capture. What it does not model is an error.
package standin

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/engine"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

const (
	adminPassword = "Standin-1"
	firstDatabase = "shop"
)

// Options configures a Server. The zero value is usable.
type Options struct {
	// Listen is the address to serve on. The default is 127.0.0.1:0.
	Listen string
	// TimeZone is that of the server's clock. The default is UTC.
	TimeZone *time.Location
	// CaptureInterval is the time between scans of the log. The default is 100ms.
	// A test can also stop the job with sys.sp_cdc_stop_job and scan with sys.sp_cdc_scan.
	CaptureInterval time.Duration
	// NoTLS makes the server decline encryption.
	NoTLS bool
	// NoTimeZoneID takes CURRENT_TIMEZONE_ID away, as on SQL Server 2019.
	NoTimeZoneID bool
	// NullBitsInDeletes records NULL for NOT NULL bit columns in delete rows, as some servers do.
	NullBitsInDeletes bool
	// Collation is that of the database shop. A case-sensitive one makes names so too.
	Collation string
	// LogTimeZone is that of the clock that dates commits. The default is TimeZone.
	LogTimeZone *time.Location
	// EngineEdition is what SERVERPROPERTY reports. The default is 3. With 5, Azure SQL Database, USE is refused; nothing else changes.
	EngineEdition int
	// NoIdleMappingRows keeps the max LSN still while nothing is committed.
	NoIdleMappingRows bool
	// NullStartLSN makes a new instance's start_lsn NULL until the next scan.
	NullStartLSN bool
	// NoCommandID makes a build from before KB3030352: change tables lack __$command_id, and net changes go by __$seqval.
	NoCommandID bool
	// KeyUpdateSeqvals is how an update of several rows' keys numbers its deletes and inserts.
	KeyUpdateSeqvals Seqvals
	// RecoveryStatus is how sys.database_recovery_status answers.
	RecoveryStatus RecoveryStatus
	// SHA1Handshake makes the server hang up on a client that accepts no SHA-1 signature in the TLS handshake.
	SHA1Handshake bool
	// RowsPerSecond limits the result rows that each connection sends. The default is no limit.
	RowsPerSecond int
	// Latency is added to every request.
	Latency time.Duration
}

// Seqvals is a value of Options.KeyUpdateSeqvals.
type Seqvals = engine.Seqvals

// In the first two, the order of seqvals contradicts that of the command ids.
const (
	SeqvalsShared      = engine.SeqvalsShared      // a row's delete and insert have the same
	SeqvalsInterleaved = engine.SeqvalsInterleaved // each delete, and then its insert, has its own
	SeqvalsInOrder     = engine.SeqvalsInOrder     // all the deletes and then all the inserts have their own
)

// RecoveryStatus is a value of Options.RecoveryStatus.
type RecoveryStatus = engine.RecoveryStatus

// The view has a row for each database, has none, or raises Msg 229.
const (
	RecoveryStatusShown   = engine.RecoveryStatusShown
	RecoveryStatusEmpty   = engine.RecoveryStatusEmpty
	RecoveryStatusRefused = engine.RecoveryStatusRefused
)

// Server is a running stand-in. Its methods are safe for concurrent use.
type Server struct {
	engine         *engine.Engine
	listener       net.Listener
	tls            *tls.Config
	certificatePEM []byte
	requestHook    atomic.Pointer[func(Request) Fault]
	loginHook      atomic.Pointer[func(string) Fault]
	latency        time.Duration

	stop    context.CancelFunc
	workers sync.WaitGroup

	mu          sync.Mutex
	connections map[*connection]struct{}
}

// Start serves the empty database shop.
func Start(options Options) (*Server, error) {
	if options.CaptureInterval < 0 {
		return nil, errors.New("the capture interval must be positive")
	}
	if options.RowsPerSecond < 0 || options.Latency < 0 {
		return nil, errors.New("the row rate and the latency cannot be negative")
	}
	s := &Server{latency: options.Latency, connections: map[*connection]struct{}{}}
	var collation *sqltype.Collation
	err := catch(func() { collation = sqltype.CollationNamed(cmp.Or(options.Collation, sqltype.DefaultCollation.Name)) })
	if err != nil {
		return nil, err
	}
	if !options.NoTLS {
		if s.tls, s.certificatePEM, err = selfSignedTLS(); err != nil {
			return nil, fmt.Errorf("making a certificate: %w", err)
		}
		if options.SHA1Handshake {
			s.tls.GetConfigForClient = requireSHA1
		}
	}
	if s.listener, err = net.Listen("tcp", cmp.Or(options.Listen, "127.0.0.1:0")); err != nil {
		return nil, err
	}
	s.engine = engine.New(engine.Config{
		AdminPassword:     adminPassword,
		TimeZone:          cmp.Or(options.TimeZone, time.UTC),
		NoTimeZoneID:      options.NoTimeZoneID,
		NullBitsInDeletes: options.NullBitsInDeletes,
		RowsPerSecond:     options.RowsPerSecond,
		Collation:         collation,
		LogTimeZone:       cmp.Or(options.LogTimeZone, options.TimeZone, time.UTC),
		EngineEdition:     cmp.Or(options.EngineEdition, 3),
		NullStartLSN:      options.NullStartLSN,
		NoIdleMappingRows: options.NoIdleMappingRows,
		NoCommandID:       options.NoCommandID,
		KeyUpdateSeqvals:  options.KeyUpdateSeqvals,
		RecoveryStatus:    options.RecoveryStatus,
	}, firstDatabase)

	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.workers.Go(func() { s.accept(ctx) })
	s.workers.Go(func() { s.capture(ctx, cmp.Or(options.CaptureInterval, 100*time.Millisecond)) })
	return s, nil
}

func (s *Server) accept(ctx context.Context) {
	for {
		socket, err := s.listener.Accept()
		if err != nil {
			return
		}
		// Close does not wait for these, since one may be inside a hook that the test never releases.
		go s.serve(ctx, socket)
	}
}

func (s *Server) capture(ctx context.Context, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.engine.RunCaptureJobs()
		case <-ctx.Done():
			return
		}
	}
}

// Close stops the server and drops its connections. It may be called more than once.
func (s *Server) Close() error {
	s.stop()
	err := s.listener.Close()
	s.DropConnections()
	s.workers.Wait()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// Addr is the host and port that the server listens on.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// URL is a connection string for the administrator, in the database shop.
func (s *Server) URL() string {
	encryption := "TrustServerCertificate=true"
	if s.tls == nil {
		encryption = "encrypt=disable"
	}
	u := url.URL{Scheme: "sqlserver", User: url.UserPassword("sa", adminPassword), Host: s.Addr(), RawQuery: "database=" + firstDatabase + "&" + encryption}
	return u.String()
}

// CertificatePEM is the server's certificate, valid for 127.0.0.1 and localhost. It is nil under NoTLS.
func (s *Server) CertificatePEM() []byte { return s.certificatePEM }

// SetClock makes the server's clock run on from t.
func (s *Server) SetClock(t time.Time) { s.engine.SetClock(t) }

// AdvanceClock moves the server's clock. A scan that finds nothing to capture, and the newest row of
// cdc.lsn_time_mapping over five minutes old, adds a dummy row.
func (s *Server) AdvanceClock(d time.Duration) { s.engine.AdvanceClock(d) }

// SetReadOnly makes a database report READ_ONLY and refuse writes, or undoes that.
// It panics if there is no such database.
func (s *Server) SetReadOnly(database string, readOnly bool) {
	s.engine.SetReadOnly(database, readOnly)
}

// HoldScan acts as if the capture job's transaction were open, until release is called. Whatever needs the newest row of
// cdc.lsn_time_mapping waits: the max and min LSN, the query functions, and a read of the mapping that reaches its end.
// It panics if there is no such database.
func (s *Server) HoldScan(database string) (release func()) { return s.engine.HoldScan(database) }

// Rewrite has the text of each batch replaced before it is parsed. It is for another program whose T-SQL
// goes beyond what is modelled, and never for the product's. Call it before that program connects.
func (s *Server) Rewrite(rewrite func(text string) string) { s.engine.Rewrite(rewrite) }

// DropConnections closes every client's socket.
func (s *Server) DropConnections() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.connections {
		c.drop()
	}
}

// Stats counts the work that clients have caused.
type Stats struct {
	Requests, Statements, RowsExamined int64
	OpenConnections                    int
}

// Stats covers all logins.
func (s *Server) Stats() Stats {
	return Stats(s.engine.Usage(func(string) bool { return true }))
}

// LoginStats covers one login.
func (s *Server) LoginStats(login string) Stats {
	return Stats(s.engine.Usage(func(other string) bool { return strings.EqualFold(other, login) }))
}

// BulkCreate creates tables in dbo that have the same columns, and enables CDC on them. Their names must need no quotes.
func (s *Server) BulkCreate(database string, tables []string, columns string) error {
	return catch(func() { s.engine.BulkCreate(database, tables, columns) })
}

// BulkInsert commits rows, perTransaction to a transaction, and captures them even if the job is stopped.
// row gives the values of an INSERT without a column list, so none for identity or computed columns.
// Each is an int, int64, bool, float64, string, []byte, time.Time or nil.
func (s *Server) BulkInsert(database, table string, rows, perTransaction int, row func(i int) []any) error {
	if perTransaction < 1 {
		return errors.New("a transaction needs at least one row")
	}
	return catch(func() { s.engine.BulkInsert(database, table, rows, perTransaction, row) })
}

// ClearCommandIDs makes __$command_id NULL in the rows that an instance holds now, as after an upgrade
// from an old build.
func (s *Server) ClearCommandIDs(database, instance string) error {
	return catch(func() { s.engine.ClearCommandIDs(database, instance) })
}

func catch(f func()) error {
	if err := sqlerr.Catch(f); err != nil {
		return err
	}
	return nil
}
