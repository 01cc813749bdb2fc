package standin_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestEncryptionModesAndPacketSizes(t *testing.T) {
	c := start(t, standin.Options{})
	certificate := filepath.Join(t.TempDir(), "server.pem")
	require.NoError(t, os.WriteFile(certificate, c.server.CertificatePEM(), 0o600))
	base, _, _ := strings.Cut(c.server.URL(), "&")
	long := strings.Repeat("x", 100_000)
	for _, settings := range []string{
		"", "&encrypt=disable", "&encrypt=true&certificate=" + certificate, "&packet size=512", "&packet size=32767",
	} {
		require.Equal(t, []string{long}, connect(t, c.server, base+settings).query(`SELECT @p1`, long), settings)
	}
	require.ErrorContains(t, open(t, base+"&encrypt=true").Ping(), "certificate")

	plain := start(t, standin.Options{NoTLS: true})
	require.ErrorContains(t, open(t, strings.Replace(plain.server.URL(), "disable", "true", 1)).Ping(), "does not support encryption")
}

func TestAttentionStopsARequest(t *testing.T) {
	c := startCapturing(t, narrow)
	c.fill(3000, 3000)
	for _, text := range []string{`WAITFOR DELAY '00:10'`, `WHILE 1 = 1 SET NOCOUNT ON`, `SELECT * FROM t a, t b, t c`} {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(30*time.Millisecond, cancel)
		_, err := c.conn.ExecContext(ctx, text)
		require.ErrorIs(t, err, context.Canceled, text)
		c.expect(`SELECT 1`, "1")
	}
}

func TestPooledConnectionIsReset(t *testing.T) {
	db := open(t, start(t, standin.Options{}).server.URL())
	db.SetMaxOpenConns(1)
	_, err := db.Exec(`USE master; BEGIN TRAN`)
	require.NoError(t, err)
	var state string
	require.NoError(t, db.QueryRow(`SELECT CONCAT(DB_NAME(), @@TRANCOUNT)`).Scan(&state))
	require.Equal(t, "shop0", state)
}

func TestFaultsInMidResult(t *testing.T) {
	for _, fault := range []standin.Fault{{Disconnect: true}, {ErrorNumber: 1205, Message: "deadlock"}} {
		c := startCapturing(t, narrow)
		c.fill(1000, 10)
		c.server.OnRead(func(read standin.Read) standin.Fault {
			if read.Row == 400 {
				return fault
			}
			return standin.Fault{}
		})
		rows, err := c.try(`SELECT id FROM cdc.dbo_t_CT`)
		require.Len(t, rows, 400)
		require.ErrorContains(t, err, fault.Message)
	}
}

func TestRequestsAreSeenAndCounted(t *testing.T) {
	admin := start(t, standin.Options{})
	reader := admin.newReader()
	reader.query(`SELECT 1; SELECT 2`)
	require.Equal(t, standin.Stats{Requests: 1, Statements: 2, OpenConnections: 1}, admin.server.LoginStats("reader"))

	admin.server.OnRequest(func(r standin.Request) standin.Fault {
		return standin.Fault{ErrorNumber: 40501, Message: r.Login + " sent " + r.Text}
	})
	_, err := reader.try(`SELECT @p1`, 1)
	require.ErrorContains(t, err, "reader sent SELECT @p1")
	admin.server.OnRequest(nil)
	reader.expect(`SELECT 1`, "1")

	admin.server.DropConnections()
	require.Error(t, reader.conn.PingContext(t.Context()))
}

func TestLoginFaults(t *testing.T) {
	server := start(t, standin.Options{}).server
	server.OnLogin(func(login string) standin.Fault {
		return standin.Fault{ErrorNumber: 40613, Message: "not now, " + login}
	})
	err := open(t, server.URL()).Ping()
	requireError(t, 40613, err)
	require.ErrorContains(t, err, "not now, sa")
	server.OnLogin(func(string) standin.Fault { return standin.Fault{Disconnect: true} })
	require.ErrorContains(t, open(t, server.URL()).Ping(), "EOF")
	server.OnLogin(nil)
	require.NoError(t, open(t, server.URL()).Ping())
}

func TestReadsNameTheirSubject(t *testing.T) {
	c := startCapturing(t, narrow)
	c.fill(1, 1)
	reads := make(chan standin.Read, 9)
	c.server.OnRead(func(read standin.Read) standin.Fault {
		reads <- read
		return standin.Fault{}
	})
	c.query(`SELECT id FROM dbo.T; SELECT TOP (0) id FROM t; SELECT 1 WHERE EXISTS (SELECT 1 FROM t);
		SELECT id FROM ` + netChanges)
	require.Len(t, reads, 2)
	require.Equal(t, standin.Read{Login: "sa", Table: "t"}, <-reads)
	require.Equal(t, standin.Read{Login: "sa", Instance: "dbo_t"}, <-reads)
}

func TestSlowServer(t *testing.T) {
	c := start(t, standin.Options{RowsPerSecond: 20_000, Latency: 50 * time.Millisecond})
	c.capture(narrow)
	c.fill(10_000, 10_000)
	began := time.Now()
	c.exec(`SELECT id FROM t`)
	require.Greater(t, time.Since(began), 548*time.Millisecond)
	require.Less(t, time.Since(began), 3*time.Second, "a sleep for each row would overrun")

	_, err := standin.Start(standin.Options{RowsPerSecond: -1})
	require.ErrorContains(t, err, "negative")
}

func TestPreparedStatementBelongsToItsConnection(t *testing.T) {
	c := start(t, standin.Options{})
	c.expect(`DECLARE @handle int; EXEC sys.sp_prepare @handle OUTPUT, N'@n int', N'SELECT @n + 1'; SELECT @handle`, "1")
	c.expect(`EXEC sys.sp_execute 1, 41`, "42")
	c.another().expectError(8179, `EXEC sys.sp_execute 1, 41`)
	c.exec(`EXEC sys.sp_unprepare 1`)
	c.expectError(8179, `EXEC sys.sp_execute 1, 41`)
}
