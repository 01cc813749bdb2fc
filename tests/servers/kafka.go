package servers

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	// KafkaPartitions is the number that a topic gets unless it is given another.
	KafkaPartitions = 3
	// KafkaRequestBytes is the limit of Event Hubs. As there, a larger request closes the connection.
	KafkaRequestBytes = 1_046_528
)

// Kafka is one broker on loopback, which creates topics when they are asked for. It is
// kfake, or with the build tag "interop" Apache Kafka from the jars in $KAFKA_LIBS.
type Kafka struct {
	// Address stays the same through a restart.
	Address string

	dir  string
	stop func()
}

// StartKafka starts a broker, which the caller must Close.
func StartKafka() (*Kafka, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "kafka")
	if err != nil {
		return nil, err
	}
	k := &Kafka{Address: "127.0.0.1:" + port, dir: dir, stop: func() {}}
	if err := k.start(); err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

// NewKafka starts a broker that is the test's alone. SharedKafka is far cheaper.
func NewKafka(t testing.TB) *Kafka {
	t.Helper()
	k, err := StartKafka()
	require.NoError(t, err)
	t.Cleanup(k.Close)
	return k
}

// Close stops the broker and removes its files.
func (k *Kafka) Close() {
	k.stop()
	_ = os.RemoveAll(k.dir)
}

func (k *Kafka) dataDir() string { return filepath.Join(k.dir, "data") }

// Backup copies the files of a broker that nobody is writing to. `restore` restarts the
// broker from the copy, so that it loses all that it has acknowledged in between.
func (k *Kafka) Backup(t testing.TB) (restore func()) {
	t.Helper()
	var backup string
	err := fs.ErrNotExist
	// A broker's temporary files can vanish during a copy.
	for try := 0; try < 5 && errors.Is(err, fs.ErrNotExist); try++ {
		backup = t.TempDir()
		err = os.CopyFS(backup, os.DirFS(k.dataDir()))
	}
	require.NoError(t, err)
	return func() {
		t.Helper()
		k.stop()
		require.NoError(t, os.RemoveAll(k.dataDir()))
		require.NoError(t, os.CopyFS(k.dataDir(), os.DirFS(backup)))
		require.NoError(t, k.start())
	}
}
