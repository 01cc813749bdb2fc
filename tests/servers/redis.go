package servers

import (
	"crypto/rand"
	"net"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// NewRedis starts a server that lasts as long as the test, and returns its URL, which has a password.
func NewRedis(t testing.TB) string {
	t.Helper()
	program, err := exec.LookPath("redis-server")
	if err != nil {
		t.Fatal(notInstalled("Redis"))
	}
	port, err := FreePort()
	require.NoError(t, err)
	address, password := "127.0.0.1:"+port, rand.Text()
	listening := func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	server, err := start(t.TempDir(), nil, "TERM", listening, program, "--bind", "127.0.0.1", "--port", port, "--requirepass", password, "--save", "")
	require.NoError(t, err)
	t.Cleanup(server.stop)
	return "redis://:" + password + "@" + address
}
