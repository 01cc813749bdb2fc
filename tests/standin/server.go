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
	// RowsPerSecond limits the result rows that each connection sends. The default is no limit.
	RowsPerSecond int
	// Latency is added to every request.
	Latency time.Duration
}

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
	var err error
	if !options.NoTLS {
		if s.tls, s.certificatePEM, err = selfSignedTLS(); err != nil {
			return nil, fmt.Errorf("making a certificate: %w", err)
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
