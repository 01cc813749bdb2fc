package e2e

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestConnectionStringsWorkAsOtherToolsGiveThem(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 1, 1)
	host, port, _ := strings.Cut(s.Addr(), ":")
	fill := strings.NewReplacer("HOST", host, "PORT", port, "NAME", s.Database, "LOGIN", s.Login, "SECRET", harness.ReaderPassword).Replace
	odbc := fill("Driver={ODBC Driver 18 for SQL Server};Server=tcp:HOST,PORT;Database=NAME;Uid=LOGIN;Pwd={SECRET};Encrypt=yes;TrustServerCertificate=yes;")
	for _, dsn := range []string{
		fill(`Data Source=HOST,PORT;Initial Catalog=NAME;User ID=LOGIN;Password='SECRET';Encrypt=False;Authentication=SqlPassword;Application Intent=readonly`),
		odbc,
		fill("jdbc:sqlserver://HOST:PORT;databaseName=NAME;user=LOGIN;password={SECRET};encrypt=true;trustServerCertificate=true;loginTimeout=30"),
		fill("mssql+pyodbc://LOGIN:SECRET@HOST:PORT/NAME?driver=ODBC+Driver+18+for+SQL+Server&TrustServerCertificate=yes"),
		"mssql+pyodbc:///?odbc_connect=" + url.QueryEscape(odbc),
	} {
		assert.Equal(t, inserts(1, 1), harness.Briefs(s.Pipeline(settings{"connection_string": dsn}).Drain()), dsn)
	}
}

func TestSHA1HandshakeGetsARemedyThatWorks(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "old TLS")
	s := harness.StartWithoutCDC(t, standin.Options{})
	old, err := standin.Start(standin.Options{SHA1Handshake: true})
	require.NoError(t, err)
	defer old.Close()
	pipeline := s.Pipeline(settings{"connection_string": old.URL()})
	assert.Regexp(t, "SHA-1.*GODEBUG=tlssha1=1", pipeline.Start(nil).Stopped())

	config := harness.WriteConfig(t, pipeline.YAML()+toStdout)
	code, printed := command(t, nil, "check", config)
	assert.Equal(t, 1, code)
	assert.Regexp(t, "SHA-1.*GODEBUG=tlssha1=1", printed)
	_, printed = command(t, []string{"GODEBUG=tlssha1=1"}, "check", config)
	assert.Contains(t, printed, "signed in to the database shop")
}

func TestBuildThatRecordsChangesOutOfOrderIsRefusedAtStart(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		harness.NeedStandIn(t, "old build")
		s := harness.Start(t, standin.Options{NoCommandID: true})
		s.Table(r.path, "t", idAndValue)
		s.InsertRange("t", 1, 1, 1)
		run := s.Pipeline(r.settings()).Start(nil)
		assert.Contains(t, run.Stopped(), "KB3030352")
		assert.Empty(t, run.Messages())
	})
}

func TestWaitBehindTheCaptureJobIsSaidAndEndsNoSession(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		harness.NeedStandIn(t, "way to hold a scan")
		s := serverWith(t, path, "t", "u")
		s.InsertRange("t", 1, 1, 1)
		pipeline := s.Pipeline(settings{"connection_string": s.ReaderURL() + "&connection+timeout=4&colour=blue"})
		running := pipeline.Start(nil)
		running.Await(1)

		release := s.HoldScan(s.Database)
		starting := s.Pipeline(pipeline.Settings).Start(nil)
		for _, run := range []*harness.Run{running, starting} {
			run.AwaitLog("for a lock on the server")
		}
		release()
		s.InsertRange("t", 2, 1, 1)
		for _, run := range []*harness.Run{running, starting} {
			assert.Equal(t, inserts(1, 2), harness.Briefs(run.Await(2)))
			assert.NotContains(t, run.Log(), "Trying again")
			assert.Contains(t, run.Log(), "connection_string has unknown keywords (1)")
		}
	})
}
