package sqlserver

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// serveSHA1 answers the prelogin, reads the ClientHello and hangs up, as Windows does if it can only sign with SHA-1.
// It tells of each ClientHello whether that signature was offered.
func serveSHA1(t *testing.T) (address string, offered <-chan bool) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	readPacket := func(conn net.Conn) []byte {
		header := make([]byte, 8)
		if _, err := io.ReadFull(conn, header); err != nil {
			return nil
		}
		body := make([]byte, binary.BigEndian.Uint16(header[2:])-8)
		_, _ = io.ReadFull(conn, body)
		return body
	}
	hellos := make(chan bool, 100)
	inspect := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		hellos <- slices.Contains(hello.SignatureSchemes, tls.PKCS1WithSHA1)
		return nil, io.EOF
	}}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			readPacket(conn)
			_, _ = conn.Write([]byte{4, 1, 0, 15, 0, 0, 1, 0, 1, 0, 6, 0, 1, 0xFF, 1}) // one option: encryption is on
			_ = tls.Server(recorded{conn, bytes.NewReader(readPacket(conn))}, inspect).Handshake()
			_ = conn.Close()
		}
	}()
	return listener.Addr().String(), hellos
}

// recorded plays back what was received, and sends nothing.
type recorded struct {
	net.Conn
	received io.Reader
}

func (r recorded) Read(p []byte) (int, error)  { return r.received.Read(p) }
func (r recorded) Write(p []byte) (int, error) { return len(p), nil }

func TestServerThatSignsWithSHA1GetsTheCauseAndNoEndlessRetry(t *testing.T) {
	t.Setenv("GODEBUG", "")
	address, offered := serveSHA1(t)
	server, err := NewServer("sqlserver://reader:pw@" + address)
	require.NoError(t, err)
	client := server.Client(t.Context(), 1)
	defer client.Close()

	for attempt := 1; attempt <= mostBrokenHandshakes; attempt++ {
		_, err = client.Database(t.Context())
		require.ErrorContains(t, err, "GODEBUG=tlssha1=1")
		_, final := errors.AsType[*stop.Error](err)
		require.Equal(t, attempt == mostBrokenHandshakes, final)
		require.False(t, <-offered)
	}

	t.Setenv("GODEBUG", "tlssha1=1")
	_, err = client.Database(t.Context())
	require.Error(t, err)
	require.True(t, <-offered, "this version of Go has dropped the setting")
}
