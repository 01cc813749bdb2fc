//go:build !interop

package servers

import (
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
)

// SharedKafka returns the address of a broker that other tests may use too, so give each topic a name of its own.
func SharedKafka(t testing.TB) string {
	t.Helper()
	return NewKafka(t).Address
}

func (k *Kafka) start() error {
	listen := func(network, _ string) (net.Listener, error) {
		listener, err := net.Listen(network, k.Address)
		return limitedListener{listener}, err
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.ListenFn(listen), kfake.DataDir(k.dataDir()),
		kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(KafkaPartitions))
	if err == nil {
		k.stop = sync.OnceFunc(cluster.Close)
	}
	return err
}

// limitedListener gives kfake the setting socket.request.max.bytes, which it lacks.
type limitedListener struct{ net.Listener }

func (l limitedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &limitedConn{Conn: conn}, err
}

// limitedConn follows the requests, each of which opens with its size in four bytes.
type limitedConn struct {
	net.Conn
	size   []byte
	unread int
}

func (c *limitedConn) Read(p []byte) (int, error) {
	if c.unread > 0 {
		n, err := c.Conn.Read(p[:min(len(p), c.unread)])
		c.unread -= n
		return n, err
	}
	n, err := c.Conn.Read(p[:min(len(p), 4-len(c.size))])
	c.size = append(c.size, p[:n]...)
	if len(c.size) == 4 {
		c.unread, c.size = int(binary.BigEndian.Uint32(c.size)), nil
	}
	if c.unread > KafkaRequestBytes {
		return 0, errors.Join(errors.New("the request is too large"), c.Close())
	}
	return n, err
}
