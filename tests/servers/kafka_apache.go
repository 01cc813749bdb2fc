//go:build interop

package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// kafkaStartTime allows for a JVM on a busy machine.
const kafkaStartTime = 3 * time.Minute

// kafkaProperties takes the broker's address, the controller's, the data directory, KafkaPartitions and KafkaRequestBytes.
const kafkaProperties = `process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[2]s
log.dirs=%[3]s
num.partitions=%[4]d
socket.request.max.bytes=%[5]d
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
log.index.size.max.bytes=65536
log.cleaner.dedupe.buffer.size=4194304
log.cleaner.backoff.ms=500
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
`

// shared is the broker of SharedKafka. It runs while a test uses it.
var shared struct {
	sync.Mutex
	broker *Kafka
	users  int
}

// SharedKafka returns the address of a broker that other tests may use too, so give each topic a name of its own.
// Call it before t.Parallel, and the broker starts only once. $TEST_KAFKA names one that is running already.
func SharedKafka(t testing.TB) string {
	t.Helper()
	if address := os.Getenv("TEST_KAFKA"); address != "" {
		return address
	}
	shared.Lock()
	defer shared.Unlock()
	if shared.users == 0 {
		var err error
		shared.broker, err = StartKafka()
		require.NoError(t, err)
	}
	shared.users++
	t.Cleanup(func() {
		shared.Lock()
		defer shared.Unlock()
		shared.users--
		if shared.users == 0 {
			shared.broker.Close()
		}
	})
	return shared.broker.Address
}

func (k *Kafka) start() error {
	libs := os.Getenv("KAFKA_LIBS")
	if libs == "" {
		return errors.New("set KAFKA_LIBS to the directory that .ci/install-kafka.sh has filled")
	}
	java := []string{"java", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", filepath.Join(libs, "*")}
	properties := filepath.Join(k.dir, "server.properties")
	if _, err := os.Stat(properties); err != nil {
		if err := k.format(java, properties); err != nil {
			return err
		}
	}
	server, err := startWithin(kafkaStartTime, k.dir, nil, "KILL", k.ping, append(java, "kafka.Kafka", properties)...)
	if err == nil {
		k.stop = server.stop
	}
	return err
}

func (k *Kafka) format(java []string, properties string) error {
	port, err := FreePort()
	if err != nil {
		return err
	}
	text := fmt.Appendf(nil, kafkaProperties, k.Address, "127.0.0.1:"+port, k.dataDir(), KafkaPartitions, KafkaRequestBytes)
	if err := os.WriteFile(properties, text, 0o600); err != nil {
		return err
	}
	command := exec.Command(java[0], java[1:]...)
	command.Args = append(command.Args, "kafka.tools.StorageTool", "format", "--cluster-id", "mssql-cdc-tests", "--config", properties)
	if log, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot format Kafka's storage: %w\n%s", err, log)
	}
	return nil
}

func (k *Kafka) ping() error {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.Address))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return client.Ping(ctx)
}
