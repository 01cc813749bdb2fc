package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

// thinLink forwards connections to the server, with one limit on all that comes back. It returns the reader's URL through it.
func thinLink(t *testing.T, s *harness.Server, bytesPerSecond int) (url string, received *atomic.Int64) {
	const piece = 32 << 10
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	received, limiter := new(atomic.Int64), rate.NewLimiter(rate.Limit(bytesPerSecond), 8*piece)
	forward := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", s.Addr())
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		}()
		for buffer := make([]byte, piece); err == nil; {
			var n int
			if n, err = server.Read(buffer); n > 0 && limiter.WaitN(t.Context(), n) == nil {
				received.Add(int64(n))
				_, err = client.Write(buffer[:n])
			}
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go forward(client)
		}
	}()
	return strings.Replace(s.ReaderURL(), s.Addr(), listener.Addr().String(), 1), received
}

func TestLargeValuesCrossAThinLinkAboutOnce(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "bulk insert of large values")
	const values, size, bytesPerSecond = 6, 5 << 20, 12 << 20
	valueOf := func(i int) []byte { return []byte(strings.Repeat(string(rune('a'+i)), size)) }
	for name, c := range map[string]struct {
		given          settings
		perTransaction int
		// wasted is how many values may be read twice before the size of a row is known.
		wasted int
	}{
		"change table":              {settings{"read_from": "change_table"}, values, 0},
		"function, a row at a time": {settings{"read_from": "function"}, 1, 3},
		"function, all at once":     {settings{"read_from": "function"}, values, 3},
		"snapshot":                  {fromSnapshot, values, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serverWith(t, harness.ChangeTable)
			s.Table(harness.ChangeTable, "t", "id int PRIMARY KEY, v varbinary(max)")
			require.NoError(t, s.BulkInsert(s.Database, "dbo.t", values, c.perTransaction, func(i int) []any { return []any{i, valueOf(i)} }))
			url, received := thinLink(t, s, bytesPerSecond)

			run := s.Pipeline(c.given).With(settings{"connection_string": url, "stop_at": "latest"}).Start(nil)
			messages := run.Finish()
			require.GreaterOrEqual(t, len(messages), values)
			for i, m := range messages[:values] {
				var row struct{ V []byte }
				require.NoError(t, json.Unmarshal(m.After, &row))
				assert.Equal(t, sha256.Sum256(valueOf(i)), sha256.Sum256(row.V))
			}
			t.Logf("%.2f values crossed the link", float64(received.Load())/size)
			assert.Less(t, received.Load(), int64(values+c.wasted+2)*size)
			assert.NotContains(t, run.Log(), "Trying again")
		})
	}
}
