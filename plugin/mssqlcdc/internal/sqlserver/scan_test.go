package sqlserver

import (
	"fmt"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAScanMayBeSilentForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		warnings := make(chan string, 10)
		server := &Server{Warnf: func(format string, args ...any) { warnings <- fmt.Sprintf(format, args...) }}
		server.patience.base = defaultPatience
		silenceOf := func(p pool) time.Duration {
			ours, theirs := net.Pipe()
			defer theirs.Close()
			sockets := &dialer{patience: &server.patience}
			sockets.answered.Store(true)
			sockets.scan.Store(p.scan)
			began := time.Now()
			_, err := (&socket{Conn: ours, dialer: sockets, release: always}).Read(make([]byte, 1))
			require.ErrorContains(t, err, "the server was silent")
			return time.Since(began)
		}

		plain := pool{server: server}
		assert.Equal(t, 10*time.Minute+defaultPatience, silenceOf(plain.scanning(&Source{Instance: Instance{Schema: "dbo", Table: "log"}})))
		assert.Contains(t, <-warnings, "dbo.log: a scan of the table has sent nothing for 15s")
		assert.Equal(t, 2*defaultPatience, silenceOf(plain), "each timeout doubles the patience, but not the scan's wait")
		assert.Equal(t, 4*defaultPatience, silenceOf(plain))
		assert.Empty(t, warnings)
	})
}
